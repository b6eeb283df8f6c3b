"""Finding the layers and tensors that a module holds, wherever it keeps them."""

import dis
import inspect
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache, partial
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from tinygrad_lc._variables import scopes_of
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.nn.parameter import Parameter, is_parameter
from tinygrad_lc.trees import Children, Path, children, dotted, walk

MAX_HOPS = 3  # objects in a row, other than records. Further on lies the rest of the program
MAX_ITEMS = 1000  # a longer list or dict holds data, unless it holds layers or tensors itself
_OPENED = ("function", "method", "partial", "SimpleNamespace", "Namespace", "deque", "UserDict",
           "UserList", "mappingproxy", "ndarray", "Series", "ChainMap", "dict_values",
           "odict_values", "_lru_cache_wrapper")  # of the closed classes  # fmt: skip
_CLOSED = {*sys.stdlib_module_names, "numpy", "pandas", "torch", "tinygrad_lc"}
_CONTAINERS = (dict, list, tuple, set, frozenset)
_cached: Any = lru_cache(maxsize=512)


class Holder:
    """What the search knows of a `Module`."""

    # The parameter that last stood in each place. By this a plain tensor is known once it is
    # frozen, and a computed one is known to have replaced a weight.
    _stood: Mapping[Path, Tensor] = MappingProxyType({})


def contents(root: Any, enter_modules: bool = True) -> Iterator[tuple[str, Any]]:
    """Each module and parameter in `root` once, in the order of assignment, with its dotted name.

    Those that only a function or another object leads to come last, so they rename no others.
    """
    seen: dict[int, Any] = {}
    pending: deque[tuple[Path, Path, Any, tuple[Any, ...]]] = deque([((), (), root, ())])
    while pending:
        # The trail is the nearest module, then the objects since. `within` is the path from it.
        above, within, start, trail = pending.popleft()
        if trail and _leads_back(start, trail):
            continue
        for path, item, holder, place in _reach(
            start, bool(trail), None if enter_modules else root
        ):
            if id(item) in seen:
                continue
            way = (*trail, item) if holder is None else (holder, item)
            place = within + path if holder is None else place
            if isinstance(item, Holder) or _stands_as_parameter(item, way[0], place):
                seen[id(item)] = item
                yield dotted(above + path), item
            elif isinstance(item, set | frozenset):
                if any(isinstance(x, Holder | Tensor) for x in item):
                    where = dotted(above + path)
                    raise TypeError(
                        f"{where!r} is a set, whose order changes between runs. Use a list."
                    )
            elif _may_hide(type(item)):
                hops = sum(not _is_record(link) for link in way[1:])
                if hops <= MAX_HOPS and not (path and _leads_back(item, way[:1])):
                    seen[id(item)] = item
                    for key, part in _hidden_in(item):
                        pending.append(((*above, *path, key), (*place, key), part, way))


def _reach(
    start: Any, is_hidden: bool, only: Any = None
) -> Iterator[tuple[Path, Any, Holder | None, Path]]:
    """What containers and modules lead to: its path, the nearest module, and the path from that.

    With `only`, no other module is entered.
    """

    def inside(item: Any) -> Children:
        if isinstance(item, Holder):
            return _searched(_attributes(item)) if only is None or item is only else ()
        if not isinstance(item, dict | list | tuple):
            return ()
        if len(item) <= MAX_ITEMS:
            return _searched(children(item))
        kinds = (Holder, Tensor) if is_hidden else (Holder, Tensor, *_CONTAINERS)
        return [pair for pair in children(item) if isinstance(pair[1], kinds)]

    holders: list[tuple[int, Any]] = [(-1, None)]
    for path, item in walk(start, inside):
        while holders[-1][0] >= len(path):
            holders.pop()
        depth, holder = holders[-1]
        yield path, item, holder, path[depth:]
        if isinstance(item, Holder):
            holders.append((len(path), item))


def _leads_back(start: Any, trail: tuple[Any, ...]) -> bool:
    """Whether this is an owner, such as the `self` in a lambda or a trainer, and not a part."""
    if _may_hide(type(start)):
        start, trail = {} if callable(start) else dict(_hidden_in(start)), trail[:1]
    links = set(map(id, trail))
    return any(id(item) in links for _, item, _, _ in _reach(start, True))


def _stands_as_parameter(item: Any, holder: Holder, place: Path) -> bool:
    if not isinstance(item, Tensor):
        return False
    if len(place) == 1 and isinstance(item, Parameter):
        return True
    if holder._stood.get(place) is item:
        return is_parameter(item) or item.is_leaf
    if found := is_parameter(item):
        remember(holder, place, item)
    return found


def remember(holder: Holder, place: Path, parameter: Tensor) -> None:
    vars(holder)["_stood"] = {**holder._stood, place: parameter}


def forget(holder: Holder, name: str) -> None:
    if any(place[0] == name for place in holder._stood):
        vars(holder)["_stood"] = {k: v for k, v in holder._stood.items() if k[0] != name}


def parameters_in(name: str, value: Any) -> Iterator[tuple[Path, Tensor, bool]]:
    """The parameters in an attribute's value, and whether a module inside it holds each."""
    for path, item, holder, _ in _reach({name: value}, False):
        if is_parameter(item):
            yield path, item, holder is not None


def stand_ins(holder: Holder) -> Iterator[tuple[Path, Any, Tensor]]:
    """Each array or computed tensor that stands where a parameter stood, with that parameter."""
    for place, parameter in holder._stood.items():
        item: Any = vars(holder)
        try:
            for key in place:
                item = dict(_hidden_in(item)) if _is_record(item) else item
                item = item[key] if isinstance(item, list | tuple) else dict.get(item, key)
        except (LookupError, TypeError):  # the place is gone
            continue
        kinds = Tensor | np.ndarray if isinstance(parameter, Parameter) else Tensor
        if isinstance(item, kinds) and item is not parameter:
            yield place, item, parameter


def saved_contents(root: Any) -> list[tuple[str, Any]]:
    """`contents`, then what each `forward` and the methods that it calls name as variables."""
    found = list(contents(root))
    seen = {id(item) for _, item in found}
    for path, module in [pair for pair in found if isinstance(pair[1], Holder)]:
        outside = Holder()
        for method in _forward_methods(type(module)):
            named = _searched(_variables(method).items())
            vars(outside).update(pair for pair in named if not _leads_back(pair[1], (module,)))
        for name, item in list(contents(outside))[1:] if vars(outside) else ():
            if id(item) not in seen:
                seen.add(id(item))
                found.append((f"{path}.forward.{name}" if path else f"forward.{name}", item))
    return found


def _forward_methods(kind: type) -> list[FunctionType]:
    names, methods = ["forward", "__call__"], []
    for name in names:
        for base in _users_classes(kind):
            if isinstance(method := vars(base).get(name), FunctionType):
                methods.append(method := inspect.unwrap(method))
                names += [called for called in method.__code__.co_names if called not in names]
    return methods


# ---- one step inwards


def _searched(pairs: Children) -> list[tuple[Any, Any]]:
    return [pair for pair in pairs if is_searched(type(pair[1]))]


@_cached
def is_searched(kind: type) -> bool:
    return issubclass(kind, (Holder, Tensor, *_CONTAINERS)) or _may_hide(kind)


@_cached
def _may_hide(kind: type) -> bool:
    """Whether to look inside such an object. One that loads its own state is saved on its own."""
    if issubclass(kind, (Holder, Tensor, type, *_CONTAINERS)) or hasattr(kind, "load_state_dict"):
        return False
    is_foreign = str(kind.__module__).partition(".")[0] not in _CLOSED
    return is_foreign or kind.__name__ in _OPENED or hasattr(kind, "__dataclass_fields__")


def _is_record(item: Any) -> bool:
    return isinstance(item, SimpleNamespace) or is_dataclass(item)


def _hidden_in(item: Any) -> list[tuple[Any, Any]]:
    pairs: Children
    if isinstance(item, FunctionType):
        pairs = _variables(item).items()
    elif isinstance(item, MethodType):
        pairs = [("self", item.__self__)]
    elif isinstance(item, partial):
        pairs = [("func", item.func), *enumerate(item.args), *item.keywords.items()]
    elif isinstance(item, np.ndarray) or type(item).__module__.startswith("pandas"):
        entries = np.asarray(item).ravel() if getattr(item, "dtype", None) == "O" else np.empty(0)
        is_short = entries.size <= MAX_ITEMS
        pairs = [
            (i, x) for i, x in enumerate(entries) if is_short or isinstance(x, Holder | Tensor)
        ]
    elif isinstance(item, deque | type({}.values())):
        pairs = enumerate(item) if len(item) <= MAX_ITEMS else ()
    else:
        pairs = item.items() if isinstance(item, MappingProxyType) else _attributes(item)
    return _searched(pairs)


def _attributes(item: Any) -> Children:
    """Its own, then its slots and what its class holds. No property fires."""
    try:
        found = dict(object.__getattribute__(item, "__dict__"))
    except AttributeError:
        found = {}
    found.pop("_stood", None)
    for kind in _users_classes(type(item)):
        for name, member in vars(kind).items():
            if type(member) is MemberDescriptorType:
                with suppress(AttributeError):  # an empty slot
                    found.setdefault(name, member.__get__(item))
            elif isinstance(member, Holder | Tensor):
                found.setdefault(name, member)
    return found.items()


@_cached
def _users_classes(kind: type) -> list[type]:
    ours = ("builtins", "tinygrad_lc")
    return [base for base in kind.__mro__ if str(base.__module__).partition(".")[0] not in ours]


def _variables(function: FunctionType) -> dict[str, Any]:
    """What a function closes over, its defaults, and the globals that it names."""
    if str(function.__module__).partition(".")[0] in _CLOSED - {"functools", "contextlib"}:
        return {}
    code, (closure, scope) = function.__code__, scopes_of(function)
    arguments = reversed(code.co_varnames[: code.co_argcount])
    defaults = [*zip(arguments, reversed(function.__defaults__ or ()), strict=False)]
    named = {name: scope[name] for name in _global_names(code) if name in scope}
    return {**named, **closure, **dict(reversed(defaults)), **(function.__kwdefaults__ or {})}


@_cached
def _global_names(code: CodeType) -> list[str]:
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    inner = [part for part in code.co_consts if isinstance(part, CodeType)]
    return sorted({*names, *(name for part in inner for name in _global_names(part))})
