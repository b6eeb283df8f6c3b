"""`tg.scan` as a loop of machine code."""

import signal

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.native.lowered import check, fenced

rng = np.random.default_rng(0)


def pendulum(k, state):
    def slope(state):
        return np.stack([state[1], -k[0] * np.sin(state[0]) - k[1] * state[1]])

    def step(state, _):
        middle = state + 0.05 * slope(state)
        return state + 0.1 * slope(middle), state[0]

    end, angles = tg.scan(step, state, length=40)
    return np.sum(end**2) + np.mean(angles)


@pytest.mark.usefixtures("any_processor")
def test_a_small_state_with_its_first_and_second_derivatives():
    k, state = np.array([1.5, 0.2]), np.array([1.0, 0.0])
    check(tg.value_and_grad(pendulum, (0, 1)), k, state)
    check(lambda k, state: tg.hvp(lambda k: pendulum(k, state), (k,), (k,)), k, state)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("width", [1, 3, 21])
def test_a_recurrent_net(width, reverse):
    def loss(W, h, xs):
        h, hs = tg.scan(lambda h, x: (np.tanh(h @ W + x),) * 2, h, xs, reverse=reverse)
        return np.sum(h) + np.mean(hs * xs)

    xs = fenced(rng.normal(size=(7, 2, width)), at_end=not reverse)
    for laid_out in (xs, xs[::-1], np.asfortranarray(xs)):
        W = rng.normal(size=(width, width)) / width
        check(tg.value_and_grad(loss, (0, 1, 2)), W, np.ones((2, width)), laid_out)


@pytest.mark.parametrize("size", [2, 21])
def test_carries_that_swap_add_up_or_stay(size):
    def step(carry, x):
        a, b, total, same = carry
        return (b, a[::-1] + x, total + total[::-1] * 0.5, same), (a, total.max())

    def run(a, xs):
        return tg.scan(step, (a, 2 * a, a + 1, a), xs)

    check(run, rng.normal(size=size), rng.normal(size=(6, size)))


def test_a_loop_inside_a_loop():
    def run(x, rows):
        def outer(x, row):
            return tg.scan(lambda x, entry: (x * 0.9 + entry, x.sum()), x, row)

        return np.sum(tg.scan(outer, x, rows)[1] ** 2)

    check(tg.value_and_grad(run, (0, 1)), np.ones(3), rng.normal(size=(4, 5)))


def test_each_turn_checks_its_index_and_its_flags():
    def run(table, rows):
        return tg.scan(lambda total, row: (total + 1 / table[row], None), table[0], rows)[0]

    table, rows = fenced(np.arange(1.0, 5), at_end=True), np.array([0, 3, 2, 1])
    step = check(run, table, rows)
    with pytest.raises(IndexError):
        step(table, np.array([0, 3, 4, 1]))
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        step(table - 3, rows)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an alarm")
def test_ctrl_c_stops_a_loop_that_would_take_hours():
    def interrupt(number, frame):
        if frame.f_code.co_filename == "<tg.compile>" or "kernels" in frame.f_code.co_filename:
            raise KeyboardInterrupt

    step = tg.compile(lambda x: tg.scan(lambda x, _: (x * 0.5 + 1, None), x, length=10**13)[0])
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 1, 0.2), step(np.ones(2))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
