"""Windows of images, from which convolution and pooling are composed.

Images have shape (N, C, H, W), but the ones made here keep the batch axis innermost in memory.
NumPy's loops then run over whole batches, and not over a few pixels at a time.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import op
from tinygrad_lc.ops.shortcuts import zero_where

__all__ = ["fold", "unfold", "window_max"]

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]  # (top, bottom), (left, right)

NO_PADDING = ((0, 0), (0, 0))


@op
def unfold(
    images: Array,
    *,
    size: Pair,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    fill: float = 0,
) -> Array:
    """Every window of (N, C, H, W) images, as (C, pixels of a window, rows, columns, N)."""
    padded = images.transpose(1, 2, 3, 0)
    reads_of_a_pixel = size[0] * size[1] / (stride[0] * stride[1])
    if padding != NO_PADDING:
        padded, inside = _canvas(images.shape, padding, fill, images.dtype)
        inside[...] = images.transpose(1, 2, 3, 0)
    elif reads_of_a_pixel > 4 and type(padded) is np.ndarray:
        padded = np.ascontiguousarray(padded)  # rearrange them once, and not at each read
    counts = window_counts(images.shape, size, stride, dilation, padding)
    windows = np.empty((len(padded), size[0] * size[1], *counts, len(images)), images.dtype)
    for pixel, places in enumerate(_places(size, stride, dilation, counts)):
        windows[:, pixel] = padded[places]
    return windows


@unfold.backward("images")
def _(g: Array, out: Array, images: Array, *, fill: float = 0, **geometry: Any) -> Array:
    return fold(g, shape=images.shape, **geometry)


@op
def fold(
    windows: Array,
    *,
    shape: tuple[int, ...],
    size: Pair,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    padding: Padding = NO_PADDING,
) -> Array:
    """Put `unfold`'s windows back into images of this shape, adding where they overlap."""
    padded, inside = _canvas(shape, padding, 0, windows.dtype)
    apart = stride[0] >= size[0] and stride[1] >= size[1] and dilation == (1, 1)
    for pixel, places in enumerate(_places(size, stride, dilation, windows.shape[2:4])):
        if apart:
            padded[places] = windows[:, pixel]
        else:
            padded[places] += windows[:, pixel]
    return inside.transpose(3, 0, 1, 2)


@fold.backward("windows")
def _(g: Array, out: Array, windows: Array, *, shape: Any, **geometry: Any) -> Array:
    return unfold(g, **geometry)


@op
def window_max(windows: Array) -> Array:
    """The largest pixel of each of `unfold`'s windows. Ties share the gradient evenly."""
    return windows.max(axis=1)


@window_max.backward("windows")
def _(g: Array, out: Array, windows: Array) -> Array:
    lost = windows < out[:, None]
    pixels = windows.shape[1]
    winners = pixels - lost.sum(axis=1, dtype=np.min_scalar_type(pixels))
    return zero_where(lost, (g / winners)[:, None])


def window_counts(
    shape: tuple[int, ...], size: Pair, stride: Pair, dilation: Pair, padding: Padding
) -> Pair:
    """How many windows fit down and across an image. Less than 1 if it is too small."""
    rows, columns = (
        (shape[2 + axis] + sum(padding[axis]) - dilation[axis] * (size[axis] - 1) - 1)
        // stride[axis]
        + 1
        for axis in (0, 1)
    )
    return rows, columns


def _canvas(shape: tuple[int, ...], padding: Padding, fill: float, dtype: Any) -> tuple[Any, Any]:
    """Padded images as (C, H, W, N), and a view of them without the padding."""
    (top, bottom), (left, right) = padding
    batch, channels, height, width = shape
    padded = np.full((channels, top + height + bottom, left + width + right, batch), fill, dtype)
    return padded, padded[:, top : top + height, left : left + width]


def _places(size: Pair, stride: Pair, dilation: Pair, counts: Pair) -> Iterator[tuple[slice, ...]]:
    """For each pixel of a window, the index of that pixel in all the windows at once."""
    rows, columns = (
        [slice(k * gap, k * gap + step * count, step) for k in range(length)]
        for length, step, gap, count in zip(size, stride, dilation, counts, strict=True)
    )
    return ((slice(None), row, column) for row in rows for column in columns)
