"""The matrix product, and the products made of it."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_lc.arrays.dispatch import Implementation, implements, op
from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.arrays.sums import LONG, SHORT
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.ops import matmul
from tinygrad_lc.ops.batching import Stack, aligned, batches
from tinygrad_lc.ops.dtypes import as_array, widened
from tinygrad_lc.ops.reductions import as_rows
from tinygrad_lc.ops.sparse_products import sparse_product


@op
def _matmul_of_any_rank(a: Array, b: Array) -> Array:
    try:
        return np.matmul(a, b)
    except ValueError:
        raise ValueError(
            f"matmul cannot multiply shapes {np.shape(a)} and {np.shape(b)}. It needs "
            "(..., n, k) and (..., k, m), with the same k and leading axes that broadcast."
        ) from None


@_matmul_of_any_rank.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g[..., None] * b
    if a.ndim == 1:
        return b @ g if b.ndim == 2 else (b @ g[..., None])[..., 0]
    if a.ndim == 2 < b.ndim and b.shape[-1] < min(a.shape):
        return all_rows(g.mT).T @ all_rows(b.mT)  # one product also sums over the batch
    return g @ b.mT


@_matmul_of_any_rank.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g * a if a.ndim == 1 else g @ a if a.ndim == 2 else (g[..., None, :] @ a)[..., 0, :]
    if a.ndim == 1:
        return a[:, None] * g[..., None, :]
    if b.ndim == 2:
        return all_rows(a).T @ all_rows(g)  # a batch that shares b is just more rows
    return a.mT @ g


@op
def _long_matmul(a: Array, b: Array) -> Array:
    """BLAS keeps a running total when a side is thin, so give it short blocks, and add those up."""
    (rows, inner), columns = a.shape, b.shape[1]
    if inner <= LONG or min(rows, columns) > 16:
        return np.dot(a, b)
    dtype, blocks, end = np.result_type(a, b), inner // SHORT, inner - inner % SHORT
    a, b = widened(a), widened(b)
    of_a = a[:, :end].reshape(rows, blocks, SHORT).swapaxes(0, 1)
    products = of_a @ b[:end].reshape(blocks, SHORT, columns)
    return (np.sum(products, axis=0, dtype=np.float64) + a[:, end:] @ b[end:]).astype(dtype)


@_long_matmul.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return _long_matmul(g, b.T)


@_long_matmul.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return _long_matmul(a.T, g)


@Implementation
def _as_long_matrices(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    if a.ndim == b.ndim == 2:
        return _long_matmul(a, b)
    product = _long_matmul(all_rows(a), b if b.ndim == 2 else b[:, None])
    shape = a.shape[:-1] + b.shape[1:]
    return product.reshape(shape) if shape else product[0, 0]


def _unless_two_matrices(a: Any, b: Any) -> Op | Implementation | None:
    """The engine's matmul takes two matrices that fit, and are not very long in a narrow dtype."""
    try:
        left, right, size = a.shape, b.shape, a.itemsize and b.itemsize and a.size + b.size
    except AttributeError:  # a list, say, or a sparse matrix, which has no itemsize
        if is_sparse(a) or is_sparse(b):
            return sparse_product
        return _unless_two_matrices(as_array(a), as_array(b))
    if size > LONG and left and 0 < len(right) <= 2 and left[-1] == right[0]:
        is_narrow = np.result_type(a.dtype, b.dtype).char in "ef"
        if is_narrow and max(math.prod(left[:-1]), *right) > LONG:
            return _as_long_matrices
    return None if len(left) == len(right) == 2 and left[1] == right[0] else _matmul_of_any_rank


_matmul_of_any_rank.name = _long_matmul.name = "matmul"
matmul.detour = _unless_two_matrices
implements(np.matmul, "numpy.linalg.matmul")(matmul)


def all_rows(stack: Array) -> Array:
    """The rows of a stack of matrices, as one matrix."""
    return stack if stack.ndim == 2 else stack.reshape(math.prod(stack.shape[:-1]), stack.shape[-1])


@implements(np.dot)
def _dot(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return matmul(a, b) if a.ndim == 1 or b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@implements("numpy.vdot")
def _vdot(a: Any, b: Any) -> Array:
    return matmul(np.ravel(a), np.ravel(b))


@implements("numpy.inner")
def _inner(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    return a * b if a.ndim == 0 or b.ndim == 0 else _tensordot(a, b, (-1, -1))[()]


@implements("numpy.outer")
def _outer(a: Any, b: Any) -> Array:
    return as_array(a).reshape(-1, 1) * as_array(b).reshape(1, -1)


@implements("numpy.linalg.outer")
def _outer_of_vectors(x1: Any, x2: Any) -> Array:
    x1, x2 = as_array(x1), as_array(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"np.linalg.outer needs vectors, not shapes {x1.shape} and {x2.shape}.")
    return _outer(x1, x2)


@implements("numpy.tensordot", "numpy.linalg.tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = as_array(a), as_array(b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise ValueError(
            f"Cannot sum axes {of_a} of shape {a.shape} against axes {of_b} of shape {b.shape}. "
            "Their sizes must match."
        )
    left, right = as_rows(a, of_a), as_rows(b, of_b)
    return matmul(all_rows(left), all_rows(right).T).reshape(left.shape[:-1] + right.shape[:-1])


@implements(np.vecdot, "numpy.linalg.vecdot")
def _vecdot(x1: Any, x2: Any, *, axis: int = -1, keepdims: bool = False) -> Array:
    x1, x2 = np.moveaxis(as_array(x1), axis, -1), np.moveaxis(as_array(x2), axis, -1)
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"vecdot needs equal lengths, not {x1.shape[-1]} and {x2.shape[-1]}.")
    total = np.sum(x1 * x2, axis=-1, dtype=np.result_type(x1, x2))
    return np.expand_dims(total, axis) if keepdims else total


@implements("numpy.matvec")  # by name, since NumPy has these two only from 2.2
def _matvec(x1: Any, x2: Any) -> Array:
    return matmul(_matrices(x1), as_array(x2)[..., :, None])[..., 0]


@implements("numpy.vecmat")
def _vecmat(x1: Any, x2: Any) -> Array:
    return matmul(as_array(x1)[..., None, :], _matrices(x2))[..., 0, :]


def _matrices(x: Any) -> Array:
    x = as_array(x)
    if x.ndim < 2:
        raise ValueError(f"Expected a matrix or a stack of them, but got shape {x.shape}.")
    return x


@implements("numpy.linalg.multi_dot")
def _multi_dot(arrays: Sequence[Any]) -> Array:
    factors = [as_array(array) for array in arrays]
    if len(factors) == 2:
        return _dot(*factors)
    if len(factors) < 2 or any(factor.ndim != 2 for factor in factors[1:-1]):
        raise ValueError("multi_dot needs two or more matrices. The first and last may be vectors.")
    while len(factors) > 1:  # the longest shared axis goes first, which keeps products small
        at = max(range(len(factors) - 1), key=lambda index: factors[index].shape[-1])
        factors[at : at + 2] = [matmul(*factors[at : at + 2])]
    return factors[0]


@implements(np.trace)
def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return np.sum(np.diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype)


implements("numpy.linalg.trace")(partial(_trace, axis1=-2, axis2=-1))


@implements("numpy.kron")
def _kron(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    ndim = max(a.ndim, b.ndim)
    blocks, block = (1,) * (ndim - a.ndim) + a.shape, (1,) * (ndim - b.ndim) + b.shape
    a = a.reshape([size for count in blocks for size in (count, 1)])
    b = b.reshape([size for side in block for size in (1, side)])
    return (a * b).reshape([count * side for count, side in zip(blocks, block, strict=True)])


@implements("numpy.cross")
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(as_array(a), axisa, -1), np.moveaxis(as_array(b), axisb, -1)
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    a, b = _in_space(a), _in_space(b)
    following, preceding = [1, 2, 0], [2, 0, 1]
    product = a[..., following] * b[..., preceding] - a[..., preceding] * b[..., following]
    return np.moveaxis(product, -1, axisc)


def _in_space(vectors: Array) -> Array:
    if vectors.shape[-1] == 2:
        return np.concatenate([vectors, np.zeros((*vectors.shape[:-1], 1), vectors.dtype)], -1)
    if vectors.shape[-1] != 3:
        raise ValueError(f"np.cross needs vectors of length 2 or 3, not {vectors.shape[-1]}.")
    return vectors


@implements("numpy.linalg.cross")
def _cross_in_space(x1: Any, x2: Any, *, axis: int = -1) -> Array:
    x1, x2 = as_array(x1), as_array(x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError(
            f"np.linalg.cross needs vectors of length 3, not {x1.shape[axis]} and {x2.shape[axis]}."
        )
    return _cross(x1, x2, axis=axis)


@batches(matmul, _matmul_of_any_rank)
def _(op: Op, a: Any, b: Any) -> Array:
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        return NotImplemented  # the loop has the words for it
    if type(b) is not Stack and b.ndim <= 2:  # the samples are just more rows
        product = matmul(all_rows(a.data), b)
        return product if a.ndim == 1 else product.reshape(a.data.shape[:-1] + b.shape[1:])
    if type(a) is not Stack and a.ndim <= 2 and b.ndim == 1:
        return matmul(b.data, a.T)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    if not columns:
        b = Stack(b.data[..., None]) if type(b) is Stack else b[:, None]
    ndim = max(a.ndim, b.ndim)
    a, b = aligned(a if rows or type(a) is Stack else a[None], ndim), aligned(b, ndim)
    product = a * b if a.shape[-1] == 1 else matmul(a, b)  # matmul is slow at outer products
    return product.reshape(product.shape[:-2] + rows + columns)
