"""Each kind of loop gives NumPy's result, for any dtype, size and layout, on any processor."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_lc as tg
from tests.native.lowered import DTYPES, FLOATS, SIZES, check, laid_out, shapes

pytestmark = pytest.mark.usefixtures("any_processor")
examples = settings(max_examples=2 * settings().max_examples)

OF_ANY = [np.less, np.greater_equal, np.equal, np.not_equal, np.maximum, np.minimum, np.logical_and]
OF_ANY += [np.add, np.subtract, np.multiply, np.logical_or, lambda a, b: np.where(a, b, 3)]
OF_FLOATS = [
    np.divide,
    np.arctan2,
    lambda a, b: np.exp(a) * np.tanh(b) - np.sqrt(np.abs(a)) ** 3,
    lambda a, b: np.sign(a) * -(b**2) + np.isfinite(a) / np.reciprocal(b),
    lambda a, b: (a * 0.5).astype("f4") + np.logical_not(b > 1),
]


def stretchable(data, shape):
    kept = shape[data.draw(st.integers(0, len(shape))) :]
    return tuple(data.draw(st.sampled_from([size, size, 1])) for size in kept)


@examples
@given(st.data(), shapes())
def test_entry_by_entry(data, shape):
    function = data.draw(st.sampled_from(OF_ANY + OF_FLOATS))
    dtypes = FLOATS if function in OF_FLOATS else st.sampled_from(["f4", "f8", "i8", "i4", "u1"])
    a = data.draw(laid_out(shape, data.draw(dtypes)))
    b = data.draw(laid_out(stretchable(data, shape), data.draw(dtypes)))
    with np.errstate(over="ignore"):
        check(function, *data.draw(st.permutations([a, b])))


@examples
@given(st.data(), shapes(), DTYPES, st.booleans())
def test_reductions(data, shape, dtype, keepdims):
    functions = [np.sum, np.mean, np.any, np.all, *[np.max, np.min] * (dtype != "?")]
    function = data.draw(st.sampled_from(functions))
    axis = data.draw(st.none() | st.permutations(range(len(shape))))
    axis = axis if axis is None else tuple(axis[: data.draw(st.integers(0, len(shape)))])
    x = data.draw(laid_out(shape, dtype))
    check(lambda x: function(x * x if dtype[0] == "f" else x, axis=axis, keepdims=keepdims), x)


@examples
@given(st.data(), st.tuples(SIZES, SIZES | st.just(300), SIZES), shapes(most=1), FLOATS)
def test_products(data, sizes, stack, dtype):
    rows, inner, columns = sizes
    rows = min(rows, 64)
    left = data.draw(st.sampled_from([(*stack[:1], rows, inner), (rows, inner), (inner,)]))
    right = data.draw(st.sampled_from([(*stack[:1], inner, columns), (inner, columns), (inner,)]))
    a, b = data.draw(laid_out(left, dtype)), data.draw(laid_out(right, dtype))
    check(lambda a, b: (a @ b) / inner, a, b)


@st.composite
def indexed(draw):
    """An array, the arrays of an index, and a function that puts that index together."""
    shape = draw(st.lists(st.sampled_from([1, 3, 5, 18]), min_size=1, max_size=4))
    common, parts, arrays = draw(shapes(most=2).filter(lambda s: np.prod(s) < 99)), [], []
    for size in shape[: draw(st.integers(1, len(shape)))]:
        parts += draw(st.sampled_from([[], [], [None]]))
        kind = draw(st.sampled_from(["array", "array", "number", "slice"]))
        if kind == "array":
            dtype = draw(st.sampled_from(["i8", "i4", "i1"]))
            arrays.append(draw(laid_out(common[draw(st.integers(0, 1)) :], dtype, -size, size)))
        slices = st.sampled_from([slice(None), slice(None, None, -2), slice(size // 2, None)])
        parts.append(
            {"number": draw(st.integers(-size, size - 1)), "slice": draw(slices)}.get(kind, kind)
        )
    parts = tuple(parts)

    def index(arrays):
        supply = iter(arrays)
        return tuple(next(supply) if part == "array" else part for part in parts)

    return draw(laid_out(shape, draw(DTYPES))), arrays, index


@examples
@given(indexed())
def test_reading_by_index(drawn):
    x, arrays, index = drawn
    check(lambda x, *arrays: x[index(arrays)].astype("f8") * 2, x, *arrays)


@examples
@given(st.data(), indexed(), st.booleans())
def test_writing_and_adding_by_index(data, drawn, adds):
    x, arrays, index = drawn
    # In NumPy, which write is the last depends on how the index lies in memory.
    x, arrays = x.astype("f4"), [np.array(array, order="C") for array in arrays]
    values = data.draw(laid_out(stretchable(data, x[index(arrays)].shape), "f4"))

    def written(x, values, *arrays):
        y = x * 2
        if adds:
            np.add.at(y, index(arrays), values)
        else:
            y[index(arrays)] = values
        return y + 1

    check(written, x, values, *arrays)


MOVES = [
    lambda x: x.T,
    lambda x: x.reshape(-1),
    lambda x: x.reshape(x.shape[::-1]),
    lambda x: x[::-1][None],
    lambda x: np.broadcast_to(x[..., None], (*x.shape, 2)),
    lambda x: np.concatenate([x, x[:1] + 1]),
    lambda x: np.concatenate([x, x * 3], axis=None),
    lambda x: np.stack([x, -x], axis=-1),
    lambda x: x * x - 1,
    lambda x: x - x.mean(axis=0),
]


@examples
@given(st.data(), shapes(1, 2), FLOATS, st.lists(st.sampled_from(MOVES), min_size=1, max_size=4))
def test_values_that_move_and_are_used_again(data, shape, dtype, moves):
    moves = tuple(moves)

    def every_stage(x):
        stages = [x + 1]
        for move in moves:
            stages.append(move(stages[-1]))
        return stages[len(moves) // 2], stages[-1]

    check(every_stage, data.draw(laid_out(shape, dtype)))


def test_a_write_leaves_the_old_value_to_those_who_still_need_it():
    def shifted(x):
        y = x * 2
        before, kept = y + 1, y.copy()
        y[1:] = y[:-1]
        y[:5] += y[3:8]
        for n in range(8):
            y[n + 1] = y[n] * 0.5 + y[n + 1]
        return before * y, kept.sum()

    check(shifted, np.arange(19.0))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums_are_as_accurate_as_numpys(dtype):
    x = np.full((2_000_003, 2), 0.1, dtype)
    column = x[:, 0].copy()
    exact, sums = float(x[0, 0]) * len(x), lambda x, v: (v.sum(), x.sum(axis=0)[0], (x.T @ x)[0, 0])
    total, by_column, product = tg.compile(sums, backend="native")(x, column)
    allowed = max(abs(column.sum() - exact), 4 * np.finfo(dtype).eps * exact)
    assert max(abs(total - exact), abs(by_column - exact)) <= allowed
    assert abs(product / float(x[0, 0]) - exact) <= 128 * np.finfo(dtype).eps * exact


@examples
@given(st.data(), st.sampled_from(["ij,ij->i", "bik,bjk->bij", "abc,cbd->da", "ab,c->ca", "i,i->"]))
def test_einsum(data, spelled):
    sizes = {label: data.draw(SIZES.filter(lambda size: size < 40)) for label in "abcdijk"}
    a, b = (
        data.draw(laid_out([sizes[label] for label in own], "f8"))
        for own in spelled.partition("-")[0].split(",")
    )
    check(lambda a, b: np.einsum(spelled, a, b), a, b)


@given(st.data(), FLOATS, st.sampled_from([1, 3, 20]), st.sampled_from([1, 2]))
def test_convolution_and_pooling_with_their_gradients(data, dtype, batch, groups):
    small = st.integers(1, 3)
    size, dilation = (
        data.draw(st.tuples(small, small)),
        data.draw(st.sampled_from([(1, 1), (2, 1)])),
    )
    padding = tuple(
        (data.draw(st.integers(0, n - 1)), data.draw(st.integers(0, n - 1))) for n in size
    )
    channels, count, stride = data.draw(small), data.draw(small), data.draw(st.tuples(small, small))
    images = data.draw(laid_out((batch, groups * channels, 9, 7), dtype))
    filters = data.draw(laid_out((groups * count, channels, *size), dtype))

    def loss(images, filters):
        maps = tg.ops.conv2d(images, filters, dilation=dilation, padding=padding, groups=groups)
        windows = tg.ops.unfold(maps, size=size, stride=stride, padding=padding)
        return np.mean(np.sin(windows / 9))

    check(tg.value_and_grad(loss, (0, 1)), images, filters)


@examples
@given(st.data(), shapes(), DTYPES.filter(lambda dtype: dtype != "?"), st.booleans())
def test_the_position_of_an_extreme_is_the_first_of_its_ties_or_nans(data, shape, dtype, keepdims):
    function = data.draw(st.sampled_from([np.argmax, np.argmin]))
    axis = data.draw(st.sampled_from([None, *range(-len(shape), len(shape))]))
    shape = shape if axis is not None else shape[:2]
    x = data.draw(laid_out(shape, dtype))
    if dtype[0] == "f" and data.draw(st.booleans()):
        x = np.where(x > 1.8, np.nan, np.round(x))
    check(lambda x: function(x, axis=axis, keepdims=keepdims), x)
