"""Shaping, joining, splitting, rearranging and padding."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.lib.stride_tricks import sliding_window_view

from tests.ops.harness import Case
from tests.ops.strategies import one_of, scattered, with_axis
from tinygrad_lc import ops
from tinygrad_lc.testing import arrays, broadcastable, shapes

maybe_empty = arrays(shapes(min_side=0))
not_scalar = arrays(shapes(min_dims=1))
matrices = arrays(shapes(min_dims=2))
cubes = arrays((2, 3, 4))
axis_of_cube = st.integers(-3, 2)
orders = st.sampled_from("CF")
widths = one_of(0, 1, 5, (2, 1), ((0, 3), (1, 0)))


def several(shape):
    return st.lists(arrays(shape), min_size=1, max_size=3)


@st.composite
def alike_but_for_one_axis(draw):
    shape = list(draw(shapes(min_dims=1)))
    axis, parts = draw(st.integers(-len(shape), len(shape) - 1)), []
    for shape[axis] in draw(st.lists(st.integers(0, 2), min_size=1, max_size=3)):
        parts.append(draw(arrays(tuple(shape))))
    return parts, {"axis": axis}


@st.composite
def with_permutation(draw):
    array = draw(maybe_empty)
    order = draw(st.permutations(range(array.ndim)))
    return array, [axis - array.ndim * draw(st.booleans()) for axis in order]


SHAPING = [
    Case(np.copy, maybe_empty, order=orders, covers=[ops.copy]),
    Case(np.astype, arrays(), np.float64, copy=st.booleans(), covers=[ops.cast]),
    Case(np.reshape, cubes, one_of(-1, (4, 6), (2, -1, 2)), order=orders, covers=[ops.reshape]),
    Case(np.reshape, cubes, call=lambda x: x.T.reshape(6, 4)),
    Case(np.ravel, maybe_empty, order=orders),
    Case(np.ravel, cubes, call=lambda x: x[:, ::2].ravel()),
    Case(np.ravel, maybe_empty, orders, call=lambda x, order: x.flatten(order)),
    Case(np.expand_dims, not_scalar, one_of(0, -1, (0, 2))),
    Case(np.squeeze, arrays((1, 3, 1)), one_of(None, 0, -1, (0, 2))),
    *[Case(f, arrays()) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)],
    Case(np.atleast_2d, arrays(), arrays()),
    Case(np.transpose, maybe_empty),
    Case(np.transpose, with_permutation()),
    *[Case(f, cubes, axis_of_cube, axis_of_cube) for f in (np.swapaxes, np.moveaxis, np.rollaxis)],
    Case(np.moveaxis, cubes, [0, -1], [1, 0]),
    *[Case(f, matrices) for f in (np.matrix_transpose, np.linalg.matrix_transpose)],
    Case(np.broadcast_to, arrays((3, 1)), one_of((3, 1), (3, 3), (3, 3, 2), (0, 3, 4))),
    Case(np.broadcast_arrays, broadcastable(3)),
    Case(
        np.meshgrid,
        arrays(2),
        arrays(3),
        sparse=st.booleans(),
        indexing=st.sampled_from(["xy", "ij"]),
    ),
]
JOINING = [
    Case(np.stack, several((2, 3)), axis=axis_of_cube, covers=[ops.stack]),
    Case(np.stack, several(()), dtype=np.float64),
    Case(np.concatenate, alike_but_for_one_axis(), covers=[ops.concatenate]),
    Case(np.concatenate, several(None), axis=None),
    Case(np.concatenate, arrays(2), call=lambda x: np.concatenate(([1], x, x))),
    *[
        Case(function, shapes().flatmap(several))
        for function in (np.hstack, np.vstack, np.dstack, np.column_stack)
    ],
    Case(np.append, arrays(), arrays()),
    Case(np.append, arrays((2, 3)), arrays((1, 3)), axis=0),
    Case(
        np.block, arrays((2, 2)), arrays(2), call=lambda a, b: np.block([[a, b[:, None]], [b, 1]])
    ),
    Case(np.apply_along_axis, one_of(np.sum, np.sin, np.diag), axis_of_cube, cubes),
]
SPLITTING = [
    Case(np.split, cubes, one_of(2, [1, 3], [3, 1], [-1, 9]), axis=-1),
    Case(np.array_split, cubes, st.integers(1, 5), axis=axis_of_cube),
    *[Case(f, cubes, one_of(1, [1], [1, 2])) for f in (np.hsplit, np.vsplit, np.dsplit)],
    Case(
        np.trim_zeros,
        scattered(3),
        st.sampled_from(["f", "b", "fb"]),
        call=lambda x, trim: np.trim_zeros(np.pad(x, (1, 2)), trim),
    ),
]
if hasattr(np, "unstack"):
    SPLITTING.append(Case(np.unstack, cubes, axis=axis_of_cube))

REARRANGING = [
    Case(np.flip, with_axis(not_scalar)),
    *[Case(function, matrices) for function in (np.flipud, np.fliplr)],
    Case(np.rot90, cubes, st.integers(-4, 4), one_of((0, 1), (2, 0), (-1, 1))),
    Case(np.roll, with_axis(not_scalar, tuples=False), shift=st.integers(-5, 5)),
    Case(np.roll, cubes, (1, -2, 1), (0, 2, 2)),
    *[Case(f, cubes, one_of(None, 1, (0, -2))) for f in (np.fft.fftshift, np.fft.ifftshift)],
    Case(np.tile, arrays(), one_of(0, 2, (2, 1), (1, 2, 1, 2))),
    Case(np.repeat, with_axis(not_scalar, tuples=False), repeats=st.integers(0, 3)),
    Case(np.repeat, cubes, hnp.arrays(int, 3, elements=st.integers(0, 2)), axis=1),
    Case(np.resize, maybe_empty, one_of(2, (3, 5))),
    Case(np.delete, cubes, one_of(0, [-1, 0], slice(1, None)), axis=st.none() | axis_of_cube),
    Case(np.insert, cubes, one_of(1, [0, 2, 0]), arrays(()), axis=st.none() | axis_of_cube),
    Case(np.insert, arrays((2, 3)), one_of(1, [1], [0, 3]), arrays(2), axis=1),
    Case(sliding_window_view, cubes, st.integers(1, 4), -1, covers=[ops.windows]),
    Case(sliding_window_view, arrays((3, 4)), (2, 3), one_of(None, (1, 0), (1, 1))),
]
PADDING = [
    *[
        Case(np.pad, scattered((2, 3)), widths, mode)
        for mode in ("constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp")
    ],
    *[
        Case(np.pad, scattered((3, 4)), widths, mode, stat_length=st.sampled_from([None, 2]))
        for mode in ("maximum", "minimum", "mean", "median")
    ],
    Case(np.pad, arrays((2, 3)), widths, one_of("reflect", "symmetric"), reflect_type="odd"),
    Case(np.pad, arrays((2, 3)), widths, "linear_ramp", end_values=(1, -2)),
    Case(np.pad, arrays((2, 3)), arrays(2), call=lambda x, c: np.pad(x, 1, constant_values=c)),
]
CASES = SHAPING + JOINING + SPLITTING + REARRANGING + PADDING
