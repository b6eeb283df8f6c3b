import numpy as np
import pytest

import tinygrad_lc as tg


def test_the_toy_rows_are_the_notebooks_draw():
    x_train, y_train, x_test, y_test = tg.datasets.one_hot_toy()
    columns = np.random.RandomState(101).randint(0, 4, 12)
    np.testing.assert_array_equal(x_train, np.eye(4, dtype=np.float32)[columns], strict=True)
    np.testing.assert_array_equal(y_train, columns >= 2)
    np.testing.assert_array_equal(x_test, np.eye(4))
    assert y_test.tolist() == [0, 0, 1, 1]


def test_spirals_give_the_first_loss_in_the_cs231n_notes():
    X, y, _, _ = tg.datasets.spirals(dtype=np.float64)
    W = 0.01 * np.random.RandomState(0).randn(324)[318:].reshape(2, 3)
    assert tg.linear.softmax_loss(W, X, y, 0.5e-3)[0] == pytest.approx(1.096956, abs=1e-6)


def test_the_test_set_is_another_draw():
    x_train, y_train, x_test, y_test = tg.datasets.spirals(7, classes=5, seed=3)
    assert x_train.shape == x_test.shape == (35, 2) and x_train.dtype == np.float32
    assert np.bincount(y_train).tolist() == np.bincount(y_test).tolist() == [7] * 5
    assert not np.allclose(x_train, x_test)
    np.testing.assert_array_equal(x_train, tg.datasets.spirals(7, classes=5, seed=3)[0])


@pytest.mark.parametrize("classes", [2, 4, 12])
def test_arms_stay_apart(classes):
    tips = tg.datasets.spirals(2, classes, noise=0)[0][1::2]
    gaps = np.linalg.norm(tips - np.roll(tips, 1, axis=0), axis=1)
    np.testing.assert_allclose(gaps, 2 * np.sin(np.pi / classes), rtol=1e-5)


@pytest.mark.parametrize("bad", [{"points_per_class": 0}, {"classes": 0}, {"noise": np.nan}])
def test_bad_settings(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        tg.datasets.spirals(**bad)
