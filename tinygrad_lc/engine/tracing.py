"""All that the engine knows of the compiler. Skip this file on a first reading.

To compile a function, the compiler runs it once on stand-ins for arrays, which record each NumPy
call. Tensors hold a stand-in as they would an array, so the same ops, rules and walk run.
"""

from contextvars import ContextVar
from typing import Any

import numpy as np

# The compiler's record of this thread's NumPy calls, or None when nothing is being compiled.
active_trace: ContextVar[Any] = ContextVar("active_trace", default=None)

# Replaced whenever an op or a rule is defined, which makes every compiled function trace again.
latest_definition = [object()]


def note_definition() -> None:
    if not active_trace.get():
        latest_definition[0] = object()


class StandIn:
    """An array or a number whose value cannot be read yet."""

    __slots__ = ()


def as_array(data: Any, dtype: Any = None) -> np.ndarray:
    """`np.asarray`, which on its own would ask a stand-in for its values."""
    if type(data) is not np.ndarray and isinstance(data, StandIn):
        return np.asarray(data, dtype, like=data)  # type: ignore[call-overload]
    return np.asarray(data, dtype)


def fillable(array: np.ndarray) -> np.ndarray:
    """A new array, in a form that stand-ins can be written into."""
    trace = active_trace.get()
    return trace.lift(array) if trace else array
