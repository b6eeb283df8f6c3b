"""jvp sweeps forwards where it can, and gives what the walk over the walk would."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tests.ops.harness import is_float, map_floats, quietly
from tests.ops.test_every_op import CASES
from tinygrad_lc.transforms import tangents
from tinygrad_lc.transforms.run import Run
from tinygrad_lc.trees import leaves

X, V = np.array([[0.5, -1.0], [2.0, 0.25]]), np.array([[1.0, 2.0], [-3.0, 0.5]])


@pytest.fixture
def paths(monkeypatch):
    """The slower paths that were taken: "walks", or the name of an op that was transposed."""
    taken, transposed, by_transposing = [], Run.transposed, tangents._by_transposing
    monkeypatch.setattr(Run, "transposed", lambda run: taken.append("walks") or transposed(run))
    monkeypatch.setattr(
        tangents,
        "_by_transposing",
        lambda node, moving: taken.append(node.op.name) or by_transposing(node, moving),
    )
    return taken


@pytest.mark.parametrize("case", [case for case in CASES if case.values[0].derivatives])
def test_the_sweep_agrees_with_the_walks_on_every_op(case):
    @settings(max_examples=4)
    @given(st.composite(lambda draw: case.draw(draw))())
    def holds(call):
        args, kwargs = call

        def f(*floats):
            supply = iter(floats)
            results = case.call(*map_floats(lambda _: next(supply), args), **kwargs)
            return [x for x in leaves(results) if isinstance(x, tg.Tensor) and x.dtype.kind == "f"]

        floats, normal = list(filter(is_float, leaves(args))), np.random.default_rng(0).normal
        direction = [normal(size=x.shape).astype(x.dtype) for x in floats]
        with quietly():
            run = Run(f, floats)
            found = tangents.swept(run, direction)
            if found is not None:
                (expected,) = run.transposed().pullback(tuple(direction))
                for a, b in zip(found, expected, strict=True):
                    assert_allclose(a, b, rtol=1e-9, atol=1e-11, strict=True)

    holds()


def filled(x):
    y = np.zeros_like(x)
    y[0] = x[1] ** 2
    y[1, 0] = 3
    return y


@tg.op(elementwise=True)
def scaled(x, by):
    return x * by


scaled.backward("x")(lambda g, out, x, by: g * by)
scaled.backward("by")(lambda g, out, x, by: np.sum(g * x))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("f", "slower"),
    [
        (lambda x: np.tanh(x @ x + x[0]).mean(0) * x.T.sum(), []),
        (lambda x: np.concatenate([x, V, np.stack([x[0], V[0]])]).reshape(-1).cumsum(), []),
        (lambda x: np.max(x, 1) + np.prod(x) + np.linalg.norm(x, axis=0, keepdims=True), []),
        (lambda x: np.where(x > 0, x, x * x) + np.einsum("ij,kj->ik", x, x), []),
        (filled, []),
        (tg.vmap(lambda row: np.sin(row) * row.sum()), []),
        (tg.grad(lambda x: np.sum(np.sin(x[0] @ x))), []),
        (lambda x: scaled(x, 2.0), []),
        (lambda x: scaled(x, x[0, 0]), ["scaled"]),
        (lambda x: np.linalg.solve(x, x[0] ** 2), ["solve"]),
        (lambda x: np.linalg.slogdet(x)[1], ["walks"]),
    ],
)
def test_the_path_that_each_kind_of_op_takes(f, slower, dtype, paths):
    value, tangent = tg.jvp(f, (X.astype(dtype),), (V,))
    assert paths == slower
    assert (tangent.shape, tangent.dtype) == (value.shape, value.dtype)
    expected = np.tensordot(tg.jacobian(f)(X), V)
    assert_allclose(tangent, expected, atol=300 * np.finfo(dtype).eps)


def test_results_share_no_memory_and_unreached_ones_are_zero(paths):
    _, (a, b, c) = tg.jvp(lambda x: (x, x.T, np.ones(3)), (X,), (V,))
    assert not (np.shares_memory(a, b) or np.shares_memory(a, V) or paths)
    assert (a.tolist(), b.tolist(), c.tolist()) == (V.tolist(), V.T.tolist(), [0, 0, 0])


def test_where_zero_meets_inf_the_careful_walks_decide(paths):
    x, v = np.array([0.0, 4.0]), np.array([0.0, 1.0])
    assert tg.jvp(lambda x: np.sqrt(x)[1], (x,), (v,))[1] == 0.25
    assert paths == ["walks"]


def test_a_second_derivative_at_a_kink_is_left_to_the_walks(paths):
    slope = tg.grad(lambda x: np.linalg.norm(x) ** 2)
    assert_allclose(tg.jvp(slope, (np.zeros(2),), (V[0],))[1], 2 * V[0])
    assert paths[-1] == "walks"


def test_a_tangent_that_is_differentiated_or_traced_comes_from_the_walks(paths):
    def along(x, v):
        return tg.jvp(np.sin, (x,), (v,))[1].sum()

    assert_allclose(tg.grad(along)(X, V), -np.sin(X) * V)
    assert_allclose(tg.grad(along, 1)(X, V), np.cos(X))
    assert_allclose(tg.compile(along)(X, V), np.sum(np.cos(X) * V))
    assert_allclose(tg.vmap(along)(X, V), np.sum(np.cos(X) * V, axis=1))
    assert paths == ["walks"] * 4


def test_a_missing_rule_is_named():
    with pytest.raises(NotImplementedError, match="has no backward rule for 'x'"):
        tg.jvp(tg.op(elementwise=True)(lambda x: 2 * x), (X,), (V,))


def test_a_users_op_does_not_pass_for_a_built_in_of_its_name(paths):
    @tg.op
    def mean(x):
        return np.mean(x * x)

    mean.backward("x")(lambda g, out, x: g * 2 * x / x.size)
    assert_allclose(tg.jvp(mean, (X,), (V,))[1], np.mean(2 * X * V))
    assert paths == ["mean"]
