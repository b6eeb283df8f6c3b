"""A gradient that is cut off is right or an error, and a real zero stays allowed."""

import asyncio
import contextlib
import copy
import math
import pickle
import threading
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_lc as tg
import tinygrad_lc.numpy as tnp
from tinygrad_lc.engine.graph import ancestors
from tinygrad_lc.engine.tensor import node_of
from tinygrad_lc.transforms import run

X = np.array([1.5, -2.0, 0.25])
TRANSFORMS = [
    lambda f: tg.grad(f)(X),
    lambda f: tg.jacobian(f)(X),
    lambda f: tg.hessian(f)(X),
    lambda f: tg.vjp(f, X),
    lambda f: tg.jvp(f, (X,), (X,)),
    lambda f: tg.hvp(f, (X,), (X,)),
]


def records():
    return (tg.tensor(1.0, requires_grad=True) * 2).requires_grad


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("f", "way"),
    [
        (lambda x: np.sum(x * x).item(), "item"),
        (lambda x: np.sum((x - X) ** 2).item(), "item"),
        (lambda x: math.sqrt(np.sum(x * x).item() / 3), "item"),
        (lambda x: tg.tensor(sum(v.item() for v in x)), "item"),
        (lambda x: np.sum(x.numpy() ** 2), "numpy"),
        (tg.no_grad()(lambda x: np.sum(x * x)), "no_grad"),
    ],
)
def test_a_result_made_by_way_of_plain_numbers_is_refused(transform, f, way):
    with pytest.raises(tg.LostGradientError, match=rf"{way}\(\) at .*test_cutoffs"):
        transform(f)


@pytest.mark.parametrize("f", [lambda x: (x > 0).sum(), np.argmax, lambda x: x[0] > 0])
def test_a_count_is_refused(f):
    with pytest.raises(TypeError, match="A count"):
        tg.grad(f)(X)


@pytest.mark.parametrize("constant", [lambda: 0, lambda: np.inf, lambda: np.sum(X)])
def test_logging_beside_a_constant_branch_is_allowed(constant):
    assert tg.grad(lambda x: constant() if x.item() <= 0 else x * x)(0.0) == 0


def test_a_function_is_called_once_unless_its_result_is_in_doubt():
    log = []

    def f(x):
        log.append(x.item())
        return 1e9 if x < 0 else x * x

    assert [tg.grad(f)(x) for x in (-2.0, 3.0)] == [0, 6] and log == [-2, 3]
    assert tg.grad(lambda x: x.detach() * 2)(1.0) == 0


def test_a_function_that_closes_over_its_parameters_is_refused():
    W, b = tg.tensor(X, requires_grad=True), tg.tensor(X * 2, requires_grad=True)
    for point in (W, X, np.zeros(6), {"W": X, "b": X * 2}):
        with pytest.raises(tg.LostGradientError, match="ignores an argument"):
            tg.grad(lambda _: np.sum(W * b))(point)
    with pytest.raises(tg.LostGradientError, match="ignores an argument"):
        tg.grad(lambda _: np.sum(W * b).item())(X)
    with tg.no_grad(), pytest.raises(tg.LostGradientError, match="ignores an argument"):
        tg.grad(lambda _: np.sum(W * b))(X)
    for point in ([W, b], [X, X * 2]):
        with pytest.raises(tg.LostGradientError, match="ignores an argument"):
            tg.grad(lambda p: np.sum(p[0] * b))(point)


def test_tracked_tensors_beside_a_real_zero_are_allowed():
    W = tg.tensor(X, requires_grad=True)
    assert tg.grad(lambda x: np.sum(W) if x * 2 < 0 else x)(-1.0) == 0
    assert tg.grad(lambda x, w: np.sum(w * w))(1.0, W) == 0
    assert tg.grad(lambda x: np.sum(W * x.detach()))(1.0) == 0
    assert tg.grad(lambda p: np.sum(W * p[0]))([1.0, np.ones(3)])[1].tolist() == [0, 0, 0]
    assert not np.any(tg.hessian(lambda x: x @ W)(X))
    assert tg.grad(lambda x: x + tg.grad(lambda y: x * x)(1.0))(3.0) == 1


def test_a_leaf_frozen_and_thawed_gets_the_gradient_from_before():
    w = tg.tensor([2.0], requires_grad=True)
    total = w * w
    for _ in range(2):
        w.requires_grad = False
        w += 1
        total = total + w * 100
        w.requires_grad = True
        total = total + w * w
    total.backward()
    assert w.grad == 4 + 6 + 8


def with_a_block():
    with tg.no_grad():
        yield records()
        yield records()


@contextlib.contextmanager
def evaluating():
    with tg.no_grad():
        yield


def with_a_wrapped_block():
    with evaluating():
        yield records()
        yield records()


@tg.no_grad()
def decorated():
    yield records()
    yield records()


@pytest.mark.parametrize("generator", [with_a_block, with_a_wrapped_block, decorated])
def test_no_grad_holds_inside_a_generator_and_not_outside(generator):
    assert [(inside, records()) for inside in generator()] == [(False, True)] * 2
    first, second = generator(), generator()
    with tg.no_grad():
        assert not next(first) and not records()
    assert records() and not next(second) and not next(first)
    assert tg.grad(lambda x: x * (2 + next(second)))(1.0) == 2
    first.close()
    thread = threading.Thread(target=second.close)
    thread.start(), thread.join()
    assert records()
    with evaluating():
        assert not records()
    assert records()


def test_no_grad_on_coroutines():
    @tg.no_grad
    async def quiet():
        await asyncio.sleep(0)
        return records()

    @tg.no_grad()
    async def stream():
        yield records()
        yield await quiet()

    async def loud():
        return records()

    async def main():
        return await asyncio.gather(quiet(), loud()), [(x, records()) async for x in stream()]

    assert asyncio.run(main()) == ([False, True], [(False, True)] * 2)
    by_hand = quiet()
    by_hand.send(None)
    assert records()
    by_hand.close()


def round_trip(t):
    return pickle.loads(pickle.dumps(t))


@pytest.mark.parametrize("again", [round_trip, copy.deepcopy])
def test_a_pickled_result_never_becomes_a_constant(again):
    w = tg.tensor(2.0, requires_grad=True)
    with pytest.raises(RuntimeError, match="pickle"):
        (again(round_trip(w * 2)) * w).backward()
    with pytest.raises(tg.LostGradientError):
        tg.grad(lambda x: x + math.exp(again(round_trip(x))))(1.0)


class Plain:
    def __init__(self):
        self.k, self.me, self.lock = np.ones(1), self, threading.Lock()

    def get(self):
        return self.k


@dataclass(slots=True)
class Slotted:
    k: np.ndarray


@pytest.mark.parametrize("make", [Plain, lambda: Slotted(np.ones(1))])
@pytest.mark.parametrize(
    ("pack", "read"),
    [
        (lambda c: c, lambda c: c.k),
        (lambda c: {"a": [c]}, lambda c: c["a"][0].k),
        (lambda c: lambda: c.k, lambda c: c()),
        (lambda c: Plain.get.__get__(c), lambda c: c()),
    ],
)
def test_a_rule_sees_an_object_as_the_forward_did(make, pack, read):
    scale = tg.op(lambda x, *, config: x * read(config))
    scale.backward("x")(lambda g, out, x, *, config: g * read(config))
    config, x, total = make(), tg.tensor([1.0], requires_grad=True), 0
    for _ in range(3):
        total = total + scale(x, config=pack(config))
        config.k += 1
    total.backward()
    assert x.grad == 6


def test_an_op_may_still_write_to_its_object():
    @tg.op
    def double(x, context):
        context.k = 2
        return x * 2

    @double.backward("x")
    def _(g, out, x, context):
        context.seen = g
        return g * context.k

    context = Plain()
    assert tg.grad(lambda x: 3 * double(x, context))(1.0) == 6
    assert (context.k, context.seen) == (2, 3)


def test_a_work_buffer_gives_arrays_and_keeps_no_old_calls():
    work, sizes = tnp.zeros(3), []

    def f(x):
        work[:2] = x[:2] - 1
        return np.sum(work**2)

    for _ in range(5):
        for found in tg.value_and_grad(f)(X):
            assert not isinstance(found, tg.Tensor)
        assert_array_equal(found, [1, -6, 0])
        sizes.append(len(ancestors([node_of(work)])))
    assert sizes[4] <= sizes[1]
    assert float(f(X)) == 9.25


def test_a_work_buffer_may_be_overwritten_after_backward():
    work, w = tnp.zeros(3), tg.tensor(X, requires_grad=True)
    for _ in range(3):
        work[:] = w * 2
        np.sum(work).backward()
    assert_array_equal(w.grad, [6, 6, 6])


def test_the_graph_is_searched_as_often_for_many_leaves_as_for_few(monkeypatch):
    def searches(count):
        calls = []
        monkeypatch.setattr(run, "ancestors", lambda *a: calls.append(1) or ancestors(*a))
        point = [1.0] * count
        tg.grad(lambda p: (sum(p), [x * 2 for x in p]), has_aux=True)(point)
        tg.hvp(lambda p: sum(p) ** 2, (point,), (point,))
        return len(calls)

    assert searches(50) == searches(2)
