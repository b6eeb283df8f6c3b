"""Cutting rows into batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinygrad_lc import randomness
from tinygrad_lc._checks import whole
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.nn.inputs import unmasked
from tinygrad_lc.nn.module import Module

CHUNK_BYTES = 2**17  # so little that it stays in the processor's cache


def minibatches(
    *arrays: Any, batch_size: int, shuffle: bool = True, drop_last: bool = False
) -> Iterator[Any]:
    """One pass over the rows, as a tuple of matching batches. One array comes without the tuple."""
    arrays = arrays_of_one_length(arrays)
    batches = _row_batches(len(arrays[0]), batch_size, shuffle)
    if drop_last and len(batches[-1]) < batch_size:
        batches.pop()
        if not batches:
            raise ValueError(
                f"With drop_last, {len(arrays[0])} rows fill no batch of {batch_size}."
            )
    if len(arrays) == 1:
        return (arrays[0][rows] for rows in batches)
    return (tuple(array[rows] for array in arrays) for rows in batches)


def arrays_of_one_length(data: Sequence[Any]) -> Any:
    if any(hasattr(item, "toarray") for item in data):
        raise TypeError("A sparse matrix cannot be used here. Pass .toarray() of it.")
    arrays = [item if isinstance(item, Tensor) else np.asarray(unmasked(item)) for item in data]
    shapes = [array.shape for array in arrays]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise ValueError(
            f"Expected arrays with the same number of rows, at least one, but got shapes {shapes}."
        )
    return arrays


def _row_batches(count: int, batch_size: int, shuffle: bool) -> list[np.ndarray]:
    starts = range(0, count, whole("batch_size", batch_size))
    order = randomness.training.permutation(count) if shuffle else np.arange(count)
    return [order[start : start + batch_size] for start in starts]


def shuffled_batches(
    X: np.ndarray, y: np.ndarray, batch_size: int, dtype: np.dtype | None, joins_last: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """One epoch of `fit`. Small batches are gathered many at a time, which is far quicker."""
    order = randomness.training.permutation(len(X))
    stop = len(X) - batch_size - 1 if joins_last else len(X)
    batch_bytes = batch_size * (X[:1].nbytes + y[:1].nbytes) or 1
    chunk_size = batch_size * max(1, CHUNK_BYTES // batch_bytes)

    def gathered(rows: np.ndarray) -> Any:
        return [np.ascontiguousarray(cast(_taken(array, rows), dtype)) for array in (X, y)]

    for first in range(0, stop, chunk_size):
        inputs, targets = gathered(order[first : min(first + chunk_size, stop)])
        for start in range(0, len(inputs), batch_size):
            yield inputs[start : start + batch_size], targets[start : start + batch_size]
    if joins_last:
        yield gathered(order[stop:])


def _taken(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`take` is quicker than an index, but first copies the whole of any other layout."""
    is_plain = array.flags.c_contiguous and array.flags.aligned
    return array.take(rows, axis=0) if is_plain else array[rows]


def dtype_of(model: Module) -> np.dtype | None:
    dtypes = {parameter.dtype for parameter in model.parameters()}
    return np.result_type(*dtypes) if dtypes else None


def cast(batch: Array, dtype: np.dtype | None) -> Array:
    """NumPy's data is float64 by habit, which would halve the speed of a float32 model."""
    return (
        batch.astype(dtype, copy=False) if dtype is not None and batch.dtype.kind == "f" else batch
    )
