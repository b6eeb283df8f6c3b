"""The formulas of the distributions of one variable. As in SciPy, all results are float64."""

import math
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from tinygrad_lc import ops
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops import incomplete
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.scipy.special import whole


def _nan_unless(is_valid: Array, result: Array) -> Array:
    """By a product, so that the gradient of an invalid entry is NaN too, and not a quiet 0."""
    return result * np.where(is_valid, 1.0, np.nan)


def _log_of(tail: Array, other_tail: Array) -> Array:
    """log(tail). Near 1 it has rounded away digits that the other tail still holds."""
    is_small = tail < 0.5
    with np.errstate(divide="ignore"):
        direct = np.log(np.where(is_small, tail, 1))
    return np.where(is_small, direct, np.log1p(-np.where(is_small, 0, other_tail)))


class Continuous:
    """A subclass gives its standard form inside the support. This shifts, scales and masks it."""

    shapes: tuple[str, ...] = ()
    low, high = -np.inf, np.inf
    log_density: Callable[..., Array]
    below: Callable[..., Array]
    above: Callable[..., Array]

    def log_below(self, z: Array, *shapes: Array) -> Array:
        return _log_of(self.below(z, *shapes), self.above(z, *shapes))

    def log_above(self, z: Array, *shapes: Array) -> Array:
        return _log_of(self.above(z, *shapes), self.below(z, *shapes))

    def pdf(self, *args: Any, **kwargs: Any) -> Array:
        return self._evaluate("pdf", args, kwargs, 0, 0)

    def logpdf(self, *args: Any, **kwargs: Any) -> Array:
        return self._evaluate("logpdf", args, kwargs, -np.inf, -np.inf)

    def cdf(self, *args: Any, **kwargs: Any) -> Array:
        return self._evaluate("below", args, kwargs, 0, 1)

    def sf(self, *args: Any, **kwargs: Any) -> Array:
        return self._evaluate("above", args, kwargs, 1, 0)

    def logcdf(self, *args: Any, **kwargs: Any) -> Array:
        return self._evaluate("log_below", args, kwargs, -np.inf, 0)

    def logsf(self, *args: Any, **kwargs: Any) -> Array:
        return self._evaluate("log_above", args, kwargs, 0, -np.inf)

    def _bound(self, args: Any, kwargs: dict[str, Any]) -> list[Array]:
        kind = Parameter.POSITIONAL_OR_KEYWORD
        needed = [Parameter(name, kind) for name in ("x", *self.shapes)]
        optional = [Parameter("loc", kind, default=0), Parameter("scale", kind, default=1)]
        bound = Signature(needed + optional).bind(*args, **kwargs)
        bound.apply_defaults()
        return [as_array(value, np.float64) for value in bound.args]

    def _evaluate(self, what: str, args: Any, kwargs: Any, left: float, right: float) -> Array:
        """`left` and `right` are the results on either side of the support."""
        x, *shapes, loc, scale = self._bound(args, kwargs)
        z = (x - loc) / scale
        is_density = what in ("pdf", "logpdf")
        is_left, is_outside = z <= self.low, (z <= self.low) | (z >= self.high)
        if is_density:  # which has a value of its own at a finite end
            is_outside = (z < self.low) | (z > self.high) | np.isinf(z)
        # A harmless point stands in for those outside, so that no rule meets an infinity.
        z = np.where(is_outside, 0.5, np.where(is_outside, 0, x - loc) / scale)
        if is_density:
            inside = self.log_density(z, *shapes) - np.log(scale)
        else:
            inside = getattr(self, what)(z, *shapes)
        inside = np.exp(inside) if what == "pdf" else inside
        is_valid = scale > 0
        for shape in shapes:
            is_valid = is_valid & (shape > 0)
        return _nan_unless(is_valid, np.where(is_outside, np.where(is_left, left, right), inside))


class Normal(Continuous):
    log_density = staticmethod(incomplete.normal_log_density)

    def below(self, z: Array) -> Array:
        return ops.ndtr(z)

    def above(self, z: Array) -> Array:
        return ops.ndtr(-z)

    def log_below(self, z: Array, *shapes: Array) -> Array:
        return ops.log_ndtr(z)

    def log_above(self, z: Array, *shapes: Array) -> Array:
        return ops.log_ndtr(-z)


class StudentT(Continuous):
    shapes = ("df",)
    log_density = staticmethod(incomplete.t_log_density)

    def below(self, z: Array, df: Array) -> Array:
        return ops.stdtr(df, z)

    def above(self, z: Array, df: Array) -> Array:
        return ops.stdtr(df, -z)


class Gamma(Continuous):
    shapes, low = ("a",), 0
    log_density = staticmethod(incomplete.gamma_log_density)

    def below(self, z: Array, a: Array) -> Array:
        return ops.gammainc(a, z)

    def above(self, z: Array, a: Array) -> Array:
        return ops.gammaincc(a, z)


class ChiSquared(Continuous):
    shapes, low = ("df",), 0

    def log_density(self, z: Array, df: Array) -> Array:
        return incomplete.gamma_log_density(z / 2, df / 2) - math.log(2)

    def below(self, z: Array, df: Array) -> Array:
        return ops.gammainc(df / 2, z / 2)

    def above(self, z: Array, df: Array) -> Array:
        return ops.gammaincc(df / 2, z / 2)


class Beta(Continuous):
    shapes, low, high = ("a", "b"), 0, 1
    log_density = staticmethod(incomplete.beta_log_density)

    def below(self, z: Array, a: Array, b: Array) -> Array:
        return ops.betainc(a, b, z)

    def above(self, z: Array, a: Array, b: Array) -> Array:
        return ops.betaincc(a, b, z)


class Poisson:
    def logpmf(self, k: Array, mu: Array, loc: Array = 0) -> Array:
        k, mu = _count_and_rate(k, mu, loc)
        is_outside = (k < 0) | (np.floor(k) < k) | np.isinf(k)
        k = np.where(is_outside, 0, k)
        inside = ops.xlogy(k, mu) - ops.gammaln(k + 1) - mu
        return _nan_unless(mu >= 0, np.where(is_outside, -np.inf, inside))

    def pmf(self, k: Array, mu: Array, loc: Array = 0) -> Array:
        # At a rate of 0 the log is -inf, and has lost the slopes. There, write out the power.
        count, rate = _count_and_rate(k, mu, loc)
        is_lost = (rate == 0) & (count > 0) & (np.floor(count) == count) & np.isfinite(count)
        n, zero = np.where(is_lost, count, 1), np.where(is_lost, rate, 0)
        usual = np.exp(self.logpmf(count, np.where(is_lost, 1, rate)))
        return np.where(is_lost, zero**n * np.exp(-zero) * ops.rgamma(n + 1), usual)

    def cdf(self, k: Array, mu: Array, loc: Array = 0) -> Array:
        return _poisson_tail(ops.gammaincc, *_count_and_rate(k, mu, loc), left=0)

    def sf(self, k: Array, mu: Array, loc: Array = 0) -> Array:
        return _poisson_tail(ops.gammainc, *_count_and_rate(k, mu, loc), left=1)

    def logcdf(self, k: Array, mu: Array, loc: Array = 0) -> Array:
        return _log_of(self.cdf(k, mu, loc), self.sf(k, mu, loc))

    def logsf(self, k: Array, mu: Array, loc: Array = 0) -> Array:
        return _log_of(self.sf(k, mu, loc), self.cdf(k, mu, loc))


def _count_and_rate(k: Array, mu: Array, loc: Array) -> tuple[Array, Array]:
    k, loc = whole(k, "poisson", "k"), whole(loc, "poisson", "loc")
    return as_array(k, np.float64) - loc, as_array(mu, np.float64)


def _poisson_tail(tail: Callable[..., Array], k: Array, mu: Array, left: int) -> Array:
    is_outside = (k < 0) | np.isinf(k)
    inside = tail(np.floor(np.where(is_outside, 0, k)) + 1, mu)
    return _nan_unless(mu >= 0, np.where(is_outside, np.where(k < 0, left, 1 - left), inside))
