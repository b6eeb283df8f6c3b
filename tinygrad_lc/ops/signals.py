"""Functions of sampled curves: convolution, interpolation and polynomials."""

import operator
import warnings
from functools import partial
from typing import Any, Literal

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import as_array, floating

Mode = Literal["full", "same", "valid"]


@op
def convolve(a: Array, v: Array, *, mode: Mode = "full") -> Array:
    return np.convolve(a, v, mode)


@convolve.backward("a")
def _(g: Array, out: Array, a: Array, v: Array, *, mode: Mode = "full") -> Array:
    return _correlated(g, v, len(a), mode)


@convolve.backward("v")
def _(g: Array, out: Array, a: Array, v: Array, *, mode: Mode = "full") -> Array:
    return _correlated(g, a, len(v), mode)


def _correlated(g: Array, other: Array, length: int, mode: Mode) -> Array:
    """The gradient of one factor of a convolution: the upstream, slid along the other factor."""
    if mode == "valid":
        return convolve(g, other[::-1], mode="full" if length > len(other) else "valid")
    if mode == "same":  # which is the middle of "full"
        cut = min(length, len(other)) - 1
        g = np.pad(g, (cut // 2, cut - cut // 2))
    return convolve(g, other[::-1], mode="valid")


@implements("numpy.convolve")
def _convolve(a: Any, v: Any, mode: Mode = "full") -> Array:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}.")
    return convolve(np.atleast_1d(as_array(a)), np.atleast_1d(as_array(v)), mode=mode)


@implements("numpy.correlate")
def _correlate(a: Any, v: Any, mode: Mode = "valid") -> Array:
    a, v = as_array(a), as_array(v)
    if len(v) > len(a):  # NumPy swaps them too, which moves the middle that "same" keeps
        return _convolve(v, a[::-1], mode)[::-1]
    return _convolve(a, v[::-1], mode)


@op
def interp(x: Array, xp: Array, fp: Array) -> Array:
    """Straight lines through the points (xp, fp), and flat beyond them."""
    out = np.interp(x, xp, fp)
    if holds(np.any(xp[1:] < xp[:-1])):
        raise ValueError(
            "np.interp needs increasing xp, or its result means nothing. Sort xp and fp first, "
            "both by np.argsort(xp)."
        )
    return out


def _segment(x: Array, xp: Array, fp: Array, side: Any) -> tuple[Array, Array, Array]:
    """The two knots around each x, its weight on each, and the slope between them.

    An x that is exactly on a knot counts as being just to that `side` of it.
    """
    x, xp, fp = (as_array(array, np.float64) for array in (x, xp, fp))
    after = np.searchsorted(xp, x, side)
    low, high = np.maximum(after - 1, 0), np.minimum(after, len(xp) - 1)
    is_outside = low == high
    width = np.where(is_outside, 1, xp[high] - xp[low])
    along = np.where(is_outside, 0, x - xp[low]) / width
    return np.stack([low, high]), np.stack([1 - along, along]), (fp[high] - fp[low]) / width


@interp.backward("x")
def _(g: Array, out: Array, x: Array, xp: Array, fp: Array) -> Array:
    (_, _, left), (_, _, right) = _segment(x, xp, fp, "left"), _segment(x, xp, fp, "right")
    return g * (left + right) / 2  # they differ only on a knot, where ties are split evenly


@interp.backward("xp")
def _(g: Array, out: Array, x: Array, xp: Array, fp: Array) -> Sparse:
    sides = _segment(x, xp, fp, "left"), _segment(x, xp, fp, "right")
    knots = np.stack([knots for knots, _, _ in sides])
    return Sparse((knots,), np.stack([-g * weights * slope / 2 for _, weights, slope in sides]))


@interp.backward("fp")
def _(g: Array, out: Array, x: Array, xp: Array, fp: Array) -> Sparse:
    knots, weights, _ = _segment(x, xp, fp, "right")
    return Sparse((knots,), g * weights)


@implements("numpy.interp")
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    x, xp, fp = (as_array(array, np.float64) for array in (x, xp, fp))
    if period is not None:
        if holds(period == 0) or xp.shape != fp.shape:
            raise ValueError("np.interp needs a period other than 0, and xp as long as fp.")
        period = abs(period)
        order = np.argsort(xp % period)
        xp, fp = xp[order] % period, fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        return interp(x % period, xp, np.concatenate([fp[-1:], fp, fp[:1]]))
    out = interp(x, xp, fp)
    if left is not None:
        out = np.where(x < xp[0], left, out)[()]
    if right is not None:
        out = np.where(x > xp[-1], right, out)[()]
    return out


@implements("numpy.polyval")
def _polyval(p: Any, x: Any) -> Array:
    x = as_array(x)
    total = np.zeros(x.shape, x.dtype)
    for coefficient in as_array(p):
        total = total * x + coefficient
    return total


@implements("numpy.vander")
def _vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError(f"np.vander needs a vector, not shape {x.shape}.")
    powers = np.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])


@implements("numpy.polyfit")
def _polyfit(x: Any, y: Any, deg: int, rcond: float | None = None, *, w: Any = None) -> Array:
    x, y = floating(as_array(x)), floating(as_array(y))
    if deg < 0:
        raise ValueError(f"np.polyfit needs a degree of 0 or more, not {deg}.")
    powers = _vander(x, int(deg) + 1)
    if w is not None:
        w = as_array(w)
        powers, y = powers * w[:, None], (y.T * w).T
    scale = np.linalg.norm(powers, axis=0)  # columns of equal length lose fewer digits
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    scaled, _, rank, _ = np.linalg.lstsq(powers / scale, y, rcond)
    if holds(rank <= deg):
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=3)
    return (scaled.T / scale).T


@implements("numpy.polyder")
def _polyder(p: Array, m: int = 1) -> Array:
    if m < 0:
        raise ValueError(f"np.polyder needs an order of 0 or more, not {m}.")
    for _ in range(operator.index(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements("numpy.polyint")
def _polyint(p: Array, m: int = 1) -> Array:
    if m < 0:
        raise ValueError(f"np.polyint needs an order of 0 or more, not {m}.")
    for _ in range(operator.index(m)):
        p = np.append(p / np.arange(len(p), 0, -1), 0)
    return p


def _termwise(combine: np.ufunc, a1: Any, a2: Any) -> Array:
    arrays = [np.atleast_1d(as_array(p)) for p in (a1, a2)]
    return combine(*[np.pad(p, (max(map(len, arrays)) - len(p), 0)) for p in arrays])


implements("numpy.polyadd")(partial(_termwise, np.add))
implements("numpy.polysub")(partial(_termwise, np.subtract))
