from typing import NamedTuple

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lc as tg
from tinygrad_lc.transforms import jacobians
from tinygrad_lc.transforms.run import Run
from tinygrad_lc.trees import leaves

X, V = np.array([0.5, -1.0, 2.0, 0.25]), np.array([1.0, 2.0, -1.0, 3.0])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def every_transform():
    return [
        tg.grad(rosenbrock)(X),
        tg.vjp(rosenbrock, X)[1](1.0)[0],
        tg.jvp(rosenbrock, (X,), (V,))[1],
        tg.hessian(rosenbrock)(X),
        tg.hvp(rosenbrock, (X,), (V,)),
        tg.jvp(tg.grad(rosenbrock), (X,), (V,))[1],
        tg.grad(lambda x: tg.jvp(rosenbrock, (x,), (V,))[1])(X),
    ]


@pytest.mark.parametrize("results", [every_transform, tg.no_grad()(every_transform)])
def test_each_transform_matches_scipys_formulas_and_returns_plain_arrays(results):
    slope, curvature = scipy.optimize.rosen_der(X), scipy.optimize.rosen_hess(X)
    expected = [slope, slope, slope @ V, curvature, *[curvature @ V] * 3]
    for found, right in zip(results(), expected, strict=True):
        assert type(found) is np.ndarray
        assert_allclose(found, right)


def test_any_order():
    f, derivatives = (lambda x: x**4), []
    for _ in range(6):
        f = tg.grad(f)
        derivatives.append(f(2))
    assert derivatives == [32, 48, 48, 24, 0, 0]


def test_nested_transforms_keep_their_levels_apart():
    assert tg.grad(lambda x: x * tg.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert tg.grad(lambda x: x * tg.grad(lambda y: x * y)(x))(3.0) == 6
    assert tg.grad(lambda x: tg.value_and_grad(lambda y: x * y * y)(x)[0])(2.0) == 12
    assert tg.jvp(lambda x: x * tg.jvp(lambda y: x * y, (x,), (x,))[1], (2.0,), (1.0,))[1] == 12


def test_a_pullback_is_differentiable_in_its_cotangent():
    _, pullback = tg.vjp(lambda x: x * x, X)
    assert_array_equal(tg.jacobian(lambda u: pullback(u)[0])(V), np.diag(2 * X))


class Layer(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray | None


def test_nested_arguments_come_back_in_the_same_structure():
    def f(params, scale, *, shift):
        value = scale * np.sum(params["layers"][0].weight ** 2) + shift
        return value, {"kept": scale * 2, "n": "a"}

    params = {"layers": [Layer(np.float32([1, 2]), None)], "unused": (1, 2.0)}
    (value, aux), (found, by_scale) = tg.value_and_grad(f, (0, -1), True)(params, 3, shift=1)
    assert (value, aux, by_scale, found["unused"]) == (16, {"kept": 6, "n": "a"}, 5, (0, 0))
    assert not isinstance(aux["kept"], tg.Tensor) and found["layers"][0].bias is None
    assert_array_equal(found["layers"][0].weight, np.float32([6, 12]), strict=True)


def test_jacobian_and_hessian_nest_outputs_first():
    found = tg.jacobian(lambda a, b: {"out": a * b, "none": a[:0]}, (0, 1))(X, 2.0)
    assert_array_equal(found["out"][0], 2 * np.eye(4))
    assert_array_equal(found["out"][1], X)
    assert found["none"][0].shape == (0, 4)
    assert tg.hessian(lambda a, b: a * a * b, (0, 1))(2.0, 3.0) == ((6, 4), (4, 0))


def test_a_gradient_penalty_is_a_tensor_and_touches_no_grad():
    W = tg.tensor([1.0, 2.0], requires_grad=True)
    slope = tg.grad(lambda x: np.sum(W * x * x))(np.array([3.0, 4.0]))
    assert W.grad is None
    np.sum(slope * slope).backward()
    assert_array_equal(W.grad, [72, 256])
    with tg.no_grad():
        assert type(tg.grad(lambda x: np.sum(W * x))(np.ones(2))) is np.ndarray


def test_a_transform_leaves_the_outer_graph_usable():
    W = tg.tensor(2.0, requires_grad=True)
    hidden = W * W
    (tg.grad(lambda h: h * h)(hidden) + hidden).backward()
    assert (W.grad, hidden.grad) == (12, 3)


def test_a_function_may_write_to_its_argument_and_results_are_the_callers():
    def f(x):
        x[0] = 0
        x *= x
        return np.sum(x)

    x = X.copy()
    assert_array_equal(tg.grad(f)(x), [0, -2, 4, 0.5])
    assert_array_equal(x, X)
    value, pullback = tg.vjp(lambda x: 2.0**x, x)
    value[:] = x[:] = 0
    assert_allclose(pullback(np.ones(4))[0], np.log(2) * 2**X)


def test_a_tensor_left_over_from_an_earlier_call_is_a_constant():
    kept = []

    def f(x):
        kept.append(x * 2)
        return kept[0] * x

    assert tg.grad(f)(1.0) == 4
    assert tg.grad(f)(5.0) == 2


def test_scipy_minimises_nested_parameters():
    start, unflatten = tg.flatten({"head": np.zeros(2), "tail": [0, np.zeros((1, 1))]})

    def f(vector):
        params = unflatten(vector)
        return rosenbrock(tg.flatten(params)[0])

    result = scipy.optimize.minimize(tg.value_and_grad(f), start, jac=True)
    assert_allclose(unflatten(result.x)["tail"][1], [[1]], atol=1e-5)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tg.grad(lambda x: x)(X), "scalar.*jacobian"),
        (lambda: tg.grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: tg.grad(lambda x: None)(1.0), "scalar"),
        (lambda: tg.grad(lambda x: x, has_aux=True)(1.0), "pair"),
        (lambda: tg.grad(np.sum, 1)(X), "argnums=1"),
        (lambda: tg.grad(np.sum, (0, -1))(X), "twice"),
        (lambda: tg.grad(np.sum)("text"), "real numbers"),
        (lambda: tg.jvp(np.sum, X, V), "tuples"),
        (lambda: tg.jvp(np.sum, (X,), (V[:2],)), r"shape \(2,\)"),
        (lambda: tg.jvp(np.sum, (X,), (V, V)), "Structures differ"),
        (lambda: tg.flatten(X)[1](V[:2]), "Expected 4 numbers"),
    ],
)
def test_misuse_names_its_cause(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()


def test_a_structure_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        tg.grad(np.sum)(loop)


def test_a_tall_jacobian_takes_a_walk_for_each_column_and_equals_the_one_by_rows(monkeypatch):
    times = np.linspace(0, 1, 60).reshape(20, 3)

    def f(p):
        return [p["a"][0, 1] * np.exp(-p["b"] * times), np.sum(p["a"] ** 2), np.arange(3)]

    point = {"a": np.float32([[1, 2], [3, 4]]), "b": 0.5}

    walks, pull = [], Run.pull
    monkeypatch.setattr(Run, "pull", lambda *args: walks.append(1) or pull(*args))
    found = tg.jacobian(f)(point)
    assert len(walks) == 1 + 5
    monkeypatch.setattr(jacobians, "_by_columns", lambda run: None)
    for block, expected in zip(leaves(found), leaves(tg.jacobian(f)(point)), strict=True):
        np.testing.assert_allclose(block, expected, rtol=1e-6, strict=True)


def test_a_tall_jacobian_keeps_an_infinite_slope_to_its_own_entries():
    shifts = np.arange(20.0)
    found = tg.jacobian(lambda p: np.sqrt(p[0] + shifts) * np.sign(0.5 - shifts) + p[1])(
        np.zeros(2)
    )
    assert found[0, 0] == np.inf and found[4, 0] == -0.25 and np.all(found[:, 1] == 1)


def test_a_tall_jacobian_runs_a_users_rule_on_arrays_only():
    spread = tg.op(lambda x: np.full(30, x))
    spread.backward("x")(lambda g, out, x: np.sum(g).item())
    assert tg.jacobian(spread)(2.0).tolist() == [1] * 30


def test_a_list_that_was_meant_as_an_array_is_pointed_out():
    with pytest.raises(tg.LostGradientError, match="separate numbers"):
        tg.grad(lambda x: np.sum(np.sin(x)))([1.0, 2.0])
