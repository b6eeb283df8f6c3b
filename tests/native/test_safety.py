"""Machine code keeps to its arrays, to NumPy's errors and warnings, and to Python's threads."""

import gc
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.native.lowered import check, fenced
from tinygrad_lc.compiler.native import kernels, machine, table


def native(function):
    return tg.compile(function, backend="native")


def added_at(x, index):
    y = x * 1.5
    np.add.at(y, index, 1.0)
    return y


def set_at(x, index):
    y = x * 1.5
    y[index] = 0
    return y


@pytest.mark.parametrize("function", [lambda x, index: x[index], added_at, set_at])
@pytest.mark.parametrize("bad", [5, -6, 2**62, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("place", [0, 20])
def test_an_index_out_of_bounds_is_numpys_error(function, bad, place):
    x, index = fenced(np.ones((5, 3)), at_end=True), np.arange(21) % 5
    step = check(function, x, index)
    index[place] = bad
    with pytest.raises(IndexError, match="out of bounds"):
        step(x, index)


@pytest.mark.parametrize("bad", [3, -1, 2**40])
def test_a_bad_label_is_the_eager_error(bad):
    scores, labels = np.ones((6, 3)), np.arange(6) % 3
    step = check(tg.value_and_grad(tg.losses.hinge_loss), scores, labels)
    labels[4] = bad
    with pytest.raises(ValueError, match=f"row 4 is {bad}"):
        step(scores, labels)


def test_one_program_takes_aligned_and_unaligned_arrays():
    x = np.linspace(-1, 1, 40)
    unaligned = np.frombuffer(b"." + x.tobytes(), float, offset=1)
    field = np.array([(0, value) for value in x], [("flag", "u1"), ("x", "f8")])["x"]
    step = native(lambda x: np.exp(x).sum())
    for given in (x, unaligned, x, field, x.astype(">f8")):
        assert step(given) == pytest.approx(np.exp(x).sum(), rel=1e-14)
    assert (step.traces, step.eager_calls) == (3, 0)


def test_a_kernel_follows_the_layout_that_a_numpy_call_gives():
    @tg.op(needs_values=True)
    def solver(x):
        return np.asfortranarray(x) if x[0, 0] > 0 else x

    step, x = native(lambda x: solver(x)[0] * 2), np.arange(1.0, 13).reshape(3, 4)
    for given in (x, -x, x):
        assert step(given).tolist() == (2 * given[0]).tolist()
    assert (step.traces, step.eager_calls) == (1, 0)


@pytest.mark.usefixtures("any_processor")
@pytest.mark.parametrize(
    ("function", "value", "message"),
    [
        (lambda x: 1 / x, 0, "divide by zero"),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), -1, "invalid value"),
        (lambda x: np.tanh(x * x), 1e30, "overflow"),
        (lambda x: np.tanh(np.log(x)), 0, "divide by zero"),
        (lambda x: 1 / np.exp(x), 1e3, "overflow"),
        (lambda x: (x.astype("f8") * 1e30).astype("f4"), 1e30, "overflow"),
    ],
)
def test_numpys_warnings_are_kept(function, value, message):
    x = np.ones(21, "f4")
    step = check(function, x)
    x[17] = value
    with pytest.warns(RuntimeWarning, match=message):
        step(x)


@pytest.mark.usefixtures("any_processor")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [2, 3, 7, 21])
def test_inf_and_nan_pass_through_as_in_numpy_and_with_no_false_alarm(size):
    def function(x):
        with np.errstate(invalid="ignore"):
            spoiled = x * 0
        return np.maximum(x, 0) * 2, (x > 0) * 1.5, x.max(), np.minimum(1, x), np.sign(x), spoiled

    check(function, np.resize(np.float32([np.inf, np.nan, -np.inf, -0.0]), size))


def test_the_careful_pass_is_the_eager_one():
    step = native(tg.grad(lambda x: np.sum(np.sqrt(tg.ops.relu(x)))))
    assert step(np.array([1.0, 4.0])).tolist() == [0.5, 0.25]
    assert step.eager_calls == 0
    assert step(np.array([-1.0, 4.0])).tolist() == [0, 0.25]


def test_threads_share_a_compiled_function():
    step = native(lambda x: np.tanh(x @ x.T).sum(axis=1))
    inputs = [np.random.default_rng(n).normal(size=(250, 8)) for n in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(step, inputs))
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_allclose(result, np.tanh(x @ x.T).sum(axis=1), atol=1e-12)
    assert step.eager_calls == 0


def long_work(x):
    for _ in range(40):
        x = np.sin(x) + 1
    return x


def test_another_thread_runs_during_a_long_kernel():
    step, x = native(long_work), np.ones(200_000)
    step(x)
    started, seen, state = threading.Event(), [], ["inside"]
    watcher = threading.Thread(target=lambda: (started.wait(), seen.append(state[0])))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(30)  # so that only the kernel can hand over the lock
    try:
        watcher.start(), started.set(), step(x)
        state[0] = "after"
        watcher.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == ["inside"]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an alarm")
def test_ctrl_c_stops_a_long_program_between_its_kernels(monkeypatch):
    monkeypatch.setattr(kernels, "MAX_WORK", 10**6)
    step, x = native(long_work), np.ones(200_000)
    expected, lines = step(x), []

    def interrupt(number, frame):
        lines.append(frame.f_code.co_filename)
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.005), [step(x) for _ in range(1000)]
    finally:
        signal.signal(signal.SIGALRM, before)
    assert lines == ["<tg.compile>"]
    np.testing.assert_array_equal(step(x), expected)


def test_results_and_machine_code_are_freed():
    step, x = native(lambda x: (x * 0.8125 + 7.25, x.sum())), np.ones(13)
    gc.collect()
    before = len(table._functions)
    result = weakref.ref(step(x)[0])
    references = sys.getrefcount(x), sys.getrefcount(x.dtype)
    assert all(step(x) for _ in range(50))
    assert (result(), sys.getrefcount(x), sys.getrefcount(x.dtype)) == (None, *references)
    assert len(table._functions) > before
    del step
    gc.collect()
    assert len(table._functions) == before


def test_without_access_to_numpys_loops_the_plain_call_runs(monkeypatch):
    check(lambda x: np.tanh(x + 1) * 2, np.ones(5))
    monkeypatch.setattr(machine, "inner_loop", lambda *_: None)
    check(lambda x: np.tanh(x + 1) * 2, np.ones(5), left=[np.tanh])


def test_what_cannot_be_lowered_stays_a_numpy_call_between_kernels():
    check(lambda x: np.cumsum(x * 2)[::2] + x.sum(), np.arange(9.0), left=[np.cumsum])
