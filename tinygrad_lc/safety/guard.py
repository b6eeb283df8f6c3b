"""What stands between the graph and the forwards and rules that users write."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import as_it_is_now, is_tracked, read_only
from tinygrad_lc.arrays.objects import Kept
from tinygrad_lc.arrays.standins import note_definition
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor, value_of
from tinygrad_lc.places import is_ours
from tinygrad_lc.trees import leaves, map_leaves, same_kind


def guard(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep a user's function away from the graph's arrays. Tests hold our own to the same."""
    note_definition()
    return function if is_ours(function) else guarded_version(function)


def guarded_version(function: Callable[..., Any]) -> Callable[..., Any]:
    def shield(item: Any, for_array: Callable[[np.ndarray], np.ndarray]) -> Any:
        if isinstance(item, tuple | list):
            return same_kind(item, [shield(part, for_array) for part in item])
        return for_array(item) if type(item) is np.ndarray else as_it_is_now(item)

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
        kept = [item for item in (*args, *settings.values()) if type(item) is Kept]
        if kept:
            args = tuple(map(_as_it_was, args))
            settings = {name: _as_it_was(item) for name, item in settings.items()}
        try:
            out = call(*shield(args, read_only), **settings)
        except ValueError as error:
            if "read-only" in str(error):
                error.add_note("An op and its rules must not write to their arguments: copy first.")
            raise
        for item in kept:
            item.keep()
        if type(out) is not np.ndarray and not any(isinstance(x, Tensor) for x in leaves(args)):
            out = map_leaves(as_plain, out)
        return shield(out, np.copy)  # it may be a buffer that the function uses again

    return guarded


def _as_it_was(item: Any) -> Any:
    return item.as_it_was() if type(item) is Kept else item
