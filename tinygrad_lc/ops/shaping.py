"""Ops that move or convert entries without changing them. Each rule undoes its forward."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import LostGradientError, has_slope
from tinygrad_lc.arrays.dispatch import UnsupportedError, implements, numpy_functions, op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor, value_of
from tinygrad_lc.ops.batching import Stack, aligned, batches, shifted
from tinygrad_lc.ops.dtypes import as_array


def blank(shape: Any) -> np.ndarray:
    """An array of no bytes, on which NumPy can check a call and work out the result's shape."""
    return np.empty(shape, dtype=[])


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
    if np.dtype(dtype).kind in "iub" and has_slope(x):
        raise LostGradientError(
            f"astype({np.dtype(dtype)}) would drop the gradient. For indices, round first, as in "
            "np.floor(t).astype(int), or write t.numpy().astype(int)."
        )
    return x if x.dtype == dtype and not copy else cast(x, dtype=dtype)


@op
def reshape(x: Array, *, shape: Any) -> Array:
    return np.reshape(x, shape)


@reshape.backward("x")
def _(g: Array, out: Array, x: Array, *, shape: Any) -> Array:
    return g.reshape(x.shape)


@implements(np.reshape)
def _reshape(a: Array, shape: Any, order: str | None = "C") -> Array:
    if order == "F":
        return transpose(reshape(transpose(a), shape=tuple(np.atleast_1d(shape)[::-1].tolist())))
    if order not in ("C", None):
        raise UnsupportedError(f"order={order!r}, which depends on memory layout,")
    return reshape(a, shape=shape)


@implements(np.ravel)
def _ravel(a: Array, order: str = "C") -> Array:
    flat = _reshape(a, -1, order)
    return flat if value_of(flat).flags.c_contiguous else copy(flat)  # NumPy's has no gaps


@implements("numpy.expand_dims")
def _expand_dims(a: Array, axis: Any) -> Array:
    return reshape(a, shape=np.expand_dims(blank(a.shape), axis).shape)


def _reshaped_as(function: Callable[..., np.ndarray], a: Array, *args: Any, **kwargs: Any) -> Array:
    shape = function(blank(a.shape), *args, **kwargs).shape
    return a if shape == a.shape else reshape(a, shape=shape)


def _at_least(function: Callable[..., np.ndarray], *arys: Any) -> Any:
    widened = tuple(_reshaped_as(function, as_array(data)) for data in arys)
    return widened[0] if len(arys) == 1 else widened


implements(np.squeeze)(partial(_reshaped_as, np.ndarray.squeeze))
for _function in numpy_functions("atleast_1d atleast_2d atleast_3d"):
    implements(_function)(partial(_at_least, _function))


@op(implements=np.transpose)
def transpose(x: Array, *, axes: Any = None) -> Array:
    return np.transpose(x, axes)


@transpose.backward("x")
def _(g: Array, out: Array, x: Array, *, axes: Any = None) -> Array:
    if axes is None or x.ndim < 2:
        return g.T
    return g.transpose(np.argsort([axis % x.ndim for axis in axes]).tolist())


def _transposed_as(name: str, a: Array, *args: Any, **kwargs: Any) -> Array:
    """Reorder axes as NumPy's function does. On axes of sizes 0, 1, 2..., a shape is an order."""
    return transpose(a, axes=getattr(np, name)(blank(range(a.ndim)), *args, **kwargs).shape)


_swapaxes = implements(np.swapaxes)(partial(_transposed_as, "swapaxes"))
implements("numpy.moveaxis")(partial(_transposed_as, "moveaxis"))
implements("numpy.rollaxis")(partial(_transposed_as, "rollaxis"))


@implements("numpy.matrix_transpose", "numpy.linalg.matrix_transpose")
def _matrix_transpose(x: Array) -> Array:
    return _swapaxes(x, -1, -2)


@op(implements="numpy.broadcast_to")
def broadcast_to(x: Array, *, shape: Any) -> Array:
    return np.broadcast_to(x, shape)


@broadcast_to.backward("x")
def _(g: Array, out: Array, x: Array, *, shape: Any) -> Array:
    return g


@implements("numpy.broadcast_arrays")
def _broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = [as_array(arg) for arg in args]
    shape = np.broadcast_shapes(*[array.shape for array in arrays])
    return tuple(a if a.shape == shape else broadcast_to(a, shape=shape) for a in arrays)


@implements("numpy.meshgrid")
def _meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy"
) -> tuple[Array, ...]:
    arrays = [as_array(x) for x in xi]
    lines = np.meshgrid(*[blank(a.size) for a in arrays], sparse=True, indexing=indexing)
    grids = tuple(reshape(a, shape=line.shape) for a, line in zip(arrays, lines, strict=True))
    if not sparse:
        grids = _broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


# ---- many samples at once


@batches(copy)
def _(op: Any, x: Stack, *, order: Any = "K") -> Array:
    return copy(x.data, order=order) if order in ("C", "K") else NotImplemented


@batches(reshape)
def _(op: Any, x: Stack, *, shape: Any) -> Array:
    return reshape(x.data, shape=(len(x.data), *blank(x.shape).reshape(shape).shape))


@batches(transpose)
def _(op: Any, x: Stack, *, axes: Any = None) -> Array:
    order = np.transpose(blank(range(x.ndim)), axes).shape
    return transpose(x.data, axes=(0, *shifted(order, x.ndim)))


@batches(broadcast_to)
def _(op: Any, x: Stack, *, shape: Any) -> Array:
    shape = np.broadcast_to(blank(x.shape), shape).shape
    return broadcast_to(aligned(x, len(shape)), shape=(len(x.data), *shape))
