"""Finding what the user's program calls its arrays, for the stepper, checker and compiler."""

import bisect
import dis
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from types import CodeType, ModuleType, UnionType
from typing import Any

from tinygrad_lc.places import CallSite
from tinygrad_lc.trees import Children, closure_of, is_named_tuple, walk

# A name is a nicety, so the search gives up early in a program that holds a great deal.
MAX_DEPTH = 4
MAX_ITEMS = 1000
MAX_OBJECTS = 20_000


def variables_in(
    scopes: Iterable[Mapping[str, Any]], kinds: type | UnionType, depth: int = MAX_DEPTH
) -> Iterator[tuple[str, Any]]:
    """Each object of these kinds that is in a variable or `depth` levels inside one, with its path.

    Short paths come first.
    """
    named = [pair for scope in scopes for pair in list(scope.items()) if _is_public(pair[0])]

    def inside(item: Any) -> Children:
        if item is named:
            return named
        return () if issubclass(type(item), kinds) else itertools.islice(_members(item), MAX_ITEMS)

    reached = walk(named, inside, max_depth=depth + 1, nearest_first=True)
    for path, item in itertools.islice(reached, MAX_OBJECTS):
        if issubclass(type(item), kinds):
            yield "".join(path).removeprefix("self."), item


def _is_public(name: Any) -> bool:
    # IPython keeps every result under _, _1 and Out.
    return isinstance(name, str) and name.isidentifier() and name[0] != "_" and name != "Out"


def _members(item: Any) -> Children:
    """What an object holds. This runs none of its code, so no property fires."""
    kind = type(item)
    if kind is list or kind is tuple:
        return ((f"[{index}]", member) for index, member in enumerate(item))
    if is_named_tuple(kind):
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
    return [closure_of(function), function.__globals__]


def parameters_of(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # it has no signature, as many written in C do not
        return []


def assigned_at(call_site: CallSite) -> str | None:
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
