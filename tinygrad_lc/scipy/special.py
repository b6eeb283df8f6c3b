"""`scipy.special`. Its ufuncs reach our ops by themselves, so only the others are here."""

import math
from typing import Any

import numpy as np
import scipy.special

from tinygrad_lc import ops
from tinygrad_lc.arrays.conversion import has_slope
from tinygrad_lc.arrays.dispatch import UnsupportedError
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.ops.dtypes import as_array, floating
from tinygrad_lc.ops.reductions import Axis
from tinygrad_lc.scipy._forwarding import in_place_of, names_of

__all__, __getattr__, __dir__ = names_of(scipy.special)


@in_place_of(scipy.special)
def softmax(x: Array, axis: Axis = None) -> Array:
    """Probabilities in proportion to exp(x), by default over all axes."""
    return ops.softmax(x, axis=axis)


@in_place_of(scipy.special)
def log_softmax(x: Array, axis: Axis = None) -> Array:
    """log(softmax(x)), by default over all axes."""
    return ops.log_softmax(x, axis=axis)


@in_place_of(scipy.special)
def logsumexp(
    a: Array, axis: Axis = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log(sum(b * exp(a))), without overflow."""
    a = np.atleast_1d(as_array(a))
    if b is None and not return_sign:
        return ops.logsumexp(a, axis=axis, keepdims=keepdims)
    a, b = np.broadcast_arrays(
        a, ops.multiply(1 if b is None else b, np.ones((), floating(a).dtype))
    )
    a, is_unused = as_array(a, b.dtype), b == 0
    top = np.max(np.where(is_unused, -np.inf, value_of(a)), axis, keepdims=True, initial=-np.inf)
    shift = value_of(np.where(np.isfinite(top), top, 0))  # any constant gives the same function
    shifted, limit = a - shift, math.log(np.finfo(a.dtype).max) - 1
    # A term of weight 0 still has a slope by that weight, but must not make the sum 0 * inf.
    shifted = np.where(is_unused & ~(shifted < limit), limit, shifted)
    total = np.sum(b * np.exp(shifted), axis, keepdims=keepdims)
    with np.errstate(divide="ignore", invalid="ignore"):
        result = np.log(np.abs(total) if return_sign else total) + shift.reshape(total.shape)
    return (result, np.sign(total)) if return_sign else result


@in_place_of(scipy.special)
def polygamma(n: Array, x: Array) -> Array:
    """The n-th derivative of digamma."""
    n, x = np.asarray(whole(n, "polygamma", "n")), as_array(x, np.float64)
    result = np.zeros(np.broadcast_shapes(n.shape, x.shape))
    for order in np.unique(n).tolist():
        result = np.where(
            n == order, ops.polygamma(np.where(n == order, x, 1), order=order), result
        )
    return result


@in_place_of(scipy.special)
def multigammaln(a: Array, d: int) -> Array:
    """The log of the multivariate gamma function of dimension `d`."""
    a, d = as_array(a), whole(d, "multigammaln", "d")
    if np.ndim(d) or d != int(d):
        raise ValueError(f"In multigammaln, the dimension d must be a whole number, not {d}.")
    if holds(value_of(np.any(a <= (d - 1) / 2))):
        raise ValueError(f"In multigammaln, a must be above (d - 1) / 2, which is {(d - 1) / 2}.")
    halves = np.arange(int(d), dtype=floating(a).dtype) / 2
    constant = np.float64(d * (d - 1) / 4 * math.log(math.pi))
    return constant + np.sum(ops.gammaln(a[..., None] - halves), axis=-1)


def whole(count: Any, function: str, name: str) -> Array:
    """The value of an argument that counts something, and so can have no gradient."""
    count = as_array(count)
    if has_slope(count):
        raise UnsupportedError(
            f"A gradient by {name} in {function}",
            f"It is a whole number, which has no derivative. Pass {name}.detach().",
        )
    return value_of(count)
