"""Exponentials and logarithms, and the stable functions that are made of them."""

import math
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, op, ufunc_op
from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import floating

LN_2, LN_10 = math.log(2), math.log(10)


exp = ufunc_op(np.exp, "x")


@exp.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * out


exp2 = ufunc_op(np.exp2, "x")


@exp2.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * out * LN_2


expm1 = ufunc_op(np.expm1, "x", also="scipy.special.expm1")


@expm1.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * np.exp(x)  # out + 1 would round to 0 far to the left


log = ufunc_op(np.log, "x")


@log.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / x


log2 = ufunc_op(np.log2, "x")


@log2.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / x / LN_2


log10 = ufunc_op(np.log10, "x")


@log10.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / x / LN_10


log1p = ufunc_op(np.log1p, "x", also="scipy.special.log1p")


@log1p.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / (1 + x)


@op(elementwise=True, implements="scipy.special.expit")
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), without overflow."""
    x = floating(x)
    if type(x) is np.ndarray:
        with np.errstate(over="ignore"):  # 1 / inf is the right answer there
            return 1 / (1 + np.exp(-x))
    tail = np.exp(-np.abs(x))  # compiled, the rule shares this one exp
    return np.maximum(tail, x >= 0) / (1 + tail)


@sigmoid.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * out * sigmoid(-x)  # out * (1 - out), which would round to 0 far to the right


@op(elementwise=True)
def softplus(x: Array) -> Array:
    """log(1 + exp(x)), without overflow."""
    x = floating(x)
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@softplus.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * sigmoid(x)


@implements("scipy.special.log_expit")
def log_sigmoid(x: Any) -> Array:
    """log(sigmoid(x)), finite however negative x is."""
    return -softplus(-floating(operand(x)))


def _lead(a: Array, b: Array) -> Array:
    """a - b, where two equal infinities are a tie."""
    return np.where((a == b) & np.isinf(a), 0, a - b)


logaddexp = ufunc_op(np.logaddexp, "a", "b")


@logaddexp.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g * sigmoid(_lead(a, b))


@logaddexp.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g * sigmoid(_lead(b, a))


logaddexp2 = ufunc_op(np.logaddexp2, "a", "b")


@logaddexp2.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g * sigmoid(_lead(a, b) * LN_2)


@logaddexp2.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g * sigmoid(_lead(b, a) * LN_2)


ldexp = ufunc_op(np.ldexp, "x", "exponent")


@ldexp.backward("x")
def _(g: Array, out: Array, x: Array, exponent: Array) -> Array:
    return np.ldexp(g, exponent)


frexp = ufunc_op(np.frexp, "x")


@frexp.backward("x")
def _(g: tuple[Array, Array], out: tuple[Array, Array], x: Array) -> Array:
    return np.ldexp(g[0], -out[1])  # the mantissa is x / 2 ** exponent
