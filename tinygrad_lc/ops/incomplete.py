"""The cumulative gamma, beta and t distributions, whose slopes are their densities.

No derivative by a shape parameter is known in closed form, so those have no rules.
"""

import math

import numpy as np

from tinygrad_lc.arrays.dispatch import ufunc_op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import promoted
from tinygrad_lc.ops.special import betaln, gammaln, poch, xlog1py, xlogy


def gamma_log_density(x: Array, a: Array) -> Array:
    return xlogy(a - 1, x) - x - gammaln(a)


def beta_log_density(x: Array, a: Array, b: Array) -> Array:
    return xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)


def normal_log_density(x: Array) -> Array:
    return -(x * x + math.log(2 * math.pi)) / 2


def t_log_density(x: Array, df: Array) -> Array:
    is_normal = df == np.inf
    df = np.where(is_normal, 1, df)
    peak = np.log(poch(df / 2, 0.5) / np.sqrt(np.pi * df))
    return np.where(is_normal, normal_log_density(x), peak - (df + 1) / 2 * np.log1p(x * x / df))


def _gamma_density(out: Array, a: Array, x: Array) -> Array:
    is_infinite = x == np.inf
    density = np.exp(gamma_log_density(np.where(is_infinite, 1, x), promoted(a, out)))
    return np.where(is_infinite, 0, density)


gammainc = ufunc_op("scipy.special.gammainc", "a", "x")


@gammainc.backward("x")
def _(g: Array, out: Array, a: Array, x: Array) -> Array:
    return g * _gamma_density(out, a, x)


gammaincc = ufunc_op("scipy.special.gammaincc", "a", "x")


@gammaincc.backward("x")
def _(g: Array, out: Array, a: Array, x: Array) -> Array:
    return -g * _gamma_density(out, a, x)


betainc = ufunc_op("scipy.special.betainc", "a", "b", "x")


@betainc.backward("x")
def _(g: Array, out: Array, a: Array, b: Array, x: Array) -> Array:
    return g * np.exp(beta_log_density(x, promoted(a, out), promoted(b, out)))


betaincc = ufunc_op("scipy.special.betaincc", "a", "b", "x")


@betaincc.backward("x")
def _(g: Array, out: Array, a: Array, b: Array, x: Array) -> Array:
    return -g * np.exp(beta_log_density(x, promoted(a, out), promoted(b, out)))


stdtr = ufunc_op("scipy.special.stdtr", "df", "x")


@stdtr.backward("x")
def _(g: Array, out: Array, df: Array, x: Array) -> Array:
    return g * np.exp(t_log_density(x, promoted(df, out)))
