"""Checks on what users pass in. All of them run before any model is changed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import real_array
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.safety.labels import check_labels

CHUNK_ENTRIES = 2**22  # temporary arrays stay about this small, however large X is
MAX_CLASSES = 100_000


def row_chunks(rows: int, width: int) -> Iterator[slice]:
    step = max(CHUNK_ENTRIES // width, 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def matrix(data: Any, name: str = "X", columns: int | None = None) -> np.ndarray:
    """Finite numbers in rows and columns. An array is neither copied nor converted."""
    array = _numbers(data, name)
    if array.ndim != 2:
        hint = "For one sample, pass X[None]; for one feature, X[:, None]."
        if array.ndim > 2:
            hint = "Flatten images with X.reshape(len(X), -1), or use tg.datasets.prepare."
        raise ValueError(f"{name} must be a matrix, but it has shape {array.shape}. {hint}")
    if not array.size:
        raise ValueError(f"{name} has no {'columns' if len(array) else 'rows'}: {array.shape}.")
    if columns is not None and array.shape[1] != columns:
        raise ValueError(
            f"{name} has {array.shape[1]} columns, but the weights are for {columns} features. "
            "Prepare all data in the same way, including any column of ones."
        )
    if array.dtype.kind == "f":
        _check_finite(array, name)
    return array


def _numbers(data: Any, name: str) -> np.ndarray:
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    try:
        array = value_of(data)
        array = array if isinstance(array, np.ndarray) else np.asanyarray(array)
        if array.dtype == object:  # a DataFrame that mixes, say, booleans and floats
            array = array.astype(np.float64)
        return real_array(array)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a table of numbers, with rows of equal length. Encode any text, and "
            f"drop or fill in missing values. The cause: {error}"
        ) from error


def _check_finite(array: np.ndarray, name: str) -> None:
    for rows in row_chunks(*array.shape):
        finite = np.isfinite(array[rows])
        if not holds(finite.all()):
            row, column = np.unravel_index(np.argmin(finite), finite.shape)
            value = array[rows][row, column]
            raise ValueError(
                f"{name} has {'NaN' if np.isnan(value) else value} in row {rows.start + row}, "
                f"column {column}. Drop or fill in the values that are not finite."
            )


def labels(y: Any, rows: int, classes: int = MAX_CLASSES, name: str = "y") -> np.ndarray:
    try:
        return check_labels(value_of(y), rows, classes)
    except (TypeError, ValueError) as error:
        raise type(error)(f"In {name}: {error}") from None
