"""The engine. It imports nothing else of ours. Read the files in this order.

graph.py   what a forward pass leaves behind
tensor.py  an array and the node that made it
op.py      run a forward, and record a node
ops.py     the six ops of a linear SVM
walk.py    the chain rule, from the newest node to the oldest
hooks.py   where the rest of the package plugs in
"""
