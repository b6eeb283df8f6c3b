"""Kinks, subtle faults, higher orders, and what the numbers cannot decide."""

import json
import pickle

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.check.corpus import RIGHT, W, X, hinge
from tests.check.faults import check, planted
from tinygrad_lc.ops import relu, stop_gradient

# ---- kinks


@pytest.mark.parametrize(
    ("at_zero", "status"),
    [(0, "passed"), (0.3, "passed"), (1, "passed"), (1.01, "failed"), (-0.5, "failed")],
)
def test_on_a_kink_just_the_subgradients_are_right(at_zero, status):
    op = planted(relu, lambda g, out, x: g * np.where(x == 0, at_zero, x > 0))
    report = check(op, np.array([0.0, 2, 0, -1]))
    assert report.status == status
    assert report.op == ("faulty" if status == "failed" else None)


@pytest.mark.parametrize("rule", [lambda g, out, x: g, lambda g, out, x: 0.5 * g * (x > 0)])
def test_a_rule_that_is_right_only_on_the_kink_fails(rule):
    report = check(planted(relu, rule), np.zeros(1))
    assert (report.status, report.op) == ("failed", "faulty")
    assert "close by" in report.reason


@pytest.mark.parametrize("other", [lambda x: 0, lambda x: np.abs(x[1])])
def test_kinks_that_cancel_are_judged_at_the_point(other):
    report = check(lambda x: relu(x[0]) - relu(-x[0]) + other(x), np.zeros(2))
    assert (report.status, report.op) == ("failed", None)
    assert "both one-sided slopes are 1" in report.reason
    assert "relu at" in report.mistake


def test_conventions_of_right_rules_pass_where_there_is_no_derivative():
    assert tg.gradcheck(lambda x: relu(x) - 0.1 * relu(-x), np.zeros(3))


def test_ties_must_share_the_gradient():
    def pooled(x):
        return x.max(axis=1) @ [1, -2]

    x = np.array([[3.0, 3, 1], [2, 2, 2]])
    report = check(pooled, x, grad=lambda x: (x == x.max(axis=1)[:, None]) * [[1], [-2]])
    assert report.status == "failed"
    assert "no subgradient" in report.reason


@pytest.mark.parametrize("f", [np.median, np.sort, np.max, np.ptp, np.std])
@pytest.mark.parametrize("size", [3, 21])
def test_many_ties(f, size):
    assert tg.gradcheck(f, np.ones(size))


def test_a_fault_that_vanishes_at_a_minimum_is_found_beside_it():
    assert check(lambda x: x @ x, np.zeros(2), grad=lambda x: 3 * x).status == "failed"


@pytest.mark.parametrize("seed", [1, 6, 18])
def test_rounding_that_is_left_at_a_minimum_is_no_evidence(seed):
    f, df, x = RIGHT["at a fitted minimum"]
    assert check(f, x, grad=lambda x: 2 * df(x), seed=seed).status == "failed"


# ---- subtle faults


def test_a_penalty_ten_orders_below_the_data_term():
    report = check(hinge(5e-6)[0], W * 1e-4, grad=hinge(0)[1])
    assert report.status == "failed"
    assert "missing term proportional to the input" in report.mistake


def test_a_data_term_far_below_the_penalty():
    assert check(hinge(1e8)[0], W, grad=lambda w: 2e8 * w).status == "failed"


def test_one_entry_in_thirty_thousand_is_named_in_few_evaluations():
    x, calls = np.random.default_rng(0).normal(size=(3073, 10)), []
    spoil = np.ones(x.shape)

    def f(x):
        calls.append(None)
        return np.sum(x * x * x)

    assert check(f, x, grad=lambda x: 3 * x * x * spoil)
    assert len(calls) < 50
    spoil[1234, 7] = 1.001
    report = check(f, x, grad=lambda x: 3 * x * x * spoil)
    assert [entry.index for entry in report.entries] == [(1234, 7)]
    assert report.entries[0].expected == pytest.approx(3 * x[1234, 7] ** 2)
    assert len(calls) < 1000


def test_small_outputs_are_not_hidden_by_large_ones():
    op = planted(np.exp, lambda g, out, x: g * out * np.where(x < 5, 1.001, 1))
    assert check(op, np.array([0.0, 60])).status == "failed"


def test_a_small_argument_is_not_hidden_by_a_large_one():
    report = check(lambda a, b: 1e12 * a @ a + np.sum(stop_gradient(b)), X, X)
    assert (report.status, report.input) == ("failed", "b")


def test_a_ripple_is_not_taken_for_noise():
    report = check(lambda x: np.sum(x + 1e-6 * np.sin(1e6 * x)), X, grad=np.ones_like)
    assert report.status == "failed"


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(np.floor(x)),
        lambda x: 3.0,
        lambda x: np.sum(tg.ops.softmax(x)),
        lambda x: np.sum(0.1 * x + 0.2 * x - 0.3 * x),
    ],
)
def test_a_gradient_of_zero_can_pass(f):
    assert tg.gradcheck(f, X)


def test_a_gradient_that_cancels_to_nothing_where_it_is_negligible():
    op = planted(lambda x: np.logaddexp(0, x), lambda g, out, x: g * (1 - np.exp(-out)))
    assert tg.gradcheck(op, np.array([-40.0, -30, 0, 3]))
    assert tg.gradcheck(op, np.array([-40.0]))


def test_a_saturated_function_is_judged_where_it_can_be():
    def slope(x):
        return np.cosh(x) ** -2

    assert check(np.tanh, np.array([40.0, -60]), grad=slope)
    assert check(np.tanh, np.array([40.0, -60]), grad=lambda x: 2 * slope(x)).status == "failed"


def test_a_confident_softmax_loses_digits_that_do_not_matter():
    def loss(x):
        return np.log1p(np.sum(np.exp(x[1:] - x[0])))

    x = np.array([60.0, 0, 1])
    assert tg.gradcheck(loss, x, grad=lambda x: tg.ops.softmax(x) - [1, 0, 0])
    assert tg.gradcheck(tg.ops.softmax, x, order=2)


def test_an_infinite_slope_is_not_blamed_on_its_rule():
    assert check(lambda x: np.cbrt(x) ** 3, np.zeros(2))
    report = check(lambda x: np.where(x == 0, 0, np.cbrt(x)) ** 3, np.zeros(2))
    assert (report.status, report.op) == ("failed", None)
    assert "cbrt" in report.mistake


def test_rtol_allows_an_approximate_gradient():
    def rough(x):
        return np.cos(x) * (1 + 1e-6 * np.sin(7 * x))

    assert "rounded constant" in check(np.sin, X, grad=rough).mistake
    assert check(np.sin, X, grad=rough, rtol=1e-5)
    assert not check(np.sin, X, grad=lambda x: 1.001 * rough(x), rtol=1e-5)


def test_an_overflow_in_the_given_precision_is_seen():
    def softplus(x):
        return np.logaddexp(0, x)

    def slope(x):
        return np.exp(x) / (1 + np.exp(x))

    x = np.array([1.0, 100])
    assert tg.gradcheck(softplus, x, grad=slope)
    by_hand = check(softplus, np.float32(x), grad=slope)
    assert "not finite in float32" in by_hand.reason
    assert (by_hand.status, by_hand.entries[0].index) == ("failed", (1,))
    assert check(lambda x: np.log1p(np.exp(x)), np.float32(x)).status == "inconclusive"


# ---- higher orders


@pytest.mark.parametrize(
    "rule",
    [
        lambda g, out, x: g * 2 * stop_gradient(x),
        lambda g, out, x: stop_gradient(g) * 2 * x,
        lambda g, out, x: g * 2 * np.asarray(x),
    ],
)
def test_a_rule_that_cannot_be_differentiated_fails_at_order_2(rule):
    op = planted(np.square, rule)
    assert tg.gradcheck(lambda x: np.sin(op(x)), X)
    report = check(lambda x: np.sin(op(x)), X, order=2)
    assert (report.status, report.order, report.op) == ("failed", 2, "faulty")


def test_higher_orders_of_right_rules():
    assert tg.gradcheck(lambda x: np.tanh(x).prod(), X, order=3).order == 3
    assert tg.gradcheck(lambda x: relu(x) * np.exp(x), np.array([0.0, 1, -1]), order=2)


# ---- what cannot be decided


@pytest.mark.parametrize(
    ("f", "x", "why"),
    [
        (lambda x: x * np.random.default_rng().normal(), X, "random"),
        (np.log, -X, "value is NaN"),
        (np.tanh, np.array([np.inf]), "x is NaN or infinite"),
        (lambda x: 1e20 + np.sum(np.sin(x)), X, "Noise hides"),
        (lambda x: 1e16 + np.sum(np.sin(x)), X, "Noise hides"),
        (lambda x: 1e20 + np.sum(stop_gradient(x)), X, "Noise hides"),
        (lambda x: 1 + 1e-20 * np.sum(x * x), X, "Noise hides"),
        (np.sqrt, np.zeros(2), "no finite slope"),
        (np.cbrt, np.zeros(2), "no finite slope"),
        (
            planted(np.cbrt, lambda g, out, x: g * np.where(x == 0, 0, out / x / 3)),
            np.zeros(2),
            "steep",
        ),
        (np.sign, np.zeros(2), "jumps"),
        (np.sum, np.arange(3), "nothing to check"),
        (np.sum, np.zeros(0), "nothing to check"),
        (np.argmax, X, "no floats"),
        (lambda labels: tg.ops.gather(W, labels), np.ones(5), "argnums="),
    ],
)
def test_inconclusive(f, x, why):
    with pytest.raises(tg.GradientError) as caught:
        tg.gradcheck(lambda x: f(x), x)
    assert caught.value.report.status == "inconclusive"
    assert why in caught.value.report.reason.replace("[0]", "")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_gradient_of_a_smooth_function_fails(value):
    report = check(planted(np.sin, lambda g, out, x: g * np.where(x > 0, value, np.cos(x))), X)
    assert (report.status, report.op) == ("failed", "faulty")


# ---- the report


def test_the_report_is_the_same_on_every_run_and_is_plain_data():
    reports = [check(np.sin, X, grad=np.sin, seed=seed) for seed in (0, 0, 1)]
    assert reports[0].to_dict() == reports[1].to_dict() != reports[2].to_dict()
    for report in (reports[0], check(np.log, -X)):
        assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["status"] == report.status
    error = pickle.loads(pickle.dumps(tg.GradientError(reports[0])))
    assert isinstance(error, AssertionError)
    assert str(error) == str(reports[0])


def test_names_cannot_steer_the_terminal():
    x = tg.tensor(X, requires_grad=True, name="\x1b[2J")
    assert "passed for \\x1b[2J" in str(check(np.sin, x))
