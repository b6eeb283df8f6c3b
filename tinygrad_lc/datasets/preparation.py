"""The preparation that Stanford's CS231n course gives its images."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tinygrad_lc._checks import whole
from tinygrad_lc.safety.labels import check_labels

COURSE_SIZE = 1000  # of the course's validation set, and of its test set


class Prepared(NamedTuple):
    """Three splits with one row for each image, and the mean image that was taken off them."""

    X_train: np.ndarray
    y_train: np.ndarray
    X_val: np.ndarray
    y_val: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    mean_image: np.ndarray


def prepare(
    x_train: ArrayLike,
    y_train: ArrayLike,
    x_test: ArrayLike,
    y_test: ArrayLike,
    *,
    num_val: int = COURSE_SIZE,
    num_test: int | None = COURSE_SIZE,
    bias: bool = True,
    dtype: DTypeLike = np.float32,
) -> Prepared:
    """Split, flatten, subtract the mean training image and append a column of ones.

    The last `num_val` training images become the validation set. The first `num_test` test
    images are kept, or all of them for None.
    """
    x_train, x_test = np.asarray(x_train), np.asarray(x_test)
    if x_train.ndim < 2 or x_train.shape[1:] != x_test.shape[1:]:
        raise ValueError(
            "x_train and x_test must both hold one sample of the same shape in each row, but "
            f"their shapes are {x_train.shape} and {x_test.shape}."
        )
    y_train, y_test = check_labels(y_train, len(x_train)), check_labels(y_test, len(x_test))
    if whole("num_val", num_val, 0) >= len(x_train):
        raise ValueError(
            f"num_val={num_val} must leave some of the {len(x_train)} images to train on. Pass a "
            f"number from 0 to {len(x_train) - 1}."
        )
    num_test = None if num_test is None else whole("num_test", num_test, 0)
    split = len(x_train) - num_val
    if num_val == COURSE_SIZE:
        _check_sample(y_train[split:], y_train, "last", "training", "num_val=0")
    if num_test == COURSE_SIZE:
        _check_sample(y_test[:num_test], y_test, "first", "test", "num_test=None")
    mean_image = x_train[:split].mean(axis=0, dtype=np.float64).astype(dtype, casting="same_kind")
    pixels = mean_image.size

    def as_rows(images: np.ndarray) -> np.ndarray:
        rows = np.empty((len(images), pixels + bias), dtype)  # filled in place: it can be large
        np.subtract(images.reshape(-1, pixels), mean_image.ravel(), out=rows[:, :pixels])
        rows[:, pixels:] = 1
        return rows

    return Prepared(
        X_train=as_rows(x_train[:split]),
        y_train=y_train[:split],
        X_val=as_rows(x_train[split:]),
        y_val=y_train[split:],
        X_test=as_rows(x_test[:num_test]),
        y_test=y_test[:num_test],
        mean_image=mean_image,
    )


def _check_sample(part: np.ndarray, labels: np.ndarray, end: str, split: str, fix: str) -> None:
    """One end of a set that is sorted by class would give accuracies for a few classes only."""
    classes, counts = np.unique(labels, return_counts=True)
    found = np.bincount(np.searchsorted(classes, part), minlength=len(classes))
    expected = counts * len(part) / max(len(labels), 1)
    # In a shuffled set, a count's variance is less than either of these.
    variance = np.minimum(expected, counts - expected)
    if np.any(np.abs(found - expected) > 8 * np.sqrt(variance) + 8):
        raise ValueError(
            f"The {end} {len(part):,} {split} images are not a fair sample of the classes, so the "
            f"set seems to be sorted. Shuffle the images and labels together, or pass {fix}."
        )
