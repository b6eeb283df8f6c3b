"""Views. NumPy shows a write through each of them, but our arrays are never written.

A view remembers the ops that lead to it from its base. A write to the view becomes a write to
the base, and a view whose base has changed runs its ops again.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_lc.engine.graph import Array, is_recording
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor, become, hold, peek, set_gradient, unwrap, wrap
from tinygrad_lc.scopes import recording

MOVES = {"getitem", "reshape", "transpose"}


class Route:
    """How to get a view: `op(array, *rest, **settings)`, after following the `source` route."""

    __slots__ = ("op", "rest", "settings", "source")

    def __init__(self, op: Any, rest: Sequence[Any], settings: Any, source: Any = None) -> None:
        self.op, self.rest, self.settings, self.source = op, rest, settings, source

    def steps(self) -> list[Any]:
        steps = [self]
        while steps[-1].source:
            steps.append(steps[-1].source)
        return steps[::-1]

    def of(self, base: Array) -> Array:
        """The same view of another base."""
        for step in self.steps():
            base = step.op(base, *step.rest, **step.settings)
        return base

    def index_in(self, shape: tuple[int, ...]) -> Any:
        """An index that picks the view's entries from a base of this shape."""
        if not shape:
            return ...
        return np.unravel_index(self.of(np.arange(math.prod(shape)).reshape(shape)), shape)


class View(Route):
    """A tensor's tie to its base. The source is the base or another view of it.

    While the base is a draft (see drafts.py), a view borrows its array for as long as it is only
    indexed. For any other use it takes a copy of its own entries.
    """

    __slots__ = ("base", "base_value", "farewell", "is_borrowed", "recorded")
    farewell: Any  # a weak reference to the view, kept for its callback

    def __init__(
        self, source: Tensor, op: Op, rest: Sequence[Any], settings: dict[str, Any]
    ) -> None:
        self.op, self.rest, self.settings = op, rest, settings
        self.source = outer = source.link if type(source.link) is View else None
        self.base: Tensor = outer.base if outer else source
        self.base_value = peek(self.base)[0]  # when the base holds another array, we are behind
        self.recorded: bool = bool(is_recording.get()) and (not outer or outer.recorded)
        self.is_borrowed = False

    @property
    def only_moves(self) -> bool:
        """Whether each entry is one of the base's own, gradient and all."""
        return all(step.op.name in MOVES for step in self.steps())

    def follow(self, view: Tensor) -> None:
        """Run the ops again if the base has been written."""
        base_value, node = peek(self.base)
        if self.base_value is not base_value:
            with recording(self.recorded):
                become(view, *unwrap(self.of(wrap(base_value, node))))
            set_gradient(view, None)
            self.base_value = base_value
            self.is_borrowed = bool(self.base.link and self.base.link.is_open)

    def catch_up(self, view: Tensor) -> None:
        """Give the view an array that is up to date, and will never be written."""
        base = self.base
        if not base.link and self.base_value is peek(base)[0]:
            return
        if base.link and not base.link.serves(base, self):
            base.link.catch_up(base)
        self.follow(view)
        if self.is_borrowed and (draft := base.link):
            self.is_borrowed = False
            value, node = peek(view)
            hold(view, value := _copy_with_gaps(value), node)
            if node:
                node.value = value
                draft.note_read(base, node, self)


def _copy_with_gaps(view: np.ndarray) -> np.ndarray:
    """A copy that skips where the view does, since that decides which reshapes are views."""
    if view.flags.forc:
        return view.copy("K")
    strides, theirs, ours = [0] * view.ndim, view.itemsize, view.itemsize
    for stride, axis in sorted(zip(map(abs, view.strides), range(view.ndim), strict=True)):
        if (length := view.shape[axis]) > 1:
            strides[axis] = ours if stride == theirs else 2 * ours
            theirs, ours = stride * length, strides[axis] * length
    copy: Any = np.ndarray(view.shape, view.dtype, np.empty(ours, np.uint8), strides=strides)
    copy = np.flip(copy, tuple(axis for axis, stride in enumerate(view.strides) if stride < 0))
    copy[...] = view
    return copy
