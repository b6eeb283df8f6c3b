import re

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.stepper import graphs


def words(text):
    return " ".join(str(text).split())


def test_the_account_goes_stage_by_stage():
    trace = graphs.svm().trace
    headings = [line.strip("= ") for line in str(trace).splitlines() if line.startswith("==")]
    assert headings == [*trace.stages, "outside any stage", "gradients"]
    assert "Paths meet at scores: path 2 of 2" in str(trace)
    assert "dW = X^T @ g" in str(trace)


def test_arrays_are_aligned_side_by_side():
    assert str(graphs.svm().trace).splitlines()[-7:-4] == [
        "     value (2, 3)     gradient (2, 3)",
        "       1   -1  0.5     0.5     0  -0.5",
        "     0.5    1   -1    -0.5  0.25  0.25",
    ]


@pytest.mark.parametrize("build", [graphs.odd_arrays, graphs.batch_of_images])
def test_it_fits_any_terminal(build):
    text = str(build())
    assert text.isascii()
    assert max(map(len, text.splitlines())) <= 100


def test_odd_arrays_are_shown():
    text = words(graphs.odd_arrays())
    for expected in "0 -1 inf 4 inf nan 0 0.25", "(empty)", "[1, 1, :, :]", "value[1] (2, 2)":
        assert expected in text


def test_a_large_array_is_a_labelled_excerpt():
    trace = graphs.batch_of_images()
    assert (
        np.abs(trace.variable("W").grad[2324:2328, 6:10]).max()
        == np.abs(trace.leaves[0].grad).max()
    )
    assert "[2324:2328, 6:10] shown; min" in words(trace)


def test_a_long_pass_is_folded_unless_asked():
    trace = graphs.chain(100)
    assert "60 steps folded" in str(trace) and "Step 50 of" not in str(trace)
    assert "Step 50 of" in trace.to_text(fold=False)


def test_a_name_cannot_control_the_terminal():
    trace = graphs.named(graphs.CONTROL)
    for text in str(trace), repr(trace.why(graphs.CONTROL, (0, 0))):
        assert r"red\x1b[31m\nline" in text and "\x1b" not in text


def test_the_local_slope_stands_beside_the_contribution():
    text = words(tg.explain(np.square, 3.0, upstream=2))
    assert "input local slope contribution 3 6 12" in text


def test_no_slope_is_made_up_for_a_rule_that_ignores_g():
    trace = tg.explain(lambda x: 3 * graphs.forgets_g(x), np.ones(1))
    assert str(trace).count("local slope") == 1


def test_the_bars_show_a_gradient_vanishing():
    trace = graphs.recurrent()
    rows = re.findall(r"step (\d+) +(\S+)  (#+) +time step (\d+): dtanh", str(trace))
    assert [int(time) for *_, time in rows] == list(range(29, -1, -1))
    for number, size, _, _ in rows:
        upstream = trace[int(number) - 1].upstream
        assert float(size) == pytest.approx(np.sqrt(np.mean(upstream.astype(float) ** 2)), rel=0.01)
    lengths = [len(bar) for _, _, bar, _ in rows]
    assert lengths == sorted(lengths, reverse=True) and lengths[0] > 4 * lengths[-1]


@pytest.mark.parametrize("scale", [1e-300, 1e300, 0, np.inf])
def test_a_size_neither_overflows_nor_underflows(scale):
    trace = tg.explain(lambda x: np.negative(-x), np.ones(2), upstream=[scale, -scale])
    assert trace[1].gradient_size == scale
    assert f"{scale:.3g}" in str(trace).splitlines()[3]
