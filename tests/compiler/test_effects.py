"""A compiled step happens whole or not at all, and nothing in it happens just once."""

import sys
import warnings

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.compiler.agreement import check
from tests.compiler.steps import F8, adam, assert_close, batch, everything, mlp, train
from tinygrad_lc import nn


def start():
    tg.seed(0)
    model = mlp(nn.BatchNorm1d(8, **F8), nn.Dropout())
    return model, adam(model)


def without_stream(state):
    del state[1]["random_state"]  # a call that fails eagerly draws as it does eagerly
    return state


@pytest.mark.parametrize("earlier", [0, 2])
@pytest.mark.parametrize("fault", ["label", "nan"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_step_that_fails_changes_nothing(backend, fault, earlier):
    step, both = tg.compile(train, backend), start()
    for n in range(earlier):
        step(*both, *batch(n))
    before, (x, y) = without_stream(everything(*both)), batch(5)
    (y if fault == "label" else x)[1] = 3 if fault == "label" else np.nan
    with pytest.raises(ValueError if fault == "label" else FloatingPointError):
        step(*both, x, y)
    np.testing.assert_equal(without_stream(everything(*both)), before)
    step(*both, *batch(6))
    assert (step.traces, step.eager_calls) == (1, bool(earlier))


def test_a_call_that_deviates_draws_once(backend):
    def warns(model, optimizer, x, y):
        return train(model, optimizer, x, y), np.log(model[2](x * x).sum() * x[0, 0])

    step, runs = tg.compile(warns, backend), []
    for function in (step, warns):
        both = start()
        for n, sign in enumerate([1, -1, 1]):
            x, y = batch(n)
            x[0, 0] = sign
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                function(*both, x, y)
            assert len(caught) == (sign < 0)
        runs.append(everything(*both))
    assert_close(*runs)
    assert (step.traces, step.eager_calls) == (1, 1)


def test_ctrl_c_at_any_line_leaves_all_or_nothing(backend):
    step, outcomes = tg.compile(train, backend), set()
    step(*(both := start()), *batch(0))
    states = {"all": everything(*both), "nothing": everything(*start())}
    for stop in range(1, 10_000, 7):
        both, lines = start(), iter(range(stop, -1, -1))

        def interrupt(frame, event, _, lines=lines):
            if event == "line" and next(lines) == 0:
                raise KeyboardInterrupt
            return interrupt if frame.f_code.co_filename == "<tg.compile>" else None

        earlier = sys.gettrace()
        sys.settrace(interrupt)
        try:
            step(*both, *batch(0))
            break
        except KeyboardInterrupt:
            outcomes.add(outcome := "all" if both[1].state_dict()["state"] else "nothing")
            assert np.geterr()["invalid"] == "warn"
        finally:
            sys.settrace(earlier)
        np.testing.assert_equal(everything(*both), states[outcome])
    assert outcomes == {"all", "nothing"}


def test_arrays_that_a_user_holds_never_change(backend):
    step, (model, optimizer) = tg.compile(train, backend), start()
    step(model, optimizer, *batch(0))
    weight = model[0].weight
    held = [weight.numpy(), weight.grad, model[1].running_mean, optimizer.state[weight]["exp_avg"]]
    copies = [array.copy() for array in held]
    step(model, optimizer, *batch(1))
    np.testing.assert_equal(held, copies)
    assert not np.array_equal(optimizer.state[weight]["exp_avg"], held[-1])


def test_a_layer_that_the_optimiser_lacks_is_the_eager_error(backend):
    step, (model, optimizer) = tg.compile(train, backend), start()
    step(model, optimizer, *batch(0))
    model[0] = nn.Linear(5, 8, **F8)
    with pytest.raises(RuntimeError, match="after this optimiser was made"):
        step(model, optimizer, *batch(1))


class Effects(nn.Module):
    made = 0

    def __init__(self, effect):
        self.calls, self.kept, self.table, self.total = 0, [], {}, np.zeros(3)
        self.rng, self.effect = np.random.default_rng(0), effect

    def forward(self, x):
        getattr(self, self.effect)(x)
        return x

    def count(self, x):
        self.calls += 1

    def count_in_class(self, x):
        type(self).made += 1

    def keep(self, x):
        self.last = x

    def append(self, x):
        self.kept.append(x)

    def note(self, x):
        self.table["x"] = 1

    def add(self, x):
        self.total += 1

    def show(self, x):
        print(x.shape)

    def draw(self, x):
        return self.rng.normal()

    def build(self, x):
        return nn.Linear(3, 3)(x)

    def mark(self, x):
        start.marked = True


@pytest.mark.parametrize(
    ("effect", "cause"),
    [
        ("count", r"sets `model.5.calls`"),
        ("count_in_class", "sets `Effects.made`"),
        ("keep", "sets `model.5.last`"),
        ("append", "changes a list, `model.5.kept`"),
        ("note", "changes a dict"),
        ("add", "outside array"),
        ("show", "`print`"),
        ("draw", "`model.5.rng`"),
        ("build", "`Linear`"),
        ("mark", "attribute of `start`"),
    ],
)
def test_any_other_effect_is_refused_and_never_happens(effect, cause, capsys):
    model, optimizer = start()
    model.append(layer := Effects(effect))
    step, before = tg.compile(train), everything(model, optimizer)
    for _ in range(2):
        with pytest.raises(tg.CompileError, match=cause):
            step(model, optimizer, *batch(0))
    np.testing.assert_equal(everything(model, optimizer), before)
    assert (layer.calls, layer.made, layer.kept, layer.table, layer.total.sum()) == (
        0,
        0,
        [],
        {},
        0,
    )
    assert not (hasattr(layer, "last") or hasattr(start, "marked") or capsys.readouterr().out)
    assert layer.rng.normal() == np.random.default_rng(0).normal()


def test_a_schedule_steps_outside():
    _, optimizer = start()
    schedule = tg.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    with pytest.raises(tg.CompileError, match="sets"):
        tg.compile(lambda: schedule.step())()
    assert (schedule.last_epoch, schedule.get_last_lr()) == (0, [0.01])


def test_an_op_that_calls_a_solver_stays_one_call(backend):
    scipy = pytest.importorskip("scipy")
    brentq = pytest.importorskip("scipy.optimize").brentq
    pytest.importorskip("scipy.linalg")
    A, shift = np.array([[2.0, 1], [0, 3]]), np.ones(1)

    @tg.op
    def root(c):
        return np.float64(brentq(lambda x: x**3 + x - c - shift[0], -9, 9, xtol=1e-14))

    @root.backward("c")
    def _(g, out, c):
        return g / (3 * out**2 + 1)

    @tg.op
    def solve(b):
        return scipy.linalg.solve(A, b)

    @solve.backward("b")
    def _(g, out, b):
        return scipy.linalg.solve(A.T, g)

    f = tg.value_and_grad(lambda b: root(np.sum(solve(b) ** 2)) + np.sum(solve(np.ones(2))))
    step = tg.compile(f, backend)
    for n in range(3):
        A[0, 1], shift[0], b = n, -n, np.array([1.0, n])
        assert_close(step(b), f(b))
    assert (step.traces, step.eager_calls) == (1, 0)
    with pytest.raises(tg.CompileError, match=r"inside a @tg\.op"):
        tg.compile(lambda b: scipy.linalg.solve(A, b))(b)


def test_an_op_with_an_effect_is_refused():
    calls = []

    @tg.op(needs_values=True)
    def counted(a):
        calls.append(1)
        return a

    with pytest.raises(tg.CompileError, match="`calls`"):
        tg.compile(lambda a: counted(a))(np.ones(2))
    assert calls == []


@pytest.mark.parametrize("zeros", [np.zeros_like, lambda a: a * 0])
@pytest.mark.parametrize("is_constant", [False, True])
def test_add_at_with_an_index_argument(zeros, is_constant):
    def f(a, index):
        total = zeros(a)
        np.add.at(total, index, 1 if is_constant else a)
        return total

    calls = [(np.arange(3.0) + n, np.array([n, 2, n])) for n in range(2)]
    check(f, *calls)
    check(tg.grad(lambda a, index: np.sum(f(a, index) * a)), *calls)


def test_an_op_that_stays_one_call_may_write_nothing():
    count = tg.tensor([0.0])

    @tg.op(needs_values=True)
    def counted(a):
        count[0] += 1
        return a

    with pytest.raises(tg.CompileError, match="op that writes"):
        tg.compile(lambda a: counted(a))(np.ones(2))
    assert count.item() == 0


def test_a_write_that_would_show_through_an_outside_view_is_refused():
    def bump(t, other):
        t += 1
        return other * 1

    step, base = tg.compile(bump), tg.tensor([1.0, 2.0])
    assert step(base, tg.tensor([0.0, 5.0])[1:]).tolist() == [5]
    for args in [(base, base[1:]), (base[:], tg.tensor([0.0]))]:
        with pytest.raises(tg.CompileError, match="a view of a tensor"):
            step(*args)
    assert base.tolist() == [2, 3]
