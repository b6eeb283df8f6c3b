"""Cutting rows into batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_lc import randomness
from tinygrad_lc._checks import whole
from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.nn.module import Module
from tinygrad_lc.training.data import Data, as_array, check_lengths, row_count
from tinygrad_lc.trees import CONTAINERS, leaves, map_leaves, with_leaves

CHUNK_BYTES = 2**17  # so little that it stays in the processor's cache


def minibatches(
    *arrays: Any, batch_size: int, shuffle: bool = True, drop_last: bool = False
) -> Iterator[Any]:
    """One pass over the rows, as a tuple of matching batches. One array comes without the tuple."""
    arrays = tuple(map(as_array, arrays))
    check_lengths({f"array {number}": array for number, array in enumerate(arrays, 1)})
    batches = row_batches(row_count(arrays), batch_size, shuffle)
    if drop_last and len(batches[-1]) < batch_size:
        batches.pop()
        if not batches:
            raise ValueError(
                f"With drop_last, {row_count(arrays)} rows fill no batch of {batch_size}."
            )
    if len(arrays) == 1:
        return (arrays[0][rows] for rows in batches)
    return (tuple(array[rows] for array in arrays) for rows in batches)


def row_batches(count: int, batch_size: int, shuffle: bool) -> list[np.ndarray]:
    starts = range(0, count, whole("batch_size", batch_size))
    order = randomness.training.permutation(count) if shuffle else np.arange(count)
    return [order[start : start + batch_size] for start in starts]


def shuffled_batches(
    X: Data, y: Data, batch_size: int, dtype: np.dtype | None, joins_last: bool
) -> Iterator[tuple[Data, Data]]:
    """One epoch of `fit`. Small batches are gathered many at a time, which is far quicker."""
    order = randomness.training.permutation(row_count(X))
    stop = len(order) - batch_size - 1 if joins_last else len(order)
    batch_bytes = batch_size * sum(map(_bytes_a_row, leaves((X, y)))) or 1
    chunk_size = batch_size * max(1, CHUNK_BYTES // batch_bytes)

    def gathered(rows: np.ndarray) -> tuple[Data, Data]:
        return map_leaves(lambda array: cast(_taken(array, rows), dtype), (X, y))

    for first in range(0, stop, chunk_size):
        inputs, targets = gathered(order[first : min(first + chunk_size, stop)])
        yield from zip(_cut(inputs, batch_size), _cut(targets, batch_size), strict=True)
    if joins_last:
        yield gathered(order[stop:])


def _cut(data: Data, size: int) -> list[Data]:
    if isinstance(data, CONTAINERS):
        parts = [_cut(array, size) for array in leaves(data)]
        return [with_leaves(data, batch) for batch in zip(*parts, strict=True)]
    return [data[start : start + size] for start in range(0, data.shape[0], size)]


def batch_of(data: Data, rows: np.ndarray | slice, dtype: np.dtype | None) -> Data:
    return map_leaves(lambda array: cast(array[rows], dtype), data)


def _bytes_a_row(array: Array) -> int:
    return array.data.nbytes // array.shape[0] if is_sparse(array) else array[:1].nbytes


def _taken(array: Array, rows: np.ndarray) -> Array:
    """`take` is quicker than an index, but first copies the whole of any other layout."""
    if is_sparse(array):
        return array[rows]
    is_plain = array.flags.c_contiguous and array.flags.aligned
    return array.take(rows, axis=0) if is_plain else np.ascontiguousarray(array[rows])


def dtype_of(model: Module) -> np.dtype | None:
    dtypes = {parameter.dtype for parameter in model.parameters()}
    return np.result_type(*dtypes) if dtypes else None


def cast(batch: Array, dtype: np.dtype | None) -> Array:
    """NumPy's data is float64 by habit, which would halve the speed of a float32 model."""
    return (
        batch.astype(dtype, copy=False) if dtype is not None and batch.dtype.kind == "f" else batch
    )
