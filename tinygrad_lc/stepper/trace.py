"""What `explain` returns: the steps, and the ways to look at them."""

import os
from pathlib import Path
from typing import Any

from tinygrad_lc.stepper import dot, page, terminal, text, why
from tinygrad_lc.stepper.steps import BackwardPass
from tinygrad_lc.stepper.verdict import Why


class Trace(BackwardPass):
    """The steps of one backward pass, in backward order, and the ways to look at them."""

    def why(self, which: Any, index: Any = ()) -> Why:
        """Which samples and paths made one entry of a gradient or, if it is 0, what blocked it."""
        return why.why(self, self.variable(which), index)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | Path:
        """Write the pass as one page that works offline. Without a path, return the page."""
        document = page.document(self)
        if path is None:
            return document
        file = Path(path).expanduser()
        file.write_text(document, "utf-8")
        return file

    def _repr_html_(self) -> str:
        return page.inline(self)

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
