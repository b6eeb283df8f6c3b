"""Diagonals and triangles of matrices."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.batching import batches, over_matrices
from tinygrad_lc.ops.indexing import setitem
from tinygrad_lc.ops.shaping import blank
from tinygrad_lc.ops.taking import assign_flat


def _on_diagonal(length: int, offset: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of a diagonal's entries."""
    steps = np.arange(length)
    return steps + max(-offset, 0), steps + max(offset, 0)


@op(implements="numpy.linalg.diagonal")
def diagonal(x: Array, *, offset: int = 0) -> Array:
    """A read-only view of the diagonal of the last two axes."""
    return np.diagonal(x, offset, -2, -1)


@diagonal.backward("x")
def _(g: Array, out: Array, x: Array, *, offset: int = 0) -> Sparse:
    return Sparse((..., *_on_diagonal(g.shape[-1], offset)), g)


@implements(np.diagonal)
def _diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    if (a.ndim, axis1, axis2) != (2, 0, 1):
        a = np.moveaxis(a, (axis1, axis2), (-2, -1))
    return diagonal(a, offset=offset)


@implements("numpy.diag")
def _diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return diagonal(v, offset=k)
    if v.ndim != 1:
        raise ValueError(f"np.diag needs a vector or a matrix, not shape {v.shape}.")
    size = len(v) + abs(k)
    return setitem(np.zeros((size, size), v.dtype), v, *_on_diagonal(len(v), k))


@implements("numpy.diagflat")
def _diagflat(v: Array, k: int = 0) -> Array:
    return _diag(v.ravel(), k)


@implements("numpy.fill_diagonal")
def _fill_diagonal(a: Array, val: Any, wrap: bool = False) -> None:
    filled = np.zeros(a.shape, bool)
    np.fill_diagonal(filled, True, wrap)
    assign_flat(a, np.flatnonzero(filled), val)


@implements("numpy.tril")
def _tril(m: Array, k: int = 0) -> Array:
    return np.where(np.tril(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


@implements("numpy.triu")
def _triu(m: Array, k: int = 0) -> Array:
    return np.where(np.triu(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


@implements("numpy.diag_indices_from")
def _diag_indices_from(arr: Array) -> tuple[np.ndarray, ...]:
    return np.diag_indices_from(blank(arr.shape))


@implements("numpy.tril_indices_from")
def _tril_indices_from(arr: Array, k: int = 0) -> tuple[np.ndarray, ...]:
    return np.tril_indices_from(blank(arr.shape), k)


@implements("numpy.triu_indices_from")
def _triu_indices_from(arr: Array, k: int = 0) -> tuple[np.ndarray, ...]:
    return np.triu_indices_from(blank(arr.shape), k)


batches(diagonal)(over_matrices)
