"""SciPy's special functions. They are bound by name, so SciPy loads only when one is called."""

import math
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import op, ufunc_op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import promoted

ROOT_PI, ROOT_2 = math.sqrt(math.pi), math.sqrt(2)


def _special() -> Any:
    import scipy.special

    return scipy.special


# ---- the normal distribution


erf = ufunc_op("scipy.special.erf", "x")


@erf.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * (2 / ROOT_PI) * np.exp(-x * x)


erfc = ufunc_op("scipy.special.erfc", "x")


@erfc.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * (-2 / ROOT_PI) * np.exp(-x * x)


erfcx = ufunc_op("scipy.special.erfcx", "x")


@erfcx.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    # Far to the right, x * out nears 1 / ROOT_PI. A continued fraction gives what is left.
    is_far = x > 8
    far = np.where(is_far, x, 8)
    rest: Array = 0.0
    for k in range(14, 0, -1):
        rest = (k / 2) / (far + rest)
    return 2 * g * np.where(is_far, -rest * out, x * out - 1 / ROOT_PI)


erfinv = ufunc_op("scipy.special.erfinv", "x")


@erfinv.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * (ROOT_PI / 2) * np.exp(out * out)


erfcinv = ufunc_op("scipy.special.erfcinv", "x")


@erfcinv.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * (-ROOT_PI / 2) * np.exp(out * out)


ndtr = ufunc_op("scipy.special.ndtr", "x")


@ndtr.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * np.exp(-x * x / 2) / (ROOT_2 * ROOT_PI)


log_ndtr = ufunc_op("scipy.special.log_ndtr", "x")


@log_ndtr.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * (ROOT_2 / ROOT_PI) / erfcx(-x / ROOT_2)  # density / ndtr, without 0 / 0


ndtri = ufunc_op("scipy.special.ndtri", "x")


@ndtri.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * (ROOT_2 * ROOT_PI) * np.exp(out * out / 2)


# ---- the gamma function


gamma = ufunc_op("scipy.special.gamma", "x")


@gamma.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * out * digamma(x)


rgamma = ufunc_op("scipy.special.rgamma", "x")


@rgamma.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    # At gamma's poles -out * digamma(x) is 0 * inf, so on that side use the reflection formula.
    is_left = x < 0.5
    mirrored = np.where(is_left, 1 - x, x)
    from_sine = gamma(np.where(is_left, mirrored, 1)) * np.cos(np.pi * x)
    return g * (np.where(is_left, from_sine, 0) - out * digamma(mirrored))


gammasgn = ufunc_op("scipy.special.gammasgn", "x")


@gammasgn.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return np.zeros(x.shape, x.dtype)


gammaln = ufunc_op("scipy.special.gammaln", "x")


@gammaln.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * digamma(x)


digamma = ufunc_op("scipy.special.digamma", "x")


@digamma.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * polygamma(x, order=1)


@op(elementwise=True, needs_values=True)
def polygamma(x: Array, *, order: int) -> Array:
    """A derivative of digamma."""
    return _special().polygamma(order, x).astype(np.result_type(x, 1.0))


@polygamma.backward("x")
def _(g: Array, out: Array, x: Array, *, order: int) -> Array:
    return g * polygamma(x, order=order + 1)


def _digamma_drop(a: Array, b: Array) -> Array:
    """digamma(a) - digamma(a + b). For a large a these cancel, so subtract their series instead."""
    is_large = (a > 100) & (b > 0)
    large, step = np.where(is_large, a, 100), np.where(is_large, b, 1)
    u, v = 1 / large, 1 / (large + step)
    higher = (u + v) * (1 / 12 - (u * u + v * v) / 120)
    series = -np.log1p(step * u) - step * v * u * (1 / 2 + higher)
    return np.where(is_large, series, digamma(a) - digamma(a + b))


betaln = ufunc_op("scipy.special.betaln", "a", "b")


@betaln.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g * _digamma_drop(a, promoted(b, out))


@betaln.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g * _digamma_drop(b, promoted(a, out))


beta = ufunc_op("scipy.special.beta", "a", "b")


@beta.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g * out * _digamma_drop(a, promoted(b, out))


@beta.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g * out * _digamma_drop(b, promoted(a, out))


poch = ufunc_op("scipy.special.poch", "x", "m")


@poch.backward("x")
def _(g: Array, out: Array, x: Array, m: Array) -> Array:
    return -g * out * _digamma_drop(x, promoted(m, out))


@poch.backward("m")
def _(g: Array, out: Array, x: Array, m: Array) -> Array:
    return g * out * digamma(x + m)


# ---- entropies. By convention 0 * log(y) is 0, even where y is 0


def _ratio(x: Array, y: Array) -> Array:
    """x / y, where 0 / 0 is 0."""
    return x / np.where((x == 0) & (y == 0), 1, y)


logit = ufunc_op("scipy.special.logit", "x")


@logit.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / (x * (1 - x))


entr = ufunc_op("scipy.special.entr", "x")


@entr.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return -g * (np.log(x) + 1)


xlogy = ufunc_op("scipy.special.xlogy", "x", "y")


@xlogy.backward("x")
def _(g: Array, out: Array, x: Array, y: Array) -> Array:
    return g * np.log(promoted(y, out))


@xlogy.backward("y")
def _(g: Array, out: Array, x: Array, y: Array) -> Array:
    return g * _ratio(x, y)


xlog1py = ufunc_op("scipy.special.xlog1py", "x", "y")


@xlog1py.backward("x")
def _(g: Array, out: Array, x: Array, y: Array) -> Array:
    return g * np.log1p(promoted(y, out))


@xlog1py.backward("y")
def _(g: Array, out: Array, x: Array, y: Array) -> Array:
    return g * _ratio(x, 1 + y)


rel_entr = ufunc_op("scipy.special.rel_entr", "x", "y")


@rel_entr.backward("x")
def _(g: Array, out: Array, x: Array, y: Array) -> Array:
    return g * (np.log(x) - np.log(promoted(y, out)) + 1)


@rel_entr.backward("y")
def _(g: Array, out: Array, x: Array, y: Array) -> Array:
    return -g * _ratio(x, y)
