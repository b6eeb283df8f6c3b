import numpy as np
import pytest

import tinygrad_lc as tg
from tests.stepper import graphs
from tests.stepper.browser.driving import arithmetic, cells, every_frame, phase, press, texts


def test_buttons_keys_slider_and_graph_all_step(show):
    page = show(graphs.svm().trace)
    assert phase(page) == "Start"
    assert texts(page.locator(".stage")) == graphs.svm().trace.stages[::-1]
    page.click("#next")
    assert (phase(page), texts(page.locator(".node.current .box"))) == ("Forward 1 of 8", ["@"])
    press(page, "ArrowRight", "ArrowRight", "ArrowLeft")
    assert phase(page) == "Forward 2 of 8"
    slider = page.locator("#slider").bounding_box()
    page.mouse.click(slider["x"] + slider["width"] * 9 / 17, slider["y"] + 5)
    press(page, "ArrowRight")
    assert phase(page) == "Backward 2 of 8"
    press(page, "s")
    assert texts(page.locator(".stage.current")) == ["clip"]
    page.click(".box:has-text('gather')")
    assert phase(page) == "Backward 6 of 8"
    press(page, "End", "ArrowRight")
    gradient = texts(page.locator("figure.gradient").first.locator("td"))
    assert gradient == ["0.5", "0", "-0.5", "-0.5", "0.25", "0.25"]


def test_play_runs_to_the_end_and_stops(show):
    page = show(graphs.chain(2))
    page.clock.install()
    press(page, " ")
    assert phase(page) == "Forward 1 of 2"
    page.clock.run_for(60_000)
    assert (phase(page), page.get_attribute("#play", "aria-pressed")) == ("Done", "false")


def test_pointing_lights_the_cells_that_fed_it(show):
    page = show(graphs.svm().trace, "End", "ArrowLeft")
    page.locator(".pointable td").nth(4).hover()  # dW[1, 1]: column 1 of g, and column 1 of X
    assert texts(page.locator("figure.gradient .lit")) == ["0.25", "0", "0", "-0.25"]
    assert texts(page.locator("figure.value .lit")) == ["2", "1", "-1", "1"]
    assert arithmetic(page).startswith("dW[1, 1] = 0.25 = 0.25g[0, 1] × 2X[0, 1] + 0g[1, 1]")


def test_pointing_by_keyboard(show):
    page = show(graphs.svm().trace, "b", "s", "s")
    page.locator(".pointable td").first.focus()
    press(page, "ArrowDown", "ArrowRight", "ArrowRight")
    assert arithmetic(page) == "dscore_difference[1, 2] = 0 = 0.25g[1, 2] × 0slope"
    press(page, "Escape", "ArrowRight")
    assert phase(page) == "Backward 4 of 8"


def test_pointing_at_a_total_puts_the_total_in_bold(show):
    page = show(graphs.penalised_svm(), "End", "ArrowLeft")
    page.locator(".pointable").last.locator("td").first.click()
    assert texts(page.locator(".sum"))[0] == "dW[0, 0] = 0.7 = 0.5this path + 0.2earlier paths"
    weights = page.locator(".sum b").evaluate_all(
        "(all) => all.map((b) => getComputedStyle(b).fontWeight)"
    )
    assert (texts(page.locator(".sum b")), weights) == (["0.7", "0.5"], ["700", "400"])


def test_a_finished_gradient_is_the_sum_of_paths_that_lead_to_their_steps(show):
    page = show(graphs.penalised_svm(), "End")
    page.locator(".pointable td").last.click()
    assert texts(page.locator(".sum"))[1].startswith("that step = -0.25 = 0g[0, 2]")
    page.locator(".pointable td").first.click()
    paths = "0.1step 4, multiply + 0.1step 4, multiply + 0.5step 12, matmul"
    assert texts(page.locator(".sum"))[0] == f"dW[0, 0] = 0.7 = {paths}"
    page.click(".sum button:has-text('step 12')")
    assert phase(page) == "Backward 12 of 12"


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (np.square, 3.0, ["6"]),
        (np.log, [2.0, 4], ["0.5", "0.25"]),
        (lambda x: x * x, [2.0, 4], ["2", "4"]),
    ],
)
def test_the_local_slope_stands_between_upstream_and_contribution(show, f, x, slope):
    page = show(tg.explain(f, x, upstream=np.full(np.shape(x), 2)), "b")
    assert cells(page, "local slope") == slope
    g, local, contribution = texts(page.locator("figcaption"))[:3]
    assert "upstream" in g and "local slope" in local and "dx" in contribution


def test_caps_lock_does_not_reverse_s(show):
    page = show(graphs.svm().trace, "b", "S", "S")  # capitals without Shift
    assert phase(page) == "Backward 3 of 8"
    press(page, "Shift+s")
    assert phase(page) == "Backward 2 of 8"


def test_the_address_keeps_the_step(show):
    page = show(graphs.svm().trace, "b", "ArrowRight")
    page.click("#next")
    assert page.url.endswith("#backward-3")
    page.reload()
    assert phase(page) == "Backward 3 of 8"
    press(page, "q")
    page.reload()
    assert page.locator(".asking").count() == 1
    for place, expected in ("forward-2", "Forward 2 of 8"), ("backward-99", "Backward 8 of 8"):
        page.goto(f"{page.url.partition('#')[0]}#{place}")
        page.wait_for_selector(f"text={expected}")
    assert phase(show(graphs.svm().trace, at="nonsense")) == "Start"


def test_odd_arrays_are_shown(show):
    page = show(graphs.odd_arrays(), "End")
    special, empty, scalar, four_d, _ = page.locator("figure.gradient").all()
    assert texts(special.locator("td")) == ["inf", "NaN", "0", "0.25"]
    assert "empty" in texts(empty.locator(".note"))
    assert texts(scalar.locator("td")) == ["120"]
    assert texts(four_d.locator("caption"))[-1] == "[1, 1, :, :]"


def test_an_empty_read_has_no_terms(show):
    page = show(tg.explain(lambda x: x[[]].sum(), np.ones(2)), "End", "ArrowLeft")
    page.locator(".pointable td").first.click()
    assert arithmetic(page) == "dx[0] = 0 (no entry of g reaches it)"


def test_a_custom_op_shows_its_code_and_its_arithmetic(show):
    trace = tg.explain(lambda x: graphs.running_pairs(x).sum(), np.array([2.0, 3, 5]))
    page = show(trace, "End", "ArrowLeft")
    assert "gradient[1:] += g * x[:-1]" in page.inner_text("pre")
    page.locator(".pointable td").nth(1).hover()
    assert arithmetic(page) == "dx[1] = 7 = 1g[0] × 2slope + 1g[1] × 5slope"


def test_names_stay_text(show):
    trace = graphs.named(graphs.MARKUP)
    for document in trace.to_html(), trace._repr_html_():
        page = show(document).frames[-1]
        assert graphs.MARKUP in page.inner_text("#cards")
        assert not any(every_frame(page, "document.querySelector('img') ?? window.broken"))
        page.click("#quiz")
        assert not any(every_frame(page, "document.querySelector('img') ?? window.broken"))
