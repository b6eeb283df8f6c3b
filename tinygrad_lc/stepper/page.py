"""The page: the files in assets/ and a trace's numbers, in one document."""

import html
import json
from functools import cache
from importlib import resources
from string import Template

from tinygrad_lc.stepper.page_data import PageData
from tinygrad_lc.stepper.steps import BackwardPass
from tinygrad_lc.stepper.text import headline

MAX_STEPS = 25_000
SCRIPTS = (
    "basics", "excerpt", "heatmap", "graph", "overview", "terms", "arithmetic", "pointing",
    "answers", "quiz", "frames", "player", "host",
)  # fmt: skip
STYLES = ("page", "graph", "cards", "phone")
HINT = (
    "The stepper is hidden because this notebook is not trusted. Run the cell again, or trust the "
    "notebook."
)


def document(trace: BackwardPass, entries: int | None = None) -> str:
    if len(trace) > MAX_STEPS:
        raise ValueError(_refusal(trace))
    data = json.dumps(PageData(trace, entries).to_dict(), separators=(",", ":"), allow_nan=False)
    return Template(_asset("page.html")).substitute(
        title=html.escape(headline(trace)),
        style="\n".join(_asset(f"{name}.css") for name in STYLES),
        data=data.replace("<", "\\u003c"),  # so that no name can close the script element
        script="\n".join(_asset(f"{name}.js") for name in SCRIPTS),
    )


def inline(trace: BackwardPass) -> str:
    """For a notebook. In a frame of its own, the page shares no style, id or key with others."""
    if len(trace) > MAX_STEPS:
        return f"<p>{html.escape(_refusal(trace))}</p>"
    return (
        f'<iframe title="{html.escape(headline(trace))}" srcdoc="{html.escape(document(trace))}" '
        'style="width: 100%; height: 720px; border: 0"></iframe>'
        # An untrusted notebook strips the frame and the style, which leaves the hint.
        f'<p class="stepper-hint"><code>{html.escape(headline(trace))}</code><br>{HINT}</p>'
        "<style>iframe + p.stepper-hint { display: none; }</style>"
    )


def _refusal(trace: BackwardPass) -> str:
    return (
        f"This pass has {len(trace):,} steps, and a page holds at most {MAX_STEPS:,}. Explain a "
        "shorter run, cut the graph with .detach(), or use print(trace) or trace.interact()."
    )


@cache
def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")
