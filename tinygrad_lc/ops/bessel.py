"""SciPy's Bessel functions. A slope is half the sum or difference of the neighbouring orders.

No derivative by the order is known in closed form, so it has no rule.
"""

from functools import partial

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, ufunc_op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import Op
from tinygrad_lc.ops.dtypes import promoted


def _neighbours(family: Op, out: Array, v: Array, x: Array, sign: int) -> Array:
    v = promoted(v, out)
    return (family(v - 1, x) + sign * family(v + 1, x)) / 2


jv = ufunc_op("scipy.special.jv", "v", "x")


@jv.backward("x")
def _(g: Array, out: Array, v: Array, x: Array) -> Array:
    return g * _neighbours(jv, out, v, x, -1)


yv = ufunc_op("scipy.special.yv", "v", "x")


@yv.backward("x")
def _(g: Array, out: Array, v: Array, x: Array) -> Array:
    return g * _neighbours(yv, out, v, x, -1)


iv = ufunc_op("scipy.special.iv", "v", "x")


@iv.backward("x")
def _(g: Array, out: Array, v: Array, x: Array) -> Array:
    return g * _neighbours(iv, out, v, x, 1)


kv = ufunc_op("scipy.special.kv", "v", "x")


@kv.backward("x")
def _(g: Array, out: Array, v: Array, x: Array) -> Array:
    return -g * _neighbours(kv, out, v, x, 1)


ive = ufunc_op("scipy.special.ive", "v", "x")


@ive.backward("x")
def _(g: Array, out: Array, v: Array, x: Array) -> Array:
    return g * (_neighbours(ive, out, v, x, 1) - np.sign(x) * out)


kve = ufunc_op("scipy.special.kve", "v", "x")


@kve.backward("x")
def _(g: Array, out: Array, v: Array, x: Array) -> Array:
    return g * (out - _neighbours(kve, out, v, x, 1))


def _of_order(family: Op, order: float, x: Array) -> Array:
    return family(order, x)


def _of_whole_order(family: Op, n: Array, x: Array) -> Array:
    return family(np.trunc(n), x)  # as SciPy does


for _name, _family in {"j{}": jv, "y{}": yv, "k{}": kv, "i{}e": ive, "k{}e": kve}.items():
    for _order in (0, 1):
        implements(f"scipy.special.{_name.format(_order)}")(partial(_of_order, _family, _order))
implements("scipy.special.yn")(partial(_of_whole_order, yv))
implements("scipy.special.kn")(partial(_of_whole_order, kv))
