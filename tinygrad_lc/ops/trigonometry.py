"""Circular and hyperbolic functions. Rules are arranged to keep their digits at the extremes."""

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.engine.graph import Array

__all__ = [
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "cos", "cosh",
    "deg2rad", "rad2deg", "sin", "sinh", "tan", "tanh",
]  # fmt: skip


@op(elementwise=True, implements=np.sin)
def sin(x: Array) -> Array:
    return np.sin(x)


@sin.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * np.cos(x)


@op(elementwise=True, implements=np.cos)
def cos(x: Array) -> Array:
    return np.cos(x)


@cos.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return -g * np.sin(x)


@op(elementwise=True, implements=np.tan)
def tan(x: Array) -> Array:
    return np.tan(x)


@tan.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * (1 + out * out)


@op(elementwise=True, implements=np.arcsin)
def arcsin(x: Array) -> Array:
    return np.arcsin(x)


@arcsin.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / np.sqrt((1 - x) * (1 + x))


@op(elementwise=True, implements=np.arccos)
def arccos(x: Array) -> Array:
    return np.arccos(x)


@arccos.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return -g / np.sqrt((1 - x) * (1 + x))


@op(elementwise=True, implements=np.arctan)
def arctan(x: Array) -> Array:
    return np.arctan(x)


@arctan.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / (1 + x * x)


@op(elementwise=True, implements=np.arctan2)
def arctan2(y: Array, x: Array) -> Array:
    return np.arctan2(y, x)


@arctan2.backward("y")
def _(g: Array, out: Array, y: Array, x: Array) -> Array:
    radius = np.hypot(y, x)
    return g * (x / radius) / radius


@arctan2.backward("x")
def _(g: Array, out: Array, y: Array, x: Array) -> Array:
    radius = np.hypot(y, x)
    return -g * (y / radius) / radius


@op(elementwise=True, implements=np.sinh)
def sinh(x: Array) -> Array:
    return np.sinh(x)


@sinh.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * np.cosh(x)


@op(elementwise=True, implements=np.cosh)
def cosh(x: Array) -> Array:
    return np.cosh(x)


@cosh.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g * np.sinh(x)


@op(elementwise=True, implements=np.tanh)
def tanh(x: Array) -> Array:
    return np.tanh(x)


@tanh.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / np.cosh(x) ** 2  # 1 - out ** 2, which would round to 0 as out nears 1


@op(elementwise=True, implements=np.arcsinh)
def arcsinh(x: Array) -> Array:
    return np.arcsinh(x)


@arcsinh.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / np.hypot(x, 1)


@op(elementwise=True, implements=np.arccosh)
def arccosh(x: Array) -> Array:
    return np.arccosh(x)


@arccosh.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / (np.sqrt(x - 1) * np.sqrt(x + 1))


@op(elementwise=True, implements=np.arctanh)
def arctanh(x: Array) -> Array:
    return np.arctanh(x)


@arctanh.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return g / ((1 - x) * (1 + x))


@op(elementwise=True, implements=(np.deg2rad, np.radians))
def deg2rad(x: Array) -> Array:
    return np.deg2rad(x)


@deg2rad.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return np.deg2rad(g)


@op(elementwise=True, implements=(np.rad2deg, np.degrees))
def rad2deg(x: Array) -> Array:
    return np.rad2deg(x)


@rad2deg.backward("x")
def _(g: Array, out: Array, x: Array) -> Array:
    return np.rad2deg(g)
