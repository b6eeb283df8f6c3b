"""The two `with` blocks that shape a graph: `no_grad` and `stage`."""

from __future__ import annotations

from contextlib import ContextDecorator
from typing import Any

from tinygrad_lc.engine.graph import current_stage, is_recording
from tinygrad_lc.engine.tensor import Tensor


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

    __slots__ = ("constants", "name", "outer")

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"A stage's name must be a string, not {type(name).__name__}.")
        self.name = name
        self.constants: Any = None  # once entered, the plain arrays that were `named` inside
        self.outer: Any = None

    def __enter__(self) -> None:
        visit = self if self.constants is None else stage(self.name)  # each is a stage of its own
        visit.outer, visit.constants = current_stage.get(), ()
        current_stage.set(visit)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        current_stage.set(getattr(current_stage.get(), "outer", None))


def named(name: str, value: Any) -> Any:
    """Give a name to an array inside a stage, where the stepper sees no variable for it."""
    if isinstance(value, Tensor):
        value.name = name
    else:
        current_stage.get().constants += ((name, value),)
    return value
