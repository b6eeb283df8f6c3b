import os
import shutil

import pytest

from tests.stepper.browser.driving import press

SCREENS = {
    "projector": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True},
}


@pytest.fixture(scope="package")
def screens():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        give_up = pytest.fail if os.environ.get("REQUIRE_BROWSER") == "1" else pytest.skip
        give_up("Chromium is not on the PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield {
            name: browser.new_context(offline=True, reduced_motion="reduce", **settings)
            for name, settings in SCREENS.items()
        }


@pytest.fixture
def show(screens, tmp_path):
    """Opens a trace or a document, and presses some keys. A console message or a request fails."""
    pages, trouble = [], []

    def open_page(content, *keys, at="", on="projector"):
        page, file = screens[on].new_page(), tmp_path / f"{len(pages)}.html"
        pages.append(page)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("request", lambda r: r.url.startswith(file.as_uri()) or trouble.append(r.url))
        file.write_text(content if isinstance(content, str) else content.to_html(), "utf-8")
        page.goto(file.as_uri() + (at and f"#{at}"))
        press(page, *keys)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert trouble == []
