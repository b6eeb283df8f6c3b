"""The arithmetic behind some entries of a contribution: which upstream entries, at what slopes."""

from typing import NamedTuple

import numpy as np

from tinygrad_lc.stepper.scattered import entries_of
from tinygrad_lc.stepper.slopes import Slopes, adds_up, flat, mismatch, one_hot, times
from tinygrad_lc.stepper.steps import Input, Step, size_of


class Terms(NamedTuple):
    """A row for each entry asked about, which is the sum of that row of `upstream * slopes`."""

    sources: np.ndarray  # flat indices into the upstream gradient; -1 fills up a short row
    upstream: np.ndarray
    slopes: np.ndarray


Found = tuple[np.ndarray, np.ndarray]  # sources and slopes


@np.errstate(all="ignore")
def terms_of(step: Step, received: Input, entries: np.ndarray, effort: int) -> Terms:
    """The terms of as many of the flat `entries` as `effort` allows, counted in array entries."""
    slopes = Slopes(step._copy, received.position)
    if slopes.local is not None:
        sources, factors = _of_elementwise(slopes.local, received, entries, effort)
    elif is_matrix_product(step):
        sources, factors = _of_matrix_product(step, received.position, entries, effort)
    else:
        found = _of_routing(slopes, size_of(step.value), entries)
        sources, factors = found or _of_any_op(slopes, received, entries, effort)

    g = flat(step.upstream) if isinstance(step.upstream, tuple) else np.ravel(step.upstream)
    upstream = g[sources].astype(float)
    totals = entries_of(received._compact_contribution, entries[: len(sources)])
    if not adds_up(times(upstream, factors), totals, step.upstream):
        raise mismatch(factors)
    return Terms(sources, upstream, factors)


def is_matrix_product(step: Step) -> bool:
    is_matmul = step.op == "matmul" and step._op.is_built_in
    return is_matmul and all(np.ndim(arg) == 2 for arg in step._copy.args)


def _affordable(entries: np.ndarray, effort: int, cost_of_one: int) -> np.ndarray:
    return entries[: 1 + effort // (1 + cost_of_one)]


def _of_elementwise(local: np.ndarray, received: Input, entries: np.ndarray, effort: int) -> Found:
    """An entry feeds its own place in the result or, if it was broadcast, all its copies."""
    if local.shape == received.value.shape:
        sources = entries[:, None]
    else:
        axes, copies = received.summed_axes, local.size // received.value.size
        places = np.arange(local.size).reshape(local.shape)
        by_entry = np.moveaxis(places, axes, range(-len(axes), 0))
        sources = by_entry.reshape(received.value.size, copies)[
            _affordable(entries, effort, copies)
        ]
    return sources, local.flat[sources]


def _of_matrix_product(step: Step, position: int, entries: np.ndarray, effort: int) -> Found:
    """An entry of a feeds a row of `a @ b`, and an entry of b a column."""
    a, b = step._copy.args
    (rows, inner), columns = a.shape, b.shape[1]
    if position == 0:
        i, k = np.divmod(_affordable(entries, effort, columns), inner)
        return i[:, None] * columns + np.arange(columns), b[k]
    k, j = np.divmod(_affordable(entries, effort, rows), columns)
    return np.arange(rows) * columns + j[:, None], a[:, k].T


def _of_routing(slopes: Slopes, size: int, entries: np.ndarray) -> Found | None:
    """For ops such as sum, reshape and max, where an entry feeds one result at most.

    An upstream of ones gives the slopes, a numbered one the sources, and a random one the proof.
    """
    factors = slopes.pull(np.ones(size), entries)
    numbers = slopes.pull(np.arange(size, dtype=float), entries) / factors
    sources = np.where(np.abs(numbers) < size - 0.5, np.rint(numbers), -1).astype(int)
    trial = np.random.default_rng(0).uniform(1, 2, size)
    expected = np.where(sources < 0, 0, trial[sources] * factors)
    if not np.allclose(slopes.pull(trial, entries), expected, rtol=1e-6, atol=0):
        return None
    return sources[:, None], factors[:, None]


def _of_any_op(slopes: Slopes, received: Input, entries: np.ndarray, effort: int) -> Found:
    rows = []
    for entry in _affordable(entries, effort, slopes.cost):
        moved = slopes.push(one_hot(received.value.size, entry))
        rows.append((fed := np.flatnonzero(moved), moved[fed]))
    shape = len(rows), max(len(fed) for fed, _ in rows)
    sources, factors = np.full(shape, -1), np.zeros(shape)
    for row, (fed, moved) in enumerate(rows):
        sources[row, : len(fed)], factors[row, : len(fed)] = fed, moved
    return sources, factors
