"""Reading and assigning by index. Each part of an index is one positional argument."""

import operator
from typing import Any

import numpy as np

from tinygrad_lc.engine.dispatch import implements
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import op
from tinygrad_lc.engine.operands import operand
from tinygrad_lc.engine.tensor import LostGradientError, Tensor
from tinygrad_lc.engine.walk import Sparse

__all__ = ["getitem", "scatter", "setitem"]


@op
def getitem(x: Array, *index: Any) -> Array:
    return x[index]


@getitem.backward("x")
def _(g: Array, out: Array, x: Array, *index: Any) -> Sparse:
    return Sparse(index, g)


@op(implements=Sparse)
def scatter(*values: Array, indices: list[Any], shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros, with each of the values added at its index. The walk sums sparse gradients so."""
    total = np.zeros(shape, dtype)
    for index, value in zip(indices, values, strict=True):
        if _may_repeat(index):
            np.add.at(total, index, value)
        else:
            total[index] += value
    return total


@scatter.backward("values")
def _(g: Array, out: Array, *values: Array, indices: list[Any], **_: Any) -> list[Array]:
    return [g[index] for index in indices]


@op
def setitem(x: Array, value: Array, *index: Any) -> Array:
    """A copy of `x` after `x[index] = value`."""
    out = x.copy("K")
    out[_in_row_order(index)] = value
    return out


@setitem.backward("x")
def _(g: Array, out: Array, x: Array, value: Array, *index: Any) -> Array:
    return setitem(g.reshape(x.shape)[...], 0, *index)


@setitem.backward("value")
def _(g: Array, out: Array, x: Array, value: Array, *index: Any) -> Array:
    picked = g[index]
    if _may_repeat(index):  # of several writes to one entry, only the last survives
        writes = np.arange(picked.size).reshape(picked.shape)
        last_write = setitem(np.zeros(x.shape, np.intp), writes, *index)
        picked = np.where(last_write[index] == writes, picked, 0)
    return picked.reshape((1,) * (value.ndim - picked.ndim) + picked.shape)


def _may_repeat(index: Any) -> bool:
    for part in index if isinstance(index, tuple) else (index,):
        if isinstance(part, list | tuple) or (getattr(part, "shape", None) and part.dtype != bool):
            return True
    return False


def _in_row_order(index: tuple[Any, ...]) -> tuple[Any, ...]:
    """Which write is the last depends on memory layout, so the forward and its rule fix one."""
    return tuple(part.copy("C") if getattr(part, "ndim", 0) > 1 else part for part in index)


def _parts(index: Any) -> tuple[Any, ...]:
    parts = index if isinstance(index, tuple) else (index,)
    # An empty list would become an array of floats, which is no index.
    return tuple([np.zeros(0, np.intp) if type(p) is list and not p else p for p in parts])


@implements(operator.getitem)
def _read(x: Tensor, index: Any) -> Array:
    return getitem(x, *_parts(index))


@implements(operator.setitem)
def _assigned(x: Tensor, index: Any, value: Any) -> Array:
    value = operand(value)
    if x.dtype.kind != "f" and isinstance(value, Tensor) and value._is_tracked:
        raise LostGradientError(
            f"Assigning into a tensor of {x.dtype} would drop the gradient. Make it from floats."
        )
    if np.iscomplexobj(value):
        raise TypeError("Tensors hold real numbers, not complex numbers.")
    return setitem(x, value, *_parts(index))
