"""Finding what the user's program calls its arrays."""

from __future__ import annotations

import bisect
import dis
import inspect
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from tinygrad_lc.engine.tensor import Tensor

# A name is a nicety, so the search gives up early in a program that holds a great deal.
MAX_DEPTH = 4
MAX_ITEMS = 1000
MAX_OBJECTS = 20_000


def arrays_in(scopes: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Each tensor and array that these variables lead to, with its path. Short paths come first."""
    queue = deque(
        (name, item, 0)
        for scope in scopes
        for name, item in list(scope.items())
        if _is_public(name)
    )
    seen: set[int] = set()
    while queue and len(seen) < MAX_OBJECTS:
        path, item, depth = queue.popleft()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if issubclass(type(item), Tensor | np.ndarray):
            yield path.removeprefix("self."), item
        elif depth < MAX_DEPTH and len(queue) < MAX_OBJECTS:
            members = itertools.islice(_members(item), MAX_ITEMS)
            queue.extend((path + suffix, member, depth + 1) for suffix, member in members)


def _is_public(name: Any) -> bool:
    # IPython keeps every result under _, _1 and Out.
    return isinstance(name, str) and name.isidentifier() and name[0] != "_" and name != "Out"


def _members(item: Any) -> Iterable[tuple[str, Any]]:
    """What an object holds. This runs none of its code, so no property fires."""
    kind = type(item)
    if kind is list or kind is tuple:
        return ((f"[{index}]", member) for index, member in enumerate(item))
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return zip((f".{name}" for name in item._fields), item, strict=True)
    if issubclass(kind, dict):
        return ((f"[{k!r}]", v) for k, v in dict.items(item) if type(k) in (str, int))
    if issubclass(kind, type | ModuleType) or not kind.__dictoffset__:
        return ()
    try:
        attributes = object.__getattribute__(item, "__dict__")
    except AttributeError:
        return ()
    return [(f".{name}", member) for name, member in attributes.items() if _is_public(name)]


def scopes_of(function: Any) -> list[Mapping[str, Any]]:
    """The variables that a function can see without being given them."""
    if inspect.ismethod(function):
        return [{"self": function.__self__}, *scopes_of(function.__func__)]
    if not inspect.isfunction(function):
        return [{"self": function}]
    closure = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            closure[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return [closure, function.__globals__]


def assigned_at(call_site: tuple[CodeType, int]) -> str | None:
    """The `h` of `h = np.tanh(x)`. Bytecode still has it after the function has returned."""
    offsets, targets = _assignments(call_site[0])
    following = bisect.bisect_right(offsets, call_site[1])
    return targets[following] if following < len(targets) else None


@lru_cache(maxsize=64)
def _assignments(code: CodeType) -> tuple[list[int], list[str | None]]:
    """The offset of each instruction, and the variable that it stores to, if any."""
    offsets, targets, previous = [], [], ""
    for instruction in dis.get_instructions(code):
        kind, target = instruction.opname, instruction.argval
        if kind == "EXTENDED_ARG":
            continue
        if previous != "PRECALL":  # in Python 3.11, PRECALL and CALL are one call
            stores = kind.startswith(("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF"))
            target = target[0] if stores and isinstance(target, tuple) else target
            offsets.append(instruction.offset)
            targets.append(target if stores and _is_public(target) else None)
        previous = kind
    return offsets, targets
