"""Joining arrays. One rule hands each array its own part of the gradient."""

from collections.abc import Sequence

import numpy as np

from tinygrad_lc.engine.dispatch import implements
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import op

__all__ = ["concatenate", "stack"]


@op
def stack(*arrays: Array, axis: int = 0) -> Array:
    return np.stack(arrays, axis=axis)


@stack.backward("arrays")
def _(g: Array, out: Array, *arrays: Array, axis: int = 0) -> list[Array]:
    before = (slice(None),) * (axis % g.ndim)
    return [g[(*before, index)] for index in range(len(arrays))]


@op
def concatenate(*arrays: Array, axis: int = 0) -> Array:
    return np.concatenate(arrays, axis=axis)


@concatenate.backward("arrays")
def _(g: Array, out: Array, *arrays: Array, axis: int = 0) -> list[Array]:
    before, start, parts = (slice(None),) * (axis % g.ndim), 0, []
    for array in arrays:
        parts.append(g[(*before, slice(start, start + array.shape[axis]))])
        start += array.shape[axis]
    return parts


@implements(np.stack)
def _stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    return stack(*arrays, axis=axis)


@implements(np.concatenate)
def _concatenate(arrays: Sequence[Array], axis: int | None = 0) -> Array:
    if axis is None:
        return concatenate(*map(np.ravel, arrays))
    return concatenate(*arrays, axis=axis)
