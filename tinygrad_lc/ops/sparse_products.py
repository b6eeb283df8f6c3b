"""Products with a constant SciPy sparse matrix. `matmul` takes a detour to here."""

import math
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.arrays.dispatch import Implementation, op
from tinygrad_lc.arrays.matrices import is_sparse, matrix_snapshot, ready_to_multiply
from tinygrad_lc.arrays.standins import StandIn
from tinygrad_lc.arrays.sums import LONG
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.ops.batching import Stack, batches
from tinygrad_lc.ops.dtypes import as_array


@op(needs_values=True)
def sparse_matmul(x: Array, *, matrix: Any, transposed: bool = False) -> Array:
    """`matrix @ x`, or `matrix.T @ x`, where x is a vector or a matrix."""
    matrix, dtype = matrix.T if transposed else matrix, np.result_type(matrix.dtype, x.dtype)
    if dtype.char in "ef" and _has_a_long_row(matrix):
        x = x.astype(np.float64)  # SciPy keeps a running total, which would lose digits
    return (matrix @ x).reshape(matrix.shape[:1] + x.shape[1:]).astype(dtype, copy=False)


@sparse_matmul.backward("x")
def _(g: Array, out: Array, x: Array, *, matrix: Any, transposed: bool = False) -> Array:
    return sparse_matmul(g, matrix=matrix, transposed=not transposed)


def _has_a_long_row(matrix: Any) -> bool:
    if min(matrix.shape[1], matrix.nnz) <= LONG:
        return False
    lengths = np.diff(matrix.indptr) if matrix.format == "csr" else np.bincount(matrix.tocoo().row)
    return bool(lengths.max(initial=0) > LONG)


def _along(axis: int, x: Array, **settings: Any) -> Array:
    """The product over one axis of `x`. All its other axes are just more columns."""
    if x.ndim <= 2:
        return sparse_matmul(x.T, **settings).T if axis else sparse_matmul(x, **settings)
    x = np.moveaxis(x, axis, 0)
    product = sparse_matmul(x.reshape(len(x), math.prod(x.shape[1:])), **settings)
    return np.moveaxis(product.reshape(product.shape[:1] + x.shape[1:]), 0, axis)


@Implementation
def sparse_product(a: Any, b: Any) -> Array:
    is_on_right = is_sparse(b)
    matrix, x = (b, a) if is_on_right else (a, b)
    if is_sparse(x):
        raise TypeError("matmul takes one sparse matrix. For two, write A @ B, which is SciPy's.")
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise TypeError(
            f"A sparse matrix needs two axes and real numbers, not shape {matrix.shape} and dtype "
            f"{matrix.dtype}. For one row, write A[[i]]."
        )
    x = as_array(x)
    axis = x.ndim - 1 if is_on_right else max(x.ndim - 2, 0)
    if not x.ndim or x.shape[axis] != matrix.shape[0 if is_on_right else 1]:
        left, right = (x.shape, matrix.shape) if is_on_right else (matrix.shape, x.shape)
        raise ValueError(
            f"matmul cannot multiply shapes {left} and {right}. It needs (n, k) and (k, m), with "
            "the same k."
        )
    return _along(axis, x, matrix=_as_setting(matrix, x), transposed=is_on_right)


def _as_setting(matrix: Any, x: Array) -> Any:
    """The matrix in a form that is safe until the backward pass, if there may be one."""
    if issubclass(type(matrix), StandIn):
        return matrix.tracer
    matrix = ready_to_multiply(matrix)
    may_be_tracked = is_tracked(x) or interpreter.get()  # vmap's plain sample may hide a tensor
    return matrix_snapshot(matrix) if may_be_tracked else matrix


@batches(sparse_matmul)
def _(op: Any, x: Stack, **settings: Any) -> Array:
    return _along(1, x.data, **settings)
