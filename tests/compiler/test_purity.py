"""What a compiled function may read and change, and that it never goes stale."""

import collections
import functools
import math
import os
import time
from typing import NamedTuple

import numpy as np
import pytest
from numpy.random import rand
from tinygrad_lc.numpy.random import default_rng

import tinygrad_lc as tg
import tinygrad_lc.numpy as tnp
from tests.compiler.agreement import assert_agree, check

x = np.array([0.5, -1.5, 2.0])
SCALE = 2.0
SIZES = (1, (2, np.float32(3)))


def helper(a):
    return a * SCALE


class Scaled(NamedTuple):
    value: float

    def scaled(self):
        return self.value * SCALE


def refused(f, match, *args):
    with pytest.raises(tg.CompileError, match=match):
        tg.compile(f)(*args or [x.copy()])


@pytest.mark.parametrize(
    "outside",
    [
        {1}, iter([1]), (1, [{2}]), os, time.time, np.random.default_rng(0), [].append, Scaled,
        Scaled(1.0), collections.Counter, np.random, np.random.default_rng, np.poly1d([1]),
        np.frompyfunc(helper, 1, 1), tnp.vectorize(helper), functools.partial(helper, {1}),
    ],
    ids=lambda outside: type(outside).__name__,
)  # fmt: skip
def test_anything_that_cannot_be_followed_is_refused_by_name(outside):
    def inner(a):
        return [a for _ in range(1) if outside is not None]

    def default(a, outside=outside):
        return a

    for f in (inner, default, tg.grad(lambda a: np.sum(inner(a)[0]))):
        refused(f, "`outside.*pass it as an argument")


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda a: a + np.random.rand(), "np.random"),
        (lambda a: a + tnp.random.rand(), "random"),
        (lambda a: a + rand(), "rand"),
        (lambda a: a + default_rng().random(), "default_rng"),
        (np.errstate(all="ignore")(lambda a: a + rand()), "`rand`"),
        (tg.no_grad()(lambda a: a + rand()), "`rand`"),
        (lambda a: (lambda xp: xp.random.rand())(np), "random"),
        (lambda a: np.load("a.npy"), "np.load"),
        (lambda a: np.save("a.npy", a), "np.save"),
        (lambda a: tnp.save("a.npy", a), "np.save"),
        (lambda a: print(a), "print"),
        (lambda a: globals()["x"], "globals"),
        (lambda a: getattr(np, "ran" + "dom"), "random"),
        (lambda a: tg.seed(0), "seed"),
        (lambda a: tg.nn.Dropout()(a), "Dropout"),
    ],
)
def test_impure_calls_are_refused_before_they_happen(f, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = np.random.get_state()
    refused(f, name)
    np.testing.assert_equal(np.random.get_state(), before)
    assert not os.listdir()


def test_changes_outside_are_refused():
    count = 0

    def counts(a):
        nonlocal count
        count += 1

    def rescales(a):
        global SCALE
        SCALE = 3.0

    def marks(a):
        helper.calls = 1

    def imports(a):
        import random

        return random.random()

    def catches(a):
        try:
            return float(a[0])
        except Exception:
            return 0.0

    names = {counts: "count", rescales: "SCALE", marks: "calls", imports: "random"}
    for f, name in {**names, catches: "except"}.items():
        refused(f, f"`{name}`")
    assert (count, SCALE) == (0, 2.0)


def add_one(a):
    a += 1


def fill_view(a):
    a[1:][0] = 1


@pytest.mark.parametrize(
    "f",
    [
        add_one,
        fill_view,
        lambda a: a.sort(),
        lambda a: np.exp(a, out=a),
        lambda a: a.fill(0),
        lambda a: np.add.at(a, [0], 1),
        lambda a: np.cumsum(a, 0, None, a),
    ],
)
def test_writing_to_an_argument_is_refused_and_changes_nothing(f):
    a = x.copy()
    refused(f, "writes to an argument|read-only", a)
    assert_agree(a, x)


def test_changing_a_container_or_a_tensors_flag_is_refused():
    given = [x]
    refused(lambda items: items.append(1), "changes a list", given)
    refused(lambda items: items.pop("a"), "changes a dict", {"a": x})
    assert len(given) == 1

    def track(t):
        t.requires_grad = True

    refused(track, "a tensor", tg.tensor(x))


@pytest.mark.parametrize("argument", [{1}, np.ma.ones(2), np.array(["a"])])
def test_an_argument_that_cannot_be_traced_is_refused(argument):
    refused(lambda a: 0, "`a`, an object of", argument)


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda a: a if a[0] > 0 else -a, "branch"),
        (tg.grad(lambda a: np.sum(a) if a[0] else a[1]), "branch"),
        (tg.grad(lambda a: max(a[0], a[1])), "branch"),
        (lambda a: 1 if 0.5 in a else 2, "branch"),
        (lambda a: 1 if np.array_equal([a[0]], [0.5]) else 2, "branch"),
        (lambda a: a[a > 0], "shape that depends on a value"),
        (tg.grad(lambda a: np.sum(a[a > 0])), "shape that depends on a value"),
        (lambda a: a[: np.argmax(a)], "shape that depends on a value"),
        (lambda a: np.zeros(np.argmax(a)), "shape that depends on a value"),
        (lambda a: np.arange(0, a[2], 0.5), "shape that depends on a value"),
        (lambda a: np.unique(a), "shape that depends on a value"),
        (lambda a: np.where(a > 0), "shape that depends on a value"),
        (lambda a: [1, 2, 3][np.argmax(a)], "Python index depends on a value"),
        (lambda a: float(a[0]), "float"),
        (lambda a: f"{a[0]}", "string depends on a value"),
        (lambda a: a.tolist(), "tolist"),
        (lambda a: a.tobytes(), "tobytes"),
        (lambda a: np.ravel(a, "K"), "memory layout"),
        (lambda a: tg.tensor(a, requires_grad=True), "tracked tensor"),
        (lambda a: lambda: a, "A function is returned"),
    ],
)
def test_reading_a_value_is_refused_with_its_cause(f, cause):
    refused(f, cause)


def test_a_branch_on_a_float_argument_is_refused():
    refused(lambda a, reg: a * reg if reg > 0 else a, "branch", x, 0.5)


def test_a_branch_is_refused_wherever_its_file_lies():
    path = os.path.join(os.path.dirname(tg.__file__), "mine.py")
    refused(eval(compile("lambda a: a if a[0] > 0 else -a", path, "eval"), {}), "branch")


@pytest.mark.parametrize(
    ("f", "setting"),
    [
        (lambda a, p: np.sum(abs(a) ** p), 1.5),
        (lambda a, p: np.linalg.norm(a, p), np.inf),
        (lambda a, p: np.linalg.norm(np.diag(a), p), -2.0),
        (lambda a, p: np.linalg.cond(np.diag(a), p), 1.0),
        (lambda a, p: tg.ops.norm(a, ord=p), 3.0),
        (lambda a, p: np.nanmax(a, initial=p), 1.0),
        (lambda a, p: np.sum(np.interp(a, np.arange(3.0), a, period=p)), 4.0),
        (lambda a, which: np.sum(np.choose(which, [a, -a])), np.array([0, 1, 0])),
        (lambda a, counts: np.cov(a, fweights=counts), np.array([1.0, 2.0, 1.0])),
        (lambda a, t: tg.losses.binary_cross_entropy_with_logits(a, t), np.array([0, 0.5, 1])),
    ],
)
def test_the_packages_own_checks_of_an_argument_compile(f, setting):
    check(tg.value_and_grad(f), (x, setting), (x * 2, setting))


def test_what_is_allowed():
    def power(a, n):
        return a * power(a, n - 1) if n else 1

    doubled = functools.partial(np.multiply, 2)

    @tg.no_grad()
    @np.errstate(all="ignore")
    def f(a, activation, xp):
        assert a.ndim == 1
        if len(a) != 3 or not isinstance(a, np.ndarray):
            raise ValueError("Three numbers, please.")
        parts = [helper(a) * math.pi, power(a, 3), doubled(a), activation(a), xp.cos(a)]
        return sum(parts) * SIZES[1][1] + np.linalg.norm(a) + tg.ops.relu(a)[np.newaxis]

    step = tg.compile(f)
    for args in [(x, np.tanh, np), (x, helper, np), (x, helper, tnp)]:
        assert_agree(step(*args), f(*args))
    assert (step.traces, step.eager_calls) == (3, 0)


def test_a_constant_that_is_deleted_is_noticed():
    unused = 1.0
    step = tg.compile(lambda a: a if a.ndim else unused)  # noqa: F821
    step(x)
    del unused
    assert_agree(step(x), x)
    assert (step.traces, step.eager_calls) == (2, 0)


def test_constants_are_checked_on_each_call(monkeypatch):
    offset = 1.0

    def shifted(a, by=0.0, *, also=0.0):
        return a + offset + by + also + shifted.more

    shifted.more = 0.0
    f = tg.value_and_grad(lambda a: np.sum(abs(helper(shifted(a))) ** 2))
    step = check(f, (x,))

    def change_offset():
        nonlocal offset
        offset = 5.0

    for change in [
        lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
        change_offset,
        lambda: setattr(shifted, "__defaults__", (1.0,)),
        lambda: shifted.__kwdefaults__.update(also=1.0),
        lambda: setattr(shifted, "more", 1.0),
        lambda: monkeypatch.setattr(helper, "__code__", (lambda a: a * 7).__code__),
        lambda: monkeypatch.setitem(globals(), "helper", np.sin),
        lambda: monkeypatch.setitem(globals(), "abs", np.exp),
    ]:
        before = step(x)
        change()
        assert_agree(step(x), f(x))
        assert step(x)[0] != before[0]
    assert step.eager_calls == 0

    offset = np.ones(3)
    assert_agree(step(x), f(x))
    offset += 1
    assert_agree(step(x), f(x))
    assert step.eager_calls == 0
