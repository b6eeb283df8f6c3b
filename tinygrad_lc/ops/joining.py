"""Joining arrays. One rule hands each array its own part of the gradient."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.batching import batches, count_samples, shifted, stacked
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.ops.indexing import along, stored_as


@op
def stack(*arrays: Array, axis: int = 0) -> Array:
    return np.stack(arrays, axis=axis)


@stack.backward("arrays")
def _(g: Array, out: Array, *arrays: Array, axis: int = 0) -> list[Array]:
    return [g[along(axis % g.ndim, index)] for index in range(len(arrays))]


@op
def concatenate(*arrays: Array, axis: int = 0) -> Array:
    return np.concatenate(arrays, axis=axis)


@concatenate.backward("arrays")
def _(g: Array, out: Array, *arrays: Array, axis: int = 0) -> list[Array]:
    start, parts = 0, []
    for array in arrays:
        parts.append(g[along(axis % g.ndim, slice(start, start + array.shape[axis]))])
        start += array.shape[axis]
    return parts


def _converted(arrays: Iterable[Any], dtype: Any) -> Iterable[Any]:
    if dtype is None:
        return arrays
    arrays = [as_array(array) for array in arrays]
    for array in arrays:
        if not np.can_cast(array.dtype, dtype, "same_kind"):
            raise TypeError(f"Cannot join {array.dtype} as {np.dtype(dtype)}. Use .astype() first.")
    return [stored_as(array, dtype) for array in arrays]


@implements("numpy.stack")
def _stack(arrays: Sequence[Array], axis: int = 0, *, dtype: Any = None) -> Array:
    return stack(*_converted(arrays, dtype), axis=axis)


@implements("numpy.concatenate")
def _concatenate(arrays: Sequence[Array], axis: int | None = 0, *, dtype: Any = None) -> Array:
    if axis is None:
        if dtype is None:  # here NumPy does not let a Python number widen float32
            dtype = np.result_type(*[a if np.isscalar(a) else as_array(a).dtype for a in arrays])
        arrays, axis = [as_array(array).ravel() for array in arrays], 0
    return concatenate(*_converted(arrays, dtype), axis=axis)


@implements("numpy.hstack")
def _hstack(tup: Sequence[Any], *, dtype: Any = None) -> Array:
    arrays = [np.atleast_1d(as_array(array)) for array in tup]
    return _concatenate(arrays, 0 if arrays[0].ndim == 1 else 1, dtype=dtype)


@implements("numpy.vstack")
def _vstack(tup: Sequence[Any], *, dtype: Any = None) -> Array:
    return _concatenate([np.atleast_2d(as_array(array)) for array in tup], 0, dtype=dtype)


@implements("numpy.dstack")
def _dstack(tup: Sequence[Any]) -> Array:
    return concatenate(*[np.atleast_3d(as_array(array)) for array in tup], axis=2)


@implements("numpy.column_stack")
def _column_stack(tup: Sequence[Any]) -> Array:
    columns = [a.reshape(-1, 1) if a.ndim < 2 else a for a in map(as_array, tup)]
    return concatenate(*columns, axis=1)


@implements("numpy.append")
def _append(arr: Any, values: Any, axis: int | None = None) -> Array:
    return _concatenate([as_array(arr), as_array(values)], axis)


@implements("numpy.block")
def _block(arrays: Any) -> Array:
    if not isinstance(arrays, list):
        return arrays.copy()

    def joined(blocks: Any) -> tuple[Array, int]:
        """The blocks as one array, and how deep their lists go."""
        if isinstance(blocks, tuple):
            raise TypeError("np.block arranges blocks by lists, not tuples.")
        if not isinstance(blocks, list):
            return as_array(blocks), 0
        items = [joined(item) for item in blocks]
        if len({depth for _, depth in items}) != 1:
            raise ValueError("np.block needs lists that are equally deep, and none of them empty.")
        depth = items[0][1] + 1
        ndim = max(depth, *[part.ndim for part, _ in items])
        parts = [part[(None,) * (ndim - part.ndim)] for part, _ in items]
        return concatenate(*parts, axis=-depth), depth

    return joined(arrays)[0]


@implements("numpy.apply_along_axis")
def _apply_along_axis(func1d: Any, axis: int, arr: Array, *args: Any, **kwargs: Any) -> Array:
    lines = np.moveaxis(arr, axis, -1)
    others = lines.shape[:-1]
    if 0 in others:
        raise ValueError("np.apply_along_axis needs at least one line to apply the function to.")
    results = stack(*[func1d(lines[at], *args, **kwargs) for at in np.ndindex(others)])
    results = results.reshape(others + results.shape[1:])
    new_axes = range(len(others), results.ndim)  # they take the place of the axis
    return np.moveaxis(results, new_axes, [axis % arr.ndim + n for n in range(len(new_axes))])


@batches(stack, concatenate)
def _(op: Any, *arrays: Any, axis: int = 0) -> Array:
    samples = count_samples(*arrays)
    parts = [stacked(array, samples) for array in arrays]
    return op(*parts, axis=shifted(axis, parts[0].ndim - (op is concatenate)))
