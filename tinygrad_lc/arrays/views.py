"""NumPy shows a write through every view of an array. Our arrays are never written, so we act it.

A view remembers the ops that lead to it from its base. A write to the view becomes a write to
the base, and a view whose base has changed runs its ops again.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_lc.engine.graph import Array, is_recording

if TYPE_CHECKING:
    from tinygrad_lc.engine.op import Op
    from tinygrad_lc.engine.tensor import Tensor


class View:
    """`op(source, *rest, **settings)`, where the source is the base or another view of it."""

    __slots__ = ("base", "base_value", "op", "recorded", "rest", "settings", "source")

    def __init__(self, source: Tensor, op: Op, rest: list[Any], settings: dict[str, Any]) -> None:
        self.source = source._view
        self.base: Tensor = self.source.base if self.source else source
        self.base_value = self.base._value  # when the base holds another array, we are behind
        self.op, self.rest, self.settings = op, rest, settings
        self.recorded: bool = is_recording.get() and (not self.source or self.source.recorded)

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
