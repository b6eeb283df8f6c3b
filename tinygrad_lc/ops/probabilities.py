"""From scores to probabilities. Each forward takes off the top score, so exp cannot overflow."""

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.arrays.sums import total
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.batching import batches, over_last_axis, reduction
from tinygrad_lc.ops.dtypes import floating, without_float16
from tinygrad_lc.ops.reductions import Axis, with_kept_axes


def _top(x: Array, axis: Axis) -> Array:
    return x.max(axis=axis, keepdims=True, initial=-np.inf)


@without_float16
@op
def softmax(x: Array, *, axis: Axis = -1) -> Array:
    """Probabilities in proportion to exp(x). A score of -inf gets 0."""
    x = floating(x)
    weights = np.exp(x - _top(x, axis))
    return weights / total(weights, axis, keepdims=True)


@softmax.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Axis = -1) -> Array:
    return out * (g - total(g * out, axis, keepdims=True))


@without_float16
@op
def log_softmax(x: Array, *, axis: Axis = -1) -> Array:
    """log(softmax(x)), finite even where the probability rounds to 0."""
    x = floating(x)
    shifted = x - _top(x, axis)
    return shifted - np.log(total(np.exp(shifted), axis, keepdims=True))


@log_softmax.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Axis = -1) -> Array:
    return g - np.exp(out) * total(g, axis, keepdims=True)


@without_float16
@op
def logsumexp(x: Array, *, axis: Axis = None, keepdims: bool = False) -> Array:
    """log(sum(exp(x))), a smooth maximum."""
    x = floating(x)
    top = _top(x, axis)
    shift = np.where(np.isfinite(top), top, 0)
    weight = total(np.exp(x - shift), axis, keepdims)
    # The weight is at least 1 unless the top is -inf, which is then the answer.
    return np.log(np.maximum(weight, 1)) + top.reshape(weight.shape)


@logsumexp.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Axis = None, keepdims: bool = False) -> Array:
    all_ruled_out = with_kept_axes(out, x, axis) == -np.inf  # a tie, where softmax would be NaN
    return with_kept_axes(g, x, axis) * softmax(np.where(all_ruled_out, 0, x), axis=axis)


batches(softmax, log_softmax)(over_last_axis)
batches(logsumexp)(reduction)
