"""Each shortcut equals the NumPy call that it stands for, on both sides of its size limit."""

import numpy as np
import pytest

from tinygrad_lc.ops import shortcuts

pytestmark = pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
SHAPES = [(1, 1), (7, 3), (30, 11), (301, 17)]


def same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 1)])
def test_sums_and_means(shape, axis, dtype):
    x = np.random.default_rng(0).normal(size=shape).astype(dtype).T
    for keepdims in (False, True):
        same(shortcuts.sum_along(x, axis, keepdims), np.sum(x, axis, keepdims=keepdims))
        same(shortcuts.average(x, axis, keepdims), np.mean(x, axis, keepdims=keepdims))
    same(shortcuts.broadcast(x[:1], x), np.broadcast_to(x[:1], x.shape))


@pytest.mark.parametrize("shape", SHAPES)
def test_zero_where_clears_inf_and_nan(shape, dtype):
    random = np.random.default_rng(0)
    x = random.choice([np.inf, np.nan, -1.5, 2.0], shape).astype(dtype)
    condition = random.random(shape) < 0.5
    for values in (x, x[::-1], np.broadcast_to(x[0, 0], shape)):
        same(shortcuts.zero_where(condition, values), np.where(condition, 0, values))


@pytest.mark.parametrize("classes", [3, shortcuts.FEW_CLASSES + 1])
@pytest.mark.parametrize("labels", [[2, 0], [[2], [0]], [2.0, 0.0], np.uint8([2, 0])])
def test_label_matrices(classes, labels, dtype):
    expected = np.eye(classes, dtype=bool)[[2, 0]]
    same(shortcuts.is_label(np.array(labels), classes), expected)
    found = shortcuts.except_at_label(0.3, np.array(labels), classes, np.dtype(dtype))
    same(found, np.where(expected, 0, 0.3).astype(dtype))
