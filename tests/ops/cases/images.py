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


def links(images_shape, filters_shape, groups, **geometry):
    """The maps' shape, and each (pixel, weight, entry of the maps) that a product joins."""
    count, depth, *size = filters_shape
    windows_shape, pairs = sources(images_shape, size, **geometry)
    found = [
        (pixel, (f, channel % depth, *divmod(place, size[1])), (image, f, row, column))
        for (channel, place, row, column, image), pixel in pairs
        for f in range(count)
        if f // (count // groups) == channel // depth
    ]
    return (images_shape[0], count, *windows_shape[2:4]), found


def convolved(images, filters, **geometry):
    shape, found = links(images.shape, filters.shape, **geometry)
    maps = np.zeros(shape, images.dtype)
    for pixel, weight, entry in found:
        maps[entry] += images[pixel] * filters[weight]
    return maps


def stamped(maps, filters, shape, **geometry):
    images = np.zeros(shape, maps.dtype)
    for pixel, weight, entry in links(shape, filters.shape, **geometry)[1]:
        images[pixel] += maps[entry] * filters[weight]
    return images


def summed_windows(images, maps, shape, **geometry):
    filters = np.zeros(shape, maps.dtype)
    for pixel, weight, entry in links(images.shape, shape, **geometry)[1]:
        filters[weight] += images[pixel] * maps[entry]
    return filters


@st.composite
def convolutions(draw, result):
    """The arguments of the op that gives one of the three arrays from the other two."""
    images, geometry = draw(images_and_geometry())
    channels = images.shape[1]
    geometry["groups"] = groups = draw(st.sampled_from([1, channels]))
    filters_shape = (groups * draw(st.integers(1, 2)), channels // groups, *geometry.pop("size"))
    maps_shape, _ = links(images.shape, filters_shape, **geometry)
    shapes = {"images": images.shape, "maps": maps_shape, "filters": filters_shape}
    wanted = shapes.pop(result)
    settings = geometry if result == "maps" else {"shape": wanted, **geometry}
    return *[draw(scattered(shape)) for shape in shapes.values()], settings


CASES = [
    Case(ops.conv2d, convolutions("maps"), reference=convolved),
    Case(ops.conv2d_transpose, convolutions("images"), reference=stamped),
    Case(ops.conv2d_filters, convolutions("filters"), reference=summed_windows),
    Case(ops.unfold, images_and_geometry(), fill=st.sampled_from([0, -2]), reference=unfolded),
    Case(ops.fold, windows_and_geometry(), reference=folded),
    Case(ops.window_max, scattered((2, 4, 1, 2, 2)), reference=lambda x: x.max(axis=1)),
]
