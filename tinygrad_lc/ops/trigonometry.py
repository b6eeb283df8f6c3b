"""Circular and hyperbolic functions. Rules are arranged to keep their digits at the extremes."""

import numpy as np

from tinygrad_lc.arrays.dispatch import ufunc_op
from tinygrad_lc.engine.graph import Array

sin = ufunc_op(np.sin, "x")


@sin.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * np.cos(x)


cos = ufunc_op(np.cos, "x")


@cos.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return -g * np.sin(x)


tan = ufunc_op(np.tan, "x")


@tan.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * (1 + out * out)


arcsin = ufunc_op(np.arcsin, "x")


@arcsin.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / np.sqrt((1 - x) * (1 + x))


arccos = ufunc_op(np.arccos, "x")


@arccos.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return -g / np.sqrt((1 - x) * (1 + x))


arctan = ufunc_op(np.arctan, "x")


@arctan.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / (1 + x * x)


arctan2 = ufunc_op(np.arctan2, "y", "x")


@arctan2.backward("y")
def _(g: Array, out: Array, y: Array, x: Array) -> Array:
    radius = np.hypot(y, x)
    return g * (x / radius) / radius


@arctan2.backward("x")
def _(g: Array, out: Array, y: Array, x: Array) -> Array:
    radius = np.hypot(y, x)
    return -g * (y / radius) / radius


sinh = ufunc_op(np.sinh, "x")


@sinh.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * np.cosh(x)


cosh = ufunc_op(np.cosh, "x")


@cosh.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * np.sinh(x)


tanh = ufunc_op(np.tanh, "x")


@tanh.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / np.cosh(x) ** 2  # 1 - out ** 2, which would round to 0 as out nears 1


arcsinh = ufunc_op(np.arcsinh, "x")


@arcsinh.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / np.hypot(x, 1)


arccosh = ufunc_op(np.arccosh, "x")


@arccosh.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / (np.sqrt(x - 1) * np.sqrt(x + 1))


arctanh = ufunc_op(np.arctanh, "x")


@arctanh.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / ((1 - x) * (1 + x))


deg2rad = ufunc_op(np.deg2rad, "x", also=np.radians)


@deg2rad.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return np.deg2rad(g)


rad2deg = ufunc_op(np.rad2deg, "x", also=np.degrees)


@rad2deg.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return np.rad2deg(g)
