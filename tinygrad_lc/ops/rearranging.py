"""Flipping, rolling, repeating, inserting and deleting entries, and sliding windows."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.ops.indexing import along, getitem, scatter, stored_as
from tinygrad_lc.ops.joining import concatenate
from tinygrad_lc.ops.shaping import blank, broadcast_to
from tinygrad_lc.ops.taking import with_axis


@implements("numpy.flip")
def _flip(m: Array, axis: Any = None) -> Array:
    flipped = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if n in flipped else 1) for n in range(m.ndim))]


implements("numpy.flipud")(partial(_flip, axis=0))
implements("numpy.fliplr")(partial(_flip, axis=1))


@implements("numpy.rot90")
def _rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = normalize_axis_tuple(axes, m.ndim)
    turned = _flip(m, [(), second, (first, second), first][k % 4])
    return turned.swapaxes(first, second) if k % 2 else turned


@op(implements="numpy.roll")
def roll(x: Array, *, shift: Any, axis: Any = None) -> Array:
    return np.roll(x, shift, axis)


@roll.backward("x")
def _(g: Array, out: Array, x: Array, *, shift: Any, axis: Any = None) -> Array:
    return np.roll(g, (-np.array(shift, np.intp)).tolist(), axis)


def _by_half(sign: int, x: Array, axes: Any = None) -> Array:
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim, None, True)
    return roll(x, shift=[sign * (x.shape[axis] // 2) for axis in axes], axis=axes)


implements("numpy.fft.fftshift")(partial(_by_half, 1))  # by name, so numpy.fft is not loaded
implements("numpy.fft.ifftshift")(partial(_by_half, -1))


def _copies(a: Array, shape: list[int], stretched: list[int], merged: list[int]) -> Array:
    """Repeat by broadcasting, whose gradient is a sum and so much quicker than an index's."""
    return broadcast_to(a.reshape(shape), shape=tuple(stretched)).copy().reshape(merged)


@implements("numpy.tile")
def _tile(A: Any, reps: Any) -> Array:
    A, counts = as_array(A), np.ravel(np.asarray(reps)).tolist()
    sizes = [1] * (len(counts) - A.ndim) + list(A.shape)
    pairs = list(zip([1] * (A.ndim - len(counts)) + counts, sizes, strict=True))
    return _copies(
        A,
        shape=[n for size in sizes for n in (1, size)],
        stretched=[n for pair in pairs for n in pair],
        merged=[count * size for count, size in pairs],
    )


@implements(np.repeat)
def _repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    a, axis = with_axis(a, axis)
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if type(repeats) is not int or repeats < 0:
        return a[along(axis, np.repeat(np.arange(size), repeats))]
    return _copies(
        a,
        shape=[*before, size, 1, *after],
        stretched=[*before, size, repeats, *after],
        merged=[*before, size * repeats, *after],
    )


@implements(np.resize)
def _resize(a: Array, new_shape: Any) -> Array:
    if not a.size:
        return np.zeros_like(a, shape=new_shape)
    return a.ravel()[np.resize(np.arange(a.size), new_shape)]


@implements("numpy.delete")
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Array:
    arr, axis = with_axis(arr, axis)
    obj = obj if isinstance(obj, slice | list) else np.asarray(obj)
    return arr[along(axis, np.delete(np.arange(arr.shape[axis]), obj))]


@implements("numpy.insert")
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    arr, axis = with_axis(arr, axis)
    values = stored_as(values, arr.dtype)
    obj = obj if isinstance(obj, slice | list) else np.asarray(obj)
    # NumPy arranges the positions that the entries have when the two arrays lie end to end.
    old = np.arange(arr.size).reshape(arr.shape)
    new = np.arange(values.size).reshape(values.shape) + arr.size
    return getitem(concatenate(arr.ravel(), values.ravel()), np.insert(old, obj, new, axis))


@op
def windows(x: Array, *, size: int, axis: int) -> Array:
    """A read-only view of every run of `size` entries along an axis. The runs are the last axis."""
    return stride_tricks.sliding_window_view(x, size, axis)


@windows.backward("x")
def _(g: Array, out: Array, x: Array, *, size: int, axis: int) -> Array:
    axis %= x.ndim
    if size > g.shape[axis]:  # entry k of window i is entry i of window k: take the shorter loop
        g = g.swapaxes(axis, -1)
    shifts, length = range(g.shape[-1]), g.shape[axis]
    return scatter(
        *[g[..., shift] for shift in shifts],
        indices=[along(axis, slice(shift, shift + length)) for shift in shifts],
        shape=x.shape,
        dtype=g.dtype,
    )


@implements("numpy.lib.stride_tricks.sliding_window_view")
def _sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    stride_tricks.sliding_window_view(blank(x.shape), window_shape, axis)  # for NumPy's checks
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for size, along_axis in zip(np.ravel(window_shape).tolist(), axes, strict=True):
        x = windows(x, size=size, axis=along_axis)
    return x
