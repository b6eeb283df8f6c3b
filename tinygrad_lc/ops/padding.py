"""`np.pad`. Like NumPy, it pads one axis at a time, so the corners come from the later axes."""

from functools import partial
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import UnsupportedError, implements
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.ops.indexing import along, scatter, stored_as
from tinygrad_lc.ops.joining import concatenate
from tinygrad_lc.ops.shaping import broadcast_to

# Each of the next functions makes `width` entries to follow `x` along its first axis.


def _constant(x: Array, width: int, value: Array) -> Array:
    return broadcast_to(stored_as(value, x.dtype), shape=(width, *x.shape[1:]))


def _linear_ramp(x: Array, width: int, end: Array) -> Array:
    return np.linspace(end, x[-1], width, endpoint=False, dtype=x.dtype)[::-1]


def _statistic(name: str, x: Array, width: int, length: int | None) -> Array:
    if length is not None and length < 1:
        raise ValueError(f"stat_length must be at least 1, not {length}.")
    value = getattr(np, name)(x if length is None else x[-int(length) :], axis=0)
    return _constant(x, width, value if x.dtype.kind == "f" else np.round(value))


def _odd_mirror(x: Array, width: int, _: str, *, repeats_edge: bool) -> Array:
    skipped = 0 if repeats_edge or len(x) == 1 else 1
    images = []
    for _start in range(0, width, len(x) - skipped):
        x = 2 * x[-1] - x[::-1]
        images.append(x[skipped:])
    return concatenate(*images)[:width]


# For each mode: its keyword, that keyword's default, and what makes its border.
MODES: dict[str, tuple[str | None, Any, Any]] = {
    "constant": ("constant_values", 0, _constant),
    "empty": (None, 0, _constant),
    "linear_ramp": ("end_values", 0, _linear_ramp),
    "maximum": ("stat_length", None, partial(_statistic, "max")),
    "minimum": ("stat_length", None, partial(_statistic, "min")),
    "mean": ("stat_length", None, partial(_statistic, "mean")),
    "median": ("stat_length", None, partial(_statistic, "median")),
    "reflect": ("reflect_type", "even", partial(_odd_mirror, repeats_edge=False)),
    "symmetric": ("reflect_type", "even", partial(_odd_mirror, repeats_edge=True)),
    "edge": (None, "even", None),
    "wrap": (None, "even", None),
}


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    """How many entries go before and after each axis."""
    if isinstance(pad_width, dict):
        by_axis: list[Any] = [(0, 0)] * ndim
        for axis, width in pad_width.items():
            by_axis[axis] = (width, width) if np.isscalar(width) else width
        pad_width = by_axis
    widths = np.asarray(pad_width)
    if widths.dtype.kind != "i":
        raise TypeError(f"pad_width must be of whole numbers, not {widths.dtype}.")
    if holds(np.any(widths < 0)):
        raise ValueError("pad_width cannot be negative. To crop an array, slice it.")
    return np.broadcast_to(widths, (ndim, 2)).tolist()


def _with_zeros(array: Array, widths: list[list[int]]) -> Array:
    """The usual padding, as one op."""
    sides = list(zip(array.shape, widths, strict=True))
    inside = tuple(slice(before, before + size) for size, (before, _) in sides)
    shape = tuple(before + size + after for size, (before, after) in sides)
    return scatter(array, indices=[inside], shape=shape, dtype=array.dtype)


@implements("numpy.pad")
def _pad(array: Array, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    if mode not in MODES:
        raise UnsupportedError(f"np.pad with mode={mode!r}")
    keyword, setting, border = MODES[mode]
    if surplus := kwargs.keys() - {keyword}:
        raise ValueError(f"np.pad with mode={mode!r} takes no {min(surplus)}=.")
    setting = kwargs.get(keyword or "", setting)
    widths = _widths(pad_width, array.ndim)
    if not holds(np.any(widths)):
        return array.copy()
    if border is _constant and type(setting) in (int, float) and setting == 0:
        return _with_zeros(array, widths)

    for axis, (before, after) in enumerate(widths):
        if not before and not after:
            continue
        if not array.shape[axis] and border is not _constant:
            raise ValueError(f"Axis {axis} is empty, so only mode='constant' can pad it.")
        if isinstance(setting, str) and setting != "odd":  # the border holds copies of entries
            array = array[along(axis, np.pad(np.arange(array.shape[axis]), (before, after), mode))]
            continue
        first, last = np.broadcast_to(as_array(setting), (array.ndim, 2))[axis]
        x = array.swapaxes(0, axis)
        head = border(x[::-1], before, first)[::-1] if before else x[:0]
        tail = border(x, after, last) if after else x[:0]
        array = concatenate(head.swapaxes(0, axis), array, tail.swapaxes(0, axis), axis=axis)
    return array
