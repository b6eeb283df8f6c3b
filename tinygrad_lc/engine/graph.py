"""The graph that a forward pass leaves behind, and the two switches that shape it."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import ContextDecorator
from contextvars import ContextVar
from operator import attrgetter
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tinygrad_lc.engine.op import Op
    from tinygrad_lc.engine.tensor import Tensor

# An array, a NumPy scalar or a tensor: rules and the walk are written once for all three.
Array = Any
FLOAT_SCALARS = frozenset({np.float32, np.float64})

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

is_recording: ContextVar[bool] = ContextVar("is_recording", default=True)
current_stage: ContextVar[stage | None] = ContextVar("current_stage", default=None)
next_number = itertools.count().__next__


class Node:
    """One call of an op, with all that its rules will need. A leaf has no op.

    A node points only to older nodes, and weakly to its tensor, so there are no cycles.
    """

    __slots__ = (
        "args", "call_site", "name", "number", "op", "parents", "settings", "stage", "tensor",
        "value",
    )  # fmt: skip

    def __init__(
        self,
        value: Array,
        op: Op | None = None,
        args: Any = (),
        settings: Any = None,
        parents: Any = (),
        call_site: tuple[CodeType, int] | None = None,
    ) -> None:
        self.value = value
        self.op = op
        self.args = args
        self.settings = settings
        self.parents = parents  # for each argument its node, or None for a constant
        self.call_site = call_site
        self.stage = current_stage.get()
        self.number = next_number()  # parents are older, so this orders the backward walk
        self.name: str | None = None
        self.tensor: Callable[[], Tensor | None] = _nobody

    @property
    def freed(self) -> bool:
        return self.parents is None

    @property
    def location(self) -> str:
        """The user's file and line that called the op."""
        if self.call_site is None:
            return "an unknown line"
        code, offset = self.call_site
        line = next(line for start, end, line in code.co_lines() if start <= offset < end)
        return f"{code.co_filename}:{line}"


def _nobody() -> None:
    return None


def find_call_site() -> tuple[CodeType, int]:
    """The nearest caller outside this package. Its line is worked out only if an error needs it."""
    frame = sys._getframe(3)  # past Op.apply and its caller, which are always ours
    while (code := frame.f_code).co_filename.startswith(PACKAGE_FOLDER) and frame.f_back:
        frame = frame.f_back
    return code, frame.f_lasti


def ancestors(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """The roots and all that they were computed from, newest first.

    Nodes older than `since` are listed but not looked behind.
    """
    found = list(dict.fromkeys(roots))
    seen = {None, *found}
    for node in found:  # grows as we go, which needs no recursion
        if node.parents and node.number >= since:
            for parent in node.parents:
                if parent not in seen:
                    seen.add(parent)
                    found.append(parent)
    found.sort(key=attrgetter("number"), reverse=True)
    return found


def free(nodes: Iterable[Node]) -> None:
    """Drop the saved arrays. Leaves live on, for the next forward pass."""
    for node in nodes:
        if node.op is not None:
            node.value = node.args = node.settings = node.parents = None


class recording(ContextDecorator):
    """Switch recording on or off in this thread, for a `with` block or a decorated function."""

    def __init__(self, on: bool) -> None:
        self.on = on
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(is_recording.get())
        is_recording.set(self.on)

    def __exit__(self, *_: object) -> None:
        is_recording.set(self._before.pop())

    def _recreate_cm(self) -> recording:  # each call of a decorated function gets its own
        return recording(self.on)


def no_grad() -> recording:
    """Record nothing inside this block, in this thread. Use it to update parameters."""
    return recording(False)


class stage:
    """Name the ops inside this block, for the stepper, the checker and the compiler."""

    __slots__ = ("name", "outer")

    def __init__(self, name: str, outer: stage | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"A stage's name must be a string, not {type(name).__name__}.")
        self.name, self.outer = name, outer

    def __enter__(self) -> None:
        current_stage.set(stage(self.name, current_stage.get()))  # each visit is a stage of its own

    def __exit__(self, *_: object) -> None:
        current_stage.set(getattr(current_stage.get(), "outer", None))
