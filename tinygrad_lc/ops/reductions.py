"""Reductions. Their rules spread the gradient back over the entries that were combined."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_lc.arrays.dispatch import Implementation, implements, op
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.arrays.sums import SHORT, total, wide_sum
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.ops import mean, sum, with_kept_axes
from tinygrad_lc.ops.batching import batches, reduction
from tinygrad_lc.ops.dtypes import as_array, narrowed, widened, without_float16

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


def spans_too_much(running: Array) -> Array:
    """The rows whose running products are all in range, although a stretch between two is not.

    Such a row holds no zero, so a rule may divide by its entries instead.
    """
    sizes, tiny = np.abs(running), np.finfo(running.dtype).tiny
    low = np.min(sizes, axis=-1, keepdims=True, initial=np.inf)
    high = np.max(sizes, axis=-1, keepdims=True, initial=0)
    return (low >= tiny) & (high < np.inf) & (high * tiny > low)


@op
def _long_sum(x: Array, *, axis: Axis = None, keepdims: bool = False) -> Array:
    return total(x, axis, keepdims)


@without_float16
@op
def _long_mean(x: Array, *, axis: Axis = None, keepdims: bool = False) -> Array:
    summed = wide_sum(x, axis, keepdims)
    return (summed / (x.size // (summed.size or 1))).astype(x.dtype)


@Implementation
def _sum_of_a_number(x: Any, **settings: Any) -> Array:
    return sum(as_array(x), **settings)


@Implementation
def _mean_as_floats(x: Any, **settings: Any) -> Array:
    """As in NumPy, whole numbers are added up in float64."""
    x = as_array(x)
    return mean(x if x.dtype.kind in "fc" else x.astype(np.float64), **settings)


# The engine's sum takes arrays, and its mean floats, whose dtype can hold a running total.
def _other_sum(x: Any) -> Op | Implementation | None:
    try:
        is_plain = x.itemsize > 4 or (x.itemsize == 4 and x.size <= SHORT) or x.dtype.kind != "f"
    except AttributeError:
        return _sum_of_a_number if type(x) in (bool, int, float) else None
    return None if is_plain else _long_sum


def _other_mean(x: Any) -> Op | Implementation | None:
    char = x.dtype.char if hasattr(x, "dtype") else "O"
    if (char == "f" and x.size <= SHORT) or char in "dgFDG":
        return None
    return _long_mean if char in "ef" else _mean_as_floats


_long_sum.name, _long_sum.rules, sum.detour = "sum", sum.rules, _other_sum
_long_mean.name, _long_mean.rules, mean.detour = "mean", mean.rules, _other_mean
_long_sum.served, _long_mean.served = sum.served, mean.served


@op
def prod(x: Array, *, axis: Axis = None, keepdims: bool = False) -> Array:
    return np.prod(x, axis=axis, keepdims=keepdims)


@prod.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Axis = None, keepdims: bool = False) -> Array:
    # The product of all the other entries. out / x would fail at a zero.
    rows = as_rows(x, axis)
    others = products_before(rows) * products_before(rows[..., ::-1])[..., ::-1]
    if holds(np.any(is_wide := spans_too_much(running := np.cumprod(rows, axis=-1)))):
        others = np.where(is_wide, running[..., -1:] / np.where(is_wide, rows, 1), others)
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
    winners = won.sum(axis=axis, keepdims=True)
    return np.where(won, divided(with_kept_axes(g, x, axis), winners), 0)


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
    folded = fold(masked(as_array(a, dtype), where, neutral), axis=axis, keepdims=keepdims)
    if initial is not None:
        folded = combine(folded, as_array(initial, folded.dtype))
    return folded if dtype is None else as_array(folded, dtype)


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
    summed = sum_of(widened(a), axis, keepdims=keepdims, where=where)
    return narrowed(divided(summed, count(a, axis, keepdims, where)), a)


def divided(amount: Array, count: Array) -> Array:
    """An amount over a count, whose integer type must not turn float32 into float64."""
    amount = widened(amount)
    return amount / as_array(count, amount.dtype if amount.dtype.kind == "f" else None)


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


batches(sum, _long_sum, mean, _long_mean, prod, max, min)(reduction)
