"""`take`, `put` and their kin: other spellings of reading and assigning by index."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinygrad_lc.arrays.dispatch import implements
from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.ops.indexing import along, getitem, index_part, stored_as
from tinygrad_lc.ops.joining import stack


def with_axis(a: Any, axis: int | None) -> tuple[Array, int]:
    """An array and its axis, counted from 0. No axis means the flattened array."""
    a = as_array(a)
    if axis is None or not a.ndim:
        a = a if a.ndim == 1 else a.ravel()
    return a, normalize_axis_index(axis or 0, a.ndim)


def _within(indices: Any, size: int, mode: str) -> Array:
    """Indices as whole numbers, with those outside the axis treated as `mode` says."""
    indices = as_array(index_part(indices))
    if indices.dtype == bool:  # 0 and 1 here, and not a mask
        indices = indices.astype(np.intp)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    if mode == "raise" or not size:
        return indices
    indices = indices.astype(np.promote_types(indices.dtype, np.int32))  # uint8 cannot hold a size
    return as_array(indices % size if mode == "wrap" else np.clip(indices, 0, size - 1))[...]


@implements(np.take)
def _take(a: Array, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Array:
    a, axis = with_axis(a, axis)
    return getitem(a, *along(axis, _within(indices, a.shape[axis], mode)[...]))


def _index_along(shape: tuple[int, ...], indices: Array, axis: int) -> tuple[Array, ...]:
    """`indices` on one axis, and on each of the others all its positions."""
    if indices.dtype.kind not in "iu":
        raise IndexError(f"The indices must be integers, not {indices.dtype}.")
    if indices.ndim != len(shape):
        raise ValueError(
            f"The indices have {indices.ndim} dimensions and the array has {len(shape)}. Add the "
            "missing ones with np.expand_dims, or use keepdims=True."
        )
    index = list(np.indices(shape, sparse=True))
    index[axis] = indices
    return tuple(index)


@implements("numpy.take_along_axis")
def _take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    arr, axis = with_axis(arr, axis)
    return getitem(arr, *_index_along(arr.shape, as_array(indices), axis))


@implements(np.choose)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Array:
    options = [operand(choice) for choice in choices]
    dtype = np.result_type(*[getattr(option, "dtype", option) for option in options])
    which = _within(a, len(options), mode)
    if mode == "raise" and holds(np.any((which < 0) | (which >= len(options)))):
        raise ValueError(f"np.choose needs choices from 0 to {len(options) - 1}.")
    which, *options = np.broadcast_arrays(which, *[stored_as(item, dtype) for item in options])
    return getitem(stack(*options), which, *np.indices(which.shape, sparse=True))


@implements(np.compress)
def _compress(condition: Any, a: Array, axis: int | None = None) -> Array:
    if np.ndim(condition) != 1:
        raise ValueError("np.compress needs a condition with one dimension.")
    return _take(a, np.nonzero(condition)[0], axis)


@implements("numpy.extract")
def _extract(condition: Any, arr: Array) -> Array:
    return _compress(np.ravel(condition), arr)


def assign(target: Array, index: Any, values: Any) -> None:
    """`target[index] = values`, with our own error, and not NumPy's, if the target is plain."""
    target[index] = values if isinstance(target, Tensor) else np.asarray(values)


def assign_flat(target: Array, positions: Any, values: Any, turns: Any = None) -> None:
    """`target.flat[positions] = values[turns]`, where the values repeat if they are too few."""
    values, positions = as_array(values).ravel(), np.ravel(positions)
    if not values.size or not positions.size:
        return
    if holds(np.any((positions < -target.size) | (positions >= target.size))):
        raise IndexError(f"An index is out of bounds for an array of size {target.size}.")
    if not target.ndim:
        target = target[None]
    turns = np.arange(positions.size) if turns is None else turns
    index = np.unravel_index(np.astype(positions, np.intp) % target.size, target.shape)
    assign(target, index, values[turns % values.size])


@implements(np.put)
def _put(a: Array, ind: Any, v: Any, mode: str = "raise") -> None:
    assign_flat(a, np.asarray(_within(ind, a.size, mode)), v)


@implements("numpy.put_along_axis")
def _put_along_axis(arr: Array, indices: Array, values: Any, axis: int | None) -> None:
    if axis is None:
        assign_flat(arr, np.asarray(indices), np.broadcast_to(as_array(values), indices.shape))
    else:
        axis = normalize_axis_index(axis, arr.ndim)
        assign(arr, _index_along(arr.shape, as_array(indices), axis), values)


def _masked_positions(a: Array, mask: Any) -> np.ndarray:
    if np.size(mask) != a.size:
        raise ValueError(f"The mask has {np.size(mask)} entries, but the array has {a.size}.")
    return np.nonzero(np.ravel(mask))[0]


@implements("numpy.putmask")
def _putmask(a: Array, mask: Any, values: Any) -> None:
    positions = _masked_positions(a, mask)
    assign_flat(a, positions, values, turns=positions)


@implements("numpy.place")
def _place(arr: Array, mask: Any, vals: Any) -> None:
    positions = _masked_positions(arr, mask)
    if positions.size and not as_array(vals).size:
        raise ValueError("np.place needs at least one value to place.")
    assign_flat(arr, positions, vals)


@implements("numpy.copyto")
def _copyto(dst: Array, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = operand(src)
    given = src.dtype if hasattr(src, "dtype") else np.result_type(src, dst.dtype)
    if not np.can_cast(given, dst.dtype, casting):
        raise TypeError(f"Cannot copy {given} to {dst.dtype} with casting={casting!r}.")
    assign(dst, ..., src if where is True else np.where(where, stored_as(src, dst.dtype), dst))
