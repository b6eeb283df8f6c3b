"""What the generic cases of scipy.linalg and scipy.signal leave out: size, stacks and bad input."""

import numpy as np
import pytest
import scipy.linalg
import scipy.signal

import tinygrad_lc as tg
from tinygrad_lc.scipy import linalg, signal

rng = np.random.default_rng(0)


def tracked(x):
    return tg.tensor(np.array(x, float), requires_grad=True)


@pytest.mark.parametrize("lower", [False, True])
def test_a_large_triangle_is_solved_in_halves(lower):
    a, b = rng.normal(size=(2, 131, 131)) + 20 * np.eye(131), rng.normal(size=(131, 3))
    unused = np.tri(131, k=-1, dtype=bool)
    a[:, unused.T if lower else unused] = np.nan
    x = linalg.solve_triangular(tracked(a), b, lower=lower, check_finite=False)
    expected = [scipy.linalg.solve_triangular(m, b, lower=lower, check_finite=False) for m in a]
    np.testing.assert_allclose(x.numpy(), expected, atol=1e-15)


def test_a_badly_scaled_triangle_keeps_its_small_entries():
    a, b = np.array([[1.0, 0], [1e20, 1]]), np.array([1e-20, 3])
    assert linalg.solve_triangular(tracked(a), b, lower=True).numpy().tolist() == [1e-20, 2]


def test_the_gradient_of_a_large_log_determinant_is_the_inverse():
    root = rng.normal(size=(201, 201))
    a = root @ root.T + np.eye(201)
    gradient = tg.grad(lambda a: np.sum(np.log(np.diag(linalg.cholesky((a + a.T) / 2)))))(a)
    np.testing.assert_allclose(gradient, np.linalg.inv(a) / 2, atol=1e-12)


@pytest.mark.parametrize("lower", [False, True])
def test_a_large_factor_times_its_transpose_has_the_gradient_of_the_matrix(lower):
    root, weights = rng.normal(size=(2, 2, 201, 201))

    def weighted(a):
        factor = linalg.cholesky((a + a.mT) / 2, lower)
        return np.sum(weights * (factor @ factor.mT if lower else factor.mT @ factor))

    gradient = tg.grad(weighted)(root @ root.mT + np.eye(201))
    np.testing.assert_allclose(gradient, (weights + weights.mT) / 2, atol=1e-10)


@pytest.mark.parametrize("assume_a", ["tridiagonal", "banded"])
@pytest.mark.parametrize("transposed", [False, True])
def test_banded_systems_have_scipys_values(assume_a, transposed):
    a, b = rng.normal(size=(5, 5)) + 4 * np.eye(5), rng.normal(size=5)
    x = linalg.solve(tracked(a), b, assume_a=assume_a, transposed=transposed)
    expected = scipy.linalg.solve(a, b, assume_a=assume_a, transposed=transposed)
    np.testing.assert_allclose(x.numpy(), expected)


def test_a_matrix_that_happens_to_be_diagonal_has_a_full_gradient():
    tg.gradcheck(linalg.solve, np.diag([1.0, 2.0]), np.ones(2))


def test_a_plain_factor_solves_for_a_tracked_stack():
    factor = linalg.cho_factor(np.array([[[2.0, 1], [1, 2]]] * 3))
    np.testing.assert_allclose(linalg.cho_solve(factor, tracked([3, 3])).numpy(), np.ones((3, 2)))


def test_plain_calls_are_scipys_even_when_complex():
    assert linalg.sqrtm(-np.eye(1)) == 1j
    assert linalg.expm is scipy.linalg.expm and signal.lfilter is scipy.signal.lfilter


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: linalg.solve_triangular(a * 0, np.ones(2)), "Singular"),
        (lambda a: linalg.solve_triangular(a, np.ones(3)), "as many rows"),
        (lambda a: linalg.solve_triangular(a, np.ones(2), trans="X"), "trans must"),
        (lambda a: linalg.solve(a, [1, np.nan]), "infs or NaNs"),
        (lambda a: linalg.solve(a, np.ones(2), assume_a="round"), "not a recognized"),
        (lambda a: linalg.solve(-a, np.ones(2), assume_a="pos"), "positive definite"),
        (lambda a: linalg.cholesky(a[:1]), "square"),
        (lambda a: linalg.sqrtm(-a), "complex"),
        (lambda a: linalg.sqrtm(a, disp=False), "disp="),
        (lambda a: signal.convolve(a, np.ones(2)), "dimensionality"),
        (lambda a: signal.convolve(a, np.ones((1, 3)), "valid"), "at least as large"),
    ],
)
def test_bad_input_is_an_error_that_names_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(tracked(np.eye(2)))


@pytest.mark.filterwarnings("ignore:Matrix is singular")
def test_the_root_of_a_singular_matrix_has_no_gradient():
    with pytest.raises(np.linalg.LinAlgError, match="infinite slope"):
        tg.grad(lambda a: np.sum(linalg.sqrtm(a)))(np.diag([1.0, 0.0]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("assume_a", [None, "gen", "sym", "pos"])
@pytest.mark.parametrize("stack", [(), (2,)])
def test_solve_warns_of_a_poorly_conditioned_matrix(assume_a, stack):
    poor = np.broadcast_to([[1, 1e-10], [1e-10, 1e-18]], (*stack, 2, 2))
    for solve, a in [(scipy.linalg.solve, poor), (linalg.solve, tracked(poor))]:
        with pytest.warns(scipy.linalg.LinAlgWarning):
            solve(a, np.ones(2), assume_a=assume_a)
        solve(a + np.eye(2), np.ones(2), assume_a=assume_a)
