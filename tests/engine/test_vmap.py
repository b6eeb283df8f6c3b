"""vmap equals a loop and a stack. Each test also says whether the function ran once, or looped."""

import random
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_lc as tg
from tests.native.lowered import left_to_numpy
from tinygrad_lc import nn
from tinygrad_lc.transforms import jacobians, mapping
from tinygrad_lc.transforms.batcher import Batcher
from tinygrad_lc.trees import leaves, map_leaves

rng = np.random.default_rng(0)
X, W = rng.normal(size=(5, 3)), rng.normal(size=(3, 4))
y = np.array([0, 3, 1, 1, 2])


@pytest.fixture
def loops(monkeypatch):
    """Each time that a whole function ran in a loop, and each op or rule that did."""
    seen, whole, one = [], mapping.in_a_loop, Batcher.loop
    monkeypatch.setattr(mapping, "in_a_loop", lambda *a: seen.append("whole") or whole(*a))
    monkeypatch.setattr(Batcher, "loop", lambda *a: seen.append(a[1].__name__) or one(*a))
    return seen


def looped(f, in_axes=0):
    def call(*args):
        axes = in_axes if isinstance(in_axes, tuple) else [in_axes] * len(args)
        pairs = list(zip(args, axes, strict=True))
        count = next(len(x) for x, axis in pairs if axis == 0)
        each = [f(*[x if axis is None else x[n].copy() for x, axis in pairs]) for n in range(count)]
        return map_leaves(lambda *parts: np.stack(parts), *each)

    return call


def assert_close(got, expected):
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12, strict=True)


def loss(W, x, label):
    return tg.losses.cross_entropy(np.tanh(x @ W)[None], label[None])


# ---- conventions


def test_axes_may_be_nested_and_keywords_are_mapped(loops):
    def f(params, x, *, scale):
        return {"out": scale * x @ params["W"] + params["b"], "same": params["W"].sum(), "no": None}

    mapped = tg.vmap(f, ({"W": None, "b": 0}, -1), {"out": 1, "same": None, "no": 0})
    got = mapped({"W": W, "b": X[:, 0]}, X.T, scale=y)
    assert_close(got, {"out": (y[:, None] * X @ W + X[:, :1]).T, "same": W.sum()})
    assert got["no"] is None and not loops


def test_results_are_new_arrays_and_constants_are_repeated():
    same, twice, constant = tg.vmap(lambda x: (x, x, 2.0))(X)
    assert not np.shares_memory(same, X) and not np.shares_memory(same, twice)
    assert constant.tolist() == [2] * 5 and constant.flags.writeable
    assert tg.vmap(lambda x: x @ W)(X[:0]).shape == (0, 4)
    assert tg.vmap(lambda x: x * 2.0 + 1)(X.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.vmap(X), "takes a function"),
        (lambda: tg.vmap(np.sin, X), r"write tg.vmap\(f\)\(x\)"),
        (lambda: tg.vmap(np.add)(X, W), r"equally many samples .* \[5, 3\]"),
        (lambda: tg.vmap(np.add)(X, 1.0), "Give it None"),
        (lambda: tg.vmap(np.sin)([1.0, 2.0]), "pass np.array"),
        (lambda: tg.vmap(np.sin, 2)(X), r"axis 2 .* \(5, 3\)"),
        (lambda: tg.vmap(np.sin, None)(X), "no array to map"),
        (lambda: tg.vmap(np.add, (0,))(X, X), r"in_axes has \(0,\) for 2 items"),
        (lambda: tg.vmap(np.sin, 0, None)(X), "differs between samples"),
        (lambda: tg.vmap(float, 0, None)(y), "differs between samples"),
        (lambda: tg.vmap(np.sin, 0, 2)(X), "out_axes has 2"),
        (lambda: tg.vmap(lambda x: x[x > 0])(X), "cannot stack"),
        (lambda: tg.vmap(lambda x: x.sum(axis=-2))(X), "out of bounds"),
    ],
)
def test_a_wrong_call_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_value_that_is_kept_says_where_it_is_from():
    kept = []
    tg.vmap(lambda x: kept.append(x) or x)(X)
    for use in (lambda x: x + 1, np.asarray, lambda x: x[0], np.sum, lambda x: x.copy()):
        with pytest.raises(RuntimeError, match=r"made inside tg\.vmap"):
            use(kept[0])


# ---- nesting

SHARED = (None, 0, 0)


def total(f):
    return lambda *args: np.sum(np.sin(f(*args)))


def recurrence(W, x, label):
    gain = np.cos(x[0] * W[0]) + label

    def step(h, inputs):
        own, shared = inputs
        return np.tanh(h * gain + own * shared), h.sum()

    last, sums = tg.scan(step, np.zeros(4), (x, W), reverse=True)
    return last[:3] * sums


NESTINGS = {
    "vmap of grad": lambda over: over(tg.grad(loss), SHARED),
    "grad of vmap": lambda over: tg.grad(total(over(loss, SHARED)), (0, 1)),
    "grad of vmap of grad": lambda over: tg.grad(total(over(tg.grad(loss), SHARED)), (0, 1)),
    "hessian of vmap": lambda over: tg.hessian(total(over(loss, SHARED))),
    "vmap of hessian": lambda over: over(tg.hessian(loss), SHARED),
    "jacobian of vmap": lambda over: tg.jacobian(over(tg.grad(loss), SHARED)),
    "vmap of jvp": lambda over: over(
        lambda W, x, y: tg.jvp(lambda x: loss(W, x, y), (x,), (x * x,)), SHARED
    ),
    "jvp of vmap": lambda over: (
        lambda W, X, y: tg.jvp(lambda W: over(loss, SHARED)(W, X, y), (W,), (W * W,))
    ),
    "vmap of hvp": lambda over: over(
        lambda W, x, y: tg.hvp(lambda W: loss(W, x, y), (W,), (W * x[0],)), SHARED
    ),
    "vmap of vmap": lambda over: over(over(tg.grad(loss), (None, 0, None)), (None, None, 0)),
    "grad of vmap of closure": lambda over: tg.grad(
        total(lambda W, X, y: over(lambda a: over(lambda b: np.hypot(a, b) @ W)(X))(X)), (0, 1)
    ),
    "constants": lambda over: over(lambda W, x, y: np.where(x > 0, np.ones(3), W[:, 0]), SHARED),
    "vmap of compile": lambda over: over(tg.compile(tg.grad(loss)), SHARED),
    "vmap of scan": lambda over: over(recurrence, SHARED),
    "grad of vmap of scan": lambda over: tg.grad(total(over(recurrence, SHARED)), (0, 1)),
    "vmap of vmap of scan": lambda over: over(over(recurrence, (None, 0, None)), (None, None, 0)),
    "scan of vmap": lambda over: tg.grad(
        lambda W, X, y: tg.scan(
            lambda h, _: (over(lambda x: np.sin(W @ (x @ W)))(h), None), X, length=3
        )[0].sum()
    ),
    "vmap of grad of scan": lambda over: over(
        tg.grad(lambda W, x, y: tg.scan(lambda h, a: (np.sin(h * a + W), None), W, x)[0].sum()),
        SHARED,
    ),
}


@pytest.mark.parametrize("nesting", NESTINGS.values(), ids=NESTINGS)
def test_it_nests_with_every_transform(nesting, loops):
    expected = nesting(looped)(W, X, y)
    assert_close(nesting(tg.vmap)(W, X, y), expected)
    compiled = tg.compile(nesting(tg.vmap), backend="numpy")
    compiled(W * 2, X + 1, y[::-1].copy())
    assert_close(compiled(W, X, y), expected)
    assert (compiled.traces, compiled.eager_calls, loops) == (1, 0, [])


def test_compiled_a_plain_array_takes_each_samples_index(loops):
    assert_close(
        tg.compile(tg.vmap(lambda label: np.eye(4)[label] + W[0, label]))(y),
        np.eye(4)[y] + W[0, y, None],
    )
    assert not loops


def test_a_long_compiled_scan_stays_a_loop(loops):
    def decay(x):
        return tg.scan(lambda h, _: (h * 0.9999, None), x, length=1000)[0]

    for f in (
        tg.vmap(decay),
        tg.vmap(tg.grad(lambda x: decay(x).sum())),
        lambda X: tg.jacobian(decay)(X),
    ):
        compiled = tg.compile(f, backend="numpy")
        assert_close(compiled(X), f(X))
        assert len(compiled._entries[0].program) < 1000
    assert loops == ["whole"]  # for each sample's own gradient


def test_backward_goes_through_an_ordinary_graph(loops):
    weights, x = tg.tensor(W, requires_grad=True), tg.tensor(X, requires_grad=True)
    tg.vmap(lambda x, label: loss(weights, x, label))(x, y).sum().backward()
    assert_close(
        (weights.grad, x.grad), tg.grad(lambda *a: looped(loss, SHARED)(*a).sum(), (0, 1))(W, X, y)
    )
    assert not loops


def test_backward_inside_adds_up_as_in_the_loop(loops):
    weights = tg.tensor(W, requires_grad=True)
    tg.vmap(lambda x, label: loss(weights, x, label).backward())(X, y)
    assert_close(weights.grad, looped(tg.grad(loss), SHARED)(W, X, y).sum(axis=0))
    assert loops == ["whole"]


def test_compiled_per_sample_gradients_stay_in_kernels():
    step = tg.compile(tg.vmap(tg.grad(loss), SHARED), backend="native")
    assert_close(step(W, X, y), looped(tg.grad(loss), SHARED)(W, X, y))
    assert (left_to_numpy(step), step.eager_calls) == ([], 0)


# ---- indexing and writes

PARTS = [
    0,
    -1,
    slice(None),
    slice(1, None),
    None,
    np.array([1, 0, 1]),
    np.array([[0], [1]]),
    "i",
    "v",
]


@settings(max_examples=settings().max_examples * 10)
@given(st.lists(st.sampled_from(PARTS), max_size=3), st.integers(0, 5), st.sampled_from([0, None]))
def test_every_mix_of_indices(parts, ellipsis, axis):
    if ellipsis <= len(parts):
        parts = [*parts[:ellipsis], ..., *parts[ellipsis:]]

    def f(x, i, v):
        index = tuple({"i": i, "v": v}[p] if type(p) is str else p for p in parts)
        written = x.copy()
        written[index] = x[index] ** 2 * i
        return np.sum(np.sin(written)), (x[index], written)

    source = np.random.default_rng(1)
    args = source.normal(size=(2, 2, 3, 4))[0 if axis is None else ...], np.array([1, 0])
    args, axes = (*args, source.integers(2, size=(2, 3))), (axis, 0, 0)
    both, calls = tg.grad(f, has_aux=True), []
    assert_close(
        tg.vmap(lambda *a: calls.append(0) or both(*a), axes)(*args), looped(both, axes)(*args)
    )
    assert len(calls) == 1


def fills(x):
    out = np.zeros_like(x)
    for n in range(1, 3):
        out[n] = out[n - 1] + x[n]
    x += out
    return x


def writes_through_a_view(x):
    x[1:] *= 2
    view = x.reshape(3, 1)
    x[0] = 7
    return x, view


def writes_through_a_picked_row(x):
    square = np.outer(x, x)
    square[np.argmax(x)][0] = 7
    return square


def writes_under_a_diagonal(x):
    square = np.outer(x, x)
    diagonal, windows = np.diagonal(square), np.lib.stride_tricks.sliding_window_view(x, 2)
    square += 1
    return diagonal, windows


def writes_under_windows(x):
    windows = np.lib.stride_tricks.sliding_window_view(x, 2)
    x += 1
    return windows


@pytest.mark.parametrize("wrap", [np.array, tg.tensor])
@pytest.mark.parametrize(
    "f",
    [
        fills, writes_through_a_view, writes_through_a_picked_row, writes_under_a_diagonal,
        writes_under_windows,
    ],
)  # fmt: skip
def test_writes_act_as_in_the_loop_and_spare_the_argument(f, wrap, loops):
    given = wrap(X)
    assert_close(tg.vmap(f)(given), looped(f)(X))
    assert_close(np.asarray(given), X)
    assert f is not fills or not loops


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
