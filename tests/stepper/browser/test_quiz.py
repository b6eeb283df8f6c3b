import numpy as np
import pytest

import tinygrad_lc as tg
from tests.stepper import graphs
from tests.stepper.browser.driving import cells, figure, phase, press, step_of, texts


def answer(page, *entries):
    """Types into the first open card, with Enter after each entry."""
    page.locator("td input").first.click()
    page.keyboard.type("".join(f"{entry}\n" for entry in entries))


def typed(page):
    return [field.input_value() for field in page.locator("td input").all()]


def two_steps():
    return tg.explain(lambda x: np.sum(x * 3), np.ones(2))


def test_a_box_takes_every_key_and_lets_the_focus_go(show):
    page = show(graphs.svm().trace, "q")
    page.locator("td input").first.click()
    press(page, "1", "q", "Backspace", "ArrowLeft", "-", "Tab", "2", "Shift+Tab", "End", "5")
    assert (typed(page), phase(page)) == (["-15", "2", "", ""], "Backward 1 of 8")
    press(page, "Escape", "ArrowRight")
    assert phase(page) == "Backward 2 of 8"


def test_enter_goes_to_the_next_box_and_checks_at_the_last(show):
    page = show(graphs.svm().trace)
    page.click("#quiz")
    page.keyboard.type("\n1/4\n1/4\n1/4\n")
    assert page.locator("td.right, td.wrong").count() == 0
    page.keyboard.type("1/4\n")
    assert (page.inner_text(".verdict"), page.inner_text("#quiz")) == ("✓ Right", "Quiz 1/10")


def test_it_hides_marks_and_reveals(show):
    page = show(graphs.svm().trace, "q")
    assert not page.locator(".rule").first.is_visible()
    assert "0.25" not in page.inner_text("main")
    answer(page, "1/4", "0.25", ".25", "1")
    assert (page.locator("td.right").count(), page.locator("td.wrong").count()) == (3, 1)
    page.click("text=Hint")
    assert page.locator(".rule").first.is_visible()
    page.locator("td input").last.click(click_count=3)
    page.keyboard.type("0,25")
    page.click("button:text('Check')")
    assert page.inner_text(".verdict") == "✓ Right, after a wrong try"

    press(page, "ArrowRight", "ArrowRight")  # the clip, where blanks stand for its many zeros
    assert figure(page, "local slope").count() == 0
    answer(page, *("1/4" * (n in (1, 6, 9)) for n in range(12)))
    assert page.inner_text("#quiz") == "Quiz 1/10"


def test_one_card_of_a_square_does_not_give_away_the_other(show):
    page = show(
        tg.explain(lambda W: np.sum(W * W), np.array([2.0, 7]), upstream=3), "q", "ArrowRight"
    )
    assert not {"6", "21", "12", "42"} & set(texts(page.locator("td")))
    page.locator("button:text('Show')").last.click()
    assert cells(page, "earlier paths") == cells(page, "total") == ["?", "?"]
    answer(page, 6, 21)
    assert cells(page, "total") == ["12", "42"]


def test_answers_and_unchecked_entries_are_kept(show):
    page = show(two_steps(), "q")
    answer(page, 1, 1)
    press(page, "ArrowRight")
    answer(page, 3)
    page.click("#back")
    assert page.inner_text(".verdict") == "✓ Right"
    page.click("#quiz")
    press(page, "q", "ArrowRight")
    assert (typed(page), page.inner_text("#quiz")) == (["3", ""], "Quiz 1/2")


def test_it_reads_the_ways_to_write_a_number(show):
    ways = ["- 1/4", "-(1/4)", "\N{EN DASH}0.25", "\N{MINUS SIGN}1 / 4", "(-1)/4", "1/-4", "-¼"]
    ways += ["-2.5E-1", "-0,25", "-0.5 * 1/2"]
    page = show(tg.explain(lambda x: x / -4, np.ones(10), upstream=np.ones(10)), "q")
    answer(page, *ways)
    assert page.inner_text("#quiz") == "Quiz 1/1"


def test_what_cannot_be_read_spends_no_try(show):
    page = show(tg.explain(lambda x: x * 1.5, 1.0), "q", "Enter")
    for text in "1 1/2", "1½", "(3/2", "3/", "1/0", "1,500", "0x10", "<b>half":
        page.keyboard.type(f"{text}\n")
        assert f"Cannot read this: “{text}”" in page.inner_text("[role=status]")
    page.keyboard.type("3/2\n")
    assert page.inner_text("#quiz") == "Quiz 1/1"


def test_it_accepts_what_the_rounded_numbers_give(show):
    page = show(tg.explain(lambda x: x + np.zeros(2), 1.0, upstream=[0.1014, -0.1]), "q")
    assert cells(page, "upstream") == ["0.101", "-0.1"]
    answer(page, "0.001")
    assert page.inner_text("#quiz") == "Quiz 1/1"


def test_the_result_counts_every_card_and_leads_to_those_missed(show):
    page = show(graphs.svm().trace, "q")
    answer(page, *["1/4"] * 4)
    press(page, "End")
    assert page.inner_text(".result .formula") == "1 of 10 right at the first try."
    assert texts(page.locator(".missed button"))[:2] == [
        "Step 2, dclip skipped",
        "Step 3, dscore_difference skipped",
    ]
    page.locator(".missed button").first.click()
    assert phase(page) == "Backward 2 of 8"
    press(page, "End")
    page.click("text=Start again")
    assert (page.inner_text("#quiz"), typed(page)) == ("Quiz 0/10", [""] * 4)


@pytest.mark.parametrize("peek", [("ArrowRight", "ArrowLeft"), ("q", "q")])
def test_an_answer_that_was_seen_does_not_score(show, peek):
    page = show(two_steps(), "q", *peek)
    answer(page, 1, 1)
    assert page.inner_text(".verdict") == "✓ Right, after a look ahead"
    press(page, "ArrowRight")
    answer(page, 3, 3)
    assert page.inner_text("#quiz") == "Quiz 1/2"


def test_a_max_pool_can_be_answered_by_touch_from_what_is_shown(show):
    trace = graphs.convolutional_net()
    page = show(trace, at=f"{step_of(trace, 'window_max')}-quiz", on="phone")
    g, pixels = (
        np.array(texts(table.locator("td")), float).reshape(-1, 6)
        for table in page.locator("table").all()[:2]
    )
    column = int(page.locator("figure.value select").last.input_value())
    wins = pixels == pixels.max(axis=0)
    page.locator("td input").first.tap()
    for entry in (g[column] * wins / wins.sum(axis=0)).ravel()[:12]:
        page.keyboard.type(f"{entry}\n")
    assert page.inner_text(".verdict") == "✓ Right"


@pytest.mark.parametrize(
    ("f", "values"),
    [(np.prod, ["2", "3", "5"]), (lambda x: x[[2, 0]], ["2", "0"]), (np.sum, [])],
)
def test_a_question_shows_the_values_that_it_needs(show, f, values):
    x = np.array([2.0, 3, 5])
    page = show(tg.explain(f, x, upstream=np.ones_like(f(x))), "q")
    assert texts(page.locator("figure.value td")) == values
