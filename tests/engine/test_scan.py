"""`tg.scan`, eagerly. tests/compiler/test_loops.py holds the compiled one to it."""

from collections import namedtuple

import numpy as np
import pytest

import tinygrad_lc as tg
from tinygrad_lc import nn

xs = np.array([1.0, 2.0, 3.0])


def running_sum(total, x):
    return total + x, total + x


@pytest.mark.parametrize(("reverse", "sums"), [(False, [1, 3, 6]), (True, [6, 5, 3])])
def test_ys_are_in_the_order_of_xs(reverse, sums):
    last, ys = tg.scan(running_sum, 0, xs, reverse=reverse)
    assert (type(last), last, type(ys), ys.tolist()) == (np.float64, 6, np.ndarray, sums)


def test_nested_carries_xs_and_ys():
    Pair = namedtuple("Pair", "low high")

    def step(carry, x):
        low, high = carry["pair"]
        new = {"n": carry["n"] + 1, "pair": Pair(high, low + x["a"][0] * x["b"])}
        return new, [carry["n"], None, {"low": low}]

    last, ys = tg.scan(step, {"pair": Pair(0.0, 1.0), "n": 0}, {"a": (xs,), "b": xs}, length=3)
    assert last == {"pair": (5, 10), "n": 3} and type(last["pair"]) is Pair
    np.testing.assert_equal(ys, [np.arange(3), None, {"low": np.array([0, 1, 1])}])


def test_no_xs_no_ys_and_no_carry():
    assert tg.scan(lambda c, x: (2 * c, x), 1, length=5) == (32, None)
    np.testing.assert_equal(tg.scan(lambda c, x: (c, -x), None, xs), (None, -xs))


def test_a_python_number_takes_the_dtype_that_the_steps_give():
    last, ys = tg.scan(lambda c, x: (x, c), 0.0, xs.astype(np.float32))
    assert (last.dtype, ys.dtype) == (np.float32, np.float32)
    assert tg.scan(lambda c, x: (0, None), np.float32(1), xs)[0].dtype == np.float32


@pytest.mark.parametrize("kind", [np.array, tg.tensor])
def test_a_write_reaches_no_argument_and_no_earlier_y(kind):
    def step(carry, x):
        x *= 2
        carry += x
        return carry, carry

    init, rows = kind(np.zeros(1)), kind(xs[:, None])
    assert tg.scan(step, init, rows)[1].tolist() == [[2], [6], [12]]
    assert (init.tolist(), rows.tolist()) == ([0], [[1], [2], [3]])


def test_derivatives_of_any_order_reach_what_the_step_closes_over():
    def fifth_power(a):
        return tg.scan(lambda c, _: (c * a, None), a, length=4)[0]

    assert tg.grad(fifth_power)(2.0) == 5 * 2**4
    assert tg.grad(tg.grad(tg.grad(fifth_power)))(2.0) == 60 * 2**2

    def loss(w, init, rows):
        return tg.scan(lambda h, x: (np.tanh(w * h + x), h * x), init, rows, reverse=True)[1]

    tg.gradcheck(loss, np.array(0.7), np.array(0.2), xs / 3, order=2)


def test_a_module_trains_as_in_a_loop():
    data, outcomes = np.random.default_rng(0).normal(size=(4, 6, 3)).astype(np.float32), []
    for is_scanned in (False, True):
        tg.seed(0)
        cell = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.5))
        h = np.zeros((6, 3), np.float32)
        if is_scanned:
            h, _ = tg.scan(lambda h, x, cell=cell: (cell(h + x), None), h, data)
        else:
            for x in data:
                h = cell(h + x)
        np.sum(h**2).backward()
        outcomes.append(([p.grad for p in cell.parameters()], dict(cell.state_dict())))
    np.testing.assert_equal(*outcomes)
    assert cell[1].num_batches_tracked == 4


def test_the_stepper_shows_each_step():
    w = tg.tensor(0.5, requires_grad=True)
    last, _ = tg.scan(lambda h, x: (np.tanh(w * h + x), None), 1.0, xs)
    shown = str(tg.explain(last))
    assert all(f"== time step {n} ==" in shown for n in (1, 2, 3))


def test_the_checker_names_a_faulty_rule_inside():
    @tg.op
    def cube(x):
        return x**3

    cube.backward("x")(lambda g, out, x: g * x**2)
    with pytest.raises(tg.GradientError, match="cube"):
        tg.gradcheck(lambda a: tg.scan(lambda h, x: (np.sin(cube(h) + x), None), a, xs)[0], xs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((xs, 0.0), "needs a function"),
        ((running_sum, 0.0), "xs to run along, or a length"),
        ((running_sum, 0.0, 5), "pass length="),
        ((running_sum, 0.0, [1.0, 2.0]), r"first axis of xs\[0\].*np.array"),
        ((running_sum, 0.0, xs, 4), "4 for length, 3 for xs"),
        ((running_sum, 0.0, {"a": xs, "b": xs[1:]}), r"3 for xs\['a'\], 2 for xs\['b'\]"),
        ((running_sum, 0.0, None, 2.0), "must be an int"),
        ((running_sum, 0.0, xs[:0]), "at least one step"),
        ((lambda c, x: c + x, np.zeros(2), xs), r"a pair, \(carry, y\)"),
        ((lambda c, x: ((c, x), x), 0.0, xs), r"structure of init.*got \(array, array\)"),
        ((lambda c, x: (c[0], x), (0.0, 0.0), xs), "structure of init"),
        ((lambda c, x: (x, x), None, xs), "structure of init"),
        ((lambda c, x: (None, x), 0.0, xs), "structure of init"),
        ((lambda c, x: ([c[0] + xs], x), [0.0], xs), r"carry\[0\] went in as float64 \(\)"),
        ((running_sum, np.float32(0), xs), "float32 .* came out as float64"),
        ((lambda c, x: (c, xs[xs > x]), None, xs), "shapes went from"),
        ((lambda c, x: (c, x if x > 1 else None), None, xs), "a y of one structure"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tg.scan(*arguments)
