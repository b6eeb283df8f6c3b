"""Keeping constants from spoiling a computation's precision."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays import standins
from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.engine.graph import Array


def floating(x: Any) -> Array:
    """Floats as they are, and whole numbers as float64: unsigned ones would wrap around."""
    dtype = getattr(x, "dtype", None)
    return x if dtype is not None and dtype.kind == "f" else np.multiply(x, 1.0)


def promoted(x: Any, out: Array) -> Array:
    """An argument in its result's dtype. Left alone, the log of a uint8 would be a float16."""
    return x if getattr(x, "dtype", None) == out.dtype else x * out.dtype.type(1)


def as_array(data: Any, dtype: Any = None) -> Array:
    """An array or a tensor, even from a number, and in `dtype` if that is given."""
    array = operand(data)
    if not hasattr(array, "dtype"):
        array = standins.as_array(array)
    return array if dtype is None or array.dtype == dtype else array.astype(dtype)
