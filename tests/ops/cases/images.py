"""Windows of images. The references visit one pixel at a time."""

import numpy as np
from hypothesis import strategies as st

from tests.ops.harness import Case
from tests.ops.strategies import scattered
from tinygrad_lc import ops


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def sources(shape, size, stride, dilation, padding):
    """The windows' shape, and each place in them with the pixel of the images that it shows."""
    starts = [
        range(-before, length + after - gap * (span - 1), step)
        for length, span, step, gap, (before, after) in zip(
            shape[2:], size, stride, dilation, padding, strict=True
        )
    ]
    windows_shape = (shape[1], size[0] * size[1], *map(len, starts), shape[0])
    links = []
    for place in np.ndindex(windows_shape):
        channel, pixel, row, column, image = place
        y = starts[0][row] + pixel // size[1] * dilation[0]
        x = starts[1][column] + pixel % size[1] * dilation[1]
        if 0 <= y < shape[2] and 0 <= x < shape[3]:
            links.append((place, (image, channel, y, x)))
    return windows_shape, links


def unfolded(images, fill, **geometry):
    shape, links = sources(images.shape, **geometry)
    windows = np.full(shape, fill, images.dtype)
    for place, pixel in links:
        windows[place] = images[pixel]
    return windows


def folded(windows, shape, **geometry):
    images = np.zeros(shape, windows.dtype)
    for place, pixel in sources(shape, **geometry)[1]:
        images[pixel] += windows[place]
    return images


@st.composite
def images_and_geometry(draw):
    size, dilation = draw(pairs(1, 3)), draw(pairs(1, 2))
    geometry = {
        "size": size,
        "stride": draw(st.just(size) | pairs(1, 3)),
        "dilation": dilation,
        "padding": (draw(pairs(0, 1)), draw(pairs(0, 1))),
    }
    sides = [dilation[a] * (size[a] - 1) + draw(st.integers(1, 3)) for a in (0, 1)]
    return draw(scattered((*draw(pairs(1, 2)), *sides))), geometry


@st.composite
def windows_and_geometry(draw):
    images, geometry = draw(images_and_geometry())
    shape, _ = sources(images.shape, **geometry)
    return draw(scattered(shape)), {"shape": images.shape, **geometry}


CASES = [
    Case(ops.unfold, images_and_geometry(), fill=st.sampled_from([0, -2]), reference=unfolded),
    Case(ops.fold, windows_and_geometry(), reference=folded),
    Case(ops.window_max, scattered((2, 4, 1, 2, 2)), reference=lambda x: x.max(axis=1)),
]
