"""What the generic test cannot show of products and sampled curves: kinks, memory and errors."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lc as tg


@pytest.mark.parametrize("product", [lambda w, x: x @ w, lambda w, x: w @ x.mT])
def test_a_shared_weight_gets_no_gradient_for_each_matrix_of_a_batch(product):
    w, x = np.ones((100, 100)), np.ones((200, 2, 100))
    tracemalloc.start()
    gradient = tg.grad(lambda w: np.sum(product(w, x)))(w)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_allclose(gradient, 400)
    assert peak < len(x) * w.nbytes / 4


def test_cross_of_vectors_in_the_plane():
    u, v = np.array([1.0, 2]), np.array([3.0, 5])
    assert_allclose(tg.grad(np.cross)(u, v), [5, -3])
    assert_allclose(np.cross(tg.tensor(u), [0, 0, 1]).numpy(), [2, -1, 0])


def test_interp_splits_the_slopes_on_a_knot():
    xp, fp = np.array([0.0, 1, 3]), np.array([0.0, 2, 10])
    d_x, d_xp, d_fp = tg.grad(lambda *a: np.sum(np.interp(*a)), (0, 1, 2))(xp, xp, fp)
    assert_allclose(d_x, [1, 3, 2])
    assert_allclose(d_xp, -d_x)
    assert_allclose(d_fp, 1)


def test_interp_with_a_step_and_infinite_places():
    x, xp = np.array([-np.inf, 0.5, 1, 1.5, np.inf]), [0, 1, 1, 2]
    gradient = tg.grad(lambda fp: np.sum(np.interp(x, xp, fp)))(np.arange(4.0))
    assert_allclose(gradient, [1.5, 0.5, 1.5, 1.5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: np.dot(t, t), r"shapes \(2, 3\) and \(2, 3\)"),
        (lambda t: np.tensordot(t, t.T), "sizes must match"),
        (lambda t: np.vecdot(t, t[:, :1]), "equal lengths"),
        (lambda t: np.einsum("ij,jk", t, t), "'j' has two different sizes"),
        (lambda t: np.einsum("ii,i", t[:1], t[0]), "'i' has two different sizes"),
        (lambda t: np.einsum("ij->k", t), "never appeared"),
        (lambda t: np.einsum("...i,i->", t, t[0]), "ellipsis"),
        (lambda t: np.interp(0.5, -t[0], t[1]), "increasing xp"),
        (lambda t: np.linalg.norm(t[0], "fro"), "not a norm of vectors"),
        (lambda t: np.linalg.norm(t, 3), "not a matrix norm"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(tg.tensor(np.arange(6.0).reshape(2, 3), requires_grad=True))
