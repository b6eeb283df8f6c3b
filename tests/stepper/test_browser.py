"""The page in headless Chromium. Every test also fails on a console message or a request."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import tinygrad_lc as tg
from tests.stepper import graphs


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        give_up = pytest.fail if os.environ.get("REQUIRE_BROWSER") == "1" else pytest.skip
        give_up("Chromium is not on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_context(offline=True)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a trace or a document, and presses some keys."""
    page, file, trouble = browser.new_page(), tmp_path / "page.html", []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("request", lambda r: r.url == file.as_uri() or trouble.append(r.url))
    page.emulate_media(reduced_motion="reduce")

    def open_page(content, *keys):
        file.write_text(content if isinstance(content, str) else content.to_html(), "utf-8")
        page.goto(file.as_uri())
        press(page, *keys)
        return page

    yield open_page
    page.close()
    assert trouble == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def phase(page):
    return page.locator(".phase").inner_text()


def texts(locator):
    return [text.replace("−", "-") for text in locator.all_text_contents()]


def arithmetic(page):
    return texts(page.locator(".sum"))[-1]


def every_frame(page, expression):
    """The value of a JavaScript expression in each frame, after pointing at all its cells."""
    return page.evaluate(f"""() => Array.from({{length: LAST + 1}}, (_, frame) => {{
        go(frame);
        for (const cell of document.querySelectorAll(".pointable td")) cell.click();
        return {expression};
    }})""")


def test_buttons_keys_slider_and_graph_all_step(show):
    page = show(graphs.svm().trace)
    assert phase(page) == "Start"
    assert texts(page.locator(".stage")) == graphs.svm().trace.stages[::-1]
    page.click("#next")
    assert (phase(page), texts(page.locator(".node.current .box"))) == ("Forward 1 of 8", ["@"])
    press(page, "ArrowRight", "ArrowRight", "ArrowLeft")
    assert phase(page) == "Forward 2 of 8"
    page.locator("#slider").fill("9")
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


def test_the_quiz_hides_marks_and_reveals(show):
    page = show(graphs.svm().trace, "q")
    assert not page.locator(".rule").first.is_visible()
    assert "0.25" not in page.inner_text("main")
    fields = page.locator("td input")
    for n, answer in enumerate(["1/4", "0.25", ".25", "1"]):
        fields.nth(n).fill(answer)
    press(page, "Enter")
    assert (page.locator("td.right").count(), page.locator("td.wrong").count()) == (3, 1)
    page.click("text=Hint")
    assert page.locator(".rule").first.is_visible()
    fields.last.fill("0,25")
    page.click("button:text('Check')")
    assert (page.inner_text(".verdict"), page.inner_text("#quiz")) == ("✓ Right", "Quiz 0/1")

    press(page, "ArrowRight", "ArrowRight")  # the clip, where blanks stand for its many zeros
    for n in 1, 6, 9:
        fields.nth(n).fill("1/4")
    press(page, "Enter")
    assert page.inner_text("#quiz") == "Quiz 1/2"


def test_the_quiz_accepts_what_the_rounded_numbers_give(show):
    page = show(tg.explain(lambda x: x * 3, 1.0, upstream=0.00104), "q")
    assert texts(page.locator("td").first) == ["0.001"]
    page.fill("td input", "0.003")
    press(page, "Enter")
    assert page.inner_text("#quiz") == "Quiz 1/1"


def test_the_theme_follows_the_system_and_the_button(show):
    page = show(graphs.svm().trace)
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    page.reload()
    assert page.evaluate(background) != light
    page.click("#theme")
    assert page.evaluate(background) == light


@pytest.mark.parametrize("build", [graphs.odd_arrays, graphs.batch_of_images])
def test_no_frame_is_wider_than_a_phone(show, build):
    page = show(build())
    page.set_viewport_size({"width": 360, "height": 740})
    assert max(every_frame(page, "document.documentElement.scrollWidth")) <= 360


def test_odd_arrays_are_shown(show):
    page = show(graphs.odd_arrays(), "End")
    special, empty, scalar, four_d, _ = page.locator("figure.gradient").all()
    assert texts(special.locator("td")) == ["inf", "NaN", "0", "0.25"]
    assert "empty" in texts(empty.locator(".note"))
    assert texts(scalar.locator("td")) == ["120"]
    assert texts(four_d.locator("caption"))[-1] == "[1, 1, :, :]"


def test_an_excerpt_says_what_it_leaves_out(show):
    page = show(graphs.batch_of_images(), "End", "ArrowLeft")
    assert page.inner_text(".excerpt").startswith("First 4 × 10. Whole array: min")
    page.locator(".pointable td").first.hover()
    assert arithmetic(page).endswith("194 more terms")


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


def test_a_long_graph_is_folded(show):
    page = show(graphs.chain(10_000), "b")
    assert phase(page) == "Backward 1 of 10,000"
    assert page.locator(".node.op").count() == 40
    page.click("text=9,960 earlier ops")
    assert texts(page.locator(".fold")) == ["9,920 earlier ops", "40 later ops"]


def test_several_in_a_notebook_keep_to_themselves_and_fit(show):
    outputs = graphs.svm().trace._repr_html_() + graphs.chain(2)._repr_html_()
    page = show(f'<meta charset="utf-8"><body data-jp-theme-light="false">{outputs}')
    first, second = (frame.content_frame() for frame in page.query_selector_all("iframe"))
    second.click("#next")
    press(page, "ArrowRight")
    assert (phase(first), phase(second)) == ("Start", "Forward 2 of 2")
    assert first.get_attribute("html", "data-theme") == "dark"
    assert abs(first.evaluate("innerHeight - document.body.offsetHeight")) <= 2
