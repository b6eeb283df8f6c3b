"""Gradients that are not written out yet: mostly zeros, or a sum kept in a wider dtype."""

import math
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import IMPLEMENTATIONS
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor

# The walk hands all of a node's arguments to the rule for each, so very many are joined in groups.
MANY_ARGUMENTS = 128

EVERYWHERE = (...,)  # the index of a whole total, which is float64 until it is written out


class Sparse:
    """A gradient that is `values` at `index` and 0 elsewhere. Repeated indices add up.

    Indexing rules return this, so that `x[i]` in a loop costs one row a turn and not all of `x`.
    """

    __slots__ = ("earlier", "index", "values")
    itemsize = 0  # so the walk leaves it to `add`

    def __init__(self, index: Any, values: Array, earlier: Array = None) -> None:
        self.index = index
        self.values = values
        self.earlier = earlier  # the total that this adds to: None, an array or another Sparse

    def __add__(self, other: Array) -> Array:
        if self.earlier is None:
            return Sparse(self.index, self.values, other)
        return self.written_out(other) + other

    def written_out(self, like: Array) -> Array:
        if self.index is EVERYWHERE:
            return self.values.astype(like.dtype)
        parts, earlier = [], self
        while type(earlier) is Sparse:
            parts.append(earlier)
            earlier = earlier.earlier
        if isinstance(like, tuple):  # an op with several results: unused ones get zeros
            used: dict[int, Array] = {}
            for part in parts:
                is_new = part.index not in used
                used[part.index] = part.values if is_new else used[part.index] + part.values
            return tuple(used[k] if k in used else np.zeros_like(x) for k, x in enumerate(like))
        is_recorded = len(parts) > MANY_ARGUMENTS and any(type(p.values) is Tensor for p in parts)
        if is_recorded and like.ndim and not interpreter.get():
            parts = _in_groups(parts, like.shape)
        scattered = IMPLEMENTATIONS[Sparse].call(
            *[part.values for part in parts],
            indices=[part.index for part in parts],
            shape=like.shape,
            dtype=like.dtype,
        )
        return scattered if earlier is None else earlier + scattered


def add(total: Array, gradient: Array) -> Array:
    """The sum of two gradients, in a form that many more can join without a loss of digits."""
    if type(gradient) is Sparse:
        return gradient + total
    if type(total) is Sparse and total.index is EVERYWHERE:
        return Sparse(EVERYWHERE, total.values + gradient)
    wide = gradient.astype(np.float64)
    return Sparse(EVERYWHERE, dense(total, wide) + wide)


def _in_groups(parts: list[Sparse], shape: tuple[int, ...]) -> list[Sparse]:
    """The same sum in fewer parts."""
    numbers, groups = np.arange(math.prod(shape)).reshape(shape), []
    for start in range(0, len(parts), MANY_ARGUMENTS):
        places, values = [], []
        for part in parts[start : start + MANY_ARGUMENTS]:
            places.append(picked := numbers[part.index])
            is_whole = np.shape(part.values) == picked.shape
            values.append(part.values if is_whole else np.broadcast_to(part.values, picked.shape))
        index = np.unravel_index(np.concatenate(places, axis=None), shape)
        groups.append(Sparse(index, np.concatenate(values, axis=None)))
    return groups


def dense(gradient: Array, like: Array) -> Array:
    """A gradient written out in the shape of `like`, if it is sparse."""
    return gradient.written_out(like) if type(gradient) is Sparse else gradient
