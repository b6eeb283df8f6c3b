"""The engine. Each file uses only those above it, so read them in this order.

tracing.py     the few hooks that the compiler needs
graph.py       what the forward pass leaves behind: nodes, `no_grad` and `stage`
walk.py        the backward walk over those nodes
dispatch.py    how `np.sum(t)` finds its op
methods.py     ndarray's operators and methods, sent the same way
views.py       how a view and its base stay in step
tensor.py      an array and the node that made it
operands.py    what an op does with arguments that are not tensors
trees.py       nested lists, tuples and dicts
guard.py       keeps users' own rules away from the graph's arrays
op.py          `@op`: run a forward, record a node
run.py         one recorded call of a function
transforms.py  `grad`, `vjp`, `jvp` and `hvp`
jacobians.py   `jacobian` and `hessian`

The engine imports no op: ops register themselves with dispatch.py.
"""
