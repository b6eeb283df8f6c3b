"""Rules that take a shortcut on large arrays agree with their plain form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lc as tg

rng = np.random.default_rng(0)
X = rng.normal(size=(100, 20, 3))
ROWS = rng.integers(-100, 100, size=(5, 8))


@pytest.mark.parametrize(
    "index",
    [
        ROWS,
        ROWS.astype(np.int8),
        abs(ROWS // 2).astype(np.uint8),
        (ROWS, slice(1, None)),
        (..., [0, 0, 2]),
        (ROWS[..., None], rng.integers(20, size=15)),
    ],
)
def test_repeated_indices_add_up(index):
    out, pullback = tg.vjp(lambda x: x[index], X)
    upstream, expected = rng.normal(size=out.shape), np.zeros(X.shape)
    np.add.at(expected, index, upstream)
    assert_allclose(pullback(upstream)[0], expected)


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("x", [X, X.round(), np.where(X > 1, np.nan, X)], ids=["", "ties", "NaN"])
def test_sorting_is_stable(x, axis):
    out, pullback = tg.vjp(lambda x: np.sort(x, axis), x)
    upstream = rng.normal(size=out.shape)
    order = np.argsort(x, axis, stable=True)
    assert_array_equal(np.take_along_axis(pullback(upstream)[0], order, axis), upstream)


@pytest.mark.parametrize("condition", [X > 0, X[0] > 0, X.round(), True, 0])
def test_where_clears_an_infinite_upstream(condition):
    _, pullback = tg.vjp(lambda a, b: np.where(condition, a, b), X, X)
    upstream = np.full(X.shape, np.inf)
    expected = np.where(condition, upstream, 0), np.where(condition, 0, upstream)
    assert_array_equal(pullback(upstream), expected)
