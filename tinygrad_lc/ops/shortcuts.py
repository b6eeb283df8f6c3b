"""Quicker spellings of three NumPy calls that are slow on large arrays.

Each ends in the plain call that it stands for, which is also what tensors and stand-ins get.
"""

from typing import Any

import numpy as np

from tinygrad_lc.engine.graph import Array

SMALL = 1024  # entries
_SAME_SIZE_INTEGER = {np.dtype(np.float32): np.int32, np.dtype(np.float64): np.int64}


def zero_where(condition: Array, x: Array) -> Array:
    is_large = type(x) is type(condition) is np.ndarray and x.size > SMALL // 4
    if is_large and (integer := _SAME_SIZE_INTEGER.get(x.dtype)):
        # np.where branches on each entry. Multiplying the bits does not, and still clears an inf.
        return (x.view(integer) * ~condition).view(x.dtype)
    return np.where(condition, 0, x)


def add_at(total: Array, index: Any, values: Array) -> None:
    """NumPy's quick loop for this takes only flat arrays of one dtype. Make them so, if cheap."""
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
    if is_large:
        values = values.astype(np.result_type(total, values), copy=False)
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
