"""What turns a would-be wrong gradient into the right one, or into an error that names the fix.

guard.py      keeps users' own forwards and rules away from the graph's arrays
gradients.py  checks what goes into a backward pass, and what each rule returns
careful.py    the second pass, for when 0 meets inf
labels.py     checks class labels
"""
