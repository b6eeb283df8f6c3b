"""Keeping constants and narrow dtypes from spoiling a computation's precision."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays import standins
from tinygrad_lc.arrays.dispatch import Implementation
from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import Op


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


def widened(x: Array) -> Array:
    """float16 as float32, since it can hold neither a large count nor the square of 256."""
    return x.astype(np.float32) if x.itemsize == 2 and x.dtype.kind == "f" else x


def narrowed(result: Array, x: Array) -> Array:
    """What was computed from `widened(x)`, in the dtype that `x` itself would have given."""
    is_widened = x.dtype == np.float16 and result.dtype == np.float32
    return result.astype(np.float16) if is_widened else result


def without_float16(op: Op) -> Op:
    """Run an op in float32 when its first argument is float16."""

    @Implementation
    def in_float32(x: Array, *others: Any, **settings: Any) -> Any:
        out = op(widened(x), *others, **settings)
        return tuple(narrowed(y, x) for y in out) if type(out) is tuple else narrowed(out, x)

    def detour(x: Any, *others: Any) -> Implementation | None:
        return in_float32 if getattr(x, "itemsize", 0) == 2 and x.dtype.kind == "f" else None

    op.detour = detour
    return op
