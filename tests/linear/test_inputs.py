import tracemalloc

import numpy as np
import pandas as pd
import pytest

import tinygrad_lc as tg
from tests.linear.problems import blobs
from tinygrad_lc.linear import LinearSVM, inputs

X, y = blobs()
PIXELS = np.clip(40 * X + 100, 0, 255).astype(np.uint8)


def trained(X, y):
    model = LinearSVM(seed=0)
    model.train(X, y, 1e-4, num_iters=5, batch_size=20)
    return model


def spoiled(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    "convert, dtype",
    [
        (np.asarray, np.float32),
        (lambda X: X.astype(np.float16), np.float32),
        (lambda X: X.astype(">f4"), np.float32),
        (lambda X: X.astype(np.int64), np.float64),
        (lambda X: np.asfortranarray(X, np.float32), np.float32),
        (np.ndarray.tolist, np.float64),
        (pd.DataFrame, np.float32),
        (lambda X: pd.DataFrame(X, dtype="Int64"), np.float64),
        (lambda X: tg.tensor(X, requires_grad=True), np.float64),
    ],
)
def test_any_table_of_numbers(convert, dtype):
    model, expected = trained(convert(PIXELS), y), trained(PIXELS.astype(dtype), y)
    np.testing.assert_array_equal(model.W, expected.W, strict=True)
    assert model.W.dtype == dtype
    np.testing.assert_array_equal(model.predict(convert(PIXELS)), (PIXELS @ model.W).argmax(axis=1))


def test_a_dataframe_of_mixed_columns():
    table = pd.DataFrame({"size": X[:, 0], "flag": X[:, 1] > 0})
    np.testing.assert_array_equal(trained(table, y).W, trained(table.to_numpy(float), y).W)


@pytest.mark.parametrize(
    "labels",
    [list(y), y[:, None], y.astype(np.uint8), y * 1.0, tg.tensor(y), pd.Series(y, y[::-1])],
)
def test_any_kind_of_labels(labels):
    np.testing.assert_array_equal(trained(X, labels).W, trained(X, y).W)


@pytest.mark.parametrize(
    "bad, cause",
    [
        ({"X": X[:, :4]}, "4 columns, but the weights are for 5"),
        ({"X": X[0]}, r"X\[None\]"),
        ({"X": X.reshape(90, 5, 1)}, "Flatten images"),
        ({"X": X[:0], "y": y[:0]}, "no rows"),
        ({"X": X[:, :0]}, "no columns"),
        ({"X": spoiled(X, (70, 2), np.nan)}, "NaN in row 70, column 2"),
        ({"X": spoiled(X, (0, 4), -np.inf)}, "-inf in row 0, column 4"),
        ({"X": [[1, 2], [3]]}, "rows of equal length"),
        ({"X": pd.DataFrame(X).assign(town="Oslo")}, "Encode any text.*Oslo"),
        ({"X": X * 1j}, "complex"),
        ({"X": np.ma.masked_less(X, 0)}, "mask"),
        ({"y": y[:-1]}, "each of 90 rows"),
        ({"y": spoiled(y, 7, -1)}, "row 7"),
        ({"y": spoiled(y, 8, 3)}, "row 8"),
        ({"y": spoiled(y, 9, 0.5)}, "row 9"),
        ({"y": y.astype(str)}, "class numbers"),
        ({"learning_rate": -1}, "learning_rate must be a finite number, at least 0"),
        ({"learning_rate": "0.1"}, "learning_rate must be a finite number"),
        ({"reg": np.nan}, "reg must be a finite"),
        ({"num_iters": 2.5}, "num_iters must be a whole number"),
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1"),
        ({"learning_rate": 1, "reg": 2}, "diverged"),
        ({"learning_rate": 1e300, "reg": 0, "batch_size": 5}, "diverged"),
    ],
)
def test_bad_input_leaves_a_trained_model_as_it_was(bad, cause, monkeypatch):
    monkeypatch.setattr(inputs, "CHUNK_ENTRIES", 100)
    model = trained(X, y)
    before = model.state_dict()
    with pytest.raises((TypeError, ValueError), match=cause):
        model.train(**{"X": X, "y": y} | bad)
    if "X" in bad:
        with pytest.raises((TypeError, ValueError), match=cause):
            model.predict(bad["X"])
    np.testing.assert_equal(model.state_dict(), before)


def test_an_identifier_is_not_taken_for_a_class():
    with pytest.raises(ValueError, match="row 3 is 20240131"):
        trained(X, spoiled(y, 3, 20240131))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_x_is_never_copied_whole(dtype, monkeypatch):
    monkeypatch.setattr(inputs, "CHUNK_ENTRIES", 2**14)
    large, labels = np.ones((4000, 1000), dtype), np.arange(4000) % 2
    tracemalloc.start()
    try:
        trained(large, labels).predict(large)
        assert tracemalloc.get_traced_memory()[1] < large.size / 4
    finally:
        tracemalloc.stop()
