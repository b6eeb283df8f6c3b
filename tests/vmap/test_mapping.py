"""vmap equals a loop and a stack. Each test also says whether the function ran once, or looped."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_lc as tg
from tests.vmap.reference import SHARED, W, X, assert_close, looped, loss, y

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
    assert not loops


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
    from tests.native.lowered import left_to_numpy  # only this test needs llvmlite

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
