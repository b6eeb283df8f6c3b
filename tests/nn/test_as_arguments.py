"""Modules given to the transforms, to flatten and to functional_call."""

import contextvars
import copy
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import minimize

import tinygrad_lc as tg
from tinygrad_lc import nn

X, Y = np.random.default_rng(0).normal(size=(2, 6, 2))


def network(*middle):
    tg.seed(0)
    return nn.Sequential(nn.Linear(2, 3), *middle, nn.Tanh(), nn.Linear(3, 2)).to(np.float64)


def loss(model, x=X, y=Y):
    return np.mean((model(x) - y) ** 2)


def plain_loss(p, x=X, y=Y):
    out = np.tanh(x @ p["0.weight"] + p["0.bias"]) @ p["2.weight"] + p["2.bias"]
    return np.mean((out - y) ** 2)


def by_backward(model, f=loss):
    f(model := copy.deepcopy(model)).backward()
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def assert_same(found, expected):
    def compare(a, b):
        assert isinstance(a, np.ndarray | np.generic)
        np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-13)

    tg.tree_map(compare, found, expected)


class Power(nn.Module):
    def __init__(self):
        self.w = nn.Parameter(np.array([1.0, 2.0]))
        self.again = [self.w]
        self.reversed = self.w[::-1]
        self.times_w = lambda x: x * self.w

    def forward(self, x=1.0):
        return np.sum(self.times_w(x) * self.again[0] * self.reversed[::-1])


# ---- the transforms


def test_the_gradient_is_a_dict_of_arrays_and_the_model_is_untouched():
    model = network()
    expected = by_backward(model)
    model[0].bias.grad = np.ones(3)
    gradient = tg.grad(loss)(model)
    assert list(gradient) == ["0.weight", "0.bias", "2.weight", "2.bias"]
    assert_same(gradient, expected)
    assert (model[0].weight.grad, model[0].bias.grad.tolist()) == (None, [1, 1, 1])
    assert all(type(p) is nn.Parameter and p.is_leaf for p in model.parameters())


TRANSFORMS = {
    "value_and_grad": lambda f, p, v: tg.value_and_grad(f)(p),
    "vjp": lambda f, p, v: tg.vjp(f, p)[1](2.0),
    "jvp": lambda f, p, v: tg.jvp(f, (p,), (v,)),
    "hvp": lambda f, p, v: tg.hvp(f, (p,), (v,)),
    "jacobian": lambda f, p, v: tg.jacobian(lambda p: f(p) * np.arange(60.0))(p),
    "hessian": lambda f, p, v: tg.hessian(f)(p),
    "argnums": lambda f, p, v: tg.grad(f, (1, 0))(p, X),
    "tree": lambda f, p, v: tg.grad(lambda t: t["k"] * f(t["m"][0]))({"m": [p], "k": 2.0}),
    "by the data": lambda f, p, v: tg.grad(lambda x: tg.grad(f)(p, x)["0.bias"].sum())(X),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("compiled", [False, True])
def test_every_transform_agrees_with_the_same_function_of_arrays(name, compiled):
    model, transform = network(), TRANSFORMS[name]

    def of_model(model, v):
        return transform(loss, model, v)

    f = tg.compile(of_model) if compiled else of_model
    for _ in range(2):
        state = model.state_dict()
        v = tg.tree_map(np.cos, state)
        assert_same(f(model, v), transform(plain_loss, state, v))
        model.load_state_dict(v)
    assert not compiled or (f.traces, f.eager_calls) == (1, 0)
    assert all(p.grad is None for p in model.parameters())


@pytest.mark.parametrize("wrap", [lambda f: f, tg.compile])
def test_maml_is_of_second_order(wrap):
    def adapted(model):
        fast = tg.tree_map(lambda p, g: p - 0.5 * g, model, tg.grad(loss)(model))
        return np.mean((nn.functional_call(model, fast, Y) - X) ** 2)

    def plainly(p):
        return plain_loss(tg.tree_map(lambda p, g: p - 0.5 * g, p, tg.grad(plain_loss)(p)), Y, X)

    model = network()
    assert_same(wrap(tg.grad(adapted))(model), tg.grad(plainly)(model.state_dict()))
    assert tg.gradcheck(adapted, model)


def stacked(trees):
    return tg.tree_map(lambda *parts: np.stack(parts), *trees)


@pytest.mark.parametrize("wrap", [lambda f: f, tg.compile])
def test_vmap_gives_a_gradient_for_each_sample(wrap):
    model = network()
    found = wrap(tg.vmap(tg.grad(loss), in_axes=(None, 0, 0)))(model, X, Y)
    state = model.state_dict()
    assert_same(found, stacked(map(tg.grad(plain_loss), [state] * 6, X, Y)))
    assert all(p.grad is None for p in model.parameters())


@pytest.mark.parametrize("wrap", [lambda f: f, tg.compile])
def test_maml_over_a_batch_of_tasks(wrap):
    def adapted(model, x, y):
        fast = tg.tree_map(lambda p, g: p - 0.5 * g, model, tg.grad(loss)(model, x, y))
        return np.mean((nn.functional_call(model, fast, y) - x) ** 2)

    model = network()
    found = wrap(tg.grad(lambda m: tg.vmap(adapted, (None, 0, 0))(m, X, Y).sum()))(model)
    assert_same(found, tg.grad(lambda m: sum(map(adapted, [m] * 6, X, Y)))(model))


@pytest.mark.parametrize("wrap", [lambda f: f, tg.compile])
def test_vmap_runs_an_ensemble(wrap):
    model = network()
    states = [tg.tree_map(f, model.state_dict()) for f in (np.sin, np.cos, np.tanh)]
    each = tg.value_and_grad(lambda p: np.mean((nn.functional_call(model, p, X) - Y) ** 2))
    found = wrap(tg.vmap(each))(stacked(states))
    assert_same(found, stacked(map(tg.value_and_grad(plain_loss), states)))


@pytest.mark.parametrize("wrap", [lambda f: f, tg.compile])
def test_a_scan_s_backward_pass_sees_the_replacements(wrap):
    class Rollout(nn.Module):
        def __init__(self):
            self.step = network()

        def forward(self, x):
            return tg.scan(lambda h, _: (self.step(h), None), x, length=3)[0]

    def looped(m):
        return np.mean((m.step(m.step(m.step(X))) - Y) ** 2)

    model, other = Rollout(), Rollout()
    assert_same(wrap(tg.grad(loss))(model), by_backward(model, looped))
    other.load_state_dict(state := tg.tree_map(np.cos, model.state_dict()))
    by_state = tg.grad(lambda p: np.mean((nn.functional_call(model, p, X) - Y) ** 2))
    assert_same(wrap(by_state)(state), by_backward(other, looped))


def test_a_tied_parameter_gets_all_its_paths_once():
    model = Power()
    assert_same(tg.grad(lambda m: m(2.0))(model), {"w": [6, 24]})
    model().backward()
    assert model.w.grad.tolist() == [3, 12]


def test_frozen_parameters_are_left_out_also_when_compiled():
    model, compiled = network(), tg.compile(tg.grad(loss))
    assert len(compiled(model)) == 4
    model[0].requires_grad_(False)
    for gradient in (tg.grad(loss)(model), compiled(model)):
        assert list(gradient) == ["2.weight", "2.bias"]
        assert_same(gradient, by_backward(model))
    assert tg.flatten(model)[0].size == 8


@pytest.mark.parametrize("wrap", [lambda f: f, tg.compile])
def test_batch_statistics_are_updated_once(wrap):
    model, other = network(nn.BatchNorm1d(3)), network(nn.BatchNorm1d(3))
    wrap(tg.grad(loss))(model)
    other(X)
    assert_same(model.state_dict(), other.state_dict())


def test_a_result_that_is_tracked_leads_back_to_the_module_too():
    model, scale = Power(), tg.tensor(2.0, requires_grad=True)
    tg.grad(lambda m: m(scale))(model)["w"].sum().backward()
    assert (scale.grad, model.w.grad.tolist()) == (15, [12, 24])


def test_a_parameter_in_two_arguments_is_refused():
    model = network()
    for other in (model, model[:1], [model[0].bias]):
        with pytest.raises(ValueError, match="also in another argument"):
            tg.grad(lambda a, b: loss(a))(model, other)
    with pytest.raises(ValueError, match="in one Module"):
        tg.grad(lambda pair: loss(pair[0]))((model, model[:1]))


def test_loading_the_model_inside_is_refused_and_leaves_no_trace():
    model = network()
    state = model.state_dict()
    with pytest.raises(RuntimeError, match="cannot be loaded"):
        tg.grad(lambda m: m.load_state_dict(tg.tree_map(np.cos, state)))(model)
    assert_same(model.state_dict(), state)
    assert type(model[0].weight) is nn.Parameter


def test_state_dict_inside_would_drop_the_gradient():
    model = network()
    with pytest.raises(tg.LostGradientError, match="named_parameters"):
        tg.grad(lambda m: plain_loss(m.state_dict()) + loss(m))(model)
    _, state = tg.grad(lambda m: (loss(m), tg.no_grad(m.state_dict)()), has_aux=True)(model)
    assert_same(state, model.state_dict())


def test_errors_name_the_fix():
    model = network()
    for f in (lambda p: loss(model), model.load_state_dict, lambda p: nn.Parameter(p["0.bias"])):
        with pytest.raises(tg.LostGradientError, match="functional_call") as caught:
            tg.grad(f)(model.state_dict())
        assert "tg.grad(loss)(model, x)" in str(caught.value)


def test_a_parameter_keeps_its_class():
    model = network(lambda x: kinds.append(type(model[0].weight)) or x)
    kinds = []
    tg.grad(loss)(model)
    nn.functional_call(model, model.state_dict(), X)
    assert kinds == [nn.Parameter] * 2


@pytest.mark.parametrize("wrap", [lambda f: f, tg.compile])
def test_a_rule_that_reads_a_parameter_sees_the_replacement(wrap):
    class Scale(nn.Module):
        def __init__(self):
            self.w = nn.Parameter(np.array([1.0, 2.0]), requires_grad=False)

        def forward(self, x):
            scale = tg.op(lambda x: x * self.w)
            scale.backward("x")(lambda g, out, x: g * self.w)
            return scale(x).sum()

    model, w = Scale(), np.array([5.0, 7.0])
    slope = wrap(tg.grad(lambda x, w: nn.functional_call(model, {"w": w}, x)))
    for k in (1, 2):
        assert_same(slope(np.ones(2), k * w), k * w)


def test_a_compiled_op_that_would_miss_the_replacement_is_refused():
    model = nn.Sequential(lambda x: scale(x))
    model.w = nn.Parameter(np.array(2.0), requires_grad=False)
    scale = tg.op(lambda x: x * float(model.w))

    def f(x, w):
        return nn.functional_call(model, {"w": w}, tg.tensor(x))

    assert f(np.ones(1), np.array(5.0)).item() == 5
    with pytest.raises(tg.CompileError, match="as an argument"):
        tg.compile(f)(np.ones(1), np.array(5.0))


# ---- threads


def test_threads_that_transform_one_model_take_turns():
    model = network(lambda x: time.sleep(0.001) or x)
    state = network().state_dict()

    def task(k):
        by_name = tg.grad(lambda p: np.mean((nn.functional_call(model, p, k * X) - Y) ** 2))
        found = tg.grad(loss)(model, k * X) if k % 2 else by_name(start)
        assert_same(list(found.values()), list(tg.grad(plain_loss)(state, k * X).values()))

    start = model.state_dict()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(task, range(24)))
    assert_same(model.state_dict(), start)


def test_workers_inside_a_call_take_turns_too():
    model = nn.Sequential(lambda x: time.sleep(0.002) or x, Power())

    def part(k):
        return nn.functional_call(model, {"1.w": k * w}, 1.0)

    def total(m):
        nonlocal w
        w = m[1].w * 1
        tasks = [pool.submit(contextvars.copy_context().run, part, k) for k in (1, 2, 3)]
        return sum(task.result() for task in tasks)

    w = None
    with ThreadPoolExecutor(3) as pool:
        assert_same(tg.grad(total)(model), {"1.w": [36 * 3, 36 * 12]})


def test_any_other_use_by_another_thread_is_refused(monkeypatch):
    monkeypatch.setattr("tinygrad_lc.transforms.replacing.PATIENCE", 0.01)
    model = Power()
    earlier = model()
    uses = [model, earlier.backward, model.state_dict, model.reversed.sum, lambda: model.w[0]]
    uses += [lambda: pickle.dumps(model.w), lambda: tg.grad(lambda m: m())(model)]

    def meanwhile(m):
        for use in uses:
            with pytest.raises(RuntimeError, match="Another thread"):
                pool.submit(use).result()
        pool.submit(tg.grad(loss), network()).result()  # another model need not wait
        return m()

    with ThreadPoolExecutor(1) as pool:
        assert_same(tg.grad(meanwhile)(model), {"w": [3, 12]})
    earlier.backward()
    assert model.w.grad.tolist() == [3, 12]


def test_a_worker_needs_the_context_and_is_refused_without_it():
    model = network()
    with ThreadPoolExecutor(1) as pool:
        found = tg.grad(lambda m: pool.submit(contextvars.copy_context().run, loss, m).result())
        assert_same(found(model), by_backward(model))
        with pytest.raises(RuntimeError, match="copy_context"):
            tg.grad(lambda m: loss(m) + pool.submit(loss, m).result())(model)
        outer = nn.Sequential(lambda x: pool.submit(model, x).result())
        outer.inner = model
        with tg.no_grad(), pytest.raises(RuntimeError, match="copy_context"):
            nn.functional_call(outer, {"inner.0.bias": np.ones(3)}, X)


def test_replaced_buffers_are_not_shown_to_another_thread():
    norm = nn.BatchNorm1d(2)
    with ThreadPoolExecutor(1) as pool:
        model = nn.Sequential(norm, lambda x: pool.submit(norm, x).result())
        with pytest.raises(RuntimeError, match="buffers"):
            nn.functional_call(model, {"0.running_mean": np.ones(2)}, X)
    assert norm.running_mean.tolist() == [0, 0]


# ---- flatten and functional_call


def test_scipy_fits_a_network_either_way():
    model = network()
    start, unflatten = tg.flatten(model)
    assert type(start) is np.ndarray

    def misfit(vector):
        return np.mean((nn.functional_call(model, unflatten(vector), X) - np.tanh(X)) ** 2)

    gradient = tg.grad(loss)(model, X, np.tanh(X))
    assert_same(tg.flatten(gradient)[0], tg.grad(misfit)(start))
    model.load_state_dict(unflatten(minimize(tg.value_and_grad(misfit), start, jac=True).x))
    assert loss(model, X, np.tanh(X)).item() < 1e-5


def test_flatten_inside_a_transform_is_followed():
    assert_same(tg.grad(lambda m: np.sum(tg.flatten(m)[0] ** 2))(Power()), {"w": [2, 4]})


def test_functional_call_takes_either_name_of_a_tied_parameter():
    model, w = Power(), tg.tensor([3.0, 4.0], requires_grad=True)
    nn.functional_call(model, {"again.0": w}, kwargs={"x": 2.0}).backward()
    assert (w.grad.tolist(), model.w.grad) == ([54, 96], None)
    assert nn.functional_call(model, {"w": [3, 4]}, (model.w,)).item() == 155
    assert nn.functional_call(model, {"w": model.w.detach()}).requires_grad is False
    assert model().item() == 9


def test_functional_call_updates_the_buffers_that_it_is_given():
    model, other = network(nn.BatchNorm1d(3)), network(nn.BatchNorm1d(3))
    before, state = model.state_dict(), tg.tree_map(lambda x: np.array(x + 1), model.state_dict())
    other.load_state_dict(state)
    assert_same(nn.functional_call(model, state, X, strict=True).numpy(), other(X).numpy())
    assert_same(state, other.state_dict())
    assert_same(model.state_dict(), before)
    compiled = tg.compile(lambda state: nn.functional_call(model, state, X).detach())
    model.eval()
    assert_same(compiled(state).numpy(), other.eval()(X).numpy())
    assert_same(model.state_dict(), before)


@pytest.mark.parametrize(
    ("values", "strict", "message"),
    [
        ({"v": np.ones(2)}, False, "no parameter or buffer 'v'"),
        ({"w": np.ones(3)}, False, r"'w' has shape \(2,\)"),
        ({"w": np.ones(2), "again.0": np.zeros(2)}, False, "tied"),
        (({"w": np.ones(2)}, {"w": np.ones(2)}), False, "two dicts"),
        ({}, True, r"needs values for \['w'\]"),
        (np.ones(2), False, "dict by name"),
    ],
)
def test_functional_call_refuses(values, strict, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.functional_call(Power(), values, strict=strict)


def test_tree_map_keeps_the_structure_and_checks_it():
    assert tg.tree_map(max, {"a": (1, None), "b": [4]}, {"b": [2], "a": (3, None)}) == {
        "a": (3, None),
        "b": [4],
    }
    with pytest.raises(ValueError, match="Structures differ"):
        tg.tree_map(max, network(), {"0.weight": 1})
