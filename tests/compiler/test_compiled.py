"""Calling a compiled function: its cache, its guards and the arrays that it returns."""

import itertools
import math
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.compiler.agreement import assert_agree, check
from tinygrad_lc.compiler import Compiled, runner
from tinygrad_lc.compiler.compiled import MAX_PROGRAMS
from tinygrad_lc.trees import leaves

x = np.array([0.5, -1.5, 2.0])


def svm(W, X, y, reg):
    return tg.losses.hinge_loss(X @ W, y) + reg * np.sum(W * W)


def problem(seed=0, rows=6, classes=3, dtype=np.float32):
    rng = np.random.default_rng(seed)
    W, X = rng.normal(size=(4, classes)), rng.normal(size=(rows, 4))
    return W.astype(dtype), X.astype(dtype), rng.integers(0, classes, rows), rng.uniform()


class Pair(NamedTuple):
    first: np.ndarray
    second: float


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("rows", "classes"), [(1, 1), (3, 3), (5, 2), (300, 70)])
def test_new_values_and_new_floats_run_the_same_program(rows, classes, dtype):
    check(tg.value_and_grad(svm), *[problem(seed, rows, classes, dtype) for seed in range(3)])


@pytest.mark.parametrize("function", [tg.linear.svm_loss, tg.linear.softmax_loss])
def test_the_linear_losses_compile(function):
    check(function, problem(0), problem(1))


@pytest.mark.parametrize("kind", [np.uint8, np.int32, np.float64, lambda y: y[:, None], list])
def test_labels_of_every_kind(kind):
    W, X, y, reg = problem()
    check(tg.value_and_grad(svm), (W, X, y.tolist() if kind is list else kind(y), reg))


def test_whatever_chooses_another_program_retraces():
    step = tg.compile(lambda a, n=1, *, on=True: np.ravel(a * n) if on else -a)
    square = np.arange(4.0).reshape(2, 2)
    calls = [
        *[((a,), {}) for a in (x, x[:2], np.float32(x), square, square.T, 2.0, np.float64(2))],
        *[((x, n), {}) for n in (2, 3, 2.0, True, np.int8(2))],
        ((x,), {"n": 2}),
        ((x,), {"on": False}),
    ]
    for args, kwargs in calls * 2:
        assert_agree(step(*args, **kwargs), step.__wrapped__(*args, **kwargs))
    assert (step.traces, step.eager_calls) == (len(calls), 0)


def test_the_cache_keeps_only_the_latest_programs():
    step = tg.compile(np.sum)
    for size in range(2, MAX_PROGRAMS + 3):
        step(np.ones(1)), step(np.ones(size))
    traces = step.traces
    step(np.ones(1)), step(np.ones(MAX_PROGRAMS))
    assert step.traces == traces == MAX_PROGRAMS + 2
    assert step(np.ones(2)) == 2
    assert step.traces == traces + 1


def test_nested_arguments_and_results():
    def f(params, pair, rows):
        total = params["w"][rows] * pair.second + params["b"][0]
        return {"total": total, "pair": Pair(pair.first + 1, 2.5), "rest": [None, "text", ()]}

    step = tg.compile(f)
    for w, rows in [(x, slice(2)), (x + 1, slice(2)), (x, slice(1, None))]:
        args = {"w": w, "b": [x[:1]]}, Pair(x, float(w[0])), rows
        assert_agree(step(*args), f(*args))
    assert (step.traces, step.eager_calls) == (2, 0)
    assert tg.compile(lambda d: list(d.values()))({"a": 1.0, "b": 2.0}) == [1.0, 2.0]


def test_floats_go_through_math():
    check(lambda a, rate: a * math.sqrt(rate) / (1 - 0.9**rate), (x, 2.0), (x, 3.0))


def test_transforms_nest():
    def f(a):
        return np.sum(np.tanh(a) ** 3 * a[::-1])

    check(tg.hessian(f), (x,), (x + 1,))
    check(lambda a, v: tg.hvp(f, (a,), (v,)), (x, x), (x + 1, -x))
    check(lambda a, v: tg.jvp(f, (a,), (v,)), (x, x), (x + 1, -x))
    check(tg.grad(tg.compile(f)), (x,))


def test_a_rule_can_ask_which_of_its_results_are_used():
    column = x.reshape(3, 1)  # U has two more columns, which have no gradient
    check(tg.grad(lambda a: np.sum(np.linalg.svd(a).U[:, 0] ** 4)), (column,), (column + 1,))


def test_backward_inside_the_function():
    def f(a):
        t = tg.tensor(a, requires_grad=True)
        loss = np.sum(np.sin(t))
        loss.backward()
        return loss.item(), t.grad

    check(f, (x,), (x + 1,))


def test_a_gradient_flows_through_a_compiled_function():
    step = tg.compile(lambda a: np.sum(a**3))
    step(x), step(tg.tensor(x))
    assert_agree(tg.grad(step)(x), 3 * x**2)
    assert step.eager_calls == 1


def test_untracked_tensors_in_and_out():
    step = tg.compile(lambda t: t * 2)
    for value in (x, x + 1):
        assert_agree(step(tg.tensor(value)), tg.tensor(2 * value))
    assert (step.traces, step.eager_calls) == (1, 0)


@pytest.mark.parametrize("is_first_call", [True, False])
@pytest.mark.parametrize("label", [-1, 3, 2**40, 0.5])
@pytest.mark.parametrize("loss", [tg.losses.hinge_loss, tg.losses.cross_entropy])
def test_a_bad_label_is_the_eager_error(loss, label, is_first_call):
    step, scores, y = tg.compile(tg.grad(loss)), np.eye(3), np.zeros(3, type(label))
    if not is_first_call:
        step(scores, y)
    y[1] = label
    with pytest.raises(ValueError, match="label in row 1"):
        step(scores, y)


def test_an_error_in_unused_code_is_still_raised():
    for f, good, bad, error in [
        (lambda a, i: (a[i], 0)[1], np.array([0]), np.array([3]), IndexError),
        (lambda a, r: (1 / r, 0)[1], 1.0, 0.0, ZeroDivisionError),
        (lambda a, m: (np.linalg.inv(m), 0)[1], np.eye(2), np.ones((2, 2)), np.linalg.LinAlgError),
    ]:
        step = tg.compile(f)
        assert step(x, good) == 0
        with pytest.raises(error):
            step(x, bad)


def test_an_error_that_only_the_program_raises_is_not_hidden(monkeypatch):
    monkeypatch.setattr(runner.Runner, "expression", lambda *_: ("1 / 0", 0))
    with pytest.raises(RuntimeError, match=r"ZeroDivisionError.*a bug in tg\.compile"):
        tg.compile(np.sin)(x)


def test_the_program_that_runs_is_tuned():
    step = tg.compile(tg.value_and_grad(svm), backend="numpy")
    step(*problem())
    called = set()
    sys.setprofile(lambda frame, event, _: event == "call" and called.add(frame.f_code.co_name))
    try:
        step(*problem())
    finally:
        sys.setprofile(None)
    assert "np.sum(" in step.source or ".sum(" in step.source
    assert "run" in called
    assert not called & {"sum", "_sum", "mean", "_mean"}  # NumPy's wrappers, which are slow


def outcome(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except FloatingPointError as error:
            result = str(error)
    return result, [str(warning.message) for warning in caught]


@pytest.mark.parametrize("is_first_call", [True, False])
@pytest.mark.parametrize(
    ("f", "entry"),
    [
        (lambda a: np.sum(np.where(a > 0, np.sqrt(a), 0)), 0.0),  # the careful pass gives 0
        (lambda a: np.sum(np.where(a > 0, np.sqrt(a), 0)), -1.0),
        (lambda a: np.sum(np.sqrt(a * a)), 0.0),  # an error
        (lambda a: np.sum(a * a), np.nan),  # a warning
        (lambda a: np.sum(np.log(a)), 0.0),  # NumPy's warning, from the forward pass
        (lambda a: np.sum(np.sqrt(a)), 0.0),  # and none from the backward pass
    ],
)
def test_nan_and_inf_behave_as_they_do_eagerly(f, entry, is_first_call):
    step = tg.compile(tg.value_and_grad(f))
    if not is_first_call:
        step(np.ones(2))
    a = np.array([1.0, entry])
    np.testing.assert_equal(outcome(step, a), outcome(tg.value_and_grad(f), a))


def test_an_error_that_the_function_silences_stays_compiled():
    def f(a):
        with np.errstate(divide="ignore"):
            return 1 / a

    step = tg.compile(f)
    assert step(np.zeros(2)).tolist() == [np.inf, np.inf]
    assert step.eager_calls == 0


def test_a_shape_that_varies_unforeseen_is_caught_on_each_call():
    step = tg.compile(lambda y: len(np.bincount(y)))
    assert [step(np.array([0, top])) for top in (1, 4)] == [2, 5]
    step = tg.compile(lambda a: len([0] * np.argmax(a)))
    assert [step(x), step(-x)] == [2, 1]


def test_a_python_number_keeps_the_precision_that_numpy_gives_it():
    def f(a):
        return np.where(a, 0.1, np.float64(2)), a < 0.1, np.ldexp(a, 2), a * 0.1, a**2

    a = np.float32([0.1, 0, 3])
    np.testing.assert_equal(check(f, (a,))(a), f(a))


def test_results_share_memory_with_nothing():
    def f(a):
        doubled = a * 2
        return a, a[1:], a.copy(), doubled, a * 2, doubled[::-1], np.ones(3), doubled * 2 + 1

    step = tg.compile(f)
    first, second = step(x), step(x + 1)
    for one, other in itertools.combinations([x, *first, *second], 2):
        assert not np.shares_memory(one, other)
    assert_agree(first, f(x))
    for array in first:
        array[...] = 0
    assert_agree(step(x), f(x))


def test_gradients_are_in_row_order_as_they_are_eagerly():
    rng = np.random.default_rng(0)
    args = rng.normal(size=(900, 3)), rng.normal(size=(200, 900)), rng.integers(0, 3, 200), 0.1
    assert tg.compile(tg.grad(svm))(*args).flags.c_contiguous


def test_threads_share_one_compiled_function():
    eager = tg.value_and_grad(svm)
    step, problems = tg.compile(eager), [problem(seed, rows=3 + seed % 4) for seed in range(200)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda args: (step(*args), eager(*args)), problems))
    finally:
        sys.setswitchinterval(interval)
    for got, expected in results:
        assert_agree(got, expected)
    assert step.eager_calls == 0


def test_a_wrong_call_is_the_eager_error():
    W, X, y, reg = problem()
    with pytest.raises(ValueError, match="matmul cannot multiply"):
        tg.compile(tg.grad(svm))(W, X.T, y, reg)
    with pytest.raises(TypeError, match="reg"):
        tg.compile(svm)(W, X, y)
    with pytest.raises(TypeError, match="needs a function"):
        tg.compile(W)


def test_too_long_a_program_is_refused():
    with pytest.raises(tg.CompileError, match=r"with tg\.scan"):
        Compiled(lambda a: sum(a * n for n in range(50)), max_terms=50)(x)


def test_a_new_lambda_with_the_same_code_runs_the_same_program_on_its_own_values():
    def scaling(factors, power=1):
        return lambda a, power=power: (factors * a) ** power

    apply = tg.compile(lambda f, g, a: f(a) - g(a))
    one, two, three = (scaling(np.full(2, n)) for n in (1.0, 2.0, 3.0))
    assert [apply(f, one, np.ones(2))[0] for f in (two, three)] == [1, 2] and apply.traces == 1
    assert apply(scaling(np.full(2, 3.0), 2), one, np.ones(2))[0] == 8
    assert apply(lambda a: a * 5, one, np.ones(2))[0] == 4
    fresh = tg.compile(apply.__wrapped__)
    assert [fresh(f, one, np.ones(2))[0] for f in (one, three)] == [0, 2]


def test_pickling():
    step = tg.compile(svm)
    assert leaves(pickle.loads(pickle.dumps(step))(*problem())) == leaves(step(*problem()))
