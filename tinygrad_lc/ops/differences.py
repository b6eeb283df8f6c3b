"""Differences between neighbours, and the slopes and areas that are estimated from them."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import as_array, floating
from tinygrad_lc.ops.indexing import along
from tinygrad_lc.ops.reductions import Axis, reduced_axes


def _neighbours(a: Array, axis: int) -> tuple[Array, Array]:
    """Each entry but the last, and the one after it."""
    axis = normalize_axis_index(axis, a.ndim)
    return a[along(axis, slice(None, -1))], a[along(axis, slice(1, None))]


@implements("numpy.diff")
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if n < 0:
        raise ValueError(f"np.diff needs an order of 0 or more, not {n}.")
    a = as_array(a)
    if n and (prepend is not None or append is not None):
        edge = list(a.shape)
        edge[normalize_axis_index(axis, a.ndim)] = 1
        parts = [as_array(part) for part in (prepend, a, append) if part is not None]
        a = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis=axis)
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@implements("numpy.ediff1d")
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    steps = _diff(as_array(ary).ravel())
    parts = [part for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate([as_array(part, steps.dtype).ravel() for part in parts])


@implements("numpy.trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y, widths = as_array(y), operand(dx)
    axis = normalize_axis_index(axis, y.ndim)
    if x is not None:
        x = as_array(x)
        if x.ndim == 1:
            x = x.reshape(-1, *[1] * (y.ndim - axis - 1))
        widths = _diff(x, axis=axis - y.ndim)
    left, right = _neighbours(y, axis)
    return np.sum(widths * (left + right) / 2.0, axis=axis - y.ndim)


@implements("numpy.gradient")
def _gradient(f: Any, *spacings: Any, axis: Axis = None, edge_order: int = 1) -> Any:
    f = floating(as_array(f))
    axes = reduced_axes(f, axis)
    if not spacings or (len(spacings) == 1 and as_array(spacings[0]).ndim == 0):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"np.gradient needs one spacing, or one for each of {len(axes)} axes.")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}.")
    slopes = [
        as_array(_slopes(f.swapaxes(index, -1), spacing, edge_order), f.dtype).swapaxes(index, -1)
        for index, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Array, spacing: Any, edge_order: int) -> Array:
    """Along the last axis, the slope of the parabola through each point and its neighbours."""
    points, spacing = f.shape[-1], floating(as_array(spacing))
    if points <= edge_order:
        raise ValueError(f"np.gradient needs at least {edge_order + 1} entries along each axis.")
    if spacing.shape not in ((), (points,)):
        raise ValueError(f"A spacing must be one number or {points} coordinates.")
    widths = _diff(spacing) if spacing.ndim else np.broadcast_to(spacing, points - 1)
    chords = _diff(f) / widths
    (before, after), (width_before, width_after) = _neighbours(chords, -1), _neighbours(widths, 0)
    span = width_before + width_after
    inner = (before * width_after + after * width_before) / span
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:  # on a parabola, a chord's slope is the mean of those at its ends
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return np.concatenate([first, inner, last], axis=-1)


@op(implements="numpy.unwrap")
def unwrap(p: Array, *, discont: Any = None, axis: int = -1, period: float = 2 * np.pi) -> Array:
    return np.unwrap(p, discont, axis, period=period)


@unwrap.backward("p")
def _(g: Array, out: Array, p: Array, **_: Any) -> Array:
    return g  # each entry moves by a whole number of periods
