"""Reading a sparse gradient without writing it out: a table would cost a copy for each lookup."""

import math
from typing import Any

import numpy as np

from tinygrad_lc.arrays.sparse import Sparse, dense
from tinygrad_lc.engine.graph import Array

# Placing one piece takes as long as writing out this many entries.
FEW_PIECES, ENTRIES_A_PIECE = 16, 10_000


class Scattered:
    """An array that is `values` at the sorted, flat `places`, and 0 elsewhere."""

    def __init__(self, pieces: list[Sparse], like: np.ndarray) -> None:
        self.shape, self.ndim, self.size = like.shape, like.ndim, like.size
        places = [_places(piece.index, like.shape) for piece in pieces]
        values = [np.broadcast_to(p.values, at.shape) for p, at in zip(pieces, places, strict=True)]
        self.places, slots = np.unique(np.concatenate(places, axis=None), return_inverse=True)
        self.values = np.bincount(slots, np.concatenate(values, axis=None)).astype(like.dtype)


def _places(index: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`arange(size).reshape(shape)[index]`, without making that whole array."""
    lines = enumerate(np.indices(shape, sparse=True))
    offsets = (np.broadcast_to(i, shape)[index] * math.prod(shape[n + 1 :]) for n, i in lines)
    return np.asarray(sum(offsets))


def compact(gradient: Array, like: Array) -> Array:
    """A gradient as a `Scattered` if it is all sparse and that is quicker, or else written out."""
    pieces, rest = [], gradient
    while type(rest) is Sparse:
        pieces.append(rest)
        rest = rest.earlier
    is_all_sparse = rest is None and not isinstance(like, tuple) and like.ndim
    if is_all_sparse and len(pieces) <= max(FEW_PIECES, like.size // ENTRIES_A_PIECE):
        return Scattered(pieces, like)
    with np.errstate(all="ignore"):
        return dense(gradient, like)


def entries_of(array: Array, places: np.ndarray) -> np.ndarray:
    """The entries of an array or of a `Scattered` at these flat places."""
    if not isinstance(array, Scattered):
        return np.asarray(array).flat[places]
    slots = np.searchsorted(array.places, places)
    is_stored = np.append(array.places, -1)[slots] == places
    return np.where(is_stored, np.pad(array.values, (0, 1))[slots], 0)
