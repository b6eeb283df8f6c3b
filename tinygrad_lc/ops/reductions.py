"""Reductions. Their rules spread the gradient back over the entries that were combined."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import op

__all__ = ["mean", "sum"]

Axis = int | tuple[int, ...] | None


def with_kept_axes(reduced: Array, x: Array, axis: Axis) -> Array:
    """A reduction's result or upstream, shaped so that it broadcasts against `x`."""
    if axis is None or reduced.ndim == x.ndim:
        return reduced
    shape = list(x.shape)
    for index in (axis,) if type(axis) is int else normalize_axis_tuple(axis, x.ndim):
        shape[index] = 1
    return reduced.reshape(shape)


def spread(g: Array, x: Array, axis: Axis) -> Array:
    """Copy each entry of `g` to all the entries of `x` that were reduced into it."""
    return np.broadcast_to(with_kept_axes(g, x, axis), x.shape)


@op(implements=np.sum)
def sum(x: Array, *, axis: Axis = None, keepdims: bool = False, dtype: Any = None) -> Array:
    return np.sum(x, axis=axis, keepdims=keepdims, dtype=dtype)


@sum.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Axis = None, **_: Any) -> Array:
    return spread(g, x, axis)


@op(implements=np.mean)
def mean(x: Array, *, axis: Axis = None, keepdims: bool = False, dtype: Any = None) -> Array:
    return np.mean(x, axis=axis, keepdims=keepdims, dtype=dtype)


@mean.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Axis = None, **_: Any) -> Array:
    count = x.size // max(out.size, 1)
    return spread(g / count, x, axis)
