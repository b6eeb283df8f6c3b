"""Ops that choose between entries. What is not chosen gets exactly 0, even under inf."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.ops import relu
from tinygrad_lc.engine.tensor import wrap
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.ops.shortcuts import zero_where
from tinygrad_lc.safety.idle import selects

selects(relu)


@op(elementwise=True)
def where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@where.backward("a")
def _(g: Array, out: Array, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, g, 0)


@where.backward("b")
def _(g: Array, out: Array, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, 0, g)


@where.backward("condition")
def _(g: Array, out: Array, condition: Array, a: Array, b: Array) -> Array:
    return np.zeros(condition.shape, condition.dtype)


@implements("numpy.where")
def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) == 1:
        raise ValueError("np.where takes a condition alone, or with two arrays to choose from.")
    return where(condition, *choices) if choices else np.nonzero(condition)


def _share(g: Array, won: Array, tied: Array) -> Array:
    """The winner takes the gradient, and a tie splits it."""
    return zero_where(~won, np.where(tied, g / 2, g))


@op(elementwise=True, implements=np.maximum)
def maximum(a: Array, b: Array) -> Array:
    return np.maximum(a, b)


@op(elementwise=True, implements=np.minimum)
def minimum(a: Array, b: Array) -> Array:
    return np.minimum(a, b)


@maximum.backward("a")
@minimum.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return _share(g, won=(a == out) | np.isnan(a), tied=a == b)


@maximum.backward("b")
@minimum.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return _share(g, won=(b == out) | np.isnan(b), tied=a == b)


@op(elementwise=True, implements=np.fmax)
def fmax(a: Array, b: Array) -> Array:
    """Like `maximum`, but NaN loses."""
    return np.fmax(a, b)


@op(elementwise=True, implements=np.fmin)
def fmin(a: Array, b: Array) -> Array:
    """Like `minimum`, but NaN loses."""
    return np.fmin(a, b)


@fmax.backward("a")
@fmin.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return _share(g, won=a == out, tied=a == b)


@fmax.backward("b")
@fmin.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return _share(g, won=b == out, tied=a == b)


@implements(np.clip)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Array:
    """Keep entries between two bounds, either of which may be None. A tie splits the gradient."""
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("Give clip its bounds as a_min and a_max, or as min and max: not both.")
    low, high = (min, max) if a_min is None and a_max is None else (a_min, a_max)
    if low is None and high is None:
        return np.copy(operand(a))
    raised = a if low is None else maximum(a, low)
    if high is None:
        return raised
    if low is not None and (is_pinned := operand(low) == operand(high)) is not False:
        raised = where(is_pinned & (raised == low), low, raised)  # `a` has no room to move
    return minimum(raised, high)


@implements("numpy.select")
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            f"np.select needs one choice for each of at least one condition, but got "
            f"{len(condlist)} conditions and {len(choicelist)} choices."
        )
    choices = [operand(choice) for choice in choicelist]
    result = as_array(default, np.result_type(*choices, operand(default)))
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)  # the first true condition is applied last
    return result


@implements("numpy.piecewise")
def _piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    x, conditions = as_array(x), as_array(condlist) != 0
    conditions = list(conditions.reshape(-1, *x.shape) if x.size else np.atleast_2d(conditions))
    if len(funclist) == len(conditions) + 1:  # the extra piece is for everywhere else
        conditions.append(~np.any(conditions, axis=0))
    if len(funclist) != len(conditions):
        raise ValueError(
            f"With {len(conditions)} conditions, np.piecewise needs as many functions or one "
            f"more, not {len(funclist)}."
        )
    result = wrap(np.zeros(x.shape, x.dtype))
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[condition] = piece
        elif holds(condition.any()):
            result[condition] = piece(x[condition], *args, **kw)
    return result


@implements("numpy.nan_to_num")
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    x = as_array(x)
    if x.dtype.kind != "f":
        return np.copy(x) if copy else x
    largest = np.finfo(x.dtype).max
    cleaned = where(np.isnan(x), nan, x)
    cleaned = where(x == np.inf, largest if posinf is None else posinf, cleaned)
    cleaned = where(x == -np.inf, -largest if neginf is None else neginf, cleaned)
    if copy:
        return as_array(cleaned, x.dtype)
    x[...] = cleaned
    return x
