"""The page as a file. The tests in browser/ use it."""

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.stepper import graphs
from tinygrad_lc.stepper import page


def test_it_is_one_file_with_no_address_or_local_path(tmp_path):
    trace = graphs.svm().trace
    file = trace.to_html(str(tmp_path / "page.html"))
    document = file.read_text("utf-8")
    assert list(tmp_path.iterdir()) == [file]
    assert document == trace.to_html()
    assert "://" not in document.replace("http://www.w3.org/2000/svg", "")
    assert "graphs.py" not in document


def test_a_batch_of_images_gives_a_small_page():
    assert len(graphs.batch_of_images().to_html()) < 1_000_000


def test_a_loop_of_reads_does_not_write_out_each_share():
    trace = tg.explain(lambda x: sum(x[i] for i in range(200)), np.ones(200))
    assert trace.to_html().count('"total":') == 0


def test_too_long_a_pass_is_refused_and_the_file_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MAX_STEPS", 10)
    file = tmp_path / "page.html"
    before = graphs.chain(10).to_html(file).read_text("utf-8")
    with pytest.raises(ValueError, match=r"11 steps.*at most 10.*print\(trace\)"):
        graphs.chain(11).to_html(file)
    assert file.read_text("utf-8") == before
    assert "at most 10" in graphs.chain(11)._repr_html_()
