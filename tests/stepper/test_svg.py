from xml.etree import ElementTree

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.stepper import graphs
from tinygrad_lc.stepper import svg


def words(figure, colour=None):
    texts = ElementTree.fromstring(figure).findall("{*}text")
    return [text.text for text in texts if colour in (None, text.get("fill"))]


def test_gradients_appear_step_by_step_and_nothing_moves():
    trace = tg.explain(lambda x, y: x * y + x, 2.0, 5.0)
    assert words(trace.to_svg(), svg.VALUE) == ["2", "5", "10", "12", "value"]
    found = [words(trace.to_svg(step), svg.GRADIENT)[:-1] for step in (0, 1, 2, None)]
    assert found == [[], ["1", "so far", "1", "1"], ["6", "2", "1", "1"], ["6", "2", "1", "1"]]
    assert trace.to_svg(trace[0]) == trace.to_svg(1)
    hinge = graphs.penalised_svm()
    assert len({hinge.to_svg(step).split("\n")[0] for step in range(len(hinge) + 1)}) == 1


def test_a_small_matrix_is_written_out_and_a_large_one_summed_up():
    assert "[-0.5 0.25 0.25]" in words(graphs.svm().trace.to_svg(), svg.GRADIENT)
    trace = tg.explain(lambda x: x[0].sum() + x[1].sum(), np.ones((100, 9)))
    assert words(trace.to_svg(3), svg.GRADIENT)[:2] == ["rms 0.1", "so far"]


@pytest.mark.parametrize("build", [graphs.odd_arrays, graphs.convolutional_net, graphs.recurrent])
def test_all_of_it_is_inside_the_figure(build):
    root = ElementTree.fromstring(build().to_svg())
    for text in root.findall("{*}text"):
        assert 0 < float(text.get("x")) < float(root.get("width"))
        assert 0 < float(text.get("y")) < float(root.get("height"))


@pytest.mark.parametrize("name", ["</text><script>&lt;", graphs.CONTROL, "\ud800\ufffe"])
def test_names_stay_text(name):
    figure = graphs.named(name).to_svg(1).encode()
    assert ascii(name)[1:-1] in words(figure)
    tags = {element.tag.partition("}")[2] for element in ElementTree.fromstring(figure).iter()}
    assert tags == {"svg", "title", "rect", "path", "text"}


def test_what_cannot_be_drawn_is_refused(monkeypatch):
    for step in -1, 3, 0.5:
        with pytest.raises(ValueError, match="step must be"):
            graphs.chain(2).to_svg(step)
    monkeypatch.setattr(svg, "MAX_STEPS", 1)
    with pytest.raises(ValueError, match=r"2 steps.*at most 1\b"):
        graphs.chain(2).to_svg()
