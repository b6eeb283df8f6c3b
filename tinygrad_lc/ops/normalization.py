"""What batch norm and layer norm have in common."""

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.reductions import Axis


@op
def standardize(x: Array, *, axis: Axis = -1, eps: float = 0.0) -> tuple[Array, Array, Array]:
    """`(x - mean) / sqrt(variance + eps)`, the mean and the variance. All keep the axes of `x`."""
    mean = x.mean(axis=axis, keepdims=True)
    centred = x - mean
    variance = (centred * centred).mean(axis=axis, keepdims=True)
    centred *= 1 / np.sqrt(variance + eps)
    return centred, mean, variance


@standardize.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Axis = -1, eps: float = 0.0) -> Array:
    (g, g_mean, g_variance), (standard, _, variance) = g, out
    count, deviation = x.size // (variance.size or 1), np.sqrt(variance + eps)
    # Each entry moves its own result, and all the others through the mean and the variance.
    by_mean = g_mean - g.sum(axis=axis, keepdims=True) / deviation
    overlap = (g * standard).sum(axis=axis, keepdims=True)
    by_variance = 2 * g_variance * deviation - overlap / deviation
    gradient = standard * (by_variance / count)
    gradient += by_mean / count
    gradient += g / deviation
    return gradient
