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
    return a @ b


@matmul.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g @ b.T


@matmul.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return a.T @ g


@Op
def gather(scores: Array, labels: Array, *, keepdims: bool = False) -> Array:
    """Row i's entry `labels[i]`: a vector, or with `keepdims` a column."""
    labels = hooks.checked_labels(labels, scores)
    rows = np.arange(len(scores))
    return scores[rows[:, None], labels[:, None]] if keepdims else scores[rows, labels]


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
    return np.sum(x, axis=axis, keepdims=keepdims)


@sum.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
    g = np.expand_dims(g, axis) if 0 < g.ndim < x.ndim else g
    return np.broadcast_to(g, x.shape)


@Op
def mean(x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
    return np.mean(x, axis=axis, keepdims=keepdims)


@mean.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
    g = np.expand_dims(g, axis) if 0 < g.ndim < x.ndim else g
    return np.broadcast_to(g / (x.size // max(out.size, 1)), x.shape)
