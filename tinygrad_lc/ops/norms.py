"""Vector and matrix norms. At 0, where a norm has no derivative, its gradient is 0."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.arrays.sums import total
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.arithmetic import stop_gradient
from tinygrad_lc.ops.batching import batches, reduction
from tinygrad_lc.ops.dtypes import floating, without_float16
from tinygrad_lc.ops.inverses import identity_where
from tinygrad_lc.ops.reductions import Axis, with_kept_axes
from tinygrad_lc.ops.repeated import rounding_error
from tinygrad_lc.safety.kinks import kink_at_zero


@without_float16
@op
def norm(x: Array, *, ord: float = 2, axis: Axis = None, keepdims: bool = False) -> Array:
    """`sum(abs(x) ** ord) ** (1 / ord)` over the axes, for a finite `ord` other than 0."""
    x = floating(x)
    if type(x) is np.ndarray and holds(ord == 2):
        with np.errstate(over="ignore", under="ignore"):
            squares = total(x * x, axis, keepdims)
        if is_in_range(squares):
            return np.sqrt(squares)
    # In units of the entry that counts most, no power overflows, and only trifles underflow.
    sizes = np.abs(x)
    if holds(ord > 0):
        unit = np.max(sizes, axis=axis, keepdims=True, initial=0)
    else:
        unit = np.min(sizes, axis=axis, keepdims=True, initial=np.inf)
    unit = np.where((unit > 0) & (unit < np.inf), unit, 1)
    powers = total((sizes / unit) ** ord, axis, keepdims)
    return powers ** (1 / ord) * unit.reshape(powers.shape)


def is_in_range(squares: Array) -> Array:
    """Whether no sum of squares has overflowed, or may have lost a term to underflow."""
    limits = np.finfo(squares.dtype)
    return ((squares > limits.tiny / limits.eps**2) & (squares < np.inf)).all()


@norm.backward("x")
def _(
    g: Array, out: Array, x: Array, *, ord: float = 2, axis: Axis = None, keepdims: bool = False
) -> Array:
    g, out = with_kept_axes(g, x, axis), with_kept_axes(out, x, axis)
    g, length = np.where(out == 0, 0, g), np.where(out == 0, 1, out)
    if holds(ord == 2):
        return g * (x / length)
    return g * np.sign(x) * np.where(x == 0, 1, np.abs(x) / length) ** (ord - 1)


kink_at_zero(norm, lambda out, x, ord=2, **_: np.sign(x) * (x * np.sign(x) / out) ** (ord - 1))


@implements("numpy.linalg.norm")
def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if ord is None and axis is None:
        return norm(x, keepdims=keepdims)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if len(axes) == 1:
        return _vector_norm(x, axis=axes[0], keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(
            f"np.linalg.norm works along one axis or two, not {len(axes)}. Pass axis=, or use "
            "np.linalg.vector_norm."
        )
    result = _matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord=ord)
    return np.expand_dims(result, axes) if keepdims else result


@implements("numpy.linalg.vector_norm")
def _vector_norm(x: Array, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"ord={ord!r} is not a norm of vectors. Pass a number.")
    if ord is None or holds(ord == 2):
        return norm(x, axis=axis, keepdims=keepdims)
    x = floating(x)
    if holds(ord == 0):
        return np.sum(np.abs(np.sign(x)), axis=axis, keepdims=keepdims)
    if holds(ord == 1) or (holds(ord == np.inf) and x.size == 0):
        return np.sum(np.abs(x), axis=axis, keepdims=keepdims)
    if holds(ord == np.inf):
        return np.max(np.abs(x), axis=axis, keepdims=keepdims)
    if holds(ord == -np.inf):
        return np.min(np.abs(x), axis=axis, keepdims=keepdims)
    return norm(x, ord=float(ord), axis=axis, keepdims=keepdims)


@implements("numpy.linalg.matrix_norm")
def _matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    if x.ndim < 2:
        raise ValueError(f"A matrix norm needs two axes, but got shape {x.shape}.")
    if _is_among(ord, None, "fro", "f"):
        result = norm(x, axis=(-2, -1))
    elif _is_among(ord, 1, -1, np.inf, -np.inf):
        sums = _vector_norm(x, axis=-2 if _is_among(ord, 1, -1) else -1, ord=1)
        result = _vector_norm(sums, axis=-1, ord=ord * np.inf)
    elif _is_among(ord, "nuc", 2, -2):
        s = np.linalg.svdvals(x)
        s = np.where(s <= rounding_error(s), stop_gradient(s), s)  # like abs at 0
        result = np.sum(s, axis=-1) if holds(ord == "nuc") or not s.size else _extreme(s, ord)
    else:
        raise ValueError(f"ord={ord!r} is not a matrix norm. Use 'fro', 'nuc', ±1, ±2 or ±np.inf.")
    return result[..., None, None] if keepdims else result


def _is_among(ord: Any, *choices: Any) -> bool:
    return any(holds(ord == choice) for choice in choices)


def _extreme(s: Array, ord: int) -> Array:
    """The largest or smallest singular value. Those within rounding of it share its gradient."""
    extreme = s[..., :1] if holds(ord > 0) else s[..., -1:]
    return np.mean(s, axis=-1, where=~(np.abs(s - extreme) > rounding_error(s)))


@implements("numpy.linalg.cond")
def _cond(x: Array, p: Any = None) -> Array:
    if _is_among(p, None, 2, -2):
        s = np.linalg.svdvals(x)
        largest, smallest = _extreme(s, 2), _extreme(s, -2)
        with np.errstate(all="ignore"):
            ratio = smallest / largest if holds(p == -2) else largest / smallest
        return np.where(largest == 0, np.inf, ratio)[()]
    is_singular = np.linalg.slogdet(x).sign == 0
    inverse = np.linalg.inv(identity_where(is_singular, x))
    ratio = _matrix_norm(x, ord=p) * _matrix_norm(inverse, ord=p)
    return np.where(is_singular, np.inf, ratio)[()]


batches(norm)(reduction)
