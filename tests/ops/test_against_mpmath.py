"""Derivatives at badly scaled points, against differences taken with hundreds of digits."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tinygrad_lc import nn, ops

DTYPES = [np.float32, np.float64]


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(400), np.errstate(all="ignore"):
        yield


def exact(x):
    return np.vectorize(lambda entry: mp.mpf(float(entry)), otypes=[object])(x)


def slopes(f, x):
    """The gradient of a function of an array of mpmath's numbers."""
    found = np.empty(x.shape, object)
    for index in np.ndindex(x.shape):
        step = np.zeros(x.shape, object)
        step[index] = h = (abs(x[index]) or mp.mpf(1e-100)) * mp.mpf(10) ** -40
        found[index] = (f(x + step) - f(x - step)) / (2 * h)
    return found


def is_representable(value, dtype):
    limits = np.finfo(dtype)
    return (
        isinstance(value, mp.mpf)
        and float(limits.tiny) * 100 < abs(value) < float(limits.max) / 100
    )


def points(dtype):
    reach = 30 if dtype is np.float32 else 200
    near_one = [1 - 8 * np.finfo(dtype).eps, 1 + 8 * np.finfo(dtype).eps]
    sizes = [
        1.3 * 10.0**-reach,
        1.3e-12,
        1.3e-4,
        0.7,
        9.3,
        25.3,
        70.3,
        1.3e5,
        1.3e12,
        1.3 * 10.0**reach,
    ]
    return [dtype(sign * size) for size in [*sizes, *near_one] for sign in (1, -1)]


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


INVERSES = ["arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"]
# Ours, mpmath's, and the largest size of argument that mpmath takes in good time.
UNARY = {
    **{
        name: (getattr(np, name), getattr(mp, name.replace("arc", "a")), 1e300)
        for name in ["sqrt", "log", "log10", "log1p", *INVERSES]
    },
    **{
        name: (getattr(np, name), getattr(mp, name), 1e13)
        for name in ["exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
    },
    **{name: (getattr(sp, name), getattr(mp, name), 30) for name in ["erf", "erfc"]},
    # Beside a negative pole, SciPy's digamma is only as good as the last digit of its argument.
    "gamma": (lambda x: sp.gamma(abs(x)), lambda x: mp.gamma(abs(x)), 30),
    "cbrt": (np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), 1e300),
    "reciprocal": (np.reciprocal, lambda x: 1 / x, 1e300),
    "power": (lambda x: x**-1.25, lambda x: x**-1.25, 1e300),
    "sinc": (np.sinc, mp.sincpi, 1e6),
    "sigmoid": (sp.expit, sigmoid, 100),
    "log_sigmoid": (sp.log_expit, lambda x: mp.log(sigmoid(x)), 100),
    "logit": (sp.logit, lambda x: mp.log(x / (1 - x)), 1),
    "ndtr": (sp.ndtr, mp.ncdf, 30),
    "log_ndtr": (sp.log_ndtr, lambda x: mp.log(mp.ncdf(x)), 30),
    "erfcx": (sp.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), 1e13),
    "i0": (np.i0, lambda x: mp.besseli(0, x), 100),
}


def digits(dtype):
    return 2000 * float(np.finfo(dtype).eps)  # exp(-x * x) at 25 is 1,250 times as unsure as x


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_one_number(name, dtype):
    ours, theirs, largest = UNARY[name]
    found, wanted = {}, {}
    for x in points(dtype):
        if abs(x) <= largest and is_representable(theirs(mp.mpf(float(x))), dtype):
            slope = slopes(lambda v: theirs(v[0]), exact([x]))[0]
            if is_representable(slope, dtype):
                found[float(x)], wanted[float(x)] = float(tg.grad(ours)(x)), float(slope)
    assert len(wanted) > 2
    assert found == pytest.approx(wanted, rel=digits(dtype), abs=0)


BINARY = {
    "divide": (np.divide, lambda a, b: a / b),
    "hypot": (np.hypot, mp.hypot),
    "arctan2": (np.arctan2, mp.atan2),
    "xlogy": (sp.xlogy, lambda a, b: a * mp.log(b)),
    "rel_entr": (sp.rel_entr, lambda a, b: a * mp.log(a / b)),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", BINARY)
def test_a_function_of_two_numbers(name, dtype):
    ours, theirs = BINARY[name]
    found, wanted = {}, {}
    for pair in itertools.product(points(dtype)[:20:6], repeat=2):
        if is_representable(theirs(*exact(pair)), dtype):
            gradient = tg.grad(ours, (0, 1))(*pair)
            for k, slope in enumerate(slopes(lambda v: theirs(*v), exact(pair))):
                if is_representable(slope, dtype):
                    found[pair, k], wanted[pair, k] = float(gradient[k]), float(slope)
    assert len(wanted) > 2
    assert found == pytest.approx(wanted, rel=digits(dtype), abs=0)


def variance(x):
    return sum((x - sum(x) / len(x)) ** 2) / len(x)


def p_norm(p):
    return lambda x: np.linalg.norm(x, p), lambda x: sum(abs(x) ** mp.mpf(p)) ** (1 / mp.mpf(p))


def standardized(x, eps):
    return (x - sum(x) / len(x)) / mp.sqrt(variance(x) + eps)


def layer_norm(x):
    return nn.LayerNorm(4, elementwise_affine=False)(x)[1]


def batch_norm(x):
    return nn.BatchNorm1d(1, eps=0, affine=False)(x[:, None])[1, 0]


OF_A_VECTOR = {
    **{f"norm {p}": p_norm(p) for p in (2, 3, 20, 0.5, -3)},
    "std": (np.std, lambda x: mp.sqrt(variance(x))),
    "nanstd": (np.nanstd, lambda x: mp.sqrt(variance(x))),
    "unit vector": (lambda x: (x / np.linalg.norm(x))[0], lambda x: x[0] / mp.sqrt(sum(x * x))),
    "layer norm": (layer_norm, lambda x: standardized(x, 1e-5)[1]),
    "batch norm": (batch_norm, lambda x: standardized(x, 0)[1]),
    "correlation": (
        lambda x: np.corrcoef(x, [1, 0, 0, 0])[0, 1],
        lambda x: standardized(x, 0)[0] / mp.sqrt(3),
    ),
}


def vectors(dtype):
    x, reach = np.array([1, -2, 4, 7.25]), 1e30 if dtype is np.float32 else 1e170
    return {"tiny": x / reach, "huge": x * reach, "offset": x + 0.3 / np.finfo(dtype).eps}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["tiny", "huge", "offset"])
@pytest.mark.parametrize("name", OF_A_VECTOR)
def test_a_function_of_a_vector(name, kind, dtype):
    (ours, theirs), x = OF_A_VECTOR[name], vectors(dtype)[kind].astype(dtype)
    value, gradient = tg.value_and_grad(ours)(x)
    assert_allclose(value, float(theirs(exact(x))), rtol=digits(dtype) / 20)
    wanted = slopes(theirs, exact(x)).astype(float)
    assert_allclose(gradient, wanted, rtol=0, atol=digits(dtype) / 20 * np.abs(wanted).max())


@pytest.mark.parametrize("name", ["norm 2", "norm 20", "std"])
def test_compiled_code_is_right_beyond_the_scale_that_it_was_traced_at(name):
    gradient = tg.compile(tg.grad(OF_A_VECTOR[name][0]))
    x = np.float32([1, -2, 4, 7])
    for scale in (1e-30, 1e30):
        assert_allclose(gradient(x), gradient(x * scale), rtol=1e-4)


def determinant(a):
    """By the definition, as mpmath's own takes a badly scaled matrix for a singular one."""
    return sum(
        (-1) ** sum(i > j for i, j in itertools.combinations(order, 2))
        * math.prod(a[range(len(a)), order])
        for order in itertools.permutations(range(len(a)))
    )


def matrices():
    rng = np.random.default_rng(0)
    whole = rng.integers(1, 9, (4, 4)).astype(float)
    singular = np.vstack([whole[:3], whole[0] + whole[1]])
    rows, columns = 2.0 ** np.array([[-90], [3], [70], [20]]), 2.0 ** np.array([50, -60, 0, 25])
    kinds = {"dense": whole, "singular": singular, "triangular": np.triu(whole)}
    scales = {"rows": rows, "columns": columns, "both": rows * columns}
    return {f"{k} {s}": (kinds[k], scales[s]) for k in kinds for s in scales}


MATRICES = matrices()


@pytest.mark.parametrize("name", MATRICES)
def test_det_and_its_second_derivative(name):
    a, scale = MATRICES[name]
    direction = np.arange(16.0).reshape(4, 4) % 3

    def gradient_at(a):
        return slopes(lambda a: determinant(a * scale), a)

    def det(a):
        return np.linalg.det(a * scale)

    wanted = gradient_at(exact(a)).astype(float)
    assert_allclose(tg.grad(det)(a), wanted, rtol=0, atol=1e-11 * np.abs(wanted).max())
    step = exact(direction) * 1e-20
    wanted = ((gradient_at(exact(a) + step) - gradient_at(exact(a) - step)) / 2e-20).astype(float)
    found = tg.hvp(det, (a,), (direction,))
    assert_allclose(found, wanted, rtol=0, atol=1e-11 * np.abs(wanted).max())


def test_det_of_powers_of_large_numbers():
    x = np.array([1990.0, 1993, 2004, 2011, 2024])
    wanted = slopes(lambda x: determinant(x[:, None] ** np.arange(5)), exact(x)).astype(float)
    found = tg.grad(lambda x: np.linalg.det(np.vander(x, increasing=True)))(x)
    assert_allclose(found, wanted, rtol=1e-4)


def test_det_of_a_large_singular_matrix_is_0_but_its_gradient_is_not():
    a = np.eye(60) + np.eye(60, k=1)
    a[-1], a[0], a[1] = 0, a[0] * 1e200, a[1] * 1e-200
    wanted = np.zeros(a.shape)
    wanted[-1] = (-1.0) ** np.arange(1, 61)
    assert_allclose(tg.grad(np.linalg.det)(a), wanted, atol=1e-12)


def inverse(a):
    """By cofactors."""
    return slopes(determinant, a).T / determinant(a)


@pytest.mark.parametrize("name", [name for name in MATRICES if "singular" not in name])
def test_the_gradient_of_a_log_determinant_and_of_a_solution(name):
    a, scale = MATRICES[name]
    wanted = inverse(exact(a)).T.astype(float)
    found = tg.grad(lambda a: np.linalg.slogdet(a * scale).logabsdet)(a)
    assert_allclose(found, wanted, rtol=0, atol=1e-11 * np.abs(wanted).max())

    # The right side is the first column as it stands, so the solution is (1, 0, 0, 0).
    found = tg.grad(lambda m: np.linalg.solve(m * scale, (a * scale)[:, 0])[0])(a)
    assert_allclose(found, -wanted * [1, 0, 0, 0], rtol=0, atol=1e-11 * np.abs(wanted).max())


@pytest.mark.parametrize("is_exact_fit", [False, True])
@pytest.mark.parametrize("shape", [(3, 3), (4, 3), (3, 4)])
@pytest.mark.parametrize(
    "solver", [lambda a, b: np.linalg.pinv(a) @ b, lambda a, b: np.linalg.lstsq(a, b)[0]]
)
def test_two_derivatives_of_an_ill_conditioned_pseudo_inverse(solver, shape, is_exact_fit):
    rng = np.random.default_rng(1)
    u, _, vh = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    a, b = u * [1, 0.3, 1e-9] @ vh, rng.normal(size=shape[0])
    direction = rng.normal(size=shape)
    if is_exact_fit:
        b = a @ rng.normal(size=shape[1])

    def theirs(a):
        a = mp.matrix(a.tolist())
        p = (a.T * a) ** -1 * a.T if a.rows >= a.cols else a.T * (a * a.T) ** -1
        return sum(p * mp.matrix(b.tolist()))

    def ours(a):
        return np.sum(solver(a, b))

    wanted = slopes(theirs, exact(a)).astype(float)
    assert_allclose(tg.grad(ours)(a), wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())
    step = exact(direction) * 1e-30
    change = slopes(theirs, exact(a) + step) - slopes(theirs, exact(a) - step)
    wanted = (change / 2e-30).astype(float)
    found = tg.hvp(ours, (a,), (direction,))
    assert_allclose(found, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_scores_on_a_large_offset(name, dtype):
    theirs = {
        "softmax": lambda x: 1 / sum(map(mp.exp, x - x[0])),
        "log_softmax": lambda x: -mp.log(sum(map(mp.exp, x - x[0]))),
        "logsumexp": lambda x: mp.log(sum(map(mp.exp, x))),
    }[name]
    x = vectors(dtype)["offset"].astype(dtype)
    found = tg.grad(lambda x: getattr(ops, name)(x).ravel()[0])(x)
    assert_allclose(found, slopes(theirs, exact(x)).astype(float), rtol=digits(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("product", [np.prod, lambda x: np.cumprod(x)[-1]])
def test_a_product_whose_last_factors_alone_are_out_of_range(product, sign, dtype):
    powers = np.array([20, 5, -22, -22]) * (sign if dtype is np.float32 else 8 * sign)
    x = (10.0**powers).astype(dtype)
    wanted = slopes(math.prod, exact(x))
    in_range = [is_representable(slope, dtype) for slope in wanted]  # all but the first
    assert sum(in_range) == 3
    found = tg.grad(product)(x)
    assert_allclose(found[in_range], wanted[in_range].astype(float), rtol=digits(dtype))


@pytest.mark.parametrize("scale", [1e-170, 1e170])
@pytest.mark.parametrize("shape", [(4, 3), (3, 4)])
def test_a_pseudo_inverse_whose_square_is_out_of_range(shape, scale):
    def f(a, scale):
        b = np.arange(len(a)) * scale
        return np.sum(np.linalg.pinv(a * scale) @ b + np.linalg.lstsq(a * scale, b)[0])

    a = np.random.default_rng(2).normal(size=shape)
    assert_allclose(tg.grad(f)(a, scale), tg.grad(f)(a, 1.0), rtol=1e-10)
