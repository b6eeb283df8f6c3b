"""Arithmetic. The engine sums away broadcast axes, so no rule here thinks about shapes."""

import numpy as np

from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import op

__all__ = ["add", "divide", "multiply", "negative", "power", "subtract"]


@op(elementwise=True, implements=np.add)
def add(a: Array, b: Array) -> Array:
    return a + b


@add.backward("a")
@add.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g


@op(elementwise=True, implements=np.subtract)
def subtract(a: Array, b: Array) -> Array:
    return a - b


@subtract.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g


@subtract.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return -g


@op(elementwise=True, implements=np.negative)
def negative(x: Array) -> Array:
    return -x


@negative.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return -g


@op(elementwise=True, implements=np.multiply)
def multiply(a: Array, b: Array) -> Array:
    return a * b


@multiply.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g * b


@multiply.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g * a


@op(elementwise=True, implements=np.divide)
def divide(a: Array, b: Array) -> Array:
    return a / b


@divide.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g / b


@divide.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return -g * out / b


@op(elementwise=True, implements=np.power)
def power(base: Array, exponent: Array) -> Array:
    return base**exponent


@power.backward("base")
def _(g: Array, out: Array, base: Array, exponent: Array) -> Array:
    if isinstance(exponent, int | float):
        return g * exponent * base ** (exponent - 1 if exponent else 0)
    # x ** 0 is flat at 0 too, where the formula would give 0 * inf.
    return g * exponent * np.where((exponent == 0) & (base == 0), 1, base) ** (exponent - 1.0)


@power.backward("exponent")
def _(g: Array, out: Array, base: Array, exponent: Array) -> Array:
    return g * out * np.log(np.where(base == 0, 1, base))  # 0 ** p is flat in p
