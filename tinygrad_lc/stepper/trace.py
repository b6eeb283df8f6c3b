"""What `explain` returns: the steps, and the ways to look at them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tinygrad_lc._checks import whole
from tinygrad_lc.stepper import dot, marking, page, svg, terminal, text, why
from tinygrad_lc.stepper.marks import Marks
from tinygrad_lc.stepper.steps import BackwardPass, Step
from tinygrad_lc.stepper.verdict import Why


class Trace(BackwardPass):
    """The steps of one backward pass, in backward order, and the ways to look at them."""

    def why(self, which: Any, index: Any = ()) -> Why:
        """Which samples and paths made one entry of a gradient or, if it is 0, what blocked it.

        Give a tensor or its name with an index, or write the entry as the page does: "dW[0, 1]".
        """
        return why.why(self, which, index)

    def compare(self, gradients: Mapping[str, Any] | None = None, /, **named: Any) -> Marks:
        """Mark gradients that you worked out, as in `compare(dscores=..., dW=...)`."""
        return marking.compare(self, {**(gradients or {}), **named})

    def to_html(
        self, path: str | os.PathLike[str] | None = None, *, entries: int | None = None
    ) -> str | Path:
        """Write the pass as one page that works offline. Without a path, return the page.

        `entries` is the most that it holds of one array, for the reader to choose rows from.
        """
        document = page.document(self, None if entries is None else whole("entries", entries))
        if path is None:
            return document
        file = Path(path).expanduser()
        file.write_text(document, "utf-8")
        return file

    def _repr_html_(self) -> str:
        return page.inline(self)

    def to_svg(self, step: int | Step | None = None) -> str:
        """The graph with its values and gradients: all of them, or as they are after a step.

        Steps count from 1, as on the page, and 0 is the forward pass alone.
        """
        return svg.to_svg(self, step)

    def to_dot(self) -> str:
        """The graph as Graphviz text."""
        return dot.to_dot(self)

    def interact(self) -> None:
        """Step through the pass at a prompt, until `q` or the end of input."""
        terminal.interact(self)

    def to_text(self, fold: bool = True) -> str:
        """The account that `print` gives. With `fold`, the middle of a long pass is left out."""
        return text.account(self, fold)

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<{text.headline(self)}>"
