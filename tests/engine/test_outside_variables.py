"""A rule reads the variables that it shares with its forward as that call left them."""

import tracemalloc
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import tinygrad_lc as tg

NOTEBOOK = """
def helper():
    return K

@tg.op
def scale(x):
    {effect}
    return {factor} * x**2 / 2

@scale.backward("x")
def _(g, out, x):
    {effect}
    return {factor} * g * x
"""


def notebook(factor="K", effect="pass", **variables):
    scope = {"tg": tg, "np": np, "__name__": "notebook", **variables}
    exec(NOTEBOOK.format(factor=factor, effect=effect), scope)
    return scope


def sweep(scope, change="K = k", call="scale(x)"):
    """The gradient of a sum of calls with factors 2 and 3. The factor is 7 by the backward pass."""
    x = scope["x"] = tg.tensor(np.ones(2), requires_grad=True)
    loop = f"total = 0\nfor k in 2.0, 3.0:\n {change}\n total = total + {call}\nk = 7.0\n{change}"
    exec(loop, scope)
    scope["total"].sum().backward()
    return x.grad


@pytest.mark.parametrize(
    "call", ["scale(x)", "tg.vmap(scale)(x)", "tg.grad(lambda y: (scale(y) * y).sum() / 3)(x)"]
)
@pytest.mark.parametrize(
    ("factor", "start", "change"),
    [
        ("K", float, "K = k"),
        ("helper()", float, "K = k"),
        ("sum(K for _ in 'a')", float, "K = k"),
        ("K()", float, "K = lambda k=k: k"),
        ("K[0]", lambda: np.zeros(1000), "K[:] = k"),
        ("K['k']", dict, "K['k'] = k"),
        ("K.k", SimpleNamespace, "K.k = k"),
        ("K.k", lambda: ModuleType("config"), "K.k = k"),
        ("K.k", lambda: type("Config", (), {}), "K.k = k"),
        ("K.k", lambda: type("Config", (type("Base", (), {}),), {}), "K.__base__.k = k"),
        ("K.k[0]", lambda: type("Config", (), {"k": np.zeros(3)}), "K.k[:] = k"),
        ("K.sum()", lambda: sparse.csr_array([[1.0]]), "K.data[:] = k"),
    ],
)
def test_each_call_keeps_its_own_global(factor, start, change, call):
    scope = notebook(factor, K=start())
    assert_allclose(sweep(scope, change, call), [5, 5])
    assert eval(factor, scope) == 7


def test_a_class_that_holds_a_changed_value_goes_on_counting_and_logging():
    config = type("Config", (), {"calls": 0, "log": []})
    scope = notebook("K.k", "K.calls += 1\n    K.log.append(1)", K=config)
    assert_allclose(sweep(scope, "K.k = k"), [5, 5])
    assert config.calls == len(config.log) == 4


def test_each_call_keeps_the_variable_of_an_enclosing_function():
    scale = tg.op(lambda x: factor * x)
    scale.backward("x")(lambda g, out, x: factor * g)
    x, factor = tg.tensor(1.0, requires_grad=True), 2.0
    y, factor = scale(x), 5.0
    y.backward()
    assert x.grad == 2


@pytest.mark.parametrize(
    ("effect", "start", "count"),
    [
        ("global log; log += 1", int, "log"),
        ("log.append(len(log))", list, "len(log)"),
        ("log.extend([1])", list, "len(log)"),
        ("log['n'] = log.get('n', 0) + 1", dict, "log['n']"),
        ("log.n += 1", lambda: SimpleNamespace(n=0), "log.n"),
    ],
)
def test_counters_and_logs_stay_the_real_ones(effect, start, count):
    scope = notebook(effect=effect, log=start())
    assert_allclose(sweep(scope), [5, 5])
    assert eval(count, scope) == 4


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_calls_share_one_copy_of_a_large_global(kind):
    values = np.ones((400, 400))
    scale, x = notebook("K[0, 0]", K=kind(values))["scale"], tg.tensor(1.0, requires_grad=True)
    tracemalloc.start()
    total = sum(scale(x) for _ in range(30))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    total.backward()
    assert x.grad == 30 and peak < 3 * values.nbytes


def test_compiled_code_notices_a_changed_global():
    scope = notebook()
    slope = tg.compile(tg.grad(scope["scale"]))
    for scope["K"] in (2.0, 5.0, 3.0):
        assert slope(np.array(1.0)) == scope["K"]


def test_an_op_on_a_dict_keeps_its_variables_too():
    scale = tg.op(lambda p: factor * p["x"])
    scale.backward("p")(lambda g, out, p: {"x": factor * g})
    x, factor = tg.tensor(1.0, requires_grad=True), 2.0
    y, factor = scale({"x": x}), 5.0
    y.backward()
    assert x.grad == 2


def test_the_checker_passes_a_sweep_and_names_a_wrong_rule():
    scope = notebook()

    def total(x):
        return sum(scope["scale"](x) for scope["K"] in (2.0, 3.0)).sum()

    tg.gradcheck(total, np.array([1.0, 2.0]), order=2)
    exec("scale.backward('x')(lambda g, out, x: K * g)", scope)
    assert tg.gradcheck(total, np.array([1.0, 2.0]), raises=False).op == "scale"


def test_an_op_made_in_compiled_code_keeps_its_variables():
    def loss(x):
        scale = tg.op(lambda x: factor * x)
        scale.backward("x")(lambda g, out, x: factor * g)
        factor = 2.0
        y, factor = scale(x), 5.0
        return y

    assert tg.compile(tg.grad(loss))(np.array(1.0)) == 2
