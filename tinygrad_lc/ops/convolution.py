"""Convolution, and its gradients by the images and by the filters.

With a row for each filter and a column for each window, each of the three is a matrix product,
and the gradients of each are the other two. The windows are many times the size of the images, so
they are never kept: a tile of them is written out and used while it is still in the cache.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.batching import Stack, batches, count_samples, stacked
from tinygrad_lc.ops.dtypes import widened
from tinygrad_lc.ops.images import (
    NO_PADDING,
    Padding,
    Pair,
    add_windows,
    batch_last,
    canvas,
    window_view,
)

TILE = 2**18  # entries


@op(needs_values=True)
def conv2d(
    images: Array,
    filters: Array,
    *,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    groups: int = 1,
) -> Array:
    """Each window of (N, C, H, W) images times each of (F, C / groups, height, width) filters."""
    windows = window_view(batch_last(images, padding), filters.shape[2:], stride, dilation)
    maps = np.empty((len(filters), *windows.shape[3:]), np.result_type(images, filters))
    for some_filters, tile, some_maps in _tiles(filters, windows, maps, groups):
        np.matmul(some_filters, _as_columns(tile), out=some_maps)
    return maps.transpose(3, 0, 1, 2)


@conv2d.backward("images")
def _(g: Array, out: Array, images: Array, filters: Array, **geometry: Any) -> Array:
    return conv2d_transpose(g, filters, shape=images.shape, **geometry)


@conv2d.backward("filters")
def _(g: Array, out: Array, images: Array, filters: Array, **geometry: Any) -> Array:
    return conv2d_filters(images, g, shape=filters.shape, **geometry)


@op(needs_values=True)
def conv2d_transpose(
    maps: Array,
    filters: Array,
    *,
    shape: tuple[int, ...],
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    groups: int = 1,
) -> Array:
    """Images of this shape, to which each entry of `conv2d`'s maps adds its filter, scaled."""
    padded, inside = canvas(shape, padding, 0, np.result_type(maps, filters))
    windows = window_view(padded, filters.shape[2:], stride, dilation)
    # With one filter to a group the product is an outer one, which matmul is slow at.
    product: Any = np.multiply if len(filters) == groups else np.matmul
    for some_filters, tile, some_maps in _tiles(filters, windows, batch_last(maps), groups):
        add_windows(tile, product(some_filters.mT, some_maps).reshape(tile.shape))
    return inside.transpose(3, 0, 1, 2)


@conv2d_transpose.backward("maps")
def _(g: Array, out: Array, maps: Array, filters: Array, *, shape: Any, **geometry: Any) -> Array:
    return conv2d(g, filters, **geometry)


@conv2d_transpose.backward("filters")
def _(g: Array, out: Array, maps: Array, filters: Array, *, shape: Any, **geometry: Any) -> Array:
    return conv2d_filters(g, maps, shape=filters.shape, **geometry)


@op(needs_values=True)
def conv2d_filters(
    images: Array,
    maps: Array,
    *,
    shape: tuple[int, ...],
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    groups: int = 1,
) -> Array:
    """Filters of this shape: the sum of the windows, each weighted by its entry of the maps."""
    windows = window_view(batch_last(images, padding), (shape[2], shape[3]), stride, dilation)
    dtype = np.result_type(images, maps)
    filters = widened(np.zeros(shape, dtype))  # a running total over the tiles
    for some_filters, tile, some_maps in _tiles(filters, windows, batch_last(maps), groups):
        some_filters += (_as_columns(tile) @ some_maps.mT).mT
    return filters.astype(dtype, copy=False)


@conv2d_filters.backward("images")
def _(g: Array, out: Array, images: Array, maps: Array, *, shape: Any, **geometry: Any) -> Array:
    return conv2d_transpose(maps, g, shape=images.shape, **geometry)


@conv2d_filters.backward("maps")
def _(g: Array, out: Array, images: Array, maps: Array, *, shape: Any, **geometry: Any) -> Array:
    return conv2d(images, g, **geometry)


def _tiles(filters: Array, windows: Array, maps: Array, groups: int) -> Iterator[tuple[Array, ...]]:
    """Matching views of all three, for a few groups and a few rows of windows at a time.

    Each starts with an axis of groups. The filters and the maps are stacks of matrices.
    """
    needed = (len(filters), *windows.shape[3:])
    if len(windows) != groups * filters.shape[1] or len(filters) % groups or maps.shape != needed:
        raise ValueError(
            f"Filters of shape {filters.shape} in {groups} group(s) do not turn images with "
            f"{len(windows)} channel(s) into maps of shape {(maps.shape[3], *maps.shape[:3])}. "
            "Filters are (F, C / groups, height, width), and groups must divide F."
        )
    if not maps.size:
        return
    rows, row_length = maps.shape[1], maps[0, 0].size
    filters = filters.reshape(groups, -1, filters[0].size)
    windows = windows.reshape(groups, len(windows) // groups, *windows.shape[1:])
    maps = maps.reshape(groups, -1, rows * row_length)
    room = max(TILE, 4 * filters[0].size)  # each tile reads the filters again
    height = max(1, room // (filters.shape[2] * row_length))
    depth = max(1, height // rows)
    for group in range(0, groups, depth):
        some = slice(group, group + depth)
        for row in range(0, rows, height):
            yield (
                filters[some],
                windows[some, ..., row : row + height, :, :],
                maps[some, :, row * row_length : (row + height) * row_length],
            )


def _as_columns(tile: Array) -> Array:
    groups, channels, height, width = tile.shape[:4]
    return tile.reshape(groups, channels * height * width, -1)


@batches(conv2d, conv2d_transpose, conv2d_filters)
def _(op: Any, first: Any, second: Any, groups: int = 1, **settings: Any) -> Array:
    """Samples that share their filters make one batch. Otherwise each has groups of its own."""
    samples = count_samples(first, second)
    if not samples:
        return NotImplemented
    # The axis that the samples join, in each argument and in the result.
    axes: tuple[int, int | None, int]
    if op is conv2d_filters:
        axes, groups = (1, 1, 0), samples * groups
    elif type(second) is Stack:
        axes, groups = (1, 0, 1), samples * groups
    else:
        axes = (0, None, 0)
    first = _joined(first, axes[0], samples)
    second = second if axes[1] is None else _joined(second, axes[1], samples)
    axis = axes[2]
    if "shape" in settings:
        settings["shape"] = _grown(settings["shape"], axis, samples)
    out = op(first, second, groups=groups, **settings)
    apart = (*out.shape[:axis], samples, out.shape[axis] // samples, *out.shape[axis + 1 :])
    return np.moveaxis(out.reshape(apart), axis, 0)


def _joined(x: Any, axis: int, samples: int) -> Array:
    return np.moveaxis(stacked(x, samples), 0, axis).reshape(_grown(x.shape, axis, samples))


def _grown(shape: tuple[int, ...], axis: int, times: int) -> tuple[int, ...]:
    return (*shape[:axis], times * shape[axis], *shape[axis + 1 :])
