"""Where the rest of the package plugs in.

As they stand here the hooks do next to nothing, and the engine works. Importing the package puts
in the full ones, which wiring.py lists. They convert, check and explain; none changes the maths.
"""

import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

Hook = Callable[..., Any]

# For a call that does not give each array by position, and nothing else.
bind: Hook = lambda op, args, settings: (args, settings)
# Before a forward that is given more than tensors and numbers. Says if a list held a tensor.
prepare: Hook = lambda op, args, values, parents, settings: False
# After a forward that gave anything but new floats: a view, a tuple, whole numbers.
finish: Hook = lambda op, args, values, settings, result: result
# Wraps each forward and rule, so that a user's own cannot write to the graph's arrays.
guard: Hook = lambda function: function
# A new op's detour. A user's op takes one when it is given a dict or a tuple of parameters.
detour: Hook = lambda op: None
# Runs a backward pass, and looks into any NaN that it gives.
supervise: Hook = lambda walk, order, seeds, keep: walk(order, seeds, keep)
# A rule for each argument, and how to call it, where an op has one rule for several.
share_rules: Hook = lambda node, call_rule: (node.op.rules, call_rule)
# How to add this walk's gradients, which may be sparse, or too narrow for a long sum.
adder: Hook = lambda order: operator.add

# Each of these returns what it was given, or raises an error that names the fix.
checked_data: Hook = lambda data, dtype: np.array(data, dtype)
checked_labels: Hook = lambda labels, scores: labels
checked_upstream: Hook = lambda upstream, result: np.float64(1) if upstream is None else upstream
checked_gradient: Hook = lambda gradient, node, position: gradient

# For messages: the user's line that called an op, and a note on an error in one of its rules.
call_site: Hook = lambda: None
blame: Hook = lambda error, node, position: None

# In place of `call_site` for a user's op. It also keeps the globals that the rules will read.
note_users_call: Hook = lambda node: None

# While this is set, its `forward(op, values, settings)` runs in place of every op's own.
interpreter: ContextVar[Any] = ContextVar("interpreter", default=None)

# A tensor's base class, to which arrays/ adds the operators and methods of an ndarray.
ArrayLike: Any = type("ArrayLike", (), {"__slots__": ()})

# The class of a gradient that is mostly zeros, and is `written_out` only once its sum is complete.
Sparse: Any = None
