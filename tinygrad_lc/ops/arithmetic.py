"""Arithmetic. The engine sums away broadcast axes, so no rule here thinks about shapes."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, op, ufunc_op
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.ops import subtract
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.ops.dtypes import as_array, promoted
from tinygrad_lc.safety.idle import scales
from tinygrad_lc.safety.kinks import kink_at_zero
from tinygrad_lc.trees import map_leaves


@op(elementwise=True, implements=np.add)
def add(a: Array, b: Array) -> Array:
    return a + b


@add.backward("a")
@add.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g


implements(np.subtract)(subtract)


@op(elementwise=True, implements=np.negative)
def negative(x: Array) -> Array:
    return -x


@negative.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return -g


@scales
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


reciprocal = ufunc_op(np.reciprocal, "x")


@reciprocal.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return -g * out * out


@op(elementwise=True, implements=np.power)
def power(base: Array, exponent: Array) -> Array:
    return base**exponent


@power.backward("base")
def _(g: Array, out: Array, base: Array, exponent: Array) -> Array:
    # x ** 0 is flat at 0 too, where the formula would give 0 * inf.
    if isinstance(exponent, int | float):
        return g * exponent * promoted(base, out) ** (exponent - 1 if holds(exponent) else 0)
    exponent = promoted(exponent, out)
    return g * exponent * np.where((exponent == 0) & (base == 0), 1, base) ** (exponent - 1)


@power.backward("exponent")
def _(g: Array, out: Array, base: Array, exponent: Array) -> Array:
    is_flat = (base == 0) | (out == 0)  # 0 ** p and inf ** -p do not change with p
    return g * out * np.log(np.where(is_flat, 1, promoted(base, out)))


@implements(np.float_power)
def _float_power(base: Any, exponent: Any) -> Array:
    base, exponent = as_array(base), as_array(exponent)
    dtype = np.result_type(base.dtype, exponent.dtype, np.float64)
    return power(as_array(base, dtype), as_array(exponent, dtype))


square = ufunc_op(np.square, "x")


@square.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * (2 * x)


sqrt = ufunc_op(np.sqrt, "x")


@sqrt.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / (2 * out + 0.0)  # adding 0 turns sqrt(-0.0) into 0.0, whose slope is +inf


cbrt = ufunc_op(np.cbrt, "x")


@cbrt.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / (3 * out * out)


@op(elementwise=True, implements=np.hypot)
def hypot(a: Array, b: Array) -> Array:
    """The norm of (a, b). As for any norm, the gradient at 0 is 0."""
    return np.hypot(a, b)


@hypot.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return np.where(out == 0, 0, g) * (a / np.where(out == 0, 1, out))


@hypot.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return np.where(out == 0, 0, g) * (b / np.where(out == 0, 1, out))


@op(elementwise=True, implements=np.absolute)
def absolute(x: Array) -> Array:
    """The gradient at 0 is 0."""
    return np.absolute(x)


@absolute.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * np.sign(x)


abs = absolute
kink_at_zero(absolute, lambda out, x: x / out)
kink_at_zero(hypot, lambda out, x: x / out)


@implements(np.fabs)
def _fabs(x: Any) -> Array:
    x = as_array(x)
    return absolute(as_array(x, np.result_type(x.dtype, np.float16)))


copysign = ufunc_op(np.copysign, "x", "sign")


@copysign.backward("x")
def _(g: Array, out: Array, x: Array, sign: Array) -> Array:
    return g * np.sign(x) * np.sign(out)


@copysign.backward("sign")
def _(g: Array, out: Array, x: Array, sign: Array) -> Array:
    return np.zeros(sign.shape, sign.dtype)


positive = ufunc_op(np.positive, "x", also=np.conjugate)


@positive.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g


@implements(np.real, "numpy.real_if_close")
def _real(a: Tensor, tol: float = 100) -> Tensor:
    return a


def stop_gradient(x: Any) -> Any:
    """The same value as a constant. Takes a tensor, an array, or nested containers of them."""
    return map_leaves(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, x)
