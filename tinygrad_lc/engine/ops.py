"""The six ops of a linear SVM.

A rule is given the upstream gradient `g`, the op's result and its arguments. The walk sums away
broadcast axes, so no rule has to.
"""

from typing import Any

import numpy as np

from tinygrad_lc.engine import hooks
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import Op


@Op
def matmul(a: Array, b: Array) -> Array:
    """The product of two matrices. Vectors and stacks take a detour, to ops/products.py."""
    return np.dot(a, b)


@matmul.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return np.dot(g, b.T)


@matmul.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return np.dot(a.T, g)


@Op
def gather(scores: Array, labels: Array, *, keepdims: bool = False) -> Array:
    """Row i's entry `labels[i]`: a vector, or with `keepdims` a column."""
    labels = hooks.checked_labels(labels, scores)
    picked = scores[np.arange(len(scores)), labels]
    return picked[:, None] if keepdims else picked


@gather.backward("scores")
def _(g: Array, out: Array, scores: Array, labels: Array, *, keepdims: bool = False) -> Array:
    is_label = labels.reshape(-1, 1) == np.arange(scores.shape[1])
    return np.where(is_label, g.reshape(-1, 1), 0)


@Op
def subtract(a: Array, b: Array) -> Array:
    return a - b


@subtract.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g


@subtract.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return -g


@Op
def relu(x: Array) -> Array:
    """Clip negative entries to 0. The gradient at 0 is 0."""
    return np.maximum(x, 0)


@relu.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * (x > 0)


subtract.elementwise = relu.elementwise = True


@Op
def sum(x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
    return x.sum(axis=axis, keepdims=keepdims)


@sum.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
    return np.zeros(x.shape, x.dtype) + with_kept_axes(g, x, axis)


@Op
def mean(x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
    total = x.sum(axis=axis, keepdims=keepdims)
    return total / (x.size // (total.size or 1))


@mean.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
    return np.zeros(x.shape, x.dtype) + with_kept_axes(g, x, axis) / (x.size // (out.size or 1))


def with_kept_axes(g: Array, x: Array, axis: Any) -> Array:
    """`g`, with a 1 in its shape for each axis of `x` that was reduced."""
    if axis is None or g.ndim == x.ndim:
        return g
    shape = list(x.shape)
    for index in axis if isinstance(axis, tuple) else [axis]:
        shape[index] = 1
    return g.reshape(shape)
