"""Reductions. Their rules spread the gradient back over the entries that were combined."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_lc.arrays.dispatch import Implementation, implements, op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.ops import mean, sum, with_kept_axes
from tinygrad_lc.ops.dtypes import as_array

Axis = int | tuple[int, ...] | None


def reduced_axes(x: Array, axis: Axis) -> tuple[int, ...]:
    if axis is None or not x.ndim:
        return tuple(range(x.ndim))
    return normalize_axis_tuple(axis, x.ndim)


def as_rows(x: Array, axis: Axis) -> Array:
    """`x` with its reduced axes merged into one, at the end."""
    axes = reduced_axes(x, axis)
    kept = [index for index in range(x.ndim) if index not in axes]
    length = math.prod(x.shape[index] for index in axes)
    return x.transpose([*kept, *axes]).reshape([*(x.shape[index] for index in kept), length])


def from_rows(rows: Array, x: Array, axis: Axis) -> Array:
    """Undo `as_rows`."""
    axes = reduced_axes(x, axis)
    order = [*(index for index in range(x.ndim) if index not in axes), *axes]
    moved = rows.reshape([x.shape[index] for index in order])
    return moved.transpose([order.index(index) for index in range(x.ndim)])


def products_before(rows: Array) -> Array:
    """For each entry, the product of those to its left."""
    ones = np.ones((*rows.shape[:-1], 1), rows.dtype)
    return np.cumprod(np.concatenate([ones, rows], axis=-1)[..., :-1], axis=-1)


@Implementation
def _sum_of_a_number(x: Any, **settings: Any) -> Array:
    return sum(as_array(x), **settings)


@Implementation
def _widened_mean(x: Any, **settings: Any) -> Array:
    """As in NumPy, whole numbers are added up in float64, and float16 in float32."""
    x = as_array(x)
    if x.dtype == np.float16:
        return mean(x.astype(np.float32), **settings).astype(np.float16)
    return mean(x if x.dtype.kind in "fc" else x.astype(np.float64), **settings)


def _unless_wide(x: Any) -> Implementation | None:
    return None if hasattr(x, "dtype") and x.dtype.char in "fdgFDG" else _widened_mean


# The engine's sum takes arrays, and its mean takes floats that can hold a large sum.
sum.detour = lambda x: _sum_of_a_number if type(x) in (bool, int, float) else None
mean.detour = _unless_wide


@op
def prod(x: Array, *, axis: Axis = None, keepdims: bool = False) -> Array:
    return np.prod(x, axis=axis, keepdims=keepdims)


@prod.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Axis = None, keepdims: bool = False) -> Array:
    # The product of all the other entries. out / x would fail at a zero.
    rows = as_rows(x, axis)
    others = products_before(rows) * products_before(rows[..., ::-1])[..., ::-1]
    return with_kept_axes(g, x, axis) * from_rows(others, x, axis)


@op
def max(x: Array, *, axis: Axis = None, keepdims: bool = False) -> Array:
    """Entries that tie for the top share the gradient evenly."""
    return np.max(x, axis=axis, keepdims=keepdims)


@op
def min(x: Array, *, axis: Axis = None, keepdims: bool = False) -> Array:
    """Entries that tie for the bottom share the gradient evenly."""
    return np.min(x, axis=axis, keepdims=keepdims)


@max.backward("x")
@min.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Axis = None, keepdims: bool = False) -> Array:
    won = (x == with_kept_axes(out, x, axis)) | np.isnan(x)
    winners = won.sum(axis=axis, keepdims=True).astype(g.dtype)
    return np.where(won, with_kept_axes(g, x, axis) / winners, 0)


# ---- NumPy's further keywords, made of the ops above


def masked(x: Array, where: Any, neutral: Any) -> Array:
    """`x`, with the entries that `where` leaves out replaced by one that changes nothing."""
    return x if where is True else np.where(np.broadcast_to(as_array(where), x.shape), x, neutral)


def count(x: Array, axis: Axis, keepdims: bool, where: Any) -> Array:
    """How many entries go into each result."""
    if where is True:
        return math.prod(x.shape[index] for index in reduced_axes(x, axis))
    return np.broadcast_to(as_array(where), x.shape).sum(axis=axis, keepdims=keepdims)


def _total(
    fold: Op,
    combine: Callable[[Array, Array], Array],
    neutral: bool,
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    if dtype is initial is None and where is True:
        return fold(a, axis=axis, keepdims=keepdims) if keepdims or axis is not None else fold(a)
    total = fold(masked(as_array(a, dtype), where, neutral), axis=axis, keepdims=keepdims)
    if initial is not None:
        total = combine(total, as_array(initial, total.dtype))
    return total if dtype is None else as_array(total, dtype)


sum_of = implements(np.sum)(partial(_total, sum, operator.add, False))
prod_of = implements(np.prod)(partial(_total, prod, operator.mul, True))


@implements(np.mean)
def mean_of(
    a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    a = as_array(a, dtype)
    if where is True:
        result = mean(a, axis=axis, keepdims=keepdims)
        return result if dtype is None else as_array(result, dtype)
    total = sum_of(a, axis, keepdims=keepdims, where=where)
    return divided(total, count(a, axis, keepdims, where))


def divided(total: Array, count: Array) -> Array:
    """A total over a count, whose integer type must not turn float32 into float64."""
    return total / as_array(count, total.dtype if total.dtype.kind == "f" else None)


def _extreme(
    pick: Op,
    a: Any,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    if initial is None:
        if where is not True:
            raise ValueError(f"np.{pick.name} with where= needs initial=, as it may find nothing.")
        return pick(a, axis=axis, keepdims=keepdims)
    a = as_array(a)
    initial = as_array(initial, a.dtype)
    never_wins = -np.inf if pick is max else np.inf  # `initial` would add to the ties
    rows = as_rows(masked(a, where, never_wins if a.dtype.kind == "f" else initial), axis)
    rows = np.concatenate([rows, np.broadcast_to(initial, (*rows.shape[:-1], 1))], axis=-1)
    return keep_axes(pick(rows, axis=-1), a, axis) if keepdims else pick(rows, axis=-1)


def keep_axes(reduced: Array, x: Array, axis: Axis) -> Array:
    """What keepdims=True would have given."""
    axes = reduced_axes(x, axis)
    return reduced.reshape([1 if index in axes else size for index, size in enumerate(x.shape)])


maximum_of = implements(np.max, "numpy.amax")(partial(_extreme, max))
minimum_of = implements(np.min, "numpy.amin")(partial(_extreme, min))


@implements("numpy.ptp")
def _ptp(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return max(a, axis=axis, keepdims=keepdims) - min(a, axis=axis, keepdims=keepdims)
