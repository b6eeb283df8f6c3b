"""Step functions, whose gradient is 0, and the remainders that they leave."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, op, ufunc_op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import as_array

sign = ufunc_op(np.sign, "x")
floor = ufunc_op(np.floor, "x")
ceil = ufunc_op(np.ceil, "x")
trunc = ufunc_op(np.trunc, "x", also="numpy.fix")
rint = ufunc_op(np.rint, "x")


@op(elementwise=True, implements=(np.round, "numpy.around"))
def round(x: Array, *, decimals: int = 0) -> Array:
    return np.round(x, decimals)


spacing = ufunc_op(np.spacing, "x")


@op(elementwise=True, implements="numpy.angle")
def angle(x: Array, *, deg: bool = False) -> Array:
    """Of a real number: 0 to the right of zero, and half a turn to the left."""
    return np.angle(x, deg=deg)


@op(elementwise=True, implements=np.imag)
def imag(x: Array) -> Array:
    return np.zeros_like(x)


@sign.backward("x")
@floor.backward("x")
@ceil.backward("x")
@trunc.backward("x")
@rint.backward("x")
@round.backward("x")
@spacing.backward("x")
@angle.backward("x")
@imag.backward("x")
def _(g: Array, out: Array, x: Array, **_: Any) -> Array:
    return np.zeros(x.shape, x.dtype)  # flat between its steps


heaviside = ufunc_op(np.heaviside, "x", "at_zero")


@heaviside.backward("x")
def _(g: Array, out: Array, x: Array, at_zero: Array) -> Array:
    return np.zeros(x.shape, x.dtype)


@heaviside.backward("at_zero")
def _(g: Array, out: Array, x: Array, at_zero: Array) -> Array:
    return np.where(x == 0, g, 0)


floor_divide = ufunc_op(np.floor_divide, "a", "b")
remainder = ufunc_op(np.remainder, "a", "b")
fmod = ufunc_op(np.fmod, "a", "b")
nextafter = ufunc_op(np.nextafter, "a", "b")


@floor_divide.backward("a")
@floor_divide.backward("b")
@nextafter.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return np.zeros(out.shape, out.dtype)


@remainder.backward("a")
@fmod.backward("a")
@nextafter.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g


@remainder.backward("b")
@fmod.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    # How often b was taken off. floor(a / b) can be one more: 1 / 0.1 rounds up to 10.
    return -g * np.rint((a - out) / b)


@implements(np.divmod)
def _divmod(a: Any, b: Any) -> tuple[Array, Array]:
    return floor_divide(a, b), remainder(a, b)


@implements(np.modf)
def _modf(x: Any) -> tuple[Array, Array]:
    x = as_array(x)
    x = as_array(x, np.result_type(x.dtype, np.float16))
    return fmod(np.where(np.isinf(x), 0, x), 1), trunc(x)
