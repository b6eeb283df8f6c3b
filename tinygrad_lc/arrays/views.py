"""NumPy shows a write through every view of an array. Our arrays are never written, so we act it.

A view remembers the ops that lead to it from its base. A write to the view becomes a write to
the base, and a view whose base has changed runs its ops again.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_lc.engine.graph import Array, is_recording
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor, become, set_gradient, unwrap, value_of
from tinygrad_lc.scopes import recording


def is_view(tensor: Tensor) -> bool:
    return isinstance(tensor.link, View)


class View:
    """`op(source, *rest, **settings)`, where the source is the base or another view of it."""

    __slots__ = ("base", "base_value", "op", "recorded", "rest", "settings", "source")

    def __init__(
        self, source: Tensor, op: Op, rest: Sequence[Any], settings: dict[str, Any]
    ) -> None:
        self.source = source.link
        self.base: Tensor = self.source.base if self.source else source
        self.base_value = value_of(self.base)  # when the base holds another array, we are behind
        self.op, self.rest, self.settings = op, rest, settings
        self.recorded: bool = is_recording.get() and (not self.source or self.source.recorded)

    def catch_up(self, view: Tensor) -> None:
        """Run the ops again if the base has been written."""
        if self.base_value is not (base_value := value_of(self.base)):
            with recording(self.recorded):
                become(view, *unwrap(self.of(self.base)))
            set_gradient(view, None)
            self.base_value = base_value

    def of(self, base: Array) -> Array:
        """The same view of another base."""
        steps = [self]
        while steps[-1].source:
            steps.append(steps[-1].source)
        for step in reversed(steps):
            base = step.op(base, *step.rest, **step.settings)
        return base

    def index_in_base(self) -> Any:
        """An index that picks this view's entries from the base."""
        shape = self.base.shape
        if not shape:
            return ...
        return np.unravel_index(self.of(np.arange(self.base.size).reshape(shape)), shape)
