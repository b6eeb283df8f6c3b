"""Each shortcut equals the NumPy call that it stands for, on both sides of its size limit."""

import numpy as np
import pytest

import tinygrad_lc as tg
from tinygrad_lc.ops import shortcuts

pytestmark = pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
SHAPES = [(1, 1), (7, 3), (30, 11), (301, 17)]


def same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("shape", SHAPES)
def test_zero_where_clears_inf_and_nan(shape, dtype):
    random = np.random.default_rng(0)
    x = random.choice([np.inf, np.nan, -1.5, 2.0], shape).astype(dtype)
    condition = random.random(shape) < 0.5
    for values in (x, x[::-1], np.broadcast_to(x[0, 0], shape)):
        same(shortcuts.zero_where(condition, values), np.where(condition, 0, values))


def row_indices(count):
    random = np.random.default_rng(0)
    even = random.integers(900, size=count)
    hubs = random.zipf(1.3, count) % 900
    return [even, hubs, even - 450, even * 0, even.astype(np.uint16), hubs.reshape(-1, 5)]


@pytest.mark.parametrize("row", [(), (3,), (40,), (4, 5)])
@pytest.mark.parametrize("count", [10, 6000])
def test_rows_are_read_and_added_as_numpy_does(count, row, dtype):
    random = np.random.default_rng(0)
    for rows in row_indices(count):
        total = random.normal(size=(900, *row)).astype(dtype)
        same(shortcuts.read_at(total, (rows,)), total[rows])
        values, expected = random.normal(size=rows.shape + row).astype(dtype), total.copy()
        np.add.at(expected, rows, values)
        shortcuts.add_at(total, (rows,), values)
        same(total, expected)


def test_rounds_do_most_of_a_graphs_additions(dtype):
    rows, values = row_indices(6000)[0], np.ones((6000, 40), dtype)
    left, _ = shortcuts._add_in_rounds(np.zeros((900, 40), dtype), rows, values)
    assert 0 < len(left) < 600


def test_rows_of_a_table_too_long_for_narrow_keys(dtype):
    rows, values = row_indices(6000)[0] * 333, (np.arange(48_000) % 7).astype(dtype).reshape(-1, 8)
    total, expected = np.zeros((2, 300_000, 8), dtype)
    np.add.at(expected, rows, values)
    shortcuts.add_at(total, rows, values)
    same(total, expected)


@pytest.mark.parametrize("row", [-901, 900])
def test_a_row_that_is_not_there_is_refused(row, dtype):
    total, rows = np.zeros((900, 40), dtype), np.append(row_indices(6000)[0], row)
    with pytest.raises(IndexError):
        shortcuts.read_at(total, rows)
    with pytest.raises(IndexError, match=f"index {row} .* size 900"):
        shortcuts.add_at(total, rows, np.ones((len(rows), 40), dtype))


@pytest.mark.parametrize("backend", [None, "numpy"])
def test_messages_over_edges_are_added_in_rounds_both_ways(backend, dtype, monkeypatch):
    def total_of_squares(x, source, target):
        total = np.zeros_like(x)
        np.add.at(total, target, x[source])
        return np.sum(total * total / 2**14)

    source, target = np.random.default_rng(0).integers(900, size=(2, 2000))
    x, adjacency = np.ones((900, 40), dtype), np.zeros((900, 900))
    np.add.at(adjacency, (target, source), 1)
    gradient = tg.grad(total_of_squares)
    gradient = tg.compile(gradient, backend) if backend else gradient
    gradient(x, source, target)
    calls, in_rounds = [], shortcuts._add_in_rounds
    monkeypatch.setattr(shortcuts, "_add_in_rounds", lambda *a: calls.append(1) or in_rounds(*a))
    same(gradient(x, source, target), (adjacency.T @ adjacency @ x / 2**13).astype(dtype))
    assert len(calls) == 2
