import re

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.stepper import graphs
from tests.stepper.browser.driving import arithmetic, cells, figure, phase, press, texts


def test_the_overview_draws_the_sizes_on_a_log_scale_and_takes_clicks(show):
    trace = graphs.recurrent()
    page = show(trace)
    outline = page.get_attribute("#overview .ahead", "d")
    tops = np.array(re.findall(r"100V([\d.]+)h", outline), float)
    logs = np.log10([step.gradient_size for step in trace])
    assert np.corrcoef(tops, logs)[0, 1] == pytest.approx(-1, abs=1e-4)

    box = page.locator("#overview svg").bounding_box()
    page.mouse.click(box["x"] + box["width"] * 40.5 / len(trace), box["y"] + 5)
    assert phase(page) == "Backward 41 of 130"
    assert page.inner_text(".stage-name").endswith("time step 20")
    assert page.inner_text(".reading").startswith(f"{trace[40].gradient_size:.3g} in time step 20")
    press(page, "q")
    assert page.get_attribute("#overview .ahead", "d") == ""


def test_any_row_of_a_batch_can_be_chosen(show):
    trace = graphs.batch_of_images()
    page = show(trace, at="backward-3")
    figure(page, "upstream").locator("select").focus()
    page.keyboard.type("132")
    expected = trace[2].inputs[0].contribution[132:136]
    assert (
        np.array(texts(page.locator(".pointable td")), float).tolist() == expected.ravel().tolist()
    )
    page.locator(".pointable td").first.click()
    assert "g[132, 0]" in arithmetic(page)
    press(page, "ArrowRight")
    assert phase(page) == "Backward 4 of 7"


def test_a_term_leads_to_the_row_that_it_cites(show):
    page = show(graphs.batch_of_images(), "End", "ArrowLeft")
    assert page.inner_text(".excerpt").startswith("Whole array: min")
    page.locator(".pointable td").first.click()
    assert arithmetic(page).endswith("194 more terms")
    for term in page.locator(".sum button").all():
        term.click()
        g, x = (re.match(r"\(?([^)gX]+)", text)[1] for text in texts(term.locator(".factor")))
        lit = np.array(texts(page.locator(".lit")), float)
        assert lit == pytest.approx([float(g), float(x)], rel=5e-3)


def test_a_window_opens_where_the_gradient_is(show):
    page = show(tg.explain(lambda x: 7 * x[5, 2, 17, 9], np.ones((8, 3, 20, 20))), "End")
    for _ in range(2):
        assert "7" in texts(page.locator(".pointable td"))
        menus = page.locator(".pointable select").all()
        assert [menu.input_value() for menu in menus] == ["5", "2", "16", "8"]
        press(page, "ArrowLeft")


def test_the_rows_of_a_table_that_were_read_are_held_and_entries_holds_more(show):
    trace = tg.explain(lambda table: table[[7, 30_000]].sum(), np.ones((50_000, 2)))
    page = show(trace, "End")
    assert texts(page.locator(".pointable option:enabled")) == ["4:8", "30000:30004"]

    trace = tg.explain(np.sum, np.ones((3000, 2)))
    for entries, last in (None, "952 more with to_html(entries=)"), (6000, "2996:3000"):
        page = show(trace.to_html(entries=entries), "End")
        assert texts(page.locator(".pointable option").last) == [last]


@pytest.mark.parametrize("second", [-1.2303e-3, -1.234561e-3, -0.2e-3])
def test_a_line_adds_up_as_it_is_printed(show, second):
    weights, g = np.array([1.004, 1.004]), [1.234564e-3, second]
    page = show(tg.explain(lambda x: x * weights, 1.0, upstream=g), "b")
    page.locator(".pointable td").click()
    _, total, terms = re.sub(r"g\[\d\]|slope|rounding|[()]", "", arithmetic(page)).split("=")
    products = [np.prod([float(x) for x in term.split("×")]) for term in terms.split("+")]
    assert sum(products) == pytest.approx(float(total), rel=0.015)
    assert float(total) == pytest.approx(weights @ g, rel=0.005)


def test_a_long_graph_is_folded(show):
    page = show(graphs.chain(2000), "b")
    assert phase(page) == "Backward 1 of 2,000"
    assert page.locator(".node.op").count() == 40
    page.click("text=1,960 earlier ops")
    assert texts(page.locator(".fold")) == ["1,920 earlier ops", "40 later ops"]


def test_each_result_of_an_op_opens_where_its_gradient_is(show):
    page = show(graphs.lstm(), at="backward-5")
    assert set(cells(page, "upstream[0]")) != {"0"}
