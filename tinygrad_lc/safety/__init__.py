"""What turns a would-be wrong gradient into the right one, or into an error that names the fix.

guard.py       keeps users' own forwards and rules away from the graph's arrays
outside.py     keeps the globals that their rules read, as each call left them
structures.py  lets a user's op take a dict or a tuple of parameters
gradients.py   checks what goes into a backward pass, and what each rule returns
careful.py     the second pass, for when 0 meets inf. It is served by the next four
idle.py        finds the entries that the result does not use, and keeps them at 0
nearby.py      runs the graph again close by, to see which entries can change
limits.py      finds the value that a gradient approaches
kinks.py       marks the kinks that a second derivative must not pass unawares
labels.py      checks class labels
"""
