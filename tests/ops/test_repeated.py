"""At repeated eigenvalues and singular values, a gradient is right or an error."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import tinygrad_lc as tg

rng = np.random.default_rng(0)
WEIGHTS = rng.normal(size=(3, 3))
ROTATION = np.linalg.qr(rng.normal(size=(3, 3))).Q


def with_spectrum(*values):
    return (ROTATION * values) @ ROTATION.T


def through_eigh(a, f):
    w, v = np.linalg.eigh(a)
    return (v * f(w)) @ v.T


def through_svd(a, f):
    u, s, vh = np.linalg.svd(a)
    return (u * f(s)) @ vh


def through_two_calls(a, f):
    v = np.linalg.eigh(a).eigenvectors
    return v @ np.diag(f(np.linalg.eigvalsh(a))) @ v.T


@pytest.mark.parametrize("through", [through_eigh, through_svd, through_two_calls])
@pytest.mark.parametrize("f", [np.sqrt, np.log, np.exp])
@pytest.mark.parametrize("reduce", [np.sum, lambda m: m[0, 1], lambda m: np.sum(m * WEIGHTS)])
@pytest.mark.parametrize("a", [np.eye(3), with_spectrum(1, 1, 2), with_spectrum(1, 1 + 1e-13, 2)])
def test_a_function_of_a_matrix_is_refused(through, f, reduce, a):
    # For log(I)[0, 1], every upstream that reaches the rule is 0, yet the gradient is not.
    with pytest.raises(LinAlgError, match="repeated"):
        tg.grad(lambda a: reduce(through(a, f)))(a)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("through", [through_eigh, through_svd])
@pytest.mark.parametrize("order", [1, 2])
def test_as_a_gap_closes_derivatives_are_accurate_and_then_refused(through, order, dtype):
    def derivative(f, a):
        def total(a):
            return np.sum(f((a + a.T) / 2) * WEIGHTS.astype(a.dtype))

        return (tg.grad if order == 1 else tg.hessian)(total)(a)

    outcomes = []
    for gap in 10.0 ** -np.arange(17):
        a = with_spectrum(1, 1 + gap, 3).astype(dtype)
        try:
            got = derivative(lambda a: through(a, lambda w: w**3), a)
        except LinAlgError:
            outcomes.append("refused")
            continue
        expected = derivative(lambda a: a @ a @ a, a)
        assert_allclose(got, expected, atol=np.finfo(dtype).eps ** (1 / 3) * np.abs(expected).max())
        outcomes.append("accurate")
    assert outcomes[0] == outcomes[1] == "accurate"
    assert outcomes[-1] == "refused"


def test_a_tiny_matrix_is_refused_only_if_the_result_blurs_its_eigenvalues():
    def gradient(f, a):
        return tg.grad(lambda a: np.sum(through_eigh(a, f) * WEIGHTS))(a)

    a = with_spectrum(1, 2, 3)
    assert_allclose(gradient(np.log, 1e-15 * a), 1e15 * gradient(np.log, a))
    for f in (np.exp, lambda w: np.log(1 + w)):
        with pytest.raises(LinAlgError, match="repeated"):
            gradient(f, 1e-17 * a)


def test_principal_components_of_data_with_a_null_space():
    def explained(x):
        w, v = np.linalg.eigh(x.T @ x)
        order = np.argsort(w)[::-1]
        return np.sum((x @ v[:, order][:, :2]) ** 4) + w[-1] / np.sum(w)

    tg.gradcheck(explained, rng.normal(size=(3, 7)))


def test_truncating_an_svd_with_repeated_zeros():
    def best_of_rank_one(a):
        u, s, vh = np.linalg.svd(a)
        return u[:, :1] * s[:1] @ vh[:1]

    a = np.outer(rng.normal(size=6), rng.normal(size=3))
    tg.gradcheck(best_of_rank_one, a)
    tg.gradcheck(best_of_rank_one, a.T)


def test_only_the_used_matrices_of_a_stack_count():
    stack = np.stack([np.eye(3), with_spectrum(1, 2, 3)])
    tg.gradcheck(lambda a: np.linalg.eigh(a).eigenvectors[1] ** 2, stack)
    with pytest.raises(LinAlgError):
        tg.grad(lambda a: np.sum(np.linalg.eigh(a).eigenvectors[0] ** 4))(stack)


SPECTRA = [
    np.linalg.eigvalsh,
    np.linalg.svdvals,
    lambda a: np.linalg.eigh(a).eigenvalues,
    lambda a: np.linalg.svd(a).S,
]


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("a", [np.eye(3), with_spectrum(1, 1, 1)])
def test_equal_values_may_be_treated_alike_but_not_told_apart(spectrum, a):
    assert_allclose(tg.grad(lambda a: np.sum(np.log(spectrum(a))))(a), np.eye(3), atol=1e-12)
    assert_allclose(tg.grad(lambda a: np.sum((spectrum(a) - 1) ** 2))(a), 0, atol=1e-12)
    with pytest.raises(LinAlgError, match="alike"):
        tg.grad(lambda a: spectrum(a)[-1])(a)
    with pytest.raises(LinAlgError):
        tg.jvp(spectrum, (a,), (WEIGHTS,))
    with pytest.raises(LinAlgError):
        tg.hessian(lambda a: np.sum(np.log(spectrum(a))))(a)


def test_a_zero_singular_value_is_a_kink():
    a = with_spectrum(0, 1, 2)
    assert_allclose(tg.grad(lambda a: np.sum(np.linalg.svdvals(a) ** 2))(a), 2 * a, atol=1e-12)
    with pytest.raises(LinAlgError, match="zero singular value"):
        tg.grad(lambda a: np.sum(np.linalg.svdvals(a)))(a)
    assert_allclose(tg.grad(np.linalg.norm)(a, "nuc"), with_spectrum(0, 1, 1), atol=1e-12)


def test_the_null_vector_of_a_tall_matrix_has_a_gradient_but_its_image_has_none():
    a = rng.normal(size=(5, 2)) @ rng.normal(size=(2, 3))
    tg.gradcheck(lambda a: np.linalg.svd(a).Vh[-1] ** 2, a)
    with pytest.raises(LinAlgError, match="zero singular value"):
        tg.grad(lambda a: np.linalg.svd(a).U[0, 2])(a)


def test_the_spectral_norm_splits_a_tie_evenly():
    assert_allclose(tg.grad(np.linalg.norm)(ROTATION, 2), ROTATION / 3)


def test_vectors_that_only_complete_a_basis_are_refused():
    a = rng.normal(size=(5, 2))
    with pytest.raises(LinAlgError, match="full_matrices=False"):
        tg.grad(lambda a: np.sum(np.linalg.svd(a).U))(a)
    with pytest.raises(LinAlgError, match="mode='reduced'"):
        tg.grad(lambda a: np.sum(np.linalg.qr(a, "complete").Q))(a)
    tg.gradcheck(lambda a: np.linalg.qr(a, "complete").Q[:, :2], a, order=2)


def test_a_refusal_leaves_no_gradient_behind():
    a = tg.tensor(np.eye(3), requires_grad=True)
    with pytest.raises(LinAlgError):
        (np.sum(through_eigh(a, np.log)) + np.sum(a)).backward()
    assert a.grad is None
