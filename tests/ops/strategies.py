"""Strategies for the cases, beyond those of `tg.testing`."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tinygrad_lc.testing import axes, shapes

seeds = st.integers(0, 2**16)


def one_of(*values):
    """One positional argument out of these, even if it is a tuple."""
    return st.sampled_from([(value,) for value in values])


@st.composite
def scattered(draw, shape=None, low=-3.0, high=3.0):
    """Arrays in general position: no zeros, ties or whole numbers, and so no kinks or steps."""
    return _scatter(draw, [_shape(draw, shape)], low, high)[0]


@st.composite
def scattered_together(draw, count=2, low=-3.0, high=3.0):
    """Arrays that broadcast together, with no ties between them either."""
    found = draw(hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, max_side=3))
    return tuple(_scatter(draw, found.input_shapes, low, high))


@st.composite
def with_axis(draw, arrays, *, tuples=True, none=True):
    """An array, and an axis= keyword that suits it."""
    array = draw(arrays)
    return array, {"axis": draw(axes(array.ndim, tuples=tuples, none=none))}


def _shape(draw, shape):
    shape = shapes() if shape is None else shape
    return draw(shape) if isinstance(shape, st.SearchStrategy) else shape


def _scatter(draw, all_shapes, low, high):
    """Each entry lies well inside a slot of its own, so that no two are close."""
    rng = np.random.default_rng(draw(seeds))
    sizes = [int(np.prod(shape)) for shape in all_shapes]
    slots = 12 * (sum(sizes) // 12 + 1)  # by default, each multiple of 0.5 is between two slots
    places = rng.permutation(slots)[: sum(sizes)] + rng.uniform(0.2, 0.8, sum(sizes))
    parts = np.split(low + (high - low) * places / slots, np.cumsum(sizes)[:-1])
    return [part.reshape(shape).copy() for part, shape in zip(parts, all_shapes, strict=True)]
