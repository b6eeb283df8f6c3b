import numpy as np
import pytest

import tinygrad_lc as tg

IMAGES = np.random.default_rng(0).integers(0, 256, (15, 2, 2, 3), np.uint8)
LABELS = np.arange(15)
DATA = IMAGES[:10], LABELS[:10], IMAGES[10:], LABELS[10:]


def test_splits_centres_and_appends_ones():
    data = tg.datasets.prepare(*DATA, num_val=3, num_test=4)
    mean = IMAGES[:7].mean(axis=0)  # of the training split alone
    expected = np.column_stack([(IMAGES - mean).reshape(15, -1), np.ones(15)])
    for X, y, rows in zip(data[:6:2], data[1::2], np.s_[:7, 7:10, 10:14], strict=True):
        assert X.dtype == np.float32
        np.testing.assert_allclose(X, expected[rows], atol=1e-4)
        np.testing.assert_array_equal(y, LABELS[rows])
    np.testing.assert_allclose(data.mean_image, mean, atol=1e-4)


def test_options():
    data = tg.datasets.prepare(*DATA, num_val=0, num_test=None, bias=False, dtype=np.float64)
    assert [X.shape for X in data[:6:2]] == [(10, 12), (0, 12), (5, 12)]
    np.testing.assert_allclose(data.X_train.mean(axis=0), 0, atol=1e-12)


def test_bad_input():
    with pytest.raises(ValueError, match="num_val=1000 must leave some of the 10"):
        tg.datasets.prepare(*DATA)
    with pytest.raises(ValueError, match="num_test must be"):
        tg.datasets.prepare(*DATA, num_val=1, num_test=-1)
    with pytest.raises(ValueError, match="same shape"):
        tg.datasets.prepare(*DATA[:2], IMAGES[10:, 0], LABELS[10:])
    with pytest.raises(ValueError, match="each of 10 rows"):
        tg.datasets.prepare(IMAGES[:10], LABELS, *DATA[2:])
    with pytest.raises(TypeError, match="uint8"):
        tg.datasets.prepare(*DATA, num_val=1, dtype=np.uint8)


def test_one_end_of_a_sorted_set_is_not_taken_for_a_sample():
    X, y, _, _ = tg.datasets.spirals(1000)
    with pytest.raises(ValueError, match=r"last 1,000 training images.*num_val=0"):
        tg.datasets.prepare(X, y, X, y)
    with pytest.raises(ValueError, match=r"first 1,000 test images.*num_test=None"):
        tg.datasets.prepare(X, y, X, y, num_val=0)
    order = np.random.default_rng(0).permutation(len(y))
    assert len(tg.datasets.prepare(X[order], y[order], X[order], y[order]).y_val) == 1000
