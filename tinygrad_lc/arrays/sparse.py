"""Gradients that are not written out yet: mostly zeros, or a sum kept in a wider dtype."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import IMPLEMENTATIONS
from tinygrad_lc.engine.graph import Array, Node

MANY_NODES = 4096  # in a larger graph, float32 is too narrow to add up gradients
EVERYWHERE = (...,)  # the index of a whole total, which is float64 until it is written out


class Sparse:
    """A gradient that is `values` at `index` and 0 elsewhere. Repeated indices add up.

    Indexing rules return this, so that `x[i]` in a loop costs one row a turn and not all of `x`.
    """

    __slots__ = ("earlier", "index", "values")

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
            return tuple(  # np.zeros_like would write to all of its memory
                used[k] if k in used else np.zeros(x.shape, x.dtype) for k, x in enumerate(like)
            )
        scattered = IMPLEMENTATIONS[Sparse].call(
            *[part.values for part in parts],
            indices=[part.index for part in parts],
            shape=like.shape,
            dtype=like.dtype,
        )
        return scattered if earlier is None else earlier + scattered


def adder(order: list[Node]) -> Callable[[Array, Array], Array]:
    return _add_in_float64 if len(order) > MANY_NODES else _add


def _add(total: Array, gradient: Array, wide_enough: int = 4) -> Array:
    """The sum of two gradients, in a form that many more can join without a loss of digits."""
    if type(gradient) is Sparse:
        return gradient + total
    if gradient.itemsize >= wide_enough:
        return total + gradient
    if type(total) is Sparse and total.index is EVERYWHERE:
        return Sparse(EVERYWHERE, total.values + gradient)
    wide = gradient.astype(np.float64)
    return Sparse(EVERYWHERE, dense(total, wide) + wide)


_add_in_float64 = partial(_add, wide_enough=8)


def dense(gradient: Array, like: Array) -> Array:
    """A gradient written out in the shape of `like`, if it is sparse."""
    return gradient.written_out(like) if type(gradient) is Sparse else gradient
