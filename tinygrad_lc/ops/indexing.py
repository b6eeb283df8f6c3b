"""Reading and assigning by index. Each part of an index is one positional argument."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygrad_lc.arrays import drafts
from tinygrad_lc.arrays.conversion import LostGradientError, is_tracked
from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.arrays.operands import IMMUTABLE, operand
from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.arrays.standins import as_array
from tinygrad_lc.arrays.sums import scatter_dtype, summed_to
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor, node_of, value_of
from tinygrad_lc.ops.batching import Stack, aligned, batches, count_samples, stacked
from tinygrad_lc.ops.shortcuts import add_at, read_at


@op
def getitem(x: Array, *index: Any) -> Array:
    return read_at(x, index)


@getitem.backward("x")
def _(g: Array, out: Array, x: Array, *index: Any) -> Sparse:
    return Sparse(index, g)


@op(implements=Sparse)
def scatter(*values: Array, indices: list[Any], shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros, with each of the values added at its index. The walk sums sparse gradients so."""
    total = np.zeros(shape, scatter_dtype(dtype, indices), like=as_array(values[0]))
    for index, value in zip(indices, values, strict=True):
        if _may_repeat(index):
            add_at(total, index, value)
        else:
            total[index] += value
    return total if total.dtype == dtype else total.astype(dtype)


@scatter.backward("values")
def _(g: Array, out: Array, *values: Array, indices: list[Any], **_: Any) -> list[Array]:
    return [read_at(g, index) for index in indices]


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
    # Only the index knows how far the value was broadcast, so this rule sums for itself.
    return summed_to(value.shape, picked)


def _may_repeat(index: Any) -> bool:
    for part in index if isinstance(index, tuple) else (index,):
        if isinstance(part, list | tuple) or (getattr(part, "shape", None) and part.dtype != bool):
            return True
    return False


def _in_row_order(index: tuple[Any, ...]) -> tuple[Any, ...]:
    """Which write is the last depends on memory layout, so the forward and its rule fix one."""
    return tuple(part.copy("C") if getattr(part, "ndim", 0) > 1 else part for part in index)


def index_part(part: Any) -> Any:
    """One part of an index, in a form that the engine can keep safe until the backward pass."""
    if type(part) is slice:
        bounds = (part.start, part.stop, part.step)
        if IMMUTABLE.issuperset(map(type, bounds)):
            return part
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if type(part) in IMMUTABLE or hasattr(part, "dtype") or not hasattr(part, "__len__"):
        return part
    array = operand(list(part))
    return array if array.size else array.astype(np.intp)  # [] would be an array of floats


def _parts(index: Any) -> Iterable[Any]:
    return map(index_part, index) if isinstance(index, tuple) else (index_part(index),)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The index that applies `part` to one axis, counted from 0."""
    return (*[slice(None)] * axis, part)


def check_storable(value: Array, dtype: np.dtype) -> None:
    """Refuse a value that would lose its gradient, or its imaginary part, as this dtype."""
    if dtype.kind != "f" and is_tracked(value):
        raise LostGradientError(
            f"Storing a tracked tensor in an array of {dtype} would drop the gradient. Make the "
            "array from floats."
        )
    if type(value) is np.ndarray and value.dtype.kind == "c":
        raise TypeError("Tensors hold real numbers, not complex numbers.")


def stored_as(value: Any, dtype: Any) -> Array:
    """A value converted as it is when NumPy stores it in an array of this dtype."""
    value = operand(value)
    check_storable(value, np.dtype(dtype))
    return value.astype(dtype, copy=False) if hasattr(value, "dtype") else np.array(value, dtype)


@implements(operator.getitem)
def _read(x: Tensor, index: Any) -> Array:
    if x.link:
        return drafts.read(getitem, x, tuple(_parts(index)))
    return getitem(x, *_parts(index)) if isinstance(index, tuple) else getitem(x, index_part(index))


def _is_all(part: Any) -> bool:
    return part is ... or (type(part) is slice and part == slice(None))


@implements(operator.setitem)
def _assign(x: Tensor, index: Any, value: Any) -> None:
    value = operand(value)
    check_storable(value, x.dtype)
    parts = tuple(_parts(index))
    if interpreter.get():  # it decides for itself which copies to spare
        x._write(setitem(x, value, *parts))
    elif all(map(_is_all, parts)) and (node := node_of(x)) and node.freed and not x.link:
        x._write(setitem(x.detach(), value, *parts))  # a work buffer, with nothing left of its past
    else:
        plain_index = _in_row_order(tuple(map(value_of, parts)))
        drafts.write(x, plain_index, value, lambda: x._write(setitem(x, value, *parts)))


# ---- many samples at once


class _StackIndex:
    """A sample's index, made into one for the whole stack.

    NumPy puts the axes that index arrays give where those arrays stand, but first if they stand
    apart. The samples' own index array stands first, so those axes may have to move.
    """

    def __init__(self, index: Any, ndim: int, samples: int) -> None:
        used = sum(p.ndim if _is_mask(p) else p is not None and p is not ... for p in index)
        widths = [
            ndim - used if p is ... else int(p is None or type(p) is slice) for p in index
        ]  # how many of the result's axes each part gives, apart from the index arrays
        arrays = [n for n, p in enumerate(index) if not (widths[n] or p is ...)]
        depth = max([1 if _is_mask(p) else getattr(p, "ndim", 0) for p in index], default=0)
        is_together = arrays and arrays[-1] - arrays[0] < len(arrays)
        self.start = sum(widths[: arrays[0]]) if is_together else 0
        self.ndim = depth + sum(widths) + (0 if any(p is ... for p in index) else ndim - used)
        self.parts = tuple(aligned(part, depth) for part in index)
        self.given, self.wanted = range(1, 1 + depth), range(1 + self.start, 1 + self.start + depth)
        self.whole: tuple[Any, ...] = (slice(None), *self.parts)
        if depth or any(type(part) is Stack for part in index):
            self.whole = (np.arange(samples).reshape(samples, *[1] * depth), *self.parts)

    def read(self, data: Array) -> Array:
        picked = getitem(data, *self.whole)
        return np.moveaxis(picked, self.given, self.wanted) if self.start and self.given else picked

    def arranged(self, value: Any, samples: int) -> Array:
        """Values that are to be written at this index."""
        if not (self.start and self.given):
            return aligned(value, self.ndim)
        value = aligned(Stack(stacked(value, samples)), self.ndim)
        return np.moveaxis(value, self.wanted, self.given)


def _is_mask(part: Any) -> bool:
    array = part.data if type(part) is Stack else part
    return type(part) is bool or getattr(array, "dtype", None) == np.bool_


def _has_one_shape(index: Any) -> bool:
    """Whether an index is sure to pick equally many entries from each sample."""
    return not any(_is_mask(p) and (type(p) is Stack or not np.ndim(p)) for p in index)


@batches(getitem)
def _(op: Any, x: Any, *index: Any) -> Array:
    if not _has_one_shape(index):
        return NotImplemented
    at = _StackIndex(index, x.ndim, count_samples(x, *index))
    if type(x) is Stack:
        return at.read(x.data)
    picked = getitem(x, *at.parts)
    return np.moveaxis(picked, at.start, 0) if at.start else picked


@batches(setitem)
def _(op: Any, x: Any, value: Any, *index: Any) -> Array:
    if not _has_one_shape(index):
        return NotImplemented
    samples = count_samples(x, value, *index)
    at = _StackIndex(index, x.ndim, samples)
    if getattr(value, "ndim", 0) > at.ndim:
        return NotImplemented
    data = x.data if type(x) is Stack else stacked(x, samples).copy()
    return setitem(data, at.arranged(value, samples), *at.whole)


@batches(scatter)
def _(op: Any, *values: Any, indices: list[Any], shape: tuple[int, ...], dtype: Any) -> Array:
    indices = [tuple(_parts(index)) for index in indices]
    if not all(map(_has_one_shape, indices)):
        return NotImplemented
    samples = count_samples(*values, *[part for index in indices for part in index])
    places = [_StackIndex(index, len(shape), samples) for index in indices]
    arranged = [
        at.arranged(Stack(stacked(value, samples)), samples)
        for at, value in zip(places, values, strict=True)
    ]
    return scatter(
        *arranged, indices=[at.whole for at in places], shape=(samples, *shape), dtype=dtype
    )
