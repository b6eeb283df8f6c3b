"""Small data sets that need no file."""

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc._checks import number, whole
from tinygrad_lc.datasets.files import Dataset


def one_hot_toy() -> Dataset:
    """The notebook's data: 12 one-hot rows to train on, and the 4 possible rows to test on.

    A row is of class 0 if its 1 is in the first two columns, and of class 1 otherwise.
    """
    train_columns = np.array([3, 3, 1, 2, 3, 3, 1, 3, 3, 1, 1, 0])
    test_columns = np.arange(4)
    rows = np.eye(4, dtype=np.float32)
    return rows[train_columns], train_columns // 2, rows[test_columns], test_columns // 2


def spirals(
    points_per_class: int = 100,
    classes: int = 3,
    noise: float = 0.2,
    seed: int | None = 0,
    dtype: DTypeLike = np.float32,
) -> Dataset:
    """Interleaved spiral arms in the plane, which no straight lines can separate.

    The recipe is that of Stanford's CS231n notes. The test set is a second draw of equal size.
    """
    points_per_class = whole("points_per_class", points_per_class)
    classes, noise = whole("classes", classes), number("noise", noise)
    random = np.random.RandomState(seed)  # the stream that the notes draw from
    labels = np.repeat(np.arange(classes), points_per_class)
    radius = np.tile(np.linspace(0, 1, points_per_class), classes)
    # The notes start their three arms 4 radians apart. More arms must share that turn evenly.
    first_angle = labels * (4 if classes == 3 else 2 * np.pi / classes)

    def draw() -> np.ndarray:
        angle = first_angle + 4 * radius + noise * random.randn(len(labels))
        return np.column_stack([radius * np.sin(angle), radius * np.cos(angle)]).astype(dtype)

    return draw(), labels, draw(), labels.copy()
