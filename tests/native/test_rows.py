"""Long rows that are chosen by index are read where they lie."""

import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_lc as tg
from tests.native.lowered import FLOATS, check, fenced, laid_out
from tinygrad_lc.compiler.native import kernels
from tinygrad_lc.compiler.native.loops import Product

USES = [
    lambda X, W, rows: X[rows] @ W,
    lambda X, W, rows: (W.T @ X[rows].T) @ X[rows],
    lambda X, W, rows: X[rows] @ X[rows[::-1]].T,
    lambda X, W, rows: X[rows].T @ X[rows],
    lambda X, W, rows: X[rows] @ W[:, 0],
    lambda X, W, rows: X[rows, 1:][::-1] @ W[1:],
    lambda X, W, rows: X[np.stack([rows, -1 - rows])] @ W,
    lambda X, W, rows: X[rows][np.where(rows < 0, -1, 0)] @ W,
    lambda X, W, rows: X[np.full(3, 2)] @ W,
    lambda X, W, rows: X.T[:, rows].T @ W,
    lambda X, W, rows: np.einsum("ik,ik->i", X[rows], X[-1 - rows]),
    lambda X, W, rows: (X[rows], X[rows].reshape(-1), X[rows].sum(axis=0), np.exp(X[rows])),
]


@pytest.mark.parametrize("use", USES)
@settings(max_examples=3)
@given(data=st.data(), dtype=FLOATS)
def test_any_use_and_layout(use, data, dtype):
    width, count, outputs = (
        data.draw(st.sampled_from(sizes)) for sizes in ([65, 80, 131], [7, 1, 2, 33], [10, 1, 35])
    )
    X, W = (data.draw(laid_out(shape, dtype)) for shape in [(9, width), (width, outputs)])
    rows = data.draw(laid_out((count,), "i8", -9, 9))
    for table in (X, fenced(X, at_end=True)):
        check(use, table, W, rows)


def test_both_products_of_a_step_read_through_the_index(any_processor, monkeypatch):
    made, link = [], kernels.link
    monkeypatch.setattr(kernels, "link", lambda *args: made.extend(args[0]) or link(*args))
    random = np.random.default_rng(0)
    X, W = fenced(random.normal(size=(50, 301)), at_end=True), random.normal(size=(301, 3))
    check(USES[1], X, W, np.arange(49, 0, -2))
    assert [any(step.at) for step in made if type(step) is Product] == [True, True]


@pytest.mark.parametrize("outputs", [5, 40])
def test_factors_that_repeat_along_any_axes(outputs):
    random = np.random.default_rng(0)
    left, right = (3, 17, 20), (3, 20, outputs)
    for axes in itertools.product([slice(None), slice(1)], repeat=6):
        a, b = (
            np.broadcast_to(random.normal(size=shape)[cut], shape)
            for shape, cut in [(left, axes[:3]), (right, axes[3:])]
        )
        check(lambda a, b: a @ b, a, b)


def test_rows_are_as_they_were_before_a_write():
    def use(X, W, rows):
        X = X * 2
        chosen = X[rows]
        X[rows] = 0
        return chosen @ W, X.sum()

    check(use, np.arange(700.0).reshape(10, 70), np.ones((70, 3)), np.array([1, 4]))


@pytest.mark.parametrize("bad", [9, -10, 2**62, -(2**63)])
def test_a_row_that_is_not_there(bad):
    step, X, W = tg.compile(USES[0]), fenced(np.ones((9, 70)), at_end=True), np.ones((70, 3))
    step(X, W, np.array([0, 8]))
    with pytest.raises(IndexError):
        step(X, W, np.array([0, bad]))
    assert (step.traces, step.eager_calls) == (1, 1)


def test_memory_does_not_grow_with_the_table():
    X, W, rows = np.zeros((100_000, 1000), np.float32), np.ones((1000, 3), np.float32), np.arange(5)
    tracemalloc.start()
    try:
        tg.compile(USES[1])(X, W, rows)
        assert tracemalloc.get_traced_memory()[1] < X.size / 10
    finally:
        tracemalloc.stop()
