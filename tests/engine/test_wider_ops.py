"""One rule for several arguments, and ops that take a dict or a tuple of parameters."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tinygrad_lc.trees import leaves, map_leaves

A, B, X = np.array([[3.0, 1.0], [0.5, 2.0]]), np.array([1.0, -2.0]), np.array([0.3, 0.7])


def tracked(tree):
    return map_leaves(lambda x: tg.tensor(x, requires_grad=True), tree)


def assert_same(found, expected):
    assert map_leaves(np.shape, found) == map_leaves(np.shape, expected)
    for a, b in zip(leaves(found), leaves(expected), strict=True):
        assert_allclose(a, b, rtol=1e-10, atol=1e-12)


def solver(answer=lambda dA, db: (dA, db)):
    @tg.op
    def solve(A, b):
        return scipy.linalg.solve(A, b)

    @solve.backward("A", "b")
    def _(g, out, A, b):
        adjoint = solve(A.T, g)
        return answer(-np.outer(adjoint, out), adjoint)

    return solve


def model(params, x):
    W, b = params["layer"]
    return params["k"] * np.tanh(W @ x + b)


def model_op(answer=lambda gradient: gradient, **options):
    op = tg.op(**options)(model)

    @op.backward("params", "x")
    def _(g, out, params, x):
        W, b = params["layer"]
        h = np.tanh(W @ x + b)
        d = g * params["k"] * (1 - h * h)
        return answer({"layer": (np.outer(d, x), d), "k": np.sum(g * h)}), W.T @ d

    return op


PARAMS = {"k": np.array(1.5), "layer": (A / 3, B)}
CASES = {
    "shared": (solver(), np.linalg.solve, (A, B)),
    "dict": (model_op(), model, (PARAMS, X)),
    "one call": (model_op(needs_values=True), model, (PARAMS, X)),
}
cases = pytest.mark.parametrize(("op", "plain", "args"), CASES.values(), ids=CASES)


def gradient_of(f):
    return tg.grad(lambda a, b: np.sum(f(a, b) ** 2), (0, 1))


@cases
def test_derivatives_equal_those_of_the_composed_function(op, plain, args):
    assert_same(op(*args), plain(*args))
    assert_same(gradient_of(op)(*args), gradient_of(plain)(*args))
    assert_same(tg.jvp(op, args, args), tg.jvp(plain, args, args))
    assert_same(tg.jvp(gradient_of(op), args, args), tg.jvp(gradient_of(plain), args, args))
    assert tg.gradcheck(op, *args, order=2)


@cases
@pytest.mark.parametrize("backend", ["numpy", None])
def test_compiled(op, plain, args, backend):
    compiled = tg.compile(gradient_of(op), **({"backend": backend} if backend else {}))
    for scale in (1.0, 0.5, 2.0):
        scaled = map_leaves(lambda x, scale=scale: np.asarray(scale * x), args)
        assert_same(compiled(*scaled), gradient_of(plain)(*scaled))


@cases
def test_under_vmap_and_inside_scan(op, plain, args):
    first, second = args
    batch = np.stack([second, 2 * second, -second])

    def scanned(f):
        return lambda a, b: tg.scan(lambda x, _: (f(a, x), None), b, length=3)[0]

    expected = tg.vmap(gradient_of(plain), (None, 0))(first, batch)
    assert_same(tg.vmap(gradient_of(op), (None, 0))(first, batch), expected)
    assert_same(tg.hessian(op, 1)(*args), tg.hessian(plain, 1)(*args))
    expected = gradient_of(scanned(plain))(*args)
    assert_same(gradient_of(scanned(op))(*args), expected)
    assert_same(tg.compile(gradient_of(scanned(op)))(*args), expected)


def test_vmap_over_the_entries_of_a_structure():
    batch = map_leaves(lambda x: np.stack([x, 2 * x]), PARAMS)
    op = model_op()
    assert_same(tg.vmap(op, (0, None))(batch, X), tg.vmap(model, (0, None))(batch, X))


def test_a_shared_rule_runs_once_in_each_backward_pass():
    calls = []
    solve = solver(lambda *gradients: calls.append(1) or gradients)
    a, b = tracked((A, B))
    x = solve(a, b)
    x.backward(X, retain_graph=True)
    assert len(calls) == 1
    x.backward(2 * X)
    assert len(calls) == 2
    assert_allclose(b.grad, np.linalg.solve(A.T, 3 * X))


def test_the_built_in_solve_has_one_adjoint_solve(monkeypatch):
    total, calls, solve = np.linalg.solve(*tracked((A, B))).sum(), [], np.linalg.solve
    monkeypatch.setattr(np.linalg, "solve", lambda *args: calls.append(1) or solve(*args))
    total.backward()
    assert len(calls) == 1


def test_rules_may_come_in_any_order_and_mix_with_arrays():
    @tg.op
    def weighted(w, shift, *arrays, position=1.0):
        return position * w * sum(x["v"] if isinstance(x, dict) else x for x in arrays) + shift

    @weighted.backward("arrays", "w")
    def _(g, out, w, shift, *arrays, position=1.0):
        parts = [{"v": g * w * position} if type(x) is dict else g * w * position for x in arrays]
        return parts, g * (out - shift) / w

    weighted.backward("shift")(lambda g, *_, **__: g)
    assert tg.gradcheck(lambda w, s, x: weighted(w, s, x, x * x, position=2), B, X, X, order=2)
    assert tg.gradcheck(lambda w, s, x: weighted(w, s, x, {"v": x * x}), B, X, X, order=2)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda dA, db: dA, "solve for 'A', 'b' must return a tuple of 2 .* an array of shape"),
        (lambda dA, db: (dA, db, db), "but got a tuple of 3"),
        (lambda dA, db: (dA, None), "Got NoneType from the backward rule of solve for 'b'"),
        (lambda dA, db: (dA, np.ones(3)), r"shape \(3,\) from the backward rule of solve for 'b'"),
    ],
)
def test_a_wrong_return_from_a_shared_rule(answer, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gradient_of(solver(answer))(A, B)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda d: d["k"], r"of params must be a dict with keys \['k', 'layer'\]"),
        (lambda d: {**d, "K": 0}, r"but got a dict with keys \['layer', 'k', 'K'\]"),
        (lambda d: {**d, "layer": d["layer"][0]}, r"of params\['layer'\] must be a tuple of 2"),
        (lambda d: {"layer": d["layer"]}, r"rule of model for \"params\['k'\]\""),
    ],
)
def test_a_wrong_return_for_a_structure(answer, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gradient_of(model_op(answer))(PARAMS, X)


def test_a_missing_rule_is_named_as_it_would_be_declared():
    with pytest.raises(NotImplementedError, match=r"@model.backward\('params'\)"):
        gradient_of(tg.op(model))(PARAMS, X)


def test_constants_in_a_structure_need_no_gradient_and_are_kept_as_they_were():
    @tg.op
    def scaled(p):
        assert (p["how"], p["sizes"], p["none"]) == ("up", [1, 2], None)
        return p["k"] * p["by"]

    @scaled.backward("p")
    def _(g, out, p):
        return {"k": scipy.linalg.solve(np.eye(2), g) @ p["by"]}  # compiled, it is one call

    def f(k, by):
        return scaled({"k": k, "by": by, "how": "up", "sizes": [1, 2], "none": None}).sum()

    k, by = tracked(2.0), B.copy()
    total = f(k, by)
    by[:] = 0
    total.backward()
    assert k.grad == -1
    assert tg.compile(tg.grad(f))(np.array(2.0), X) == 1


def test_entries_are_read_only_and_a_dict_keeps_its_class():
    @tg.op
    def spoil(p):
        assert type(p) is OrderedDict
        p["w"][0] = 0

    with pytest.raises(ValueError, match="read-only"):
        spoil(OrderedDict(w=tracked(B)))


class Line(NamedTuple):
    slope: float
    shift: float


@pytest.mark.parametrize("kind", [tuple, list, Line._make])
@pytest.mark.parametrize("join", [tuple, np.stack])
def test_like_arrays_are_stacked_and_the_rule_may_return_either_form(kind, join):
    @tg.op
    def line(p, x):
        assert p.shape == (2,)
        return p[0] * x + p[1]

    line.backward("p")(lambda g, out, p, x: join([np.sum(g * x), np.sum(g)]))
    assert tg.gradcheck(lambda a, b: line(kind([a, b]), X) ** 2, 2.0, 3.0, order=2)
    masked = tg.grad(lambda a: line(kind([a, a]), np.array([2.0, np.inf]))[0])
    assert masked(1.0) == 3


def test_the_items_of_a_stacked_tuple_are_fitted_one_by_one():
    @tg.op
    def line(p, x):
        return p[0] * x + p[1]

    line.backward("p")(lambda g, out, p, x: (g * x, g))
    assert tg.gradcheck(lambda p: line(p, X) ** 2, (2.0, 3.0), order=2)
    gradient = tg.grad(lambda p: line(p, X).sum())
    assert_same(tg.compile(gradient)((np.array(2.0), np.array(3.0))), (1.0, 2.0))
    assert_same(tg.vmap(gradient)((B, B)), (np.ones(2), np.full(2, 2.0)))

    line.backward("p")(lambda g, out, p, x: (g * x, None))
    assert tg.grad(lambda a: line((a, 3.0), X).sum())(2.0) == 1
    with pytest.raises(ValueError, match=r"p\[1\] must have shape \(\).* but got NoneType"):
        gradient((2.0, 3.0))


def test_a_tuple_of_whole_gradients_does_not_pass_for_one_arguments():
    @tg.op
    def product(a, b):
        return a * b

    product.backward("a")(lambda g, out, a, b: (g * b, g * a))
    with pytest.raises(TypeError, match="Got tuple from the backward rule of product for 'a'"):
        tg.grad(lambda a: product(a, B).sum())(X)
    product.backward("a", "a")(lambda g, out, a, b: (g * b, g * a))
    with pytest.raises(ValueError, match="each argument once"):
        tg.grad(lambda a: product(a, B).sum())(X)


def test_a_named_tuple_stays_one_if_its_fields_are_read():
    @tg.op
    def line(p, x):
        return p.slope * x + p.shift

    line.backward("p")(lambda g, out, p, x: Line(np.sum(g * x), np.sum(g)))
    assert_allclose(line(Line(2.0, 3.0), X), 2 * X + 3)
    gradient = tg.grad(lambda p, x: line(p, x).sum())
    p = Line(np.array(2.0), np.array(3.0))
    assert_same(gradient(p, X), Line(1.0, 2.0))
    assert_same(tg.compile(gradient)(p, X), Line(1.0, 2.0))


def test_the_careful_pass_drops_unused_entries():
    @tg.op(elementwise=True)
    def root(p, c):
        return c * np.sqrt(p["x"])

    root.backward("p", "c")(
        lambda g, out, p, c: ({"x": g * c / (2 * np.sqrt(p["x"]))}, g * out / c)
    )
    found = tg.grad(lambda x, c: root({"x": x}, c)[1], (0, 1))(np.array([0.0, 4.0]), 2.0)
    assert_same(found, (np.array([0, 0.5]), 2.0))


@pytest.mark.parametrize(
    ("op", "args", "argument"),
    [
        (solver(lambda dA, db: (dA, 2 * db)), (A, B), "b"),
        (solver(lambda dA, db: (dA.T, db)), (A, B), "A"),
        (model_op(lambda d: {**d, "k": -d["k"]}), (PARAMS, X), "params['k']"),
    ],
)
def test_the_checker_names_the_rule_and_the_argument(op, args, argument):
    with pytest.raises(AssertionError) as caught:
        tg.gradcheck(lambda a, b: np.sin(op(a, b)), *args)
    report = caught.value.report
    assert (report.op, report.argument) == (op.name, argument)
    assert __file__ in report.rule_location


def test_the_stepper_shows_a_step_for_each_entry_with_the_users_rule():
    params, x = tracked((PARAMS, X))
    trace = tg.explain(model_op()(params, x).sum())
    (inputs,) = [step.inputs for step in trace if step.op == "model"]
    names = ["params['k']", "params['layer'][0]", "params['layer'][1]", "x"]
    assert [each.argument for each in inputs] == names
    assert all(each.rule.startswith('@model.backward("params", "x")') for each in inputs)
    assert "model" in str(trace) and "model" in trace.to_html()
