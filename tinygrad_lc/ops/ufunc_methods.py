"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`, composed of each ufunc's own op."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import LostGradientError, is_tracked
from tinygrad_lc.arrays.dispatch import implements, name_of
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor, value_of, wrap
from tinygrad_lc.ops.dtypes import as_array, floating
from tinygrad_lc.ops.indexing import scatter
from tinygrad_lc.ops.missing import nanmax, nanmin
from tinygrad_lc.ops.probabilities import logsumexp
from tinygrad_lc.ops.queries import values_of
from tinygrad_lc.ops.reductions import (
    Axis,
    as_rows,
    keep_axes,
    masked,
    maximum_of,
    minimum_of,
    prod_of,
    sum_of,
)


def _log_total(
    a: Array, axis: Axis, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    total = logsumexp(masked(floating(a), where, -np.inf), axis=axis, keepdims=keepdims)
    return total if initial is None else np.logaddexp(total, as_array(initial, total.dtype))


REDUCTIONS: dict[np.ufunc, Callable[..., Array]] = {
    np.add: sum_of,
    np.multiply: prod_of,
    np.maximum: maximum_of,
    np.minimum: minimum_of,
    np.fmax: nanmax,
    np.fmin: nanmin,
    np.logaddexp: _log_total,
}
ASSOCIATIVE = [*REDUCTIONS, np.logaddexp2, np.hypot]
WITH_EVERY_METHOD = [*ASSOCIATIVE, np.subtract, np.divide]
WITH_OUTER_ALONE = [
    np.power, np.float_power, np.arctan2, np.copysign, np.heaviside, np.floor_divide,
    np.remainder, np.fmod,
]  # fmt: skip


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


def _fold(ufunc: np.ufunc, a: Array, axis: Axis = 0, *, keepdims: bool = False) -> Array:
    """A reduction that has no op of its own, one entry at a time."""
    entries = list(np.moveaxis(as_rows(a, axis), -1, 0))
    if not entries:
        return ufunc.reduce(values_of(a), axis, keepdims=keepdims)
    start = [] if ufunc.identity is None else [ufunc.identity]
    result = functools.reduce(ufunc, start + entries).copy()
    return keep_axes(result, a, axis) if keepdims else result


def _reduce(ufunc: np.ufunc) -> Callable[..., Array]:
    if ufunc not in REDUCTIONS:
        return functools.partial(_fold, ufunc)
    return functools.partial(REDUCTIONS[ufunc], axis=0)  # np.sum's default is all the axes


def _accumulate(ufunc: np.ufunc, array: Array, axis: int = 0, dtype: Any = None) -> Array:
    if ufunc in (np.add, np.multiply):
        return (np.cumsum if ufunc is np.add else np.cumprod)(array, axis, dtype)
    running = np.moveaxis(as_array(array, dtype), axis, 0).copy()
    if ufunc in ASSOCIATIVE:  # each round doubles how far back an entry has looked
        reach = 1
        while reach < len(running):
            running = np.concatenate([running[:reach], ufunc(running[:-reach], running[reach:])])
            reach *= 2
    elif len(running):
        running = np.stack(list(itertools.accumulate(running, ufunc)))
    return np.moveaxis(running, 0, axis)


def _reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0) -> Array:
    array, starts = as_array(array), np.asarray(indices).tolist()
    checked = ufunc.reduceat(values_of(array), starts, axis)
    if not starts or checked.dtype.kind != "f":
        return checked
    rows = np.moveaxis(array, axis, 0)
    segments = [
        ufunc.reduce(rows[start:stop]) if stop > start + 1 else rows[start]
        for start, stop in itertools.pairwise([*starts, len(rows)])
    ]
    return np.stack(segments, axis=axis)


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> None:
    """`a[indices] = ufunc(a[indices], b)`, where an index that repeats is applied each time."""
    indices, b = values_of(indices), as_array(b)
    if not isinstance(a, Tensor):
        if is_tracked(b):
            raise LostGradientError(
                f"{name_of(ufunc.at)} into a plain array would drop the gradient. Make the array "
                "with np.zeros_like(t), or after `import tinygrad_lc.numpy as np`."
            )
        return ufunc.at(a, indices, values_of(b))
    is_sum = ufunc in (np.add, np.subtract)
    if is_sum and a.ndim and isinstance(indices, np.ndarray) and indices.dtype.kind in "iu":
        places, shape = indices, a.shape  # whole rows, which need no index for each entry
        values = np.broadcast_to(b, places.shape + shape[1:])
    else:
        places = value_of(wrap(np.arange(a.size).reshape(a.shape))[indices])  # as an op, to compile
        places, values, shape = places.ravel(), np.broadcast_to(b, places.shape).ravel(), (a.size,)
    if is_sum:
        dtype = np.result_type(a.dtype, b.dtype)
        totals = scatter(values, indices=[places], shape=shape, dtype=dtype)
        a[...] = ufunc(a, totals.reshape(a.shape))
    elif places.size:
        a.put(*_apply_in_rounds(ufunc, a.ravel(), places, values))
    return None


def _apply_in_rounds(ufunc: np.ufunc, flat: Array, places: Array, values: Array) -> Any:
    """The places and their final entries. Round k gives each place its k-th value."""
    by_place = np.argsort(places, stable=True)
    distinct, first, uses = np.unique(places[by_place], return_index=True, return_counts=True)
    busiest_first = np.argsort(-uses)
    distinct, first, uses = distinct[busiest_first], first[busiest_first], uses[busiest_first]
    active, finished = flat[distinct], []
    for turn in range(uses[0]):
        remaining = np.count_nonzero(uses[: len(active)] > turn)
        finished.append(active[remaining:])
        active = ufunc(active[:remaining], values[by_place[first[:remaining] + turn]])
    return distinct, np.concatenate([active, *reversed(finished)])


for _ufunc in WITH_EVERY_METHOD + WITH_OUTER_ALONE:
    implements(_ufunc.outer)(functools.partial(_outer, _ufunc))
for _ufunc in WITH_EVERY_METHOD:
    implements(_ufunc.reduce)(_reduce(_ufunc))
    implements(_ufunc.accumulate)(functools.partial(_accumulate, _ufunc))
    implements(_ufunc.reduceat)(functools.partial(_reduceat, _ufunc))
    implements(_ufunc.at)(functools.partial(_at, _ufunc))
