"""What makes a tensor act as an ndarray.

dispatch.py    the table from NumPy's functions to ours, and `@op`
methods.py     ndarray's operators and methods, as other spellings of those functions
protocols.py   how NumPy, `copy` and `pickle` reach a tensor
conversion.py  from data to a tensor and back, without losing a gradient
operands.py    before a forward: arguments that are not tensors
snapshots.py   copies of the plain arrays that a graph refers to
objects.py     copies of the objects that a user's op is given
advice.py      the fix for a lost gradient, and for PyTorch's habits
results.py     after a forward: views, tuples and whole numbers
writes.py      `t += x`, `t[i] = x` and the setters
views.py       how a view and its base stay in step
drafts.py      a run of writes by index, with no copy for each
assembly.py    the op that stands for such a run
matrices.py    SciPy's sparse matrices, as constants
sparse.py      gradients that are not written out yet, and how the walk adds them up
sums.py        sums that keep their digits in float32 and float16
standins.py    arrays whose values cannot be read yet
"""
