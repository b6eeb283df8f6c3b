"""Randomly composed graphs, with shared nodes and broadcasting, against central differences."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tinygrad_lc as tg

SHAPES = [(), (1,), (3,), (3, 1), (1, 3), (3, 3), (2, 1, 3), (2, 3, 1)]  # any two broadcast
# Each is smooth everywhere, and keeps its result among those shapes.
STEPS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: np.tanh(a) * b,
    "divide": lambda a, b: a / (1 + b**2),
    "logaddexp": np.logaddexp,
    "where": lambda a, b: np.where([True, False, True], a, b),
    "matmul": lambda a, b: np.sin(a + np.zeros((3, 3))) @ (b + np.zeros((3, 1))) / 3,
    "stack": lambda a, b: np.stack(np.broadcast_arrays(a, b)).prod(axis=0) / (1 + a * a),
    "sin": lambda a, b: np.sin(a),
    "mean": lambda a, b: np.mean(a),
    "sum": lambda a, b: np.atleast_1d(a).sum(axis=-1, keepdims=True) / 2,
    "transpose": lambda a, b: np.atleast_2d(a).mT,
    "index": lambda a, b: np.ravel(a)[[0, -1, 0]],
    "softmax": lambda a, b: tg.ops.softmax(np.atleast_1d(a)),
    "two results": lambda a, b: np.linalg.slogdet(np.sin(a + b) + 4 * np.eye(3))[1].sum(),
}
reach = st.integers(1, 5)  # how many values back an argument lies, so that most are used twice
programs = st.lists(st.tuples(st.sampled_from(list(STEPS)), reach, reach), min_size=4, max_size=12)
input_shapes = st.lists(st.sampled_from(SHAPES), min_size=1, max_size=3)


def run(program, inputs):
    values = list(inputs)
    for name, *reaches in program:
        values.append(STEPS[name](*[values[-back % len(values)] for back in reaches]))
    return sum(np.sum(np.cos(value + n)) for n, value in enumerate(values[-3:]))


def central_differences(f, point, step=1e-6):
    shifts = step * np.eye(len(point))
    return np.array([(f(point + h) - f(point - h)) / (2 * step) for h in shifts])


@settings(max_examples=3 * settings().max_examples)
@given(programs, input_shapes, st.integers(0, 99))
def test_every_way_to_differentiate_agrees_with_differences(program, shapes, seed):
    rng = np.random.default_rng(seed)
    inputs = [rng.normal(size=shape) for shape in shapes]
    point, unflatten = tg.flatten(inputs)
    direction = rng.normal(size=len(point))

    def f(point):
        return run(program, unflatten(point))

    def assert_close(got, expected):
        assert_allclose(got, expected, rtol=0, atol=1e-6 * (1 + np.abs(expected).max()))

    expected = central_differences(f, point)
    leaves = [tg.tensor(x, requires_grad=True) for x in inputs]
    run(program, leaves).backward()
    gradients = [np.zeros(leaf.shape) if leaf.grad is None else leaf.grad for leaf in leaves]
    assert_close(tg.flatten(gradients)[0], expected)
    assert_close(tg.grad(f)(point), expected)
    assert_close(tg.jvp(f, (point,), (direction,))[1], expected @ direction)

    bend = central_differences(lambda t: tg.grad(f)(point + t * direction), np.zeros(1))[0]
    assert_close(tg.hvp(f, (point,), (direction,)), bend)
