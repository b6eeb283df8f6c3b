"""Spread, weighted averages and covariance, composed of the reductions."""

from functools import partial, wraps
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.arithmetic import stop_gradient
from tinygrad_lc.ops.dtypes import as_array, floating, narrowed, widened
from tinygrad_lc.ops.norms import norm
from tinygrad_lc.ops.queries import values_of
from tinygrad_lc.ops.reductions import Axis, count, divided, masked, reduced_axes
from tinygrad_lc.ops.selection import relu


def _spread(
    is_root: bool,
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Array:
    if correction is not None:
        if holds(ddof != 0):
            raise ValueError("ddof and correction are two names for one thing: give only one.")
        ddof = correction
    a = floating(as_array(a, dtype))
    average = partial(np.mean, axis=axis, keepdims=True, where=where)
    if mean is None:  # taken off twice, since on a large offset its rounding is no small matter
        rough = widened(a) - average(widened(stop_gradient(a)))
        deviations = masked(rough - average(rough), where, 0)
    else:
        deviations = masked(widened(a) - as_array(mean), where, 0)
    freedom = np.maximum(count(a, axis, keepdims, where) - ddof, 0)
    if is_root:  # a norm has gradient 0 at 0, and is right where the squares are out of range
        spread = divided(norm(deviations, axis=axis, keepdims=keepdims), np.sqrt(freedom))
    else:
        spread = divided(np.sum(np.square(deviations), axis=axis, keepdims=keepdims), freedom)
    return narrowed(spread, a)


@implements(np.var)
@wraps(partial(_spread, False), assigned=(), updated=())  # for its signature
def var(*args: Any, **kwargs: Any) -> Array:
    return _spread(False, *args, **kwargs)


@implements(np.std)
@wraps(var, assigned=())
def std(*args: Any, **kwargs: Any) -> Array:
    """Where all the entries are equal, the gradient is 0."""
    return _spread(True, *args, **kwargs)


@implements("numpy.average")
def _average(
    a: Any,
    axis: Axis = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a = floating(as_array(a))
    if weights is None:
        average = np.mean(a, axis=axis, keepdims=keepdims)
        total = as_array(count(a, axis, keepdims, True))
    else:
        weights = _lined_up(as_array(weights), a, axis)
        weights = as_array(weights, np.result_type(a.dtype, weights.dtype))
        total = np.sum(widened(weights), axis=axis, keepdims=keepdims)
        if holds(np.any(total == 0)):
            raise ZeroDivisionError("The weights of np.average sum to zero.")
        average = np.sum(a * widened(weights), axis=axis, keepdims=keepdims) / total
        average = narrowed(average, weights)
    if not returned:
        return average
    return average, np.broadcast_to(total, average.shape).astype(average.dtype)


def _lined_up(weights: Array, a: Array, axis: Axis) -> Array:
    """Weights for the reduced axes alone, shaped to broadcast against `a`."""
    if weights.shape == a.shape:
        return weights
    axes = reduced_axes(a, axis)
    if weights.shape != tuple(a.shape[index] for index in axes):
        raise (TypeError if axis is None else ValueError)(
            f"Weights of shape {weights.shape} do not fit an array of shape {a.shape} with "
            f"axis={axis}. Give them the array's shape, or that of the axes named by axis=."
        )
    shape = [size if index in axes else 1 for index, size in enumerate(a.shape)]
    return weights.transpose(np.argsort(axes).tolist()).reshape(shape)


@implements("numpy.cov")
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    variables = _all_variables(m, y, rowvar, dtype)
    repeats, trust = _sample_weights(fweights, variables), _sample_weights(aweights, variables)
    if fweights is not None and holds(np.any(repeats != np.rint(repeats))):
        raise TypeError("fweights count repeats, so they must be whole. Use aweights for others.")
    if ddof is None:
        ddof = 0 if bias else 1

    weights = repeats * trust
    total = weights.sum()
    deviations = variables - (variables @ weights / total)[:, None]
    deviations = deviations - (deviations @ weights / total)[:, None]  # twice, as for var
    freedom = total - ddof * (weights @ trust) / total
    return np.squeeze((deviations * weights) @ deviations.T / relu(freedom))


def _all_variables(m: Any, y: Any, rowvar: bool, dtype: Any) -> Array:
    variables = _as_variables(m, rowvar, dtype)
    if y is None:
        return variables
    others = as_array(y)
    is_one_row = others.ndim == 2 and len(others) == 1  # NumPy never turns that on its side
    return np.concatenate([variables, _as_variables(others, rowvar or is_one_row, dtype)])


def _as_variables(data: Any, rowvar: bool, dtype: Any) -> Array:
    """A matrix with one variable in each row."""
    data = as_array(data, np.float64 if dtype is None else dtype)
    if data.ndim > 2:
        raise ValueError(f"Covariance needs a vector or a matrix, not shape {data.shape}.")
    return np.atleast_2d(data if rowvar else data.T)


def _sample_weights(weights: Any, variables: Array) -> Array:
    samples = variables.shape[1]
    if weights is None:
        return np.ones(samples, variables.dtype)
    weights = as_array(weights, np.float64)
    if weights.shape != (samples,) or holds(np.any(weights < 0)):
        raise ValueError(f"np.cov needs one weight of 0 or more for each of {samples} samples.")
    return weights


@implements("numpy.corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    variables = _all_variables(x, y, rowvar, dtype)
    largest = np.max(np.abs(stop_gradient(variables)), axis=1, keepdims=True, initial=0)
    covariance = _cov(np.ldexp(variables, -np.frexp(largest)[1]), dtype=dtype)  # squares in range
    if not covariance.ndim:
        return covariance / covariance
    deviation = np.sqrt(np.diagonal(covariance))
    correlation = covariance / deviation[:, None] / deviation
    # Rounding can carry it just past 1. Mend the value, and leave the gradient as it is.
    return correlation + stop_gradient(np.clip(correlation, -1, 1) - correlation)


@op
def bincount(bins: Array, weights: Array, *, minlength: int = 0) -> Array:
    """For each bin, the sum of the weights that fall in it."""
    return np.bincount(bins, weights, minlength)


@bincount.backward("weights")
def _(g: Array, out: Array, bins: Array, weights: Array, *, minlength: int = 0) -> Array:
    return g[bins.astype(np.intp)]  # as booleans they would be a mask


@implements("numpy.bincount")
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Array:
    if weights is None:
        return np.bincount(values_of(x), minlength=minlength)
    return bincount(x, weights, minlength=minlength)
