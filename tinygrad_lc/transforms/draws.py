"""Noticing that a function drew random numbers. Run once for all samples, it would share them."""

import functools
import random
from collections.abc import Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from tinygrad_lc import randomness
from tinygrad_lc.arrays.operands import IMMUTABLE
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.places import is_library, is_ours
from tinygrad_lc.trees import closure_of, walk

# Code that names one of these makes a source of its own, which cannot be watched from outside.
MAKERS = {"default_rng", "Generator", "RandomState", "Random", "SystemRandom", "spawn"}
_NO_SOURCE = IMMUTABLE | {np.ndarray}


class Draws:
    """The global sources of random numbers, and those that some functions and data can reach."""

    def __init__(self, *roots: Any) -> None:
        self._names: set[str] = set()  # all that the code found so far mentions
        everywhere = (np.random.rand, random.random)  # methods of the global sources
        found = walk((*roots, *everywhere, randomness.initialisation), self._inside)
        self._before = [
            (item, _state(item))
            for _, item in found
            if issubclass(
                type(item), np.random.BitGenerator | np.random.RandomState | random.Random
            )
            and type(item) is not random.SystemRandom
        ]
        self.has_own_source = not MAKERS.isdisjoint(self._names)

    def undo(self) -> bool:
        """Put every source back as it was, and say whether any had been drawn from."""
        used = [(source, state) for source, state in self._before if _differs(source, state)]
        for source, state in used:
            if isinstance(source, random.Random):
                source.setstate(state)
            elif isinstance(source, np.random.RandomState):
                source.set_state(state)
            else:
                source.state = state
        return bool(used)

    def _inside(self, item: Any) -> list[tuple[None, Any]]:
        return [(None, part) for part in self._parts(item) if type(part) not in _NO_SOURCE]

    def _parts(self, item: Any) -> Iterator[Any]:
        kind = type(item)
        if issubclass(kind, np.random.Generator):
            yield item.bit_generator
        elif issubclass(kind, list | tuple | dict):
            yield from item.values() if isinstance(item, dict) else item
        elif kind is FunctionType:
            yield from self._read_by(item)
        elif kind is functools.partial:
            yield from (item.func, item.args, item.keywords)
        elif issubclass(kind, type):
            yield from _members(item).values()
        elif kind in (MethodType, staticmethod, classmethod, property):
            yield from (getattr(item, name, None) for name in ("__self__", "__func__", "fget"))
        elif kind.__name__.endswith("function_or_method"):  # such as `rng.normal`
            yield getattr(item, "__self__", None)
        elif not issubclass(kind, Tensor | ModuleType):
            yield getattr(item, "__dict__", None)
            for name, member in _members(kind).items():
                if type(member) is MemberDescriptorType:  # a slot
                    yield getattr(item, name, None)
                elif name not in ("__init__", "__post_init__"):  # those have run already
                    yield member

    def _read_by(self, function: FunctionType) -> Iterator[Any]:
        read = list(closure_of(function).values())
        if not (is_ours(function) or is_library(function.__globals__.get("__name__", ""))):
            self._names |= (names := _names_in(function.__code__))
            read += map(function.__globals__.get, names)
            modules: set[ModuleType] = set()
            for item in read:  # grows as we go
                if type(item) is ModuleType and item not in modules:
                    modules.add(item)
                    read += () if is_library(item.__name__) else map(vars(item).get, names)
        yield from (*read, function.__defaults__, function.__kwdefaults__)


def _members(kind: type) -> dict[str, Any]:
    """The methods and attributes of a class, as far as the user wrote it."""
    own = [base for base in reversed(kind.__mro__) if not is_library(base.__module__)]
    return {name: member for base in own for name, member in vars(base).items()}


def _names_in(code: CodeType) -> set[str]:
    inner = [_names_in(part) for part in code.co_consts if type(part) is CodeType]
    return set(code.co_names).union(*inner)


def _state(source: Any) -> Any:
    if isinstance(source, np.random.RandomState):  # it also keeps a normal number in hand
        return source.get_state(legacy=False)
    return source.getstate() if isinstance(source, random.Random) else source.state


def _differs(source: Any, before: Any) -> bool:
    def same(a: Any, b: Any) -> bool:
        if type(a) is dict:
            return all(same(a[key], b[key]) for key in a)
        return np.array_equal(a, b) if type(a) is np.ndarray else a == b

    return not same(_state(source), before)
