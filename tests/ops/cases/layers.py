"""The ops behind activations, normalisation and the LSTM."""

import numpy as np
from hypothesis import strategies as st
from scipy import special

from tests.ops.harness import Case
from tests.ops.strategies import scattered
from tinygrad_lc import ops


def standardized(x, axis, eps):
    mean, variance = x.mean(axis, keepdims=True), x.var(axis, keepdims=True)
    return (x - mean) / np.sqrt(variance + eps), mean, variance


def remembered(from_inputs, weight, h, c):
    steps = []
    for row in from_inputs:
        i, f, candidate, o = np.split(row + h @ weight.T, 4, axis=1)
        i, f, candidate, o = (
            special.expit(i),
            special.expit(f),
            np.tanh(candidate),
            special.expit(o),
        )
        c = f * c + i * candidate
        h = o * np.tanh(c)
        steps.append((h, c, [i, f, candidate, o]))
    return tuple(map(np.array, zip(*steps, strict=True)))


@st.composite
def sequences(draw):
    steps, batch, size = (draw(st.integers(1, most)) for most in (3, 2, 2))
    shapes = (steps, batch, 4 * size), (4 * size, size), (batch, size), (batch, size)
    return tuple(draw(scattered(shape)) for shape in shapes)


CASES = [
    Case(
        ops.elu,
        scattered(),
        st.sampled_from([1.0, 0.3]),
        reference=lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    ),
    Case(ops.normal_cdf, scattered(), reference=special.ndtr),
    Case(
        ops.standardize,
        scattered((2, 3, 2)),
        axis=st.sampled_from([None, 1, -1, (0, 2)]),
        eps=st.sampled_from([1e-5, 0.5]),
        reference=standardized,
    ),
    Case(ops.lstm, sequences(), reference=remembered),
]
