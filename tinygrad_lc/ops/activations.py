"""Activations that NumPy's own functions compose slowly, or not at all."""

import math
from functools import cache

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import floating


@op(elementwise=True)
def elu(x: Array, alpha: float) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


@elu.backward("x")
def _(g: Array, out: Array, x: Array, alpha: float) -> Array:
    positive = (x > 0).astype(out.dtype)  # np.where would branch on each entry, which is slow
    return g * np.exp(np.minimum(x, 0)) * (positive + (1 - positive) * alpha)


@op(elementwise=True)
def normal_cdf(x: Array) -> Array:
    """The chance that a standard normal variable is below `x`, without SciPy's erf."""
    x = floating(x)
    z = np.minimum(np.abs(x) * math.sqrt(0.5), 30)  # from there on, the tail rounds to 0
    t = 3 / (3 + z)
    centred = t - 0.5
    first, *rest = _tail_polynomial(22 if x.dtype.itemsize > 4 else 9)
    tail = first
    for coefficient in rest:
        tail *= centred
        tail += coefficient
    return np.abs((x > 0) - tail * t * np.exp(-z * z))


@normal_cdf.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


@cache
def _tail_polynomial(degree: int) -> list[float]:
    """Coefficients, highest first, of the P with erfc(z) / 2 = exp(-z * z) * t * P(t - 1/2).

    With t = 3 / (3 + z), that P is nearly flat, and so is fitted to rounding error by math.erfc.
    """
    z = 26 * (1 - np.cos(np.linspace(0, np.pi / 2, 400))) ** 2
    z = z.astype(np.float32).astype(float)  # so that z * z is exact
    t = 3 / (3 + z)
    wanted = np.array(list(map(math.erfc, z))) / 2 * np.exp(z * z) / t
    fitted = np.polynomial.Chebyshev.fit(t - 0.5, wanted, degree, w=1 / wanted)
    return list(map(float, fitted.convert(kind=np.polynomial.Polynomial).coef[::-1]))
