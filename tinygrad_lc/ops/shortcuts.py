"""Quicker spellings of a few NumPy calls that nearly every training step makes.

On small arrays a call costs more in Python than in arithmetic. Each function here ends in the
plain call that it stands for, which is also what tensors and the compiler get.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from tinygrad_lc.engine.graph import FLOAT_SCALARS, Array

SMALL = 1024  # entries
FEW_CLASSES = 128
_PLAIN = FLOAT_SCALARS | {np.ndarray}
_SAME_SIZE_INTEGER = {np.dtype(np.float32): np.int32, np.dtype(np.float64): np.int64}


def sum_along(x: Array, axis: Any, keepdims: Any) -> Array:
    if type(x) is np.ndarray:
        return np.add.reduce(x, axis, keepdims=keepdims)
    return np.sum(x, axis=axis, keepdims=keepdims)


def average(x: Array, axis: Any, keepdims: Any) -> Array:
    if type(x) is np.ndarray and x.dtype in _SAME_SIZE_INTEGER and x.ndim and 0 < x.size <= SMALL:
        sums = np.add.reduce(x, axis, keepdims=keepdims)
        return sums / (x.size // sums.size)
    return np.mean(x, axis=axis, keepdims=keepdims)


def broadcast(x: Array, like: Array) -> Array:
    if like.size <= SMALL and type(x) in _PLAIN:
        filled = np.empty(like.shape, x.dtype)
        filled[...] = x
        return filled
    return np.broadcast_to(x, like.shape)


def zero_where(condition: Array, x: Array) -> Array:
    is_large = type(x) is type(condition) is np.ndarray and x.size > SMALL // 4
    if is_large and (integer := _SAME_SIZE_INTEGER.get(x.dtype)):
        # np.where branches on each entry. Multiplying the bits does not, and still clears an inf.
        return (x.view(integer) * ~condition).view(x.dtype)
    return np.where(condition, 0, x)


def add_at(total: Array, index: Any, values: Array) -> None:
    """NumPy's quick loop for this takes only flat arrays, so flatten where that is cheap."""
    is_large = type(total) is type(values) is np.ndarray and values.size > SMALL
    if is_large and total.ndim > 1 and total.flags.c_contiguous:
        rows, *rest = index if type(index) is tuple else (index,)
        places = None
        if not rest and type(rows) is np.ndarray and rows.dtype.kind == "i":
            width = total[0].size
            places = rows.astype(np.intp)[..., None] * width + np.arange(width)
            places = places.reshape(rows.shape + total.shape[1:])
        elif total.size <= 4 * values.size:
            places = np.arange(total.size).reshape(total.shape)[index]
        if places is not None and places.shape == values.shape:
            total, index, values = total.ravel(), places.ravel(), values.ravel()
    np.add.at(total, index, values)


def ranks(x: Array, axis: int | None) -> Array:
    """Where a stable sort puts each entry."""
    if type(x) is np.ndarray and x.size > SMALL:
        lines = x.ravel() if axis is None else x.swapaxes(axis, -1)
        ordered = np.sort(lines)
        is_untied = (ordered[..., 1:] > ordered[..., :-1]).all()  # then any sort is stable
        order = np.argsort(lines, stable=not is_untied)
        places = np.empty_like(order)
        np.put_along_axis(places, order, np.arange(order.shape[-1]), -1)
        return places.swapaxes(axis or 0, -1)
    return np.argsort(np.argsort(x, axis=axis, stable=True), axis=axis)


def is_label(labels: Array, classes: int) -> Array:
    """A matrix that is True in each row at that row's label."""
    if _can_look_up(labels, classes):
        return _table(classes, True, False, bool).take(labels, 0)
    return labels.reshape(-1, 1) == np.arange(classes)


def except_at_label(value: Any, labels: Array, classes: int, dtype: np.dtype) -> Array:
    """A matrix that is 0 in each row at that row's label, and `value` elsewhere."""
    if type(value) in (int, float) and _can_look_up(labels, classes):
        return _table(classes, 0, value, dtype).take(labels, 0)
    return (~is_label(labels, classes)).astype(dtype) * value


def _can_look_up(labels: Array, classes: int) -> bool:
    is_vector = type(labels) is np.ndarray and labels.ndim == 1
    return is_vector and labels.dtype.kind == "i" and classes <= FEW_CLASSES


@lru_cache(maxsize=32)
def _table(classes: int, diagonal: float, elsewhere: float, dtype: Any) -> np.ndarray:
    """Row i is the answer for label i."""
    return np.where(np.eye(classes, dtype=bool), diagonal, elsewhere).astype(dtype)
