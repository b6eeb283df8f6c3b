"""Sparse rows give what dense ones do, and a weight what repeating its row does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tinygrad_lc.linear import LinearSVM, SoftmaxClassifier, grid_search, svm_loss

random = np.random.default_rng(0)
X, y = random.poisson(0.3, (40, 12)).astype(float), random.integers(3, size=40)
FORMATS = [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix, sparse.dok_array]


def trained(X, y=y, classifier=LinearSVM, **settings):
    model = classifier(seed=0)
    model.train(X, y, 0.1, 0.01, 10, **settings)
    return model


@pytest.mark.parametrize("classifier", [LinearSVM, SoftmaxClassifier])
@pytest.mark.parametrize("batch_size", [7, 200])
@pytest.mark.parametrize("form", FORMATS)
def test_sparse_trains_as_dense_does(form, batch_size, classifier):
    found, expected = (
        trained(rows, y, classifier, batch_size=batch_size, compile=False) for rows in (form(X), X)
    )
    assert_allclose(found.W, expected.W, atol=1e-12)
    assert_array_equal(found.predict(form(X)), expected.predict(X))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, bool, np.int64])
def test_the_working_dtype_is_that_of_dense_rows(dtype):
    assert trained(sparse.csr_array(X.astype(dtype))).W.dtype == trained(X.astype(dtype)).W.dtype


def test_the_search_and_the_loss_take_sparse_rows():
    found, expected = (
        grid_search(rows, y, rows, y, [0.1, 0.3], [0, 0.1], 10, 8, seed=0, compile=False)
        for rows in (sparse.coo_array(X), X)
    )
    assert found.results == expected.results
    W = expected.best.W
    assert_allclose(svm_loss(W, sparse.csr_matrix(X), y, 0.1)[1], svm_loss(W, X, y, 0.1)[1])


def test_rows_far_too_many_to_make_dense():
    count = 300_000
    identity, labels = sparse.eye_array(count, format="csr"), np.arange(count) % 2
    model = LinearSVM(seed=0)
    model.train(identity, labels, count, 0, 1, count)
    assert_array_equal(model.predict(identity), labels)


def test_a_stored_nan_is_named_and_no_entries_is_no_error():
    bad = X.copy()
    bad[:5], bad[5, 0] = 0, np.nan
    with pytest.raises(ValueError, match="NaN in row 5, column 0"):
        trained(sparse.csc_array(bad))
    assert trained(X).predict(sparse.csr_array((2, 12))).tolist() == [0, 0]
    with pytest.raises(TypeError, match="W is a sparse matrix"):
        svm_loss(sparse.csr_array((12, 3)), X, y, 0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_weight_repeats_its_row(form):
    counts = np.arange(40) % 3
    expected = trained(X.repeat(counts, axis=0), y.repeat(counts)).W
    assert_allclose(trained(form(X), sample_weight=counts).W, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 2], "each of 40 rows"), (-np.ones(40), "row 0 has -1"), (np.zeros(40), "are zero")],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        trained(X, sample_weight=weights)
