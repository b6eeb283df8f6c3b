"""What `explain` returns: the steps, and the ways to look at them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, overload

from tinygrad_lc.engine.tensor import Tensor, node_of
from tinygrad_lc.stepper import dot, page, terminal, text, why
from tinygrad_lc.stepper.steps import Step, Variable
from tinygrad_lc.stepper.verdict import Why


class Trace(Sequence[Step]):
    """The steps of one backward pass, in backward order."""

    def __init__(
        self, steps: list[Step], variables: list[Variable], known_as: list[tuple[Any, Variable]]
    ) -> None:
        self._steps = steps
        self.variables = variables  # all that have a gradient, in forward order
        self._known_as = known_as  # the node or the argument that each variable stands for

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        return self._steps[index]

    @property
    def stages(self) -> list[str]:
        """The names of the stages, in backward order. Two layers of one name are listed twice."""
        return [stage.name for stage in dict.fromkeys(s._node.stage for s in self) if stage]

    @property
    def result(self) -> Variable:
        """Where the backward pass starts: usually the loss."""
        return self.variables[-1]

    @property
    def leaves(self) -> list[Variable]:
        """Where it ends: usually the parameters."""
        return [variable for variable in self.variables if variable.is_leaf]

    def variable(self, which: Any) -> Variable:
        """The variable for a tensor, for an array that was given to `explain`, or for a name."""
        if isinstance(which, str):
            found = [variable for variable in self.variables if variable.name == which]
        else:
            node = node_of(which) if isinstance(which, Tensor) else which
            found = [variable for key, variable in self._known_as if key is which or key is node]
        if len(found) > 1:
            names = " and ".join(repr(variable.name) for variable in found)
            raise ValueError(f"That was passed as both {names}. Give one of those names instead.")
        if not found:
            label = repr(which) if isinstance(which, str) else f"That {type(which).__name__}"
            examples = ", ".join(repr(variable.name) for variable in self.leaves[:8])
            raise ValueError(
                f"{label} gets no gradient in this trace: {self.result.name!r} was not computed "
                f"from it, or it is a constant. Pass a tracked tensor, or a name: {examples}."
            )
        return found[0]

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
