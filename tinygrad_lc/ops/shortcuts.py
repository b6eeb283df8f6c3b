"""Quicker spellings of four NumPy calls that are slow on large arrays.

Each ends in the plain call that it stands for, which is also what tensors and stand-ins get.
"""

from typing import Any

import numpy as np

from tinygrad_lc.engine.graph import Array

SMALL = 1024  # entries
WIDE = 8  # entries in a row, from which whole rows are quicker to add than single entries
ROUND = 4 * SMALL  # entries that pay for the calls of one round
_SAME_SIZE_INTEGER = {np.dtype(np.float32): np.int32, np.dtype(np.float64): np.int64}


def zero_where(condition: Array, x: Array) -> Array:
    is_large = type(x) is type(condition) is np.ndarray and x.size > SMALL // 4
    if is_large and (integer := _SAME_SIZE_INTEGER.get(x.dtype)):
        # np.where branches on each entry. Multiplying the bits does not, and still clears an inf.
        return (x.view(integer) * ~condition).view(x.dtype)
    return np.where(condition, 0, x)


def read_at(x: Array, index: Any) -> Array:
    rows = index[0] if type(index) is tuple and len(index) == 1 else index
    is_large = type(rows) is type(x) is np.ndarray and rows.size > SMALL and rows.dtype.kind == "i"
    if is_large and x.ndim and x.flags.c_contiguous and rows.flags.c_contiguous:
        return x.take(rows, axis=0)  # which copies a row at a time
    return x[index]


def add_at(total: Array, index: Any, values: Array) -> None:
    """NumPy's quick loop for this takes only flat arrays of one dtype. Make them so, if cheap."""
    is_large = type(total) is type(values) is np.ndarray and values.size > SMALL
    if is_large and total.ndim > 1 and total.flags.c_contiguous:
        rows, *rest = index if type(index) is tuple else (index,)
        places = None
        if not rest and _are_rows_of(total, rows):
            width = total[0].size
            if width >= WIDE and values.shape == rows.shape + total.shape[1:]:
                values = values.reshape(-1, *total.shape[1:])
                rows, values = _add_in_rounds(total, rows.ravel(), values)
            places = rows.astype(np.intp)[..., None] * width + np.arange(width)
            places = places.reshape(rows.shape + total.shape[1:])
        elif total.size <= 4 * values.size:
            places = np.arange(total.size).reshape(total.shape)[index]
        if places is not None and places.shape == values.shape:
            total, index, values = total.ravel(), places.ravel(), values.ravel()
    if is_large:
        values = values.astype(np.result_type(total, values), copy=False)
    np.add.at(total, index, values)


def _are_rows_of(x: np.ndarray, rows: Any) -> bool:
    is_whole = type(rows) is np.ndarray and rows.dtype.kind in "iu" and rows.size > 0
    return is_whole and int(rows.min()) >= -len(x) and int(rows.max()) < len(x)


def _add_in_rounds(total: np.ndarray, rows: np.ndarray, values: np.ndarray) -> tuple[Array, Array]:
    """Round k adds each row's k-th value, so the sums are `np.add.at`'s to the bit.

    It returns the rows and values that are left when the rounds have grown too small to pay.
    """
    are_floats = total.dtype.kind == values.dtype.kind == "f"
    if values.size < 8 * ROUND or not (are_floats and values.flags.c_contiguous) or rows.min() < 0:
        return rows, values
    ordered, order = _sorted_stably(rows, len(total))
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    uses = np.diff(starts)
    busiest_first = np.argsort(-uses)
    starts, uses = starts[busiest_first], uses[busiest_first]
    targets = ordered[starts]
    sums, turn = total.take(targets, axis=0), 0
    for active in len(uses) - np.cumsum(np.bincount(uses)):
        if active * values[0].size < ROUND:
            break
        sums[:active] += values.take(order[turn:].take(starts[:active]), axis=0)
        turn += 1
    total[targets] = sums
    left = uses[:active] - turn
    shifts = starts[:active] + uses[:active] - left.cumsum()
    rest = order[np.repeat(shifts, left) + np.arange(left.sum())]
    return rows[rest], values.take(rest, axis=0)


def _sorted_stably(rows: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows in order, and where each was. A stable argsort takes ten times as long."""
    bits = len(rows).bit_length()
    dtype: Any = np.int32 if limit << bits < 2**31 else np.int64
    keys = rows.astype(dtype) << bits | np.arange(len(rows), dtype=dtype)
    keys.sort()
    return keys >> bits, (keys & (1 << bits) - 1).astype(np.intp)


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
