"""Reading and assigning by index, the take family, out=, diagonals and constructors."""

import operator

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tinygrad_lc as tg
from tests.ops.harness import Case
from tests.ops.strategies import one_of, scattered
from tinygrad_lc import ops
from tinygrad_lc.arrays.assembly import assemble
from tinygrad_lc.testing import arrays, broadcastable, shapes

SHAPE = (3, 4, 2)
cubes, matrices = arrays(SHAPE), arrays(shapes(min_dims=2, max_dims=2))
vectors = arrays(shapes(min_dims=1, max_dims=1))
offsets = st.integers(-3, 3)
any_axis = st.none() | st.integers(-3, 2)
masks = hnp.arrays(bool, SHAPE)
ROWS = np.array([2, 0, 2])
INDICES = {
    "basic": hnp.basic_indices(SHAPE, allow_newaxis=True),
    "arrays": hnp.integer_array_indices(SHAPE, result_shape=shapes(max_dims=2)),
    "masks": masks | hnp.arrays(bool, SHAPE[:2]) | st.booleans(),
    "mixed": st.sampled_from([
        np.s_[ROWS, :, [0, 1, 0]], np.s_[..., [1, 1]], np.s_[ROWS > 0, None, ::-2], np.s_[[]],
        np.s_[1, [[0], [0]], [1, 0]], np.s_[range(3), ROWS], np.ix_(ROWS, ROWS),
    ]),
}  # fmt: skip


def positions(shape, low=-2, high=1):
    return hnp.arrays(np.intp, shape, elements=st.integers(low, high))


@st.composite
def assignments(draw, indices):
    """An array, an index, and a value that broadcasts to what the index picks."""
    index = draw(indices)
    picked = np.empty(SHAPE)[index].shape
    kept = picked[draw(st.integers(0, len(picked))) :]
    shape = tuple(draw(st.sampled_from([size, 1])) for size in kept)
    return draw(cubes), index, draw(arrays(shape))


def writing(function, *arguments, **keywords):
    """The case of a function that writes to its first argument, here a copy."""

    def on_a_copy(target, *args, **kwargs):
        target = target.copy()
        function(target, *args, **kwargs)
        return target

    return Case(function, *arguments, call=on_a_copy, **keywords)


def scattered_by_loop(a, b, *, indices, shape, dtype):
    total = np.zeros(shape, dtype)
    total[indices[0]] += a
    for place, value in zip(indices[1], b, strict=True):
        total[place] += value
    return total


INDEXING = [
    *[
        Case(operator.getitem, st.tuples(cubes, indices), covers=[ops.getitem])
        for indices in INDICES.values()
    ],
    *[
        writing(operator.setitem, assignments(indices), covers=[ops.setitem])
        for indices in INDICES.values()
    ],
    Case(
        assemble, arrays((2, 2)), arrays(()), arrays(2), dtype=np.float64,
        origins=positions(shapes(), 0, 6) | st.just(np.arange(7)),
        reference=lambda *xs, origins, dtype: np.concatenate(xs, None, dtype=dtype)[origins, ...],
    ),
    Case(
        ops.scatter, arrays(2), arrays(3), indices=[slice(1, 3), ROWS], shape=(4,),
        dtype=np.float64, reference=scattered_by_loop, covers=[tg.Sparse],
    ),
]  # fmt: skip
TAKING = [
    Case(np.take, cubes, positions(shapes(max_dims=2)), axis=any_axis),
    Case(
        np.take, cubes, positions(4, -9, 9), axis=any_axis, mode=st.sampled_from(["wrap", "clip"])
    ),
    Case(np.take_along_axis, cubes, positions((3, 1, 2)), st.integers(-3, 2)),
    Case(np.take_along_axis, cubes, positions(5), None),
    Case(np.choose, positions((2, 3), 0, 1), st.lists(arrays(3), min_size=2, max_size=2)),
    Case(np.choose, positions(3), arrays((2, 3)), mode=st.sampled_from(["wrap", "clip"])),
    Case(np.compress, hnp.arrays(bool, 2), cubes, axis=any_axis),
    Case(np.extract, masks, cubes),
    writing(np.put, cubes, positions(4), vectors, mode=st.sampled_from(["raise", "wrap", "clip"])),
    writing(np.put_along_axis, cubes, positions((3, 3, 2)), arrays((3, 1)), 1),
    writing(np.putmask, cubes, masks, vectors),
    writing(np.place, cubes, masks, vectors),
    writing(np.copyto, cubes, arrays((4, 1)), where=masks | st.just(True)),
]
KEYWORDS = [
    Case(np.multiply, broadcastable(), dtype=np.float64, covers=["dtype="]),
    Case(
        np.divide, cubes, scattered(SHAPE), masks, covers=["out="],
        call=lambda a, b, mask: np.divide(a, b * mask, out=np.ones_like(a), where=mask),
    ),
    Case(np.exp, arrays(2), cubes, call=lambda x, buffer: np.exp(x, out=buffer.copy())),
    Case(np.clip, scattered(3), call=lambda x: np.clip(y := 2 * x, -1, 1, out=y) * y),
    Case(np.sum, cubes, call=lambda x: np.sum(x, 0, out=np.empty_like(x[0]), where=ROWS[1:] > 0)),
]  # fmt: skip
DIAGONALS = [
    Case(np.diagonal, cubes, offsets, one_of(0, 2), -2, covers=[ops.diagonal]),
    Case(np.linalg.diagonal, cubes, offset=offsets),
    *[Case(f, vectors | matrices, offsets) for f in (np.diag, np.diagflat)],
    *[Case(f, vectors | matrices | cubes, offsets) for f in (np.tril, np.triu)],
    writing(np.fill_diagonal, matrices, vectors, wrap=st.booleans()),
    Case(np.diag_indices_from, arrays((3, 3))),
    *[Case(f, matrices, offsets) for f in (np.tril_indices_from, np.triu_indices_from)],
]
spacing = {"num": st.integers(0, 4), "endpoint": st.booleans(), "axis": st.sampled_from([0, -1])}
CONSTRUCTORS = [
    *[Case(f, arrays(), dtype=st.sampled_from([None, int])) for f in (np.zeros_like, np.ones_like)],
    Case(np.empty_like, arrays(), call=lambda x: np.shape(np.empty_like(x))),
    Case(np.full_like, arrays((2, 3)), arrays(3) | st.just(2)),
    Case(np.linspace, broadcastable(), **spacing),
    Case(np.linspace, 0, arrays(()), 3, retstep=True),
    Case(np.logspace, broadcastable(low=-1, high=1), **spacing),
    Case(
        np.logspace,
        0,
        arrays(()),
        scattered((), 1, 3),
        call=lambda a, b, c: np.logspace(a, b, 3, base=c),
    ),
    Case(np.geomspace, broadcastable(low=0.25), **spacing),
]
CASES = INDEXING + TAKING + KEYWORDS + DIAGONALS + CONSTRUCTORS
