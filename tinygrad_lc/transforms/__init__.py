"""Functions from a function to its derivatives."""
