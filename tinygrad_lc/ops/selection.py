"""Ops that choose between entries. What is not chosen gets exactly 0, even under inf."""

import numpy as np

from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import op

__all__ = ["maximum", "minimum", "relu", "where"]


@op(elementwise=True)
def relu(x: Array) -> Array:
    """Clip negative entries to 0. The gradient at 0 is 0."""
    return np.maximum(x, 0)


@relu.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return np.where(x <= 0, 0, g)


@op(elementwise=True, implements=np.where)
def where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@where.backward("a")
def _(g: Array, out: Array, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, g, 0)


@where.backward("b")
def _(g: Array, out: Array, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, 0, g)


def _share(g: Array, lost: Array, tied: Array) -> Array:
    """The winner takes the gradient, and a tie splits it."""
    return np.where(lost, 0, np.where(tied, g / 2, g))


@op(elementwise=True, implements=np.maximum)
def maximum(a: Array, b: Array) -> Array:
    return np.maximum(a, b)


@maximum.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return _share(g, lost=a < b, tied=a == b)


@maximum.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return _share(g, lost=b < a, tied=a == b)


@op(elementwise=True, implements=np.minimum)
def minimum(a: Array, b: Array) -> Array:
    return np.minimum(a, b)


@minimum.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return _share(g, lost=a > b, tied=a == b)


@minimum.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return _share(g, lost=b > a, tied=a == b)
