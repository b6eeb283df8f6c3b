import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import tinygrad_lc as tg
from tinygrad_lc import nn
from tinygrad_lc.compiler.trace import MAX_TERMS
from tinygrad_lc.training.compiling import _programs
from tinygrad_lc.training.steps import train_step

rng = np.random.default_rng(0)
COUNTS, y = rng.poisson(0.3, (96, 12)), rng.integers(3, size=96)
KINDS = [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix, sparse.dok_array]


def trained(X, compile):
    tg.seed(0)
    model = nn.Sequential(nn.Linear(12, 4), nn.Tanh(), nn.Linear(4, 3))
    settings = {"epochs": 2, "batch_size": 16, "progress": False, "compile": compile}
    history = tg.fit(model, X, y, validation=(X, y), **settings)
    return history["loss"], history["val_loss"], tg.predict(model, X, compile=compile)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_sparse_data_trains_as_dense_data_does(kind, dtype):
    X = COUNTS.astype(dtype)
    for ours, dense in zip(trained(kind(X), False), trained(X, False), strict=True):
        assert_allclose(ours, dense, atol=1e-6, strict=True)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_one_program_serves_all_batches(dtype):
    X, step = COUNTS.astype(dtype), _programs(train_step, MAX_TERMS)
    traces, eager_calls = step.traces, step.eager_calls
    for ours, dense in zip(trained(sparse.csr_array(X), True), trained(X, False), strict=True):
        assert_allclose(ours, dense, atol=1e-6, strict=True)
    assert (step.traces, step.eager_calls) == (traces + 1, eager_calls)


def test_not_even_a_batch_is_made_dense():
    rows, columns = 512, 100_000
    X = sparse.csr_array((np.ones(rows), (range(rows), range(rows))), (rows, columns))
    model = nn.Linear(columns, 2)
    tracemalloc.start()
    tg.fit(model, X, np.arange(rows) % 2, epochs=1, batch_size=256, progress=False, compile=False)
    tg.predict(model, X, 256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 256 * columns  # a byte for each entry of a batch


@pytest.mark.parametrize("kind", KINDS)
def test_minibatches_are_sparse_and_match_their_labels(kind):
    for x, rows in tg.minibatches(kind(COUNTS), np.arange(96), batch_size=40):
        assert_array_equal(x.toarray(), COUNTS[rows])


def test_faults_are_named():
    X = COUNTS.astype(float)
    X[6], X[7, 0] = 0, np.nan
    with pytest.raises(ValueError, match="Row 7 of X holds NaN"):
        tg.fit(nn.Linear(12, 3), sparse.csc_array(X), y)
    with pytest.raises(TypeError, match=r"y\.toarray"):
        tg.fit(nn.Linear(12, 3), COUNTS, sparse.csr_array(np.eye(3)[y]))
    with pytest.raises(TypeError, match="toarray"):
        tg.fit(nn.Sequential(nn.Dropout(), nn.Linear(12, 3)), sparse.csr_array(COUNTS), y)
    with pytest.raises(ValueError, match=r"\(96, 12\)"):
        nn.Linear(11, 3)(sparse.csr_array(COUNTS))
