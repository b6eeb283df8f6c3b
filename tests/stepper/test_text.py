import pytest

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
    assert "first 4 x 4 shown; min" in words(graphs.batch_of_images())


def test_a_long_pass_is_folded_unless_asked():
    trace = graphs.chain(100)
    assert "60 steps folded" in str(trace) and "Step 50 of" not in str(trace)
    assert "Step 50 of" in trace.to_text(fold=False)


def test_a_name_cannot_control_the_terminal():
    trace = graphs.named(graphs.CONTROL)
    for text in str(trace), repr(trace.why(graphs.CONTROL, (0, 0))):
        assert r"red\x1b[31m\nline" in text and "\x1b" not in text
