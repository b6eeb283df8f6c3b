"""Windows of images, on which convolution and pooling work.

Images have shape (N, C, H, W), but the ones made here keep the batch axis innermost in memory.
NumPy's loops then run over whole batches, and not over a few pixels at a time.
"""

from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.safety.idle import selects

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]  # (top, bottom), (left, right)

NO_PADDING = ((0, 0), (0, 0))


@op(needs_values=True)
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
    windows = window_view(batch_last(images, padding, fill), size, stride, dilation)
    return windows.copy().reshape(len(windows), size[0] * size[1], *windows.shape[3:])


@unfold.backward("images")
def _(g: Array, out: Array, images: Array, *, fill: float = 0, **geometry: Any) -> Array:
    return fold(g, shape=images.shape, **geometry)


@op(needs_values=True)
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
    padded, inside = canvas(shape, padding, 0, windows.dtype)
    places = window_view(padded, size, stride, dilation)
    if stride[0] >= size[0] and stride[1] >= size[1] and dilation == (1, 1):
        places[...] = windows.reshape(places.shape)
    else:
        add_windows(places, windows.reshape(places.shape))
    return inside.transpose(3, 0, 1, 2)


@fold.backward("windows")
def _(g: Array, out: Array, windows: Array, *, shape: Any, **geometry: Any) -> Array:
    return unfold(g, **geometry)


@selects
@op
def window_max(windows: Array) -> Array:
    """The largest pixel of each of `unfold`'s windows. Ties share the gradient evenly."""
    return windows.max(axis=1)


@window_max.backward("windows")
def _(g: Array, out: Array, windows: Array) -> Array:
    lost = windows < out[:, None]
    pixels = windows.shape[1]
    winners = pixels - lost.sum(axis=1, dtype=np.min_scalar_type(pixels))
    return (g / winners)[:, None] * ~lost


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


def canvas(shape: tuple[int, ...], padding: Padding, fill: float, dtype: Any) -> tuple[Any, Any]:
    """Padded images as (C, H, W, N), and a view of them without the padding."""
    (top, bottom), (left, right) = padding
    batch, channels, height, width = shape
    padded = np.full((channels, top + height + bottom, left + width + right, batch), fill, dtype)
    return padded, padded[:, top : top + height, left : left + width]


def batch_last(images: Array, padding: Padding = NO_PADDING, fill: float = 0) -> Array:
    """Padded images as a contiguous (C, H, W, N). It is a view if they are stored so already."""
    if len(images) > 8 and images.flags.c_contiguous and images.strides[0] % 1024 == 0:
        # At this distance one pixel of every image competes for the same few lines of the cache.
        spaced = np.empty((len(images), images[0].size + 16), images.dtype)[:, 16:]
        spaced[...] = images.reshape(spaced.shape)
        images = spaced.reshape(images.shape)
    if padding == NO_PADDING:
        return np.ascontiguousarray(images.transpose(1, 2, 3, 0))
    padded, inside = canvas(images.shape, padding, fill, images.dtype)
    inside[...] = images.transpose(1, 2, 3, 0)
    return padded


def window_view(padded: Array, size: Pair, stride: Pair, dilation: Pair) -> Array:
    """The windows of a contiguous (C, H, W, N), uncopied, as (C, *size, rows, columns, N)."""
    channels, height, width, batch = padded.shape
    counts = window_counts((batch, channels, height, width), size, stride, dilation, NO_PADDING)
    channel, down, across, image = padded.strides
    steps = down * dilation[0], across * dilation[1], down * stride[0], across * stride[1]
    shape = (channels, *size, *counts, batch)
    return np.ndarray(shape, padded.dtype, padded, strides=(channel, *steps, image))


def add_windows(places: Array, windows: Array) -> None:
    """`places += windows` for a `window_view`, a pixel at a time since windows share memory."""
    for row in range(places.shape[-5]):
        for column in range(places.shape[-4]):
            pixel = places[..., row, column, :, :, :]
            pixel += windows[..., row, column, :, :, :]
