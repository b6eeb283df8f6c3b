"""Objects given to a user's op. Its rule must see them as the forward left them."""

import copy
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from inspect import getattr_static
from types import CellType, FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import as_it_is_now
from tinygrad_lc.arrays.snapshots import snapshot
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor, value_of
from tinygrad_lc.trees import MAX_DEPTH, closure_of, is_named_tuple, same_kind

_MISSING = object()


class Kept:
    """An object in a node's arguments, with a copy to use if it has changed since the forward."""

    def __init__(self, original: Any) -> None:
        self.original, self.twin = original, None

    def as_it_was(self) -> Any:
        """The object itself where that will do, so that an op can count or log in it."""
        is_same = self.twin is None or _same(self.original, self.twin, set())
        return self.original if is_same else self.twin

    def keep(self) -> None:
        if self.twin is None:
            self.twin = twin_of(self.original, {})

    def __repr__(self) -> str:
        return repr(self.as_it_was())


class KeptNamespace(Kept):
    """A module or a class, as in `config.rate`. Only the named values in it are kept."""

    def __init__(self, original: Any, names: Iterable[str]) -> None:
        super().__init__(original)
        found = {name: getattr_static(original, name, _MISSING) for name in names}
        self.values = {name: Kept(item) for name, item in found.items() if _is_value(item)}

    def as_it_was(self) -> Any:
        then = {name: kept.as_it_was() for name, kept in self.values.items()}
        if all(getattr_static(self.original, name, _MISSING) is then[name] for name in then):
            return self.original
        return _overlaid(self.original, then)

    def keep(self) -> None:
        for kept in self.values.values():
            kept.keep()


def _is_value(item: Any) -> bool:
    return item is not _MISSING and not hasattr(type(item), "__get__")  # not a method or property


def _overlaid(namespace: Any, values: dict[str, Any]) -> Any:
    """Reads as the namespace with these values in it. Writes and calls go to the real one."""

    class Overlay:
        def __getattr__(self, name: str) -> Any:
            return values[name] if name in values else getattr(namespace, name)

        def __setattr__(self, name: str, item: Any) -> None:
            setattr(namespace, name, item)

        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            return namespace(*args, **kwargs)

    return Overlay()


def has_state(item: Any) -> bool:
    """Whether an object's state is all in attributes or a closure, so that we can copy it."""
    kind = type(item)
    if kind is MethodType:
        return has_state(item.__self__)
    if kind is FunctionType:
        return bool(item.__closure__)
    if isinstance(item, Enum | Op | Tensor) or hasattr(kind, "__del__"):  # that would run twice
        return False
    try:
        object.__new__(kind)
    except TypeError:  # it is written in C
        return kind is SimpleNamespace
    return hasattr(item, "__dict__") or hasattr(kind, "__slots__")


def _state(item: Any) -> dict[Any, Any]:
    """What an object holds, by its slot, or by the name of its attribute or variable."""
    if type(item) is MethodType:
        return {"self": item.__self__}
    if type(item) is FunctionType:
        return closure_of(item)
    state: dict[Any, Any] = {}
    for kind in type(item).__mro__:
        for slot in vars(kind).values() if "__slots__" in vars(kind) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):
                    state[slot] = slot.__get__(item)
    return state | getattr(item, "__dict__", {})


def twin_of(item: Any, twins: dict[int, Any], depth: int = 0) -> Any:
    """A deep copy that shares unchanged arrays, and whatever cannot be copied, such as a file."""

    def inner(part: Any) -> Any:
        return twin_of(part, twins, depth + 1)

    if id(item) in twins or depth > MAX_DEPTH:
        return twins.get(id(item), item)
    if isinstance(item, Tensor):
        return as_it_is_now(item)
    if isinstance(item, np.ndarray):
        return snapshot(item) if type(item) is np.ndarray else item.copy()
    if type(item) is tuple or is_named_tuple(type(item)):
        return same_kind(item, map(inner, item))
    twin: Any
    if isinstance(item, list):
        twin = twins[id(item)] = copy.copy(item)
        twin[:] = map(inner, item)
    elif isinstance(item, dict):
        twin = twins[id(item)] = copy.copy(item)
        twin.update({key: inner(part) for key, part in item.items()})
    elif isinstance(item, set | deque | bytearray) or _is_copied_whole(item):
        twin = item.copy()
    elif not has_state(item):
        twin = item
    elif type(item) is MethodType:
        twin = MethodType(item.__func__, inner(item.__self__))
    elif type(item) is FunctionType:
        cells = tuple(CellType() for _ in item.__code__.co_freevars)
        twin = FunctionType(item.__code__, item.__globals__, None, item.__defaults__, cells)
        twins[id(item)], twin.__kwdefaults__ = twin, item.__kwdefaults__
        vars(twin).update(vars(item))
        for name, part in closure_of(item).items():
            cells[item.__code__.co_freevars.index(name)].cell_contents = inner(part)
    else:
        kind = type(item)
        twin = twins[id(item)] = kind() if kind is SimpleNamespace else object.__new__(kind)
        for key, part in _state(item).items():
            if type(key) is MemberDescriptorType:
                key.__set__(twin, inner(part))
            else:
                vars(twin)[key] = inner(part)
    return twin


def is_table(item: Any) -> bool:
    """From pandas, or one of SciPy's sparse matrices."""
    kind = type(item)
    return hasattr(kind, "copy") and (hasattr(kind, "to_numpy") or hasattr(kind, "toarray"))


def _is_copied_whole(item: Any) -> bool:
    """The usual sparse matrices are not: they hold plain arrays, which twins can share."""
    return is_table(item) and getattr(type(item), "_format", None) not in ("csr", "csc", "coo")


def _same(item: Any, twin: Any, seen: set[int]) -> bool:
    """Whether an object still equals its twin. In doubt it does not, which is the safe answer."""
    if item is twin or id(twin) in seen:
        return True
    if isinstance(item, Tensor):
        return value_of(item) is value_of(twin)
    if type(item) is not type(twin) or _is_copied_whole(item):
        return False
    if isinstance(item, np.ndarray):
        return item.shape == twin.shape and item.tobytes() == twin.tobytes()
    if isinstance(item, set | bytearray):
        return item == twin
    if isinstance(item, list | tuple | deque):
        now, then = dict(enumerate(item)), dict(enumerate(twin))
    elif isinstance(item, dict) or has_state(item):
        now, then = (item, twin) if isinstance(item, dict) else (_state(item), _state(twin))
    else:
        return False
    seen.add(id(twin))
    return now.keys() == then.keys() and all(_same(now[key], then[key], seen) for key in now)
