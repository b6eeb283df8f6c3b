"""`out=` and a ufunc's `dtype=`, which mean the same for every function."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import UnsupportedError, implements, name_of
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.ops.indexing import stored_as


@implements("out=")
def _into(function: Any, args: Any, out: Any, **kwargs: Any) -> Tensor:
    """A call whose `out=` is a tensor: the plain call, then an assignment."""
    target, *others = out if isinstance(out, tuple) else (out,)
    if others:
        raise UnsupportedError(f"{name_of(function)} with several arrays as out=")
    is_elementwise = isinstance(function, np.ufunc) and not function.signature
    where = kwargs.pop("where", True) if is_elementwise else True
    with np.errstate(all=None if where is True else "ignore"):  # NumPy would skip those entries
        result = function(*args, **kwargs)
    shape = np.broadcast_shapes(result.shape, target.shape) if is_elementwise else result.shape
    if shape != target.shape:
        raise ValueError(f"out= has shape {target.shape}, but the result has shape {shape}.")
    np.copyto(target, result, where=where)
    return target


@implements("dtype=")
def _in_dtype(ufunc: np.ufunc, args: Any, dtype: Any, **kwargs: Any) -> Array:
    """A ufunc with a float `dtype=`: the plain call, on converted arguments."""
    return ufunc(*[stored_as(arg, dtype) for arg in args], **kwargs)
