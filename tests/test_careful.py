"""Programs in which 0 meets inf, each against a twin that is the same function without that."""

import numpy as np
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tinygrad_lc.ops import log_softmax, logsumexp, relu, sigmoid, softmax
from tinygrad_lc.safety import careful

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
INF, NAN = np.inf, np.nan
norm = np.linalg.norm
RNG = np.random.default_rng(5)
POINTS, VALUES, SCORES = RNG.normal(size=(5, 3)), RNG.normal(size=(3, 3)), RNG.normal(size=(3, 3))
LIKELIHOODS = RNG.uniform(0.01, 2, (6, 3))
APART = ~np.eye(5, dtype=bool)
LEFT, RIGHT = np.nonzero(APART)
CAUSAL = np.where(np.tri(3), 0, -INF)
PADDED = np.array([[0, 0, -INF], [0, 0, -INF], [-INF, -INF, -INF]])
HOLED = np.array([[1, 2, 0.5], [NAN, 1, 3], [2, -1, 1]])
A = np.array([[2.0, 1], [0, 3], [1, -1]])
T = np.array([0, 0.5, 2])
LAYER_NORM = tg.nn.LayerNorm(3).requires_grad_(False)


def squares(x):
    return np.sum((x[:, None] - x) ** 2, -1)


def by_gram(x):
    lengths = np.sum(x * x, 1)
    return np.maximum(lengths[:, None] + lengths - 2 * x @ x.T, 0)


def apart(x):
    return np.sqrt(np.sum((x[LEFT] - x[RIGHT]) ** 2, -1))


def cosines(x):
    unit = x / norm(x, axis=1, keepdims=True)
    return np.clip(unit @ unit.T, -1, 1)


def matern32(r):
    return (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r)


def matern52(r):
    return (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)


def evidence(kernel):
    kernel = kernel + 0.1 * np.eye(5)
    return POINTS[:, 0] @ np.linalg.solve(kernel, POINTS[:, 0]) + np.linalg.slogdet(kernel)[1]


def causal_rows(s):
    return [softmax(s[i, : i + 1]) for i in range(3)]


def forward_algorithm(moves):
    state = np.log(LIKELIHOODS[0])
    for row in LIKELIHOODS[1:]:
        state = logsumexp(state[:, None] + np.log(moves), axis=0) + np.log(row)
    return logsumexp(state)


def forward_products(moves):
    state = LIKELIHOODS[0]
    for row in LIKELIHOODS[1:]:
        state = state @ moves * row
    return np.log(state.sum())


def standardized(x):
    return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)


# The program, its twin, and the point. Each is summed.
UNUSED = {
    "a guarded root": (
        lambda x: np.where(x > 0, np.sqrt(x), 0), lambda x: np.sqrt(x[2]), [-1, 0, 4]),
    "a guarded entropy": (
        lambda p: np.where(p > 0, p * np.log(p), 0), lambda p: p[1] * np.log(p[1]), [0, 0.3]),
    "a guarded quotient": (
        lambda x: np.where(T > 0, x / T, 0) ** 2, lambda x: (x[1:] / T[1:]) ** 2, [1, 2, 3]),
    "a weight of 0 on a root": (
        lambda x: T * np.sqrt(x), lambda x: T[1:] * np.sqrt(x[1:]), [0, 2, 3]),
    "the larger log": (lambda x: np.max(np.log(x)), lambda x: np.log(x[1]), [0, 2]),
    "sorted logs": (lambda x: np.sort(np.log(x))[1:], lambda x: np.log(x[::2]), [3, 0, 2]),
    "a clipped log": (lambda x: np.maximum(np.log(x), -9), lambda x: np.log(x[1]), [0, 2]),
    "padded attention": (
        lambda s: (softmax(s + PADDED) @ (VALUES * s))[:2] ** 2,
        lambda s: (softmax(s[:2, :2]) @ (VALUES * s)[:2]) ** 2, SCORES),
    "padded attention by einsum": (
        lambda s: np.einsum("ij,jk->ik", softmax(s + PADDED), s)[:2] ** 2,
        lambda s: (softmax(s[:2, :2]) @ s[:2]) ** 2, SCORES),
    "padded attention in a batch": (
        lambda s: np.nan_to_num(softmax(s + PADDED)[None] @ s[None]) ** 2,
        lambda s: (softmax(s[:2, :2]) @ s[:2]) ** 2, SCORES),
    "padded log-probabilities": (
        lambda s: log_softmax(s + PADDED)[:2, 0], lambda s: log_softmax(s[:2, :2])[:, 0], SCORES),
    "rows with missing data": (
        lambda w: np.nanmean(np.tanh(HOLED @ w) ** 2),
        lambda w: np.mean(np.tanh(HOLED[::2] @ w) ** 2), [0.1, 0.2, -0.3]),
    "a constant row that is left out": (
        lambda x: standardized(np.array([[1], [0], [1]]) * x)[::2] * T,
        lambda x: standardized(x[::2]) * T, SCORES),
    "layer norm of rows with missing data": (
        lambda w: LAYER_NORM(HOLED * w)[::2] * T,
        lambda w: LAYER_NORM(HOLED[::2] * w) * T, [0.1, 0.2, -0.3]),
    "a censored likelihood": (
        lambda p: np.log(np.diff(sp.ndtr((np.array([-INF, 1, INF]) - p[0]) / p[1]))),
        lambda p: sp.log_ndtr(np.array([1, -1]) * (1 - p[0]) / p[1]), [0.5, 2]),
    "a diagonal that is left out": (
        lambda x: (1 / np.sqrt(squares(x)))[APART], lambda x: 1 / apart(x), POINTS),
}  # fmt: skip
STILL = {
    "entropy of causal attention": (
        lambda s: sp.entr(softmax(s + CAUSAL)),
        lambda s: sum(np.sum(sp.entr(p)) for p in causal_rows(s)), SCORES),
    "xlogy of causal attention": (
        lambda s: sp.xlogy(softmax(s + CAUSAL), softmax(2 * s + CAUSAL)),
        lambda s: sum(p @ np.log(q)
                      for p, q in zip(causal_rows(s), causal_rows(2 * s), strict=True)),
        SCORES),
    "Hellinger affinity under a mask": (
        lambda s: np.sqrt(softmax(np.where(T > 0, s, -INF))),
        lambda s: np.sqrt(softmax(s[1:])), [1, 2, 0]),
    "entropy that underflows": (
        lambda s: sp.entr(softmax(s)), lambda s: sp.entr(softmax(s[:2])), [0, 1, -900]),
    "diffusion from time 0": (
        lambda d: np.sqrt(2 * d * T), lambda d: np.sqrt(2 * d * T[1:]), [1.5]),
    "a Hill curve from dose 0": (
        lambda p: 1 / (1 + (T / p[0]) ** p[1]),
        lambda p: 1 / (1 + (T[1:] / p[0]) ** p[1]), [2, 0.5]),
    "a Hill curve through logs": (
        lambda p: sigmoid(p[1] * np.log(T / p[0])),
        lambda p: sigmoid(p[1] * np.log(T[1:] / p[0])), [2, 0.5]),
    "a Gumbel tail": (lambda x: np.exp(-np.exp(x)), lambda x: np.exp(-np.exp(x[0])), [0.5, 800]),
    "distances": (lambda x: np.sqrt(squares(x)), apart, POINTS),
    "distances by norm": (
        lambda x: np.exp(-norm(x[:, None] - x, axis=-1)), lambda x: np.exp(-apart(x)), POINTS),
    "a Gaussian process": (
        lambda s: evidence(matern52(np.sqrt(squares(POINTS / s)))),
        lambda s: evidence(matern52(np.sqrt(squares(POINTS / s) + ~APART) * APART)), [1, 2, 0.7]),
    "a mixture with a part switched off": (
        lambda w: logsumexp(np.log(w * T) + np.log(LIKELIHOODS), axis=1),
        lambda w: np.log(LIKELIHOODS @ (w * T)), [0.2, 0.3, 0.5]),
}  # fmt: skip
LIMITS = {
    "a squared root": (lambda x: np.sqrt(np.sum(x**2)) ** 2, lambda x: x**2, [0, 0]),
    "a cubed cube root": (lambda x: np.exp(np.cbrt(x) ** 3), np.exp, [0, 2]),
    "a root times itself": (lambda x: np.sqrt(x) * np.sqrt(x), lambda x: x, [0, 2]),
    "the cosine of a root": (lambda x: np.cos(np.sqrt(x)), lambda x: x * x / 24 - x / 2, [0]),
    "Matern 3/2": (lambda x: matern32(np.sqrt(x @ x)), lambda x: -1.5 * x * x, [0, 0]),
    "Matern 5/2": (
        lambda x: matern52(np.sqrt(np.sum((x - 3) ** 2))), lambda x: -5 / 6 * (x - 3) ** 2, [3, 3]),
    "a narrow Matern": (
        lambda x: matern32(np.sqrt(x @ x) / 1e-3) / 1e6, lambda x: -1.5 * x * x, [0, 0]),
    "a mixture at a corner": (
        lambda w: logsumexp(np.log(w) + np.log(LIKELIHOODS), axis=1),
        lambda w: np.log(LIKELIHOODS @ w), [0, 1, 0]),
    "a zero-inflated count": (
        lambda p: np.logaddexp(np.log(p[0]), np.log1p(-p[0]) - p[1]),
        lambda p: np.log(p[0] + (1 - p[0]) * np.exp(-p[1])), [0, 2]),
    "a mixture at its upper bound": (
        lambda p: np.logaddexp(np.log(p), np.log(1 - p) + 1),
        lambda p: np.log(p + (1 - p) * np.e), [1]),
    "a chain with forbidden moves": (
        forward_algorithm, forward_products, [[0.5, 0.5, 0], [0, 0.75, 0.25], [0.5, 0, 0.5]]),
    "a prior of 0": (
        lambda w: softmax(np.log(w) + T) * T,
        lambda w: w * np.exp(T) * T / (w @ np.exp(T)), [1, 0, 2]),
    "a product through logs": (lambda x: np.exp(np.sum(np.log(x))), np.prod, [2, 0, 3]),
    "a squared angle": (
        lambda c: np.arccos(c) ** 2, lambda c: 2 * (1 - c) + (1 - c) ** 2 / 3, [1]),
}  # fmt: skip
KINKS = {
    "least squares at an exact fit": (
        lambda w: norm(A @ w - A @ [1, 2]) ** 2, lambda w: (A @ w - A @ [1, 2]) ** 2, [1, 2]),
    "ridge from 0": (
        lambda w: np.sum(np.exp(A @ w)) + norm(w) ** 2,
        lambda w: np.sum(np.exp(A @ w)) + w @ w, [0, 0]),
    "elastic net from 0": (lambda w: norm(w) ** 2 + norm(w, 1), lambda w: w * w, [0, 0]),
    "a squared abs": (lambda x: np.abs(x) ** 2, lambda x: x * x, [0, 1]),
    "a cubed abs": (lambda x: np.abs(x) ** 3, lambda x: x**3, [0, 1]),
    "a squared hypot": (lambda x: np.hypot(*x) ** 2, lambda x: x * x, [0, 0]),
    "a squared std": (lambda x: np.std(x) ** 2, np.var, [2, 2, 2]),
    "a Gaussian kernel by norm": (
        lambda x: np.exp(-norm(x - POINTS[:, :2] * APART[0, :, None], axis=1) ** 2),
        lambda x: np.exp(-np.sum((x - POINTS[:, :2] * APART[0, :, None]) ** 2, 1)), [0, 0]),
    "Matern by norm": (lambda x: matern32(norm(x)), lambda x: -1.5 * x * x, [0, 0]),
    "a Frobenius norm": (
        lambda x: norm(x - np.eye(2), "fro") ** 2, lambda x: (x - np.eye(2)) ** 2, np.eye(2)),
    "the stable logistic loss": (
        lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))),
        lambda x: np.log1p(np.exp(x)), [0, 1]),
    "Huber's loss": (
        lambda x: np.where(abs(x) < 1, abs(x) ** 2 / 2, abs(x) - 0.5),
        lambda x: x[0] ** 2 / 2 + x[1], [0, 3]),
    "a lasso": (lambda w: (w - 1) ** 2 + 0.1 * abs(w), lambda w: (w - 1) ** 2, [0, 0]),
    "a group lasso": (lambda w: (w @ w - w[0]) + 2 * norm(w), lambda w: w @ w - w[0], [0, 0]),
}  # fmt: skip
PROGRAMS = UNUSED | STILL | LIMITS | KINKS


def program(name, dtype=float):
    f, twin, point = PROGRAMS[name]
    return lambda x: np.sum(f(x)), lambda x: np.sum(twin(x)), np.array(point, dtype)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 1e-4)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients(name, dtype, tolerance):
    f, twin, x = program(name, dtype)
    expected, tracked = tg.grad(twin)(x), tg.tensor(x, requires_grad=True)
    f(tracked).backward()
    for found in (tg.grad(f)(x), tracked.grad):
        assert_allclose(found, expected, tolerance, tolerance, strict=True)
    direction = np.linspace(1, 2, x.size).reshape(x.shape)
    slope = tg.jvp(f, (x,), (direction,))[1]
    assert_allclose(slope, np.sum(expected * direction), 10 * tolerance, 10 * tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-6), (np.float32, 1e-3)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_second_derivatives(name, dtype, tolerance):
    f, twin, x = program(name, dtype)
    direction = np.linspace(1, 2, x.size).reshape(x.shape)
    expected = tg.hvp(twin, (x,), (direction,))
    assert_allclose(tg.hvp(f, (x,), (direction,)), expected, tolerance, tolerance)
    assert_allclose(tg.jvp(tg.grad(f), (x,), (direction,))[1], expected, tolerance, tolerance)
    if x.size < 4:
        assert_allclose(tg.hessian(f)(x), tg.hessian(twin)(x), tolerance, tolerance)


@pytest.mark.parametrize(
    "name",
    ["a guarded root", "distances", "a product through logs", "a squared abs", "a squared std"],
)
@pytest.mark.parametrize("traced_at", [0, 0.25])
def test_compiled_code_agrees(name, traced_at):
    f, twin, x = program(name)

    def derivatives(f):
        return lambda x: (tg.grad(f)(x), tg.hvp(f, (x,), (np.ones(x.shape),)))

    for which in range(2):
        compiled = tg.compile(lambda x, which=which: derivatives(f)(x)[which])
        compiled(x + traced_at)
        assert_allclose(compiled(x), derivatives(twin)(x)[which], 1e-6, 1e-6)


@pytest.mark.parametrize("name", ["a mixture at a corner", "distances", "padded attention"])
def test_the_stepper_agrees(name):
    f, twin, x = program(name)
    tracked = tg.tensor(x, requires_grad=True, name="x")
    assert_allclose(tg.explain(f(tracked)).variable("x").grad, tg.grad(twin)(x), 1e-7, 1e-7)


def test_a_third_derivative_through_a_kink():
    third = tg.grad(tg.grad(tg.grad(lambda x: abs(x) ** 2 * np.exp(x))))
    assert_allclose(third(0.0), 6, 1e-6)


@pytest.mark.parametrize(
    ("f", "twin"),
    [
        (lambda x: np.sqrt(by_gram(x)), apart),
        (lambda x: np.arccos(cosines(x)), lambda x: np.arccos(cosines(x)[APART])),
    ],
)
def test_rounding_is_not_taken_for_movement(f, twin):
    x = np.array([[1.0, 0, 0], [0, 2, 0], [3, 4, 0], [0, 0, -4], [0, -3, 4]])
    assert_allclose(tg.grad(lambda x: f(x).sum())(x), tg.grad(lambda x: twin(x).sum())(x), 0, 1e-7)


@pytest.mark.parametrize(
    ("derivative", "f", "point", "op"),
    [
        (tg.grad, lambda x: np.sqrt(x @ x), [0, 0], "matmul|contract|multiply"),
        (tg.grad, lambda x: np.sqrt(x[0]) * np.sqrt(x[1]), [0, 0], "sqrt"),
        (tg.grad, lambda x: np.sqrt(1 - np.cos(x[0])), [0], "cos"),
        (tg.grad, lambda x: np.cbrt(x[0]) ** 2, [0], "cbrt"),
        (tg.grad, lambda x: np.exp(np.log(x[0]) / 2), [0], "log"),
        (tg.hessian, lambda x: np.exp(-norm(x)), [0, 0], "norm"),
        (tg.hessian, lambda x: norm(x, 1) ** 2, [0, 1, 0], "absolute"),
        (tg.hessian, lambda x: norm(x, 3) ** 2, [0, 0], "norm"),
        (tg.hessian, lambda x: x[0] * abs(x[0]), [0], "absolute"),
    ],
)
def test_no_derivative_is_an_error_that_names_the_op_and_the_line(derivative, f, point, op):
    with pytest.raises(FloatingPointError, match=rf"({op}) was called at .*test_careful\.py"):
        derivative(f)(np.array(point, float))


@pytest.mark.parametrize(
    ("names", "too_costly"),
    [(["a guarded root", "padded attention"], "Nearby"), (STILL, "find_limits")],
)
def test_no_more_is_done_than_is_needed(names, too_costly, monkeypatch):
    monkeypatch.delattr(careful, too_costly)
    for name in names:
        f, _, x = program(name)
        assert np.isfinite(tg.grad(f)(x)).all()


def test_relu_keeps_its_convention_beside_a_limit():
    gradient = tg.grad(lambda x: np.exp(np.log(x[0])) + relu(x[1]) + abs(x[2]))(np.zeros(3))
    assert_allclose(gradient, [1, 0, 0])


@pytest.mark.parametrize("width", [1e-12, 1e-8, 1e-5, 1e3])
def test_steps_fit_a_narrow_peak(width):
    found = tg.hessian(lambda x: np.exp(-((norm(x) / width) ** 2)))(np.zeros(2))
    assert_allclose(found * width**2, -2 * np.eye(2), 1e-6, 1e-6)


@pytest.mark.parametrize("lead", [-200, 20, 40, 200])
def test_a_weight_of_0_on_a_part_that_fits_far_better_or_worse(lead):
    found = tg.grad(lambda w: logsumexp(np.log(w) + np.array([0, lead])))(np.array([1.0, 0]))
    assert_allclose(found, [1, np.exp(lead)], 1e-6)


def test_a_step_that_rounding_swallows_is_not_taken_for_stillness():
    with pytest.raises(FloatingPointError, match="arccos was called"):
        tg.grad(lambda x: np.arccos(1 - 1e-20 * x) ** 2)(0.0)
    slope = tg.grad(lambda x: np.arccos(1 - 1e-6 * x) ** 2)(np.float32(0))
    assert_allclose(slope, 2e-6, 1e-5)


def test_the_stepper_does_not_blame_a_rule_for_a_limit():
    trace = tg.explain(lambda w: np.exp(np.log(w)).sum(), np.array([0.0, 1]))
    assert "its gradient is a limit" in str(trace.why("w", 0))
