"""A failure names the rule, and the mistake if one fits."""

import inspect

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.check.faults import check, planted
from tinygrad_lc.check.mistakes import Context, likely_mistake

rng = np.random.default_rng(0)
BATCH, SQUARE = rng.normal(size=(7, 3)), rng.normal(size=(3, 3))


def in_a_graph(op):
    return lambda data: np.sum(np.sin(op(2 * data)))


@pytest.mark.parametrize(
    ("forward", "rule", "x", "mistake"),
    [
        (np.cos, lambda g, out, x: g * np.sin(x), BATCH, "a wrong sign"),
        (np.square, lambda g, out, x: g * x, BATCH, "0.5 times"),
        (lambda x: x.mean(axis=0), lambda g, out, x: g + 0 * x, BATCH, "the batch size, 7"),
        (np.sum, lambda g, out, x: g / 21 + 0 * x, BATCH, "1 over the number of entries"),
        (np.transpose, lambda g, out, x: g, SQUARE, "transposed"),
        (np.transpose, lambda g, out, x: g.reshape(x.shape), BATCH, "transposed"),
        (np.flip, lambda g, out, x: g, BATCH, "reversed"),
        (np.exp, lambda g, out, x: out, BATCH / 4, "upstream gradient is ignored"),
        (lambda x: np.sum(x * x), lambda g, out, x: 2 * x, BATCH, "upstream gradient is ignored"),
        (tg.ops.relu, lambda g, out, x: g, BATCH, "a missing mask"),
        (
            lambda x: np.sum(x + 0.1 * x * x),
            lambda g, out, x: g + 0 * x,
            BATCH,
            "0.1 * sum(x ** 2)",
        ),
        (np.sin, lambda g, out, x: 0 * g, BATCH, "no gradient reaches"),
    ],
)
def test_the_mistake_is_named(forward, rule, x, mistake):
    report = check(in_a_graph(planted(forward, rule)), x)
    assert (report.op, report.argument, report.input) == ("faulty", "x", "data")
    assert mistake in report.mistake


def test_the_error_is_relative_to_the_gradient():
    op = planted(np.sin, lambda g, out, x: 0.999 * g * np.cos(x))
    assert check(in_a_graph(op), BATCH).max_error == pytest.approx(0.001)


def test_no_mistake_is_invented():
    assert check(planted(np.sin, lambda g, out, x: g * np.tanh(x)), BATCH).mistake is None


def test_one_number_is_no_evidence_of_a_factor():
    assert check(np.sin, 1.0, grad=np.exp).mistake is None
    assert likely_mistake(3.0, 2.0, Context()) is None
    assert "1.5 times" in likely_mistake([3.0, 6.0], [2.0, 4.0], Context())


@pytest.mark.parametrize("seed", range(10))
def test_labels_that_repeat_are_not_taken_for_an_index(seed):
    rng = np.random.default_rng(seed)
    data, labels, W = rng.normal(size=(9, 4)), rng.integers(0, 3, 9), rng.normal(size=(4, 3)) / 9

    def minus_one_for_minus_count(W, data, labels):
        is_true = labels[:, None] == np.arange(3)
        margins = data @ W - (data @ W)[is_true][:, None] + 1
        return margins[~is_true].clip(min=0).sum(), data.T @ np.where(is_true, -1, margins > 0)

    report = check(minus_one_for_minus_count, W, data, labels, grad=True)
    assert (report.status, report.mistake) == ("failed", None)


def test_each_argument_gets_a_verdict():
    op = planted(np.sin, lambda g, out, x: g * out)
    report = check(lambda a, b, c: np.sum(op(a) * b * op(c)), *BATCH.T)
    assert report.verdicts == {"a": "failed", "b": "passed", "c": "failed"}
    assert "wrong for  a, c" in str(report)


def test_a_failure_on_a_kink_shows_its_entry():
    (entry,) = check(np.abs, np.zeros(1), grad=lambda x: np.sign(x) + 3 * (x == 0)).entries
    assert (entry.index, entry.claimed, entry.expected) == ((0,), 3, pytest.approx(1))


@pytest.mark.parametrize("index", [[0, 2, 2, 5], [1, 1], [0, 1, 2, 3, 4, 5, 6] * 2])
def test_repeated_indices(index):
    @tg.op
    def rows(table, index):
        return table[index]

    @rows.backward("table")
    def _(g, out, table, index):
        gradient = np.zeros(table.shape)
        gradient[index] += g
        return gradient

    report = check(lambda x: np.sum(rows(x, index) ** 2), BATCH)
    assert (report.op, report.argument) == ("rows", "table")
    assert "repeated indices" in report.mistake


def test_the_report_says_where():
    @tg.op
    def scale(x, factor):
        return x * factor

    scale.backward("x")(lambda g, out, x, factor: g * factor)
    rule_line = inspect.currentframe().f_lineno + 1
    scale.backward("factor")(lambda g, out, x, factor: g * factor)

    def f(x, w):
        with tg.stage("scaling"):
            return np.tanh(scale(x, w))

    with pytest.raises(tg.GradientError, match="the rule of scale for 'factor' is wrong") as caught:
        tg.gradcheck(f, BATCH, SQUARE[0])
    report = caught.value.report
    assert (report.stage, report.input) == ("scaling", "w")
    assert report.rule_location == f"{__file__}:{rule_line}"
    assert report.call_location == f"{__file__}:{rule_line + 4}"
    assert all(text in str(report) for text in (report.rule_location, "scaling", "factor[0]"))


def test_a_rule_that_is_wrong_only_on_the_values_of_one_call():
    op = planted(np.sin, lambda g, out, x: g * np.cos(x) * (x < 50))
    assert check(lambda x: op(op(op(x) + 100)), BATCH).op == "faulty"


def test_a_rule_is_tested_beside_a_mask_of_minus_infinity():
    op = planted(np.exp, lambda g, out, x: 2 * g * out)
    assert check(lambda x: op(x + np.array([0, -np.inf, 0])), BATCH).op == "faulty"


@pytest.mark.parametrize(
    ("rule", "said"), [(lambda g, out, x: g.T, "shape (3, 7)"), (None, "no backward rule")]
)
def test_a_rule_that_raises_or_is_missing_is_named(rule, said):
    op = planted(np.negative, rule) if rule else tg.op(lambda x: -x)
    report = check(in_a_graph(op), BATCH)
    assert (report.status, report.op, report.argument) == ("failed", op.name, "x")
    assert said in report.reason


@pytest.mark.parametrize(
    ("f", "place"),
    [
        (lambda x: np.sum(x * x.detach()), "'b' of multiply"),
        (lambda x: np.sum(x) / x.std().item(), "'b' of divide"),
        (lambda x: np.sum(x.numpy() ** 2), "The result"),
    ],
)
def test_a_dropped_path_is_located(f, place):
    report = check(f, BATCH)
    assert (report.status, report.op, report.argument) == ("failed", None, None)
    assert all(text in report.mistake for text in ("dropped path", "detach", place))
