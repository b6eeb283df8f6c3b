"""Each shortcut equals the NumPy call that it stands for, on both sides of its size limit."""

import numpy as np
import pytest

from tinygrad_lc.ops import shortcuts

pytestmark = pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
SHAPES = [(1, 1), (7, 3), (30, 11), (301, 17)]


def same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("shape", SHAPES)
def test_zero_where_clears_inf_and_nan(shape, dtype):
    random = np.random.default_rng(0)
    x = random.choice([np.inf, np.nan, -1.5, 2.0], shape).astype(dtype)
    condition = random.random(shape) < 0.5
    for values in (x, x[::-1], np.broadcast_to(x[0, 0], shape)):
        same(shortcuts.zero_where(condition, values), np.where(condition, 0, values))
