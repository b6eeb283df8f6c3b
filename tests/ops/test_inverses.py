"""Singular and rank-deficient matrices."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import tinygrad_lc as tg

rng = np.random.default_rng(0)


def cofactors_by_minors(a):
    def minor(i, j):
        return np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))

    return np.fromfunction(
        np.vectorize(lambda i, j: (-1) ** (i + j) * minor(i, j)), a.shape, dtype=int
    )


SINGULAR = [np.arange(9.0).reshape(3, 3), np.ones((3, 3)), np.zeros((2, 2)), np.diag([2.0, 0, -3])]


@pytest.mark.parametrize("a", SINGULAR)
def test_det_has_every_derivative_at_a_singular_matrix(a):
    assert_allclose(tg.grad(np.linalg.det)(a), cofactors_by_minors(a), atol=1e-12)
    tg.gradcheck(np.linalg.det, a, order=3)


def test_det_of_a_stack_with_one_singular_matrix():
    stack = np.stack([SINGULAR[0], rng.normal(size=(3, 3))])
    gradient = tg.grad(lambda a: np.sum(np.linalg.det(a)))(stack)
    assert_allclose(gradient, list(map(cofactors_by_minors, stack)), atol=1e-12)


@pytest.mark.parametrize("scale", [[1e-120] * 3, [1e12, 1, 1e-12]])
def test_det_of_a_badly_scaled_matrix(scale):
    a = rng.normal(size=(3, 3)) * scale
    assert_allclose(tg.grad(np.linalg.det)(a), cofactors_by_minors(a), rtol=1e-10)


def test_slogdet_of_a_singular_matrix_warns_so_that_a_line_search_can_back_off():
    with pytest.warns(RuntimeWarning, match="slogdet"):
        assert np.isnan(tg.grad(lambda a: np.linalg.slogdet(a).logabsdet)(np.ones((2, 2)))).all()


@pytest.mark.parametrize(("rows", "columns"), [(5, 3), (3, 5), (4, 4)])
def test_pinv_and_lstsq_along_matrices_of_one_rank(rows, columns):
    left, right, b = (rng.normal(size=shape) for shape in [(rows, 2), (2, columns), rows])
    tg.gradcheck(lambda p, q: np.linalg.pinv(p @ q, 1e-12), left, right, order=2)
    tg.gradcheck(lambda p, q, b: np.linalg.lstsq(p @ q, b, 1e-12)[0], left, right, b, order=2)


@pytest.mark.parametrize(
    "invert", [lambda a: np.linalg.pinv(a, 0.1), lambda a: np.linalg.lstsq(a, np.ones(3), 0.1)[0]]
)
def test_cutting_off_singular_values(invert):
    def total(a):
        return np.sum(invert(a))

    tg.gradcheck(total, np.diag([3.0, 2, 0]))
    with pytest.raises(LinAlgError, match="rcond"):
        tg.hessian(total)(np.diag([3.0, 2, 0]))
    with pytest.raises(LinAlgError, match="rcond"):
        tg.grad(total)(np.diag([3.0, 2, 0.2]))


def test_lstsq_is_linear_in_b_whatever_is_cut_off():
    tg.gradcheck(lambda b: np.linalg.lstsq(np.diag([3, 2, 0.29]), b, 0.1)[0], np.ones(3))


def test_qr_refuses_dependent_columns():
    with pytest.raises(LinAlgError, match="depends on those before it"):
        tg.grad(lambda a: np.sum(np.linalg.qr(a).Q))(np.ones((3, 2)))


@pytest.mark.parametrize("ord", [None, 1, 2, 3, 0.5, np.inf])
def test_the_gradient_of_a_vector_norm_is_0_at_0(ord):
    x = np.array([[0.0, 0], [0, -2]])
    gradient = tg.grad(lambda x: np.sum(np.linalg.norm(x, ord, axis=1)))(x)
    assert_allclose(gradient, [[0, 0], [0, -1]])


@pytest.mark.parametrize("ord", ["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf])
def test_the_gradient_of_a_matrix_norm_is_0_at_0(ord):
    assert not tg.grad(np.linalg.norm)(np.zeros((2, 3)), ord).any()
