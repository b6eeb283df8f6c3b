"""Checks on what users pass in. All of them run before any model is changed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import real_array
from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.safety.labels import check_labels

CHUNK_ENTRIES = 2**22  # temporary arrays stay about this small, however large X is
MAX_CLASSES = 100_000


def row_chunks(rows: int, width: int) -> Iterator[slice]:
    step = max(CHUNK_ENTRIES // width, 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def matrix(data: Any, name: str = "X", columns: int | None = None) -> Any:
    """Finite numbers in rows and columns. An array, or a CSR matrix, is used as it is."""
    array: Any = data if is_sparse(data) else _numbers(data, name)
    if array.ndim != 2:
        hint = "For one sample, pass X[None]; for one feature, X[:, None]."
        if array.ndim > 2:
            hint = "Flatten images with X.reshape(len(X), -1), or use tg.datasets.prepare."
        raise ValueError(f"{name} must be a matrix, but it has shape {array.shape}. {hint}")
    if 0 in array.shape:
        missing = "columns" if array.shape[0] else "rows"
        raise ValueError(f"{name} has no {missing}: {array.shape}.")
    if columns is not None and array.shape[1] != columns:
        raise ValueError(
            f"{name} has {array.shape[1]} columns, but the weights are for {columns} features. "
            "Prepare all data in the same way, including any column of ones."
        )
    if is_sparse(array):
        array = array.tocsr()  # batches are rows
        _check_stored(array, name)
    elif array.dtype.kind == "f":
        _check_finite(array, name)
    return array


def weights(data: Any, name: str = "W") -> np.ndarray:
    if is_sparse(data):
        raise TypeError(f"{name} is a sparse matrix, as only X may be. Pass its .toarray().")
    return matrix(data, name)


def _numbers(data: Any, name: str) -> np.ndarray:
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
            raise _not_finite(name, array[rows][row, column], rows.start + row, column)


def _check_stored(csr: Any, name: str) -> None:
    finite = np.isfinite(_numbers(csr.data, name))
    if not finite.all():
        entry = np.argmin(finite)
        row = np.searchsorted(csr.indptr, entry, side="right") - 1
        raise _not_finite(name, csr.data[entry], row, csr.indices[entry])


def _not_finite(name: str, value: float, row: Any, column: Any) -> ValueError:
    return ValueError(
        f"{name} has {'NaN' if np.isnan(value) else value} in row {row}, column {column}. Drop or "
        "fill in the values that are not finite."
    )


def sample_weights(given: Any, rows: int) -> np.ndarray:
    array = _numbers(given, "sample_weight").astype(np.float64)
    if array.shape not in ((), (rows,)):
        raise ValueError(
            f"sample_weight needs one number for each of {rows} rows, not shape {array.shape}."
        )
    array = np.broadcast_to(array, rows)
    if not (valid := np.isfinite(array) & (array >= 0)).all():
        row = np.argmin(valid)
        raise ValueError(f"Weights must be finite and at least 0, but row {row} has {array[row]}.")
    if not array.any():
        raise ValueError("All the weights are zero, so there is nothing to learn from.")
    return array


def labels(y: Any, rows: int, classes: int = MAX_CLASSES, name: str = "y") -> np.ndarray:
    try:
        return check_labels(value_of(y), rows, classes)
    except (TypeError, ValueError) as error:
        raise type(error)(f"In {name}: {error}") from None
