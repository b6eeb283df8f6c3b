"""The two `with` blocks that shape a graph: `no_grad` and `stage`."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

from tinygrad_lc.engine.graph import Node, current_stage, is_recording
from tinygrad_lc.engine.tensor import node_of, unwrap
from tinygrad_lc.places import CallSite, user_frame

# ---- values that leave the graph


class Reading(NamedTuple):
    """A use of a tracked value that the graph does not show."""

    node: Node | None  # None for a `no_grad` block, which may read any
    how: str | None = None  # None where no gradient is meant to flow, as in a comparison
    site: CallSite | None = None
    value: Any = None


# While a transform runs its function. They explain a result that ignores the argument.
readings: ContextVar[list[Reading] | None] = ContextVar("readings", default=None)


def note_reading(tensor: Any, how: str | None = None, value: Any = None) -> None:
    if (notes := readings.get()) is None:
        return
    if (node := node_of(tensor)) or tensor is None:
        frame = user_frame() if how else None
        notes.append(Reading(node, how, frame and (frame.f_code, frame.f_lasti), value))


# ---- no_grad

_ENTERING = ("__enter__", "__aenter__", "enter_context", "enter_async_context")
_YIELDS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


@dataclass(slots=True, eq=False)
class _Block:
    """One visit to a `recording`."""

    scope: recording
    frame: FrameType | None  # of the `with` statement
    pauses: bool  # that frame may hand control back with the block still open


_open_blocks: ContextVar[tuple[_Block, ...]] = ContextVar("open_blocks", default=())


class _ByCaller:
    """Stands for True or False while a generator has a block open, which holds only as it runs."""

    def __init__(self, blocks: tuple[_Block, ...]) -> None:
        self.blocks = blocks[::-1]

    def __bool__(self) -> bool:
        frame: FrameType | None = sys._getframe(1)
        while frame:
            for block in self.blocks:
                if block.frame is frame:
                    return block.scope.on
            frame = frame.f_back
        return next((block.scope.on for block in self.blocks if not block.pauses), True)


def _set_blocks(blocks: tuple[_Block, ...]) -> None:
    _open_blocks.set(blocks)
    state: Any = blocks[-1].scope.on if blocks else True
    for block in blocks:
        if block.pauses and block.frame:
            state = _ByCaller(blocks)
    is_recording.set(state)


def _owner(frame: FrameType) -> FrameType:
    """The frame whose `with` statement this is, past any context managers that wrap ours."""
    above: FrameType | None = frame
    while above:
        if above.f_code.co_name in _ENTERING and above.f_back:
            frame = above.f_back
        elif not above.f_code.co_flags & _YIELDS or above.f_globals is globals():
            break
        above = above.f_back
    return frame


def _pauses(frame: FrameType) -> bool:
    if frame.f_code.co_flags & inspect.CO_COROUTINE:  # asyncio gives each task its own context
        return not ("asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop())
    return bool(frame.f_code.co_flags & _YIELDS)


class recording:
    """Switch recording on or off in this thread, for a `with` block or a decorated function."""

    def __init__(self, on: bool) -> None:
        self.on = bool(on)
        self._paused: list[_Block] = []

    def __enter__(self) -> None:
        frame = _owner(sys._getframe(1))
        block = _Block(self, frame, _pauses(frame))
        if block.pauses:
            self._paused.append(block)
        if not self.on:
            note_reading(None, "tg.no_grad()")
        _set_blocks((*_open_blocks.get(), block))

    def __exit__(self, *_: object) -> None:
        # Generators end in any order, and perhaps in another thread than they began in.
        blocks, frame = _open_blocks.get(), sys._getframe(1)
        ours = [block for block in (*self._paused, *blocks) if block.scope is self and block.frame]
        ending = next((b for b in reversed(ours) if b.frame is frame), ours[-1] if ours else None)
        if ending and ending.pauses:
            self._paused.remove(ending)
            ending.frame = None
        _set_blocks(tuple([block for block in blocks if block is not ending and block.frame]))

    def __call__(self, function: Callable[..., Any]) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            with self:
                return (yield from function(*args, **kwargs))

        async def wait(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        async def stream(*args: Any, **kwargs: Any) -> Any:
            with self:
                items = function(*args, **kwargs)
                step = items.asend(None)
                while True:  # there is no `yield from` for these
                    try:
                        item = await step
                    except StopAsyncIteration:
                        return
                    try:
                        step = items.asend((yield item))
                    except BaseException as error:
                        step = items.athrow(error)

        wrapper: Callable[..., Any] = call
        if inspect.isgeneratorfunction(function):
            wrapper = generate
        elif inspect.iscoroutinefunction(function):
            wrapper = wait
        elif inspect.isasyncgenfunction(function):
            wrapper = stream
        return functools.wraps(function)(wrapper)


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Record nothing inside this block, in this thread. Use it to update parameters."""
    return recording(False) if function is None else recording(False)(function)


# ---- stages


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
    array, node = unwrap(value)
    if node:
        value.name = name
    else:
        current_stage.get().constants += ((name, array),)
    return value
