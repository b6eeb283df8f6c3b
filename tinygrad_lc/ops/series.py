"""sinc and Bessel's I. NumPy lacks their derivatives, so each op computes a whole family."""

import math

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.engine.graph import Array


@op(elementwise=True, implements="numpy.sinc", needs_values=True)
def sinc(x: Array, *, derivative: int = 0) -> Array:
    """sin(pi x) / (pi x), or one of its derivatives."""
    value = np.sinc(x)
    if not derivative:
        return value
    angle = np.pi * np.asarray(x, np.float64)
    is_small = np.abs(angle) < 1
    small, large = np.where(is_small, angle, 0), np.where(is_small, 1, angle)

    # Differentiate angle * f = sin(angle) again and again. Near 0 that cancels, so sum a series.
    sines = [np.sin(large), np.cos(large), -np.sin(large), -np.cos(large)]
    far = sines[0] / large
    for n in range(1, derivative + 1):
        far = (sines[n % 4] - n * far) / large
    near = sum(
        (-1) ** ((k + derivative) // 2) * small**k / (math.factorial(k) * (k + derivative + 1))
        for k in range(derivative % 2, 20, 2)
    )
    return (np.pi**derivative * np.where(is_small, near, far)).astype(value.dtype)


@sinc.backward("x")
def _(g: Array, out: Array, x: Array, *, derivative: int = 0) -> Array:
    return g * sinc(x, derivative=derivative + 1)


@op(elementwise=True, implements=("numpy.i0", "scipy.special.i0"), needs_values=True)
def bessel_i(x: Array, *, order: int = 0) -> Array:
    """The modified Bessel function of the first kind, of a whole order."""
    if not order:
        return np.i0(x)
    half = np.asarray(x, np.float64) / 2
    total = term = half**order / math.factorial(order)
    k = 0
    while np.any(np.abs(term) > 1e-17 * np.abs(total)):  # all of one sign, so nothing cancels
        k += 1
        term = term * (half * half / (k * (k + order)))
        total = total + term
    return total.astype(np.result_type(x, 1.0))


@bessel_i.backward("x")
def _(g: Array, out: Array, x: Array, *, order: int = 0) -> Array:
    if not order:
        return g * bessel_i(x, order=1)
    return g * (bessel_i(x, order=order - 1) + bessel_i(x, order=order + 1)) / 2


@implements("scipy.special.i1")
def _i1(x: Array) -> Array:
    return bessel_i(x, order=1)
