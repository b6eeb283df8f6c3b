"""Arrays whose values cannot be read yet.

An interpreter, such as the compiler, runs a function on these. Tensors hold a stand-in as they
would an array, so the same ops, rules and walk run.
"""

from typing import Any

import numpy as np

from tinygrad_lc.engine.hooks import interpreter

# Replaced whenever an op or a rule is defined, which makes every compiled function trace again.
latest_definition = [object()]


def note_definition() -> None:
    if not interpreter.get():
        latest_definition[0] = object()


class StandIn:
    """An array or a number whose value cannot be read yet."""

    __slots__ = ()

    def assumed(self) -> bool:
        """This condition's truth, which the interpreter must make sure of whenever it runs."""
        raise NotImplementedError


def holds(condition: Any) -> bool:
    """`bool(condition)`, for a check of the input that nearly always goes the same way."""
    return condition.assumed() if isinstance(condition, StandIn) else bool(condition)


def may_hold(condition: Any) -> bool:
    """False only if the condition is known to be, for skipping work that would change nothing."""
    return isinstance(condition, StandIn) or bool(condition)


def as_array(data: Any, dtype: Any = None) -> np.ndarray:
    """`np.asarray`, which on its own would ask a stand-in for its values."""
    if type(data) is not np.ndarray and isinstance(data, StandIn):
        return np.asarray(data, dtype, like=data)  # type: ignore[call-overload]
    return np.asarray(data, dtype)
