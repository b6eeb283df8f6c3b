import numpy as np
import pytest

import tinygrad_lc as tg
from tests.stepper import graphs

DSCORES = np.array([[-1, 1, 0], [0, 0, 0], [1, 0, -1], [1, -1, 0]]) / 4
DW, DB = graphs.svm().X.T @ DSCORES, DSCORES.sum(axis=0)


def test_right_answers_are_true_and_listed_in_backward_order():
    marks = graphs.svm().trace.compare(dW=DW.tolist(), db=tg.tensor(DB), dscores=DSCORES, dloss=1)
    assert marks and marks.first_wrong is None
    assert list(marks.verdicts.items()) == [(n, "passed") for n in ("loss", "scores", "b", "W")]


def test_the_first_wrong_step_and_its_mistake_are_named():
    marks = graphs.svm().trace.compare(dW=4 * DW, dscores=4 * DSCORES, dclip=np.full((4, 3), 0.25))
    assert not marks and marks.first_wrong == "scores"
    assert marks.verdicts == {"clip": "passed", "scores": "failed", "W": "failed"}
    for view in str(marks), marks._repr_html_():
        assert "Step 6, true_class_score = gather" in view
        assert "the batch size, 4" in " ".join(view.split())


@pytest.mark.parametrize(
    ("answers", "mistake"),
    [
        ({"db": DB[None]}, "keepdims"),
        ({"db": DSCORES}, "a missing sum, with axis=0"),
        ({"dW": DW.T}, "transposed"),
        ({"dclip": 0.25}, "has the shape of its variable"),  # equal, after broadcasting
        ({"dW": -DW}, "a wrong sign"),
        ({"dscore_difference": np.full((4, 3), 0.25)}, "a missing mask"),
        ({"dscores": np.maximum(DSCORES, 0)}, "a missing path"),
        ({"dW": DW * np.nan}, "0 / 0"),
    ],
)
def test_mistakes(answers, mistake):
    marks = graphs.svm().trace.compare(**answers)
    assert not marks and mistake in marks.mistake


@pytest.mark.parametrize("answer", [None, "0.25", [[1], [1, 2]], ...])
def test_what_is_no_array_fails(answer):
    assert "not an array of numbers" in str(graphs.svm().trace.compare(dW=answer))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_passes_and_a_tiny_gradient_is_still_marked(dtype):
    rng = np.random.default_rng(0)
    X, g = rng.normal(size=(2, 50, 3)).astype(dtype)

    def f(b, tiny):
        z = X + b
        return np.sum((z - z.mean(axis=0)) * g) + np.sum(1e-20 * tiny)

    trace, tiny = tg.explain(f, *np.ones((2, 3), dtype)), np.full(3, 1e-20)
    assert trace.variable("b").grad.any()  # it is 0 but for rounding
    assert trace.compare(db=np.zeros(3), dtiny=tiny, dz=g - g.mean(axis=0))
    for wrong in {"dtiny": 0 * tiny}, {"dtiny": 1.001 * tiny}, {"db": np.full(3, 0.01)}:
        assert not trace.compare(**wrong)


def test_any_name_can_be_given_and_stays_text():
    trace = graphs.named(graphs.MARKUP)
    marks = trace.compare({f"d{graphs.MARKUP}": [[1.0, 1]]})
    assert marks.first_wrong == graphs.MARKUP and "<img" not in marks._repr_html_()
    assert "\x1b" not in str(graphs.named(graphs.CONTROL).compare({graphs.CONTROL: 1}))


def test_an_empty_read_is_no_obstacle():
    assert not tg.explain(lambda x: x[[]].sum() + x.sum(), np.ones(2)).compare(dx=[1, 2])


def test_bad_calls_name_the_fix():
    trace = graphs.svm().trace
    with pytest.raises(TypeError, match="dW=dW"):
        trace.compare()
    with pytest.raises(ValueError, match=r"'dw' gets no gradient.*'W', 'b'"):
        trace.compare(dw=DW)
    with pytest.raises(ValueError, match="given twice"):
        trace.compare(dW=DW, W=DW)
