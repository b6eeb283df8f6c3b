import numpy as np
import pytest

from tests.linear.problems import blobs
from tinygrad_lc.linear import LinearSVM, SoftmaxClassifier, grid_search

DATA = (*blobs(), *blobs(60, seed=1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classifier", [LinearSVM, SoftmaxClassifier])
@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_each_cell_equals_training_it_alone_whatever_its_neighbours_do(
    classifier, dtype, tolerance
):
    X, y, X_val, y_val = data = (*blobs(dtype=dtype), *blobs(60, seed=1, dtype=dtype))
    search = grid_search(*data, [0.01, 1e300, 0.2], [0, 0.1, 10], 30, 16, 7, classifier=classifier)
    assert search.diverged == [(1e300, 0), (1e300, 0.1), (1e300, 10), (0.2, 10)]
    assert list(search.results) == [(0.01, 0), (0.01, 0.1), (0.01, 10), (0.2, 0), (0.2, 0.1)]
    for cell, accuracies in search.results.items():
        alone, stacked = classifier(seed=7), search.models[cell]
        history = alone.train(X, y, *cell, num_iters=30, batch_size=16)
        np.testing.assert_allclose(search.histories[cell], history, atol=tolerance)
        assert accuracies == (
            np.mean(alone.predict(X) == y),
            np.mean(alone.predict(X_val) == y_val),
        )
        for model in (alone, stacked):  # they even go on alike
            model.train(X, y, *cell, num_iters=2, batch_size=16)
        np.testing.assert_allclose(stacked.W, alone.W, atol=tolerance, strict=True)


def test_the_best_cell_is_chosen_on_validation():
    X, y, X_val, y_val = DATA
    search = grid_search(X, y, X_val, (y_val + 1) % 3, [0.1, 0], [0], num_iters=30, seed=0)
    assert search.results[0.1, 0][0] > search.results[0, 0][0]
    assert search.best_cell == (0, 0)
    assert type(search.best) is LinearSVM and search.best is search.models[0, 0]


def test_the_table():
    search = grid_search(*DATA, [0.1], [50, 0.5], num_iters=5, seed=0)
    train, validation = search.results[0.1, 0.5]
    assert [line.split() for line in str(search).splitlines()[1:]] == [
        ["0.1", "0.5", f"{train:.3f}", f"{validation:.3f}", "best"],
        ["0.1", "50", "diverged"],
    ]


def test_when_every_cell_diverges():
    with pytest.warns(RuntimeWarning, match="Every cell diverged.*learning rate is too high"):
        search = grid_search(*DATA, [1, 2], [5])
    assert (search.results, search.diverged, search.best) == ({}, [(1, 5), (2, 5)], None)


@pytest.mark.parametrize("rates", [0.1, [0.1, 0.1], np.array([0.1]), iter([0.1])])
def test_ways_to_give_an_axis(rates):
    assert list(grid_search(*DATA, rates, range(2), num_iters=1).results) == [(0.1, 0), (0.1, 1)]


@pytest.mark.parametrize(
    "bad, cause",
    [
        ({"X_val": DATA[2][:, :3]}, "X_val has 3 columns"),
        ({"X_val": DATA[2] * np.nan}, "X_val has NaN"),
        ({"y_val": DATA[1]}, "In y_val: .* each of 60 rows"),
        ({"regs": []}, "regs is empty"),
        ({"learning_rates": [0.1, -1]}, "Each of learning_rates must be"),
        ({"classifier": LinearSVM()}, "must be a class"),
    ],
)
def test_bad_input_is_found_before_training(bad, cause):
    good = dict(zip(["X", "y", "X_val", "y_val"], DATA, strict=True), learning_rates=1, regs=0)
    with pytest.raises((TypeError, ValueError), match=cause):
        grid_search(**good | bad, num_iters=10**9)
