"""Branches, draws, errors and layers under vmap, and the Jacobians that stand on it."""

import random
import tracemalloc

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.vmap.reference import SHARED, W, X, assert_close, looped, loss, y
from tinygrad_lc import nn
from tinygrad_lc.transforms import jacobians
from tinygrad_lc.transforms.batcher import Batcher

# ---- what needs one sample's values


def catches(x):
    try:
        return np.linalg.cholesky(x[:1, None])[0, 0]
    except Exception:
        return -1.0


@pytest.mark.parametrize(
    ("f", "path"),
    [
        (lambda x: x if x[0] > 0 else -x, ["whole"]),
        (lambda x: x if x[0] > -9 else -x, []),
        (lambda x: float(x[0]) * x, ["whole"]),
        (lambda x: W[np.argmax(x)], ["whole"]),
        (lambda x: tg.tensor(W)[np.argmax(x)].numpy(), []),
        (lambda x: np.fft.fft(x).real, ["fft", "whole"]),
        (tg.grad(lambda x: np.interp(x, W[0] * 0 + np.arange(4), W[1]).sum()), None),
        (lambda x: np.roll(x, 1), ["roll"]),
        (catches, ["whole"]),
    ],
)
def test_a_function_that_needs_values_gives_what_the_loop_does(f, path, loops):
    assert_close(tg.vmap(f)(X), looped(f)(X))
    assert loops == path if path is not None else "whole" not in loops


def test_a_users_op_and_its_rule_loop_by_themselves(loops):
    @tg.op(elementwise=True)
    def huber(x):
        return x * x if abs(x) < 1 else 2 * abs(x) - 1

    @huber.backward("x")
    def huber_rule(g, out, x):
        return g * (2 * x if abs(x) < 1 else 2 * np.sign(x))

    expected = 2 * np.clip(X[:, 0], -1, 1)
    assert_close(tg.vmap(tg.grad(huber))(X[:, 0]), expected)
    assert loops == ["huber", "huber_rule"]
    assert_close(tg.grad(lambda x: tg.vmap(huber)(x).sum())(X[:, 0]), expected)
    assert "whole" not in loops


class Noisy:
    def __init__(self, seed):
        self.source = np.random.default_rng(seed)

    def __call__(self, x):
        return x + self.source.normal()


def closes_over(seed):
    draw = np.random.RandomState(seed).normal
    return lambda x: x + draw()


def global_numpy(seed):
    np.random.seed(seed)
    return lambda x: x + np.random.normal()


def global_python(seed):
    random.seed(seed)
    return lambda x: x + random.random()


@pytest.mark.parametrize("make", [Noisy, closes_over, global_numpy, global_python])
def test_each_sample_gets_the_draw_that_the_loop_gives_it(make):
    assert_close(tg.vmap(make(0))(X), looped(make(0))(X))
    assert_close(tg.vmap(tg.vmap(make(0)))(X), looped(looped(make(0)))(X))


def test_a_fresh_generator_is_made_for_each_sample():
    assert len(set(tg.vmap(lambda x: np.random.default_rng().random())(X))) == 5


def test_a_generator_that_is_not_drawn_from_costs_no_loop(loops):
    noisy = Noisy(0)
    tg.vmap(lambda x: x * bool(noisy))(X)
    assert not loops


@pytest.mark.parametrize("prepare", [lambda f: f, tg.compile])
def test_a_bad_label_is_named_as_in_the_loop(prepare):
    mapped = prepare(tg.vmap(tg.grad(loss), SHARED))
    mapped(W, X, y)
    with pytest.raises(ValueError, match="label in row 0 is -1"):
        mapped(W, X, np.array([0, 1, -1, 9, 0]))


@pytest.mark.parametrize("prepare", [lambda f: f, tg.compile])
def test_the_careful_pass_runs_as_in_the_loop(prepare):
    def root(x):
        return np.where(x > 0, np.sqrt(np.abs(x)), 0.0)

    mapped, outside = (
        prepare(tg.vmap(tg.grad(root))),
        prepare(tg.grad(lambda x: tg.vmap(root)(x).sum())),
    )
    for f in (mapped, outside):
        assert f(np.array([1.0, 4.0])).tolist() == [0.5, 0.25]
        assert f(np.array([0.0, 4.0])).tolist() == [0, 0.25]


@np.errstate(invalid="ignore")
def test_a_second_derivative_at_a_kink_is_the_loops():
    def through(over):
        slopes = over(tg.grad(lambda x: np.linalg.norm(x) ** 2))
        return tg.grad(lambda X: slopes(X).sum())

    for points in (np.zeros((2, 3)), X * (y > 0)[:, None]):
        assert_close(through(tg.vmap)(points), through(looped)(points))


# ---- layers


@pytest.mark.parametrize("prepare", [lambda f: f, tg.compile])
def test_dropout_gives_each_sample_its_own_mask(prepare, loops):
    dropout, ones = nn.Dropout(), np.ones(64)
    mapped = prepare(tg.vmap(tg.value_and_grad(lambda x, _: dropout(x).sum()), (None, 0)))
    values, masks = mapped(ones, y)
    assert len(np.unique(masks, axis=0)) == 5 and not loops
    assert_close(masks.sum(axis=1), values)
    assert (mapped(ones, y)[1] != masks).any()


def test_dropout_in_a_compiled_scan_differs_by_step_and_by_sample():
    dropout = nn.Dropout()
    steps = tg.vmap(lambda x: tg.scan(lambda h, _: (h, dropout(h)), x, length=40)[1])
    assert len(np.unique(tg.compile(steps)(np.ones((3, 64))).reshape(-1, 64), axis=0)) == 120


def test_batch_statistics_are_refused(loops):
    norm, batches = nn.BatchNorm1d(3), np.stack([X, X + 1]).astype(np.float32)
    with pytest.raises(RuntimeError, match=r"model.eval\(\)"):
        tg.vmap(norm)(batches)
    assert norm.num_batches_tracked == 0
    loops.clear()
    norm.eval()
    assert_close(tg.vmap(norm)(batches).numpy(), looped(norm)(batches).numpy())
    assert not loops


def test_per_sample_gradients_of_a_module(loops):
    model = nn.Sequential(
        nn.Linear(3, 6, dtype=float), nn.LayerNorm(6, dtype=float), nn.Linear(6, 4, dtype=float)
    )
    slope = tg.grad(lambda model, x, label: tg.losses.cross_entropy(model(x[None]), label[None]))
    expected = looped(slope, SHARED)(model, X, y)
    assert_close(tg.vmap(slope, SHARED)(model, X, y), expected)
    assert_close(tg.compile(tg.vmap(slope, SHARED))(model, X, y), expected)
    assert not loops


# ---- Jacobians


@pytest.mark.parametrize(("budget", "walks"), [(2**24, 1), (4 * 30 * 8 * 10, 3), (1, 0)])
def test_a_jacobian_takes_many_rows_in_a_walk(budget, walks, monkeypatch):
    seen, run = [], Batcher.run
    monkeypatch.setattr(Batcher, "run", lambda *a: seen.append(run(*a)) or seen[-1])
    monkeypatch.setattr(jacobians, "CHUNK_BYTES", budget)
    x = np.linspace(0, 1, 30)
    found = tg.jacobian(lambda x: np.cumsum(np.sin(x)) * 2)(x)
    assert_close(found, 2 * np.tri(30) * np.cos(x))
    assert len(seen) == walks


def test_a_jacobians_memory_does_not_grow_with_rows_times_graph():
    A = np.ones((100, 1000))
    tracemalloc.start()
    tg.jacobian(lambda x: np.sin(A * x[:, None]).sum(axis=1))(np.ones(100))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * A.nbytes / 2
