"""Convolution and pooling in the loop language, where a window is only a view.

NumPy has to write the windows out before it can multiply them. The geometry is ops/images.py's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc import ops
from tinygrad_lc.compiler.native.loops import Expr, Store, View, broadcast, number, viewed
from tinygrad_lc.compiler.native.lowering import Lower, Lowering
from tinygrad_lc.compiler.native.products import sum_of_products
from tinygrad_lc.compiler.program import Term
from tinygrad_lc.ops.images import NO_PADDING, window_view

UNIT = (1, 1)


def rule_for(term: Term) -> Lower | None:
    lower = _LOWERINGS.get(term.function.function)
    if not lower or list(term.args) != term.operands or term.dtype.kind != "f":
        return None
    settings = {"stride": UNIT, "dilation": UNIT, "padding": NO_PADDING, **term.kwargs}
    if lower is _conv2d_transpose and settings["stride"] != UNIT:
        return None  # most of its products would be with zeros
    if lower is _conv2d_transpose and min(map(min, _flipped_padding(term.args[1], **settings))) < 0:
        return None
    return lambda low: lower(low, term, *[low.value(x, term.dtype) for x in term.args], **settings)


def _batch_last(low: Lowering, images: Expr, padding: Any = NO_PADDING, fill: float = 0) -> View:
    """Padded images as a (C, H, W, N) without gaps."""
    batch, channels, height, width = images.shape
    moved = low.rearranged(
        images, lambda x: x.transpose(1, 2, 3, 0), (channels, height, width, batch)
    )
    if padding == NO_PADDING:
        return low.dense(moved, range(4))
    padded, inside = _canvas(low, images.shape, images.dtype, padding, fill)
    low.store(Store(inside, moved))
    return padded


def _canvas(low: Lowering, shape: Any, dtype: Any, padding: Any, fill: float) -> tuple[View, View]:
    (batch, channels, height, width), ((top, bottom), (left, right)) = shape, padding
    padded = low.stored(
        number(fill, dtype, (channels, top + height + bottom, left + width + right, batch))
    )
    return padded, viewed(padded, lambda x: x[:, top : top + height, left : left + width])


def _batch_first(low: Lowering, term: Term, value: Expr) -> Expr:
    return low.rearranged(value, lambda x: x.transpose(3, 0, 1, 2), term.shape)


def _windows(low: Lowering, images: Expr, size: Any, groups: int, **geometry: Any) -> View:
    """With the axes of all three products: group, filter, channel, a window's 2 and a map's 3."""
    padded = _batch_last(low, images, geometry["padding"])
    windows = viewed(
        padded, lambda x: window_view(x, size, geometry["stride"], geometry["dilation"])
    )
    return viewed(windows, lambda x: x.reshape(groups, 1, -1, *x.shape[1:]))


def _product(low: Lowering, a: View, b: View, summed: Any, shape: Any) -> Expr:
    common = np.broadcast_shapes(a.shape, b.shape)
    return sum_of_products(low, broadcast(a, common), broadcast(b, common), summed, shape)


def _by_group(low: Lowering, filters: Expr, groups: int) -> View:
    shape = (groups, filters.shape[0] // groups, *filters.shape[1:], 1, 1, 1)
    return low.in_memory(low.rearranged(filters, lambda x: x.reshape(shape), shape))


def _filtered(low: Lowering, term: Term, filters: View, windows: View) -> Expr:
    batch, *rest = term.shape
    return _batch_first(low, term, _product(low, filters, windows, (2, 3, 4), (*rest, batch)))


def _conv2d(
    low: Lowering, term: Term, images: Expr, filters: Expr, groups: int = 1, **geometry: Any
) -> Expr:
    windows = _windows(low, images, filters.shape[2:], groups, **geometry)
    return _filtered(low, term, _by_group(low, filters, groups), windows)


def _flipped_padding(filters: Any, dilation: Any, padding: Any, **_: Any) -> Any:
    reaches = (step * (size - 1) for step, size in zip(dilation, filters.shape[2:], strict=True))
    return tuple((reach - a, reach - b) for reach, (a, b) in zip(reaches, padding, strict=True))


def _conv2d_transpose(
    low: Lowering, term: Term, maps: Expr, filters: Expr, groups: int = 1, **geometry: Any
) -> Expr:
    """A convolution of the maps, with each filter turned round."""
    geometry["padding"] = _flipped_padding(filters, **geometry)
    windows = _windows(low, maps, filters.shape[2:], groups, **geometry)
    turned = viewed(
        _by_group(low, filters, groups), lambda x: x.swapaxes(1, 2)[:, :, :, ::-1, ::-1]
    )
    return _filtered(low, term, turned, windows)


def _conv2d_filters(
    low: Lowering, term: Term, images: Expr, maps: Expr, groups: int = 1, **geometry: Any
) -> Expr:
    windows = _windows(low, images, term.shape[2:], groups, **geometry)
    weights = viewed(_batch_last(low, maps), lambda x: x.reshape(groups, -1, 1, 1, 1, *x.shape[1:]))
    return _product(low, weights, windows, (5, 6, 7), term.shape)


def _unfold(
    low: Lowering,
    term: Term,
    images: Expr,
    *,
    size: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    fill: float = 0,
) -> Expr:
    padded = _batch_last(low, images, padding, fill)
    windows = viewed(padded, lambda x: window_view(x, size, stride, dilation))
    return low.rearranged(windows, lambda x: x.reshape(term.shape), term.shape)


def _fold(
    low: Lowering,
    term: Term,
    windows: Expr,
    *,
    size: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    shape: Any,
) -> Expr:
    padded, inside = _canvas(low, shape, term.dtype, padding, 0)
    places = viewed(padded, lambda x: window_view(x, size, stride, dilation))
    windows = low.rearranged(windows, lambda x: x.reshape(places.shape), places.shape)
    for pixel in np.ndindex(*size):  # one at a time, since windows may overlap
        index = (slice(None), *pixel)
        place = viewed(places, lambda x: x[index])  # noqa: B023
        low.store(Store(place, low.rearranged(windows, lambda x: x[index], place.shape), adds=True))  # noqa: B023
    return _batch_first(low, term, inside)


_LOWERINGS: dict[Any, Callable[..., Expr]] = {
    ops.conv2d.forward: _conv2d,
    ops.conv2d_transpose.forward: _conv2d_transpose,
    ops.conv2d_filters.forward: _conv2d_filters,
    ops.unfold.forward: _unfold,
    ops.fold.forward: _fold,
}
