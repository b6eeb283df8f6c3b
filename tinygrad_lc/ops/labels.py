"""Class labels: checking them, and picking each row's entry by its label."""

from typing import Any

import numpy as np

from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import op
from tinygrad_lc.engine.tracing import as_array
from tinygrad_lc.ops.shortcuts import average, is_label

__all__ = ["gather", "negative_log_likelihood"]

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
    if not valid.all():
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


@op
def gather(scores: Array, labels: Array, *, keepdims: bool = False) -> Array:
    """Row i's entry `labels[i]`: a vector, or with `keepdims` a column."""
    check_scores(scores)
    picked = scores[np.arange(len(scores)), check_labels(labels, *scores.shape)]
    return picked[:, None] if keepdims else picked


@gather.backward("scores")
def _(g: Array, out: Array, scores: Array, labels: Array, *, keepdims: bool = False) -> Array:
    return np.where(is_label(labels, scores.shape[1]), g.reshape(-1, 1), 0)


@op
def negative_log_likelihood(log_probabilities: Array, labels: Array) -> Array:
    """Minus the mean log-probability of the true class. One op, as it ends most training steps."""
    return -average(gather.forward(log_probabilities, labels), None, False)


@negative_log_likelihood.backward("log_probabilities")
def _(g: Array, out: Array, log_probabilities: Array, labels: Array) -> Array:
    samples, classes = log_probabilities.shape
    return np.where(is_label(labels, classes), -g / samples, 0)
