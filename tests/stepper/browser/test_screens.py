import numpy as np
import pytest

import tinygrad_lc as tg
from tests.stepper import graphs
from tests.stepper.browser.driving import every_frame, phase, press, step_of

IN_VIEW = """(parts) => parts.map((part) => {
    const { top, bottom } = part.getBoundingClientRect();
    return top >= document.querySelector("header").offsetHeight - 1 && bottom <= innerHeight + 1;
})"""
SMALLEST = """(() => {
    const shown = (query) => [...document.querySelectorAll(query)].filter((e) => e.offsetHeight);
    const hasWords = (e) => [...e.childNodes].some((node) => node.data?.trim());
    const font = (e) => parseFloat(getComputedStyle(e).fontSize);
    const words = shown("body :not(sup)").filter(hasWords);
    const targets = shown("button:not(.box), select, summary, input, .pointable td");
    return [Math.min(...words.map(font)), Math.min(...targets.map((e) => e.offsetHeight))];
})()"""


@pytest.mark.parametrize("build", [graphs.penalised_svm, graphs.two_layer_net])
def test_a_projector_shows_both_cards_of_a_step(show, build):
    page = show(build())
    tops = "new Set([...document.querySelectorAll('article')].map((card) => card.offsetTop)).size"
    assert set(every_frame(page, tops)[1:-1]) == {1}


def test_a_remote_shows_every_map_before_it_moves_on(show):
    page = show(graphs.lstm(), at="backward-5")
    maps = page.locator("figure")
    seen = np.array(maps.evaluate_all(IN_VIEW))
    assert not seen.all()
    press(page, "PageDown")
    while phase(page) == "Backward 5 of 10":
        seen |= maps.evaluate_all(IN_VIEW)
        press(page, "PageDown")
    assert seen.all()
    press(page, "PageUp")
    assert phase(page) == "Backward 5 of 10"


def test_next_starts_a_phone_at_the_top(show):
    page = show(graphs.penalised_svm(), at="backward-9", on="phone")
    page.locator(".pointable td").last.tap()
    assert page.evaluate("scrollY") > 0
    page.tap("#next")
    assert page.evaluate("scrollY") == 0


def test_the_arithmetic_never_covers_the_tapped_cell(show):
    page = show(graphs.penalised_svm(), at="backward-12", on="phone")
    cell = page.locator(".pointable td").first
    cell.evaluate("(cell) => cell.scrollIntoView({ block: 'end' })")
    box = cell.bounding_box()
    page.touchscreen.tap(box["x"] + 10, box["y"] + 10)
    box, line = cell.bounding_box(), page.locator(".sum").bounding_box()
    assert box["y"] + box["height"] <= line["y"]
    assert page.locator(".pointed, .sum").evaluate_all(IN_VIEW)[0] and line["y"] < 700


@pytest.mark.parametrize("build", [graphs.odd_arrays, graphs.batch_of_images, graphs.lstm])
def test_no_frame_is_wider_than_a_phone_or_its_card(show, build):
    page = show(build(), on="phone")
    boxes = "[...document.querySelectorAll('html, article')]"
    assert not any(every_frame(page, f"{boxes}.some((e) => e.scrollWidth > e.clientWidth + 1)"))
    assert page.evaluate("innerWidth") == 390


@pytest.mark.parametrize("mode", ["", "-quiz"])
def test_a_phone_has_nothing_too_small_to_read_or_press(show, mode):
    trace = graphs.convolutional_net()
    page = show(trace, at=step_of(trace, "relu") + mode, on="phone")
    font, target = np.min(every_frame(page, SMALLEST), axis=0)
    assert font >= 14 and target >= 44


@pytest.mark.parametrize("name", ["a rather long name for a stage of one op", "x" * 60])
def test_a_long_stage_name_ends_in_an_ellipsis(show, name):
    def f(x):
        with tg.stage(name):
            return np.sin(x)

    label = show(tg.explain(f, 1.0)).locator(".stage span")
    assert label.evaluate(
        "(e) => e.scrollHeight > e.clientHeight && e.scrollWidth <= e.clientWidth"
    )
    assert label.evaluate("(e) => getComputedStyle(e).webkitLineClamp") == "2"


def test_the_theme_follows_the_system_and_the_button(show):
    page = show(graphs.svm().trace)
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    page.reload()
    assert page.evaluate(background) != light
    page.click("#theme")
    assert page.evaluate(background) == light


def test_several_in_a_notebook_keep_to_themselves_and_fit(show):
    outputs = graphs.svm().trace._repr_html_() + graphs.chain(2)._repr_html_()
    page = show(f'<meta charset="utf-8"><body data-jp-theme-light="false">{outputs}')
    first, second = (frame.content_frame() for frame in page.query_selector_all("iframe"))
    first.click("#to-backward")
    second.click("#next")
    press(page, "ArrowRight")
    assert (phase(first), phase(second)) == ("Backward 1 of 8", "Forward 2 of 2")
    first.locator(".pointable td").first.click()
    press(page, "ArrowRight")
    assert (phase(first), phase(second)) == ("Backward 2 of 8", "Forward 2 of 2")
    assert first.get_attribute("html", "data-theme") == "dark"
    first.wait_for_function("() => Math.abs(innerHeight - document.body.offsetHeight) <= 2")


def test_a_notebook_that_strips_the_frame_shows_a_hint(show):
    page = show(f'<meta charset="utf-8">{graphs.chain(2)._repr_html_()}')
    assert "trust" not in page.inner_text("body")
    page.locator("iframe, style").evaluate_all("(parts) => parts.forEach((part) => part.remove())")
    assert "Run the cell again, or trust the notebook" in page.inner_text("body")
