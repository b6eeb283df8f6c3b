"""What stands between the graph and the forwards and rules that users write."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import is_tracked, read_only
from tinygrad_lc.arrays.standins import note_definition
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor, unwrap, value_of, wrap
from tinygrad_lc.places import is_ours
from tinygrad_lc.trees import leaves, map_leaves, same_kind


def guard(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep a user's function away from the graph's arrays. Tests hold our own to the same."""
    note_definition()
    if is_ours(function):
        return function

    def shield(item: Any, for_array: Callable[[np.ndarray], np.ndarray]) -> Any:
        if isinstance(item, tuple):
            return same_kind(item, [shield(part, for_array) for part in item])
        if isinstance(item, Tensor):
            return wrap(*unwrap(item))
        return for_array(item) if type(item) is np.ndarray else item

    def as_plain(result: Any) -> Any:
        if not isinstance(result, Tensor):
            return np.array(result) if hasattr(result, "to_numpy") else result  # from pandas
        if is_tracked(result):
            raise TypeError(
                f"{function.__name__} was given arrays but returned a tensor, so it reads one from "
                "outside. Pass that tensor to the op as a positional argument, with a rule."
            )
        return value_of(result)  # a constant, as `tinygrad_lc.numpy.zeros` makes

    @functools.wraps(function)
    def guarded(*args: Any, **settings: Any) -> Any:
        trace = interpreter.get()
        call = trace.admit(function, guarded) if trace else function
        try:
            out = call(*shield(args, read_only), **settings)
        except ValueError as error:
            if "read-only" in str(error):
                error.add_note("An op and its rules must not write to their arguments: copy first.")
            raise
        if type(out) is not np.ndarray and not any(isinstance(x, Tensor) for x in leaves(args)):
            out = map_leaves(as_plain, out)
        return shield(out, np.copy)  # it may be a buffer that the function uses again

    return guarded
