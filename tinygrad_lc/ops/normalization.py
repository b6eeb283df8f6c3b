"""What batch norm and layer norm have in common."""

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.arrays.sums import total
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.batching import batches, over_last_axis
from tinygrad_lc.ops.dtypes import floating, without_float16
from tinygrad_lc.ops.norms import is_in_range, norm
from tinygrad_lc.ops.reductions import Axis


@without_float16
@op
def standardize(x: Array, *, axis: Axis = -1, eps: float = 0.0) -> tuple[Array, Array, Array]:
    """`(x - mean) / sqrt(variance + eps)`, the mean and the variance. All keep the axes of `x`."""
    x = floating(x)
    mean = _mean(x, axis)
    centred = x - mean
    # On a large offset, the rounding of the mean is no small part of what is left. Take it off.
    leftover = _mean(centred, axis)
    centred -= leftover
    with np.errstate(over="ignore"):
        variance = _mean(centred * centred, axis)
    centred *= 1 / _deviation(x, variance, axis, eps)
    return centred, mean + leftover, variance


def _mean(x: Array, axis: Axis) -> Array:
    summed = total(x, axis, keepdims=True)
    return summed / (x.size // (summed.size or 1))


def _deviation(x: Array, variance: Array, axis: Axis, eps: float) -> Array:
    """`sqrt(variance + eps)`, even where the variance is too large or too small for its dtype."""
    if holds(is_in_range(padded := variance + eps)):
        return np.sqrt(padded)
    centred = x - _mean(x, axis)
    length = norm(centred - _mean(centred, axis), axis=axis, keepdims=True)
    return np.hypot(length / (x.size // (variance.size or 1)) ** 0.5, eps**0.5)


@standardize.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Axis = -1, eps: float = 0.0) -> Array:
    (g, g_mean, g_variance), (standard, _, variance) = g, out
    count, deviation = x.size // (variance.size or 1), _deviation(x, variance, axis, eps)
    # Each entry moves its own result, and all the others through the mean and the variance.
    by_mean = g_mean - total(g, axis, keepdims=True) / deviation
    overlap = total(g * standard, axis, keepdims=True)
    by_variance = 2 * g_variance * deviation - overlap / deviation
    gradient = standard * (by_variance / count)
    gradient += by_mean / count
    gradient += g / deviation
    return gradient


batches(standardize)(over_last_axis)
