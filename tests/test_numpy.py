"""`import tinygrad_lc.numpy as np` is NumPy, except that tensors pass through its constructors."""

import io
import pickle
import tracemalloc

import matplotlib.pyplot as plt
import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, linalg, optimize, sparse, stats

import tinygrad_lc as tg
import tinygrad_lc.numpy as np


def filled(array, x):
    array[0] = x[0] * x[1]
    array[-1] += x[2]
    return array


NEED_THE_IMPORT = {
    "array": lambda np, x: np.array([[x[0], -x[1]], [1, x[2]]]),
    "array of rows": lambda np, x: np.array((x, [1, 2, x[0]]), order="F", ndmin=3),
    "array copies": lambda np, x: filled(np.array(y := 2 * x), x) + y,
    "asarray does not": lambda np, x: filled(np.asarray(y := 2 * x, float), x) + y,
    "asanyarray": lambda np, x: np.asanyarray([x, x]),
    "contiguous": lambda np, x: np.ascontiguousarray(np.asfortranarray([x, x * x])).ravel(),
    "copy": lambda np, x: np.copy([x[0], 1]),
    "fromiter": lambda np, x: np.fromiter((v * v for v in x), float, 2),
    "zeros": lambda np, x: filled(np.zeros((2, 2)), x),
    "ones": lambda np, x: filled(np.ones(3), x),
    "empty": lambda np, x: filled(np.empty(1), x),
    "eye": lambda np, x: filled(np.eye(2, 3, 1), x),
    "identity": lambda np, x: filled(np.identity(2), x),
    "full": lambda np, x: filled(np.full(3, 0.5), x),
    "full of a tensor": lambda np, x: np.full((2, 3), x),
    "zeros_like": lambda np, x: filled(np.zeros_like([1.0, 2.0]), x),
    "ones_like": lambda np, x: filled(np.ones_like(numpy.arange(2), float), x),
    "full_like": lambda np, x: np.full_like(numpy.ones(2), x[1]),
    "dot of a new array": lambda np, x: np.eye(3).dot(x),
    "sum": lambda np, x: np.sum([x, x * x], axis=0),
    "ufunc": lambda np, x: np.exp([x[0], 2]),
    "ufunc method": lambda np, x: np.maximum.reduce([x, x[::-1] / 2]),
    "keyword": lambda np, x: np.average([1, 2], weights=[x[0], x[2]]),
    "linalg": lambda np, x: np.linalg.inv([[x[0], 1], [x[1], x[2]]]),
    "diag": lambda np, x: np.diag([x[0], x[1]]),
    "joined lists": lambda np, x: np.concatenate([[x[0]], [1, x[1]]]),
    "r_": lambda np, x: np.r_[0, x, 1:3, x[0]],
    "c_": lambda np, x: np.c_[x, [1, 2, 3]],
    "vectorize": lambda np, x: np.vectorize(lambda a, b: a * b if a > 0 else b)(x, x[:, None]),
    "apply_along_axis": lambda np, x: np.apply_along_axis(lambda row: row @ x, 1, numpy.tri(3)),
}
X = numpy.array([0.5, -1.5, 2.0])


@pytest.mark.parametrize("name", NEED_THE_IMPORT)
def test_with_the_import_the_value_and_gradient_are_right(name):
    f = NEED_THE_IMPORT[name]
    assert_allclose(f(np, tg.tensor(X, True)).numpy(), f(numpy, X), strict=True)
    tg.gradcheck(lambda x: f(np, x), X, order=2)


@pytest.mark.parametrize("name", NEED_THE_IMPORT)
def test_without_it_the_error_names_it(name):
    with pytest.raises(tg.LostGradientError, match=r"import tinygrad_lc\.numpy as np"):
        tg.jacobian(lambda x: NEED_THE_IMPORT[name](numpy, x))(X)


def test_data_masks_and_counts_stay_plain():
    made = [np.array([1.0]), np.asarray(X), np.arange(2.0), np.linspace(0, 1), np.random.rand(2)]
    made += [np.zeros(2, int), np.ones(2, bool), np.eye(2, dtype=complex), np.full(2, 7)]
    made += [np.array([np.ones(2)], int), np.sum([X, X], 0), np.r_[1, 2]]
    assert {type(array) for array in made} == {numpy.ndarray}
    assert np.asarray(X) is X


def test_an_array_of_data_cannot_be_filled_and_says_so():
    x = tg.tensor(X, True)
    with pytest.raises(tg.LostGradientError, match="X @ W"):
        np.array(X).dot(x)
    with pytest.raises(tg.LostGradientError):
        np.array([x[0]], int)


def test_float32_stays():
    x = tg.tensor(X, True, numpy.float32)
    made = [np.array([x, x]), np.full(2, x[0]), filled(np.zeros(2, np.float32), x), np.r_[x, 1]]
    assert {array.dtype for array in made} == {numpy.dtype("float32")}


def test_all_the_rest_is_numpy():
    from tinygrad_lc.numpy.linalg import norm

    assert all(hasattr(np, name) for name in numpy.__all__)
    assert np.float64 is numpy.float64 and np.fft is numpy.fft
    assert norm == numpy.linalg.norm and np.add.nin == 2
    assert pickle.loads(pickle.dumps(np.exp)) == numpy.exp
    assert isinstance(np.zeros(2), np.ndarray) and isinstance(X, np.ndarray)
    assert np.isscalar(np.zeros(2)[0]) and not isinstance(np.zeros(2)[0], np.ndarray)
    with pytest.raises(AttributeError):
        np.no_such_function  # noqa: B018


def shuffled(shuffle, data):
    shuffle(data)
    return data


def saved(np, data):
    np.save(file := io.BytesIO(), data)
    return np.load(io.BytesIO(file.getvalue()))


def standardized(np, data):
    data -= data.mean(0)
    data /= data.std(0)
    return np.clip(data, -1, 1, out=data)


def misfit(np, data):
    return lambda w: np.sum((data @ w - np.ones(5)) ** 2)


ON_DATA = {
    "in place": standardized,
    "one-hot": lambda np, X: np.eye(3)[(X[:, 0] > 0).astype(int)],
    "as an index": lambda np, X: numpy.arange(9)[abs(X).astype(int)],
    "histogram": lambda np, X: np.histogram(X, 3)[1],
    "eig": lambda np, X: np.linalg.eig(X.T @ X)[0],
    "fft": lambda np, X: np.fft.fft(X),
    "save": saved,
    "shuffle": lambda np, X: shuffled(np.random.shuffle, X),
    "generator": lambda np, X: shuffled(np.random.default_rng(0).shuffle, X),
    "random state": lambda np, X: shuffled(np.random.RandomState(0).shuffle, X),
    "sampling": lambda np, X: np.random.multivariate_normal(np.zeros(2), np.eye(2), 3),
    "expm": lambda np, X: linalg.expm(X.T @ X),
    "sparse": lambda np, X: sparse.eye(5).tocsr() @ X,
    "stats": lambda np, X: stats.multivariate_normal(np.zeros(2), np.eye(2)).logpdf(X),
    "solve_ivp": lambda np, X: integrate.solve_ivp(lambda t, v: X[:2] @ v, (0, 1), np.ones(2)).y,
    "minimize": lambda np, X: optimize.minimize(misfit(np, X), np.zeros(2)).x,
    "grad": lambda np, X: np.ones(2) - 0.1 * tg.grad(misfit(np, X))(np.zeros(2)),
    "plot": lambda np, X: plt.plot(X[:, 0], X[:, 1])[0].get_xydata(),
    "imshow": lambda np, X: plt.imshow(X, vmin=X.min()).get_array().data,
}


@pytest.mark.parametrize("name", ON_DATA)
def test_a_filled_array_serves_as_data(name):
    def run(np):
        np.random.seed(0)
        data = np.zeros((5, 2))
        for row in range(5):
            data[row] = np.random.randn(2)
        return numpy.asarray(ON_DATA[name](np, data))

    assert_allclose(run(np), run(numpy), strict=True)
    plt.close("all")


def test_filling_in_data_stops_copying_the_array_after_a_few_writes():
    data = np.zeros((1000, 1000))
    for row in range(5):
        data[row] = 0
    tracemalloc.start()
    data[3] = np.ones(1000)
    data[4, 5] += 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data.sum() == 1001 and peak < data.size


@pytest.mark.parametrize(
    "keep",
    [
        tg.Tensor.detach,
        tg.Tensor.numpy,
        numpy.asarray,
        lambda t: t.T.detach(),
        lambda t: t[:].numpy(),
    ],
)
def test_filling_leaves_alone_what_was_taken_before(keep):
    data = np.zeros(2)
    kept = keep(data)
    data[0] = 1
    assert_array_equal(kept, [0, 0])


def test_filling_leaves_the_graph_alone():
    data, w = np.ones(2), tg.tensor([1.0, 1.0], True)
    loss = data @ w
    data[0] = 5
    loss.backward()
    assert w.grad.tolist() == [1, 1]
