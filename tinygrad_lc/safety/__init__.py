"""What turns a would-be wrong gradient into the right one, or into an error."""
