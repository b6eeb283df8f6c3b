"""Sums that keep their digits however many terms they have.

NumPy adds in pairs only along the axes that lie last in memory. Along any other it keeps a running
total, which in float32 is 1% off after a million terms, and in float16 stops growing at 2,048.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import value_of

SHORT = 1024  # terms, up to which a running total in float32 keeps five digits
LONG = 16 * SHORT  # entries along one axis, from which BLAS's own sums lose digits in float32


def accumulator(dtype: Any, terms: int) -> np.dtype:
    """The dtype for a running total of this many terms."""
    dtype = np.dtype(dtype)
    is_narrow = (dtype.char == "e" and terms > 2) or (dtype.char == "f" and terms > SHORT)
    return np.dtype(np.float64) if is_narrow else dtype


def wide_sum(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    """`x.sum`, in float64 where the dtype of `x` would not do."""
    if x.itemsize == 2 or (x.itemsize == 4 and x.size > SHORT):
        dtype = accumulator(x.dtype, _running_terms(value_of(x), axis))
        if dtype != x.dtype:
            return np.sum(x, axis=axis, dtype=dtype, keepdims=keepdims)
    return x.sum(axis=axis, keepdims=keepdims)


def total(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    """`wide_sum` of floats, rounded to their own dtype."""
    if x.itemsize > 2 and (x.size <= SHORT or (axis == -1 and x.shape[-1] <= SHORT)):
        return x.sum(axis=axis, keepdims=keepdims)
    summed = wide_sum(x, axis, keepdims)
    return summed if summed.dtype == x.dtype else summed.astype(x.dtype)


def summed_to(shape: tuple[int, ...], gradient: Array) -> Array:
    """The gradient of an array of this shape, from the gradient of its broadcast form."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(gradient.shape) if size != padded[axis])
    return (wide_sum(gradient, axes) if axes else gradient).reshape(shape)


def scatter_dtype(dtype: Any, indices: list[Any]) -> np.dtype:
    """The dtype in which to add up values at all of these indices."""
    if np.dtype(dtype).char not in "ef":
        return np.dtype(dtype)
    return accumulator(dtype, sum(map(_most_repeats, indices)))


def _most_repeats(index: Any) -> int:
    """About how often, at most, an index names one entry."""
    parts = index if type(index) is tuple else (index,)
    listed = [np.asarray(part) if isinstance(part, list | tuple) else part for part in parts]
    arrays = [part for part in listed if getattr(part, "shape", None) and part.dtype != bool]
    if not arrays:
        return 1
    first = arrays[0]
    reads = (
        first.size if len(arrays) == 1 else math.prod(np.broadcast_shapes(*map(np.shape, arrays)))
    )
    if reads <= SHORT or type(first) is not np.ndarray:
        return reads
    # Counting costs less than a float64 copy of an embedding's table.
    # Indices that share a bucket count as one, which errs on the safe side.
    buckets = first.ravel().astype(np.intp, copy=False) & (1 << first.size.bit_length()) - 1
    return int(np.bincount(buckets).max()) * (reads // first.size)


def _running_terms(x: Array, axis: Any) -> int:
    """How many terms NumPy adds one after another. A stretch that it adds in pairs is one term."""
    if axis is None and x.itemsize > 2 and x.flags.c_contiguous:
        return 1
    axes = range(x.ndim) if axis is None or not x.ndim else normalize_axis_tuple(axis, x.ndim)
    terms, stretch = math.prod(x.shape[index] for index in axes), 1
    if x.itemsize == 2 or terms <= SHORT:
        return terms  # in float16 even a sum in pairs can overflow
    for index in sorted(range(x.ndim), key=lambda index: abs(x.strides[index])):
        if x.shape[index] == 1:
            continue
        if index not in axes or x.strides[index] != stretch * x.itemsize:
            break
        stretch *= x.shape[index]
    return terms // stretch
