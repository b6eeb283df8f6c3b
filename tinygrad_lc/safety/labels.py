"""Class labels. NumPy would read a label of -1 as the last class, so every use checks them."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays.standins import as_array, holds
from tinygrad_lc.engine.graph import Array

MAX_CLASSES = 2**31 - 1
_INDEX = np.dtype(np.intp)


def check_labels(labels: Any, rows: int, classes: int | None = None) -> np.ndarray:
    """Labels as a vector of indices, or an error that names the first bad row."""
    limit = MAX_CLASSES if classes is None else classes
    if type(labels) is np.ndarray and labels.dtype == _INDEX and rows and labels.shape == (rows,):
        unsigned = labels.view(np.uintp)  # a negative label now reads as a huge one
        if unsigned[unsigned.argmax()] < limit:
            return labels

    labels = as_array(labels)
    if labels.shape != (rows,):
        if labels.shape != (rows, 1):
            hint = " For one-hot labels, pass labels.argmax(axis=1)." if labels.ndim == 2 else ""
            raise ValueError(
                f"Expected one label for each of {rows} rows, but got shape {labels.shape}.{hint}"
            )
        labels = labels[:, 0]
    if labels.dtype.kind not in "iufb":
        raise TypeError(
            f"Labels must be class numbers from 0, not {labels.dtype}. Number them with "
            "np.unique(labels, return_inverse=True)."
        )
    valid = (labels >= 0) & (labels < limit)
    if labels.dtype.kind == "f":
        valid &= labels == np.floor(labels)
    if not holds(valid.all()):
        row = int(np.argmin(valid))
        raise ValueError(
            f"The label in row {row} is {labels[row]}, but labels must be whole numbers from 0 "
            f"to {limit - 1}."
        )
    return labels.astype(np.intp, copy=False)


def check_scores(scores: Array) -> None:
    if getattr(scores, "ndim", 0) != 2:
        raise ValueError(
            f"Scores must have shape (samples, classes), not {np.shape(scores)}. For one sample, "
            "pass scores[None]."
        )


def checked_labels(labels: Any, scores: Array) -> np.ndarray:
    check_scores(scores)
    return check_labels(labels, *scores.shape)
