"""Ops that move or convert entries without changing them. Each rule undoes its forward."""

from typing import Any

import numpy as np

from tinygrad_lc.engine.dispatch import UnsupportedError, implements
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import op
from tinygrad_lc.engine.tensor import LostGradientError, Tensor

__all__ = ["broadcast_to", "cast", "copy", "reshape", "transpose"]


@op(implements=np.copy)
def copy(x: Array, *, order: Any = "K") -> Array:
    return np.copy(x, order=order)


@copy.backward("x")
def _(g: Array, out: Array, x: Array, *, order: Any = "K") -> Array:
    return g


@op(elementwise=True)
def cast(x: Array, *, dtype: Any) -> Array:
    return x.astype(dtype)


@cast.backward("x")
def _(g: Array, out: Array, x: Array, *, dtype: Any) -> Array:
    return g


@implements(np.astype)
def _astype(x: Tensor, dtype: Any, *, copy: bool = True) -> Array:
    if np.dtype(dtype).kind in "iub" and x._is_tracked:
        raise LostGradientError(
            f"astype({np.dtype(dtype)}) would drop the gradient. For indices or labels, use "
            "t.numpy().astype(...); for a mask, a comparison such as t != 0."
        )
    return x if x.dtype == dtype and not copy else cast(x, dtype=dtype)


@op
def reshape(x: Array, *, shape: Any) -> Array:
    return np.reshape(x, shape)


@reshape.backward("x")
def _(g: Array, out: Array, x: Array, *, shape: Any) -> Array:
    return g.reshape(x.shape)


@implements(np.reshape)
def _reshape(a: Array, shape: Any, order: str = "C") -> Array:
    if order == "F":
        return transpose(reshape(transpose(a), shape=tuple(np.atleast_1d(shape)[::-1].tolist())))
    if order != "C":
        raise UnsupportedError(f"order={order!r}, which depends on memory layout,")
    return reshape(a, shape=shape)


@implements(np.ravel)
def _ravel(a: Array, order: str = "C") -> Array:
    return _reshape(a, -1, order)


@op(implements=np.transpose)
def transpose(x: Array, *, axes: Any = None) -> Array:
    return np.transpose(x, axes)


@transpose.backward("x")
def _(g: Array, out: Array, x: Array, *, axes: Any = None) -> Array:
    if axes is None or x.ndim < 2:
        return g.T
    return g.transpose(np.argsort([axis % x.ndim for axis in axes]).tolist())


@implements(np.swapaxes)
def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = list(range(a.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return transpose(a, axes=tuple(axes))


@implements(np.matrix_transpose)
def _matrix_transpose(x: Array) -> Array:
    return _swapaxes(x, -1, -2)


@op(implements=np.broadcast_to)
def broadcast_to(x: Array, *, shape: Any) -> Array:
    return np.broadcast_to(x, shape)


@broadcast_to.backward("x")
def _(g: Array, out: Array, x: Array, *, shape: Any) -> Array:
    return g
