"""NumPy shows a write through every view of an array. Our arrays are never written, so we act it.

A view remembers the ops that lead to it from its base. A write to the view becomes a write to
the base, and a view whose base has changed runs its ops again.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_lc.engine.graph import Array, is_recording
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor, become, set_gradient, unwrap, value_of
from tinygrad_lc.scopes import recording


class Route:
    """How to get a view: `op(array, *rest, **settings)`, after following the `source` route."""

    __slots__ = ("op", "rest", "settings", "source")

    def __init__(self, op: Any, rest: Sequence[Any], settings: Any, source: Any = None) -> None:
        self.op, self.rest, self.settings, self.source = op, rest, settings, source

    def of(self, base: Array) -> Array:
        """The same view of another base."""
        steps = [self]
        while steps[-1].source:
            steps.append(steps[-1].source)
        for step in reversed(steps):
            base = step.op(base, *step.rest, **step.settings)
        return base

    def index_in(self, shape: tuple[int, ...]) -> Any:
        """An index that picks the view's entries from a base of this shape."""
        if not shape:
            return ...
        return np.unravel_index(self.of(np.arange(math.prod(shape)).reshape(shape)), shape)


class View(Route):
    """A tensor's tie to its base. The source is the base or another view of it."""

    __slots__ = ("base", "base_value", "recorded")

    def __init__(
        self, source: Tensor, op: Op, rest: Sequence[Any], settings: dict[str, Any]
    ) -> None:
        super().__init__(op, rest, settings, source.link)
        self.base: Tensor = self.source.base if self.source else source
        self.base_value = value_of(self.base)  # when the base holds another array, we are behind
        self.recorded: bool = is_recording.get() and (not self.source or self.source.recorded)

    def catch_up(self, view: Tensor) -> None:
        """Run the ops again if the base has been written."""
        if self.base_value is not (base_value := value_of(self.base)):
            with recording(self.recorded):
                become(view, *unwrap(self.of(self.base)))
            set_gradient(view, None)
            self.base_value = base_value
