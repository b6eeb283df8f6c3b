"""Noticing that a function drew random numbers. Run once for all samples, it would share them."""

import functools
import random
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tinygrad_lc import randomness
from tinygrad_lc.arrays.operands import IMMUTABLE
from tinygrad_lc.places import is_library, is_ours
from tinygrad_lc.trees import walk

# Code that names one of these makes a source of its own, which cannot be watched from outside.
MAKERS = {"default_rng", "Generator", "RandomState", "Random", "SystemRandom", "spawn"}
_NO_SOURCE = IMMUTABLE | {np.ndarray}


class Draws:
    """The global sources of random numbers, and those that some functions and data can reach."""

    def __init__(self, *roots: Any) -> None:
        self._names: set[str] = set()  # all that the code found so far mentions
        everywhere = (np.random.get_bit_generator(), random.random.__self__)  # type: ignore[attr-defined]
        found = walk((*roots, *everywhere, randomness.initialisation), self._inside)
        self._before = [
            (item, _state(item))
            for _, item in found
            if issubclass(type(item), np.random.BitGenerator | random.Random)
            and type(item) is not random.SystemRandom
        ]
        self.has_own_source = not MAKERS.isdisjoint(self._names)

    def undo(self) -> bool:
        """Put every source back as it was, and say whether any had been drawn from."""
        used = [(source, state) for source, state in self._before if _differs(source, state)]
        for source, state in used:
            if isinstance(source, random.Random):
                source.setstate(state)
            else:
                source.state = state
        return bool(used)

    def _inside(self, item: Any) -> list[tuple[None, Any]]:
        return [(None, part) for part in self._parts(item) if type(part) not in _NO_SOURCE]

    def _parts(self, item: Any) -> Iterator[Any]:
        kind = type(item)
        if issubclass(kind, np.random.Generator | np.random.RandomState):
            yield item._bit_generator
        elif issubclass(kind, list | tuple | dict):
            yield from item.values() if isinstance(item, dict) else item
        elif kind is FunctionType:
            yield from self._read_by(item)
        elif kind is functools.partial:
            yield from (item.func, item.args, item.keywords)
        elif kind is ModuleType:
            yield from () if is_library(item.__name__) else vars(item).values()
        elif issubclass(kind, type):
            if not is_library(item.__module__):
                yield from (*vars(item).values(), *item.__bases__)
        elif kind in (MethodType, staticmethod, classmethod, property):
            yield from (getattr(item, name, None) for name in ("__self__", "__func__", "fget"))
        elif kind.__name__.endswith("function_or_method"):  # such as `rng.normal`
            yield getattr(item, "__self__", None)
        elif not kind.__module__.startswith(("tinygrad_lc.engine", "tinygrad_lc.transforms")):
            yield from (kind, getattr(item, "__dict__", None))
            if not is_library(kind.__module__):
                yield from (getattr(item, name, None) for name in getattr(kind, "__slots__", ()))

    def _read_by(self, function: FunctionType) -> Iterator[Any]:
        yield from (function.__defaults__, function.__kwdefaults__)
        for cell in function.__closure__ or ():
            if cell != type(cell)():  # else it is not assigned yet
                yield cell.cell_contents
        if not (is_ours(function) or is_library(function.__globals__.get("__name__", ""))):
            names = _names_in(function.__code__)
            self._names |= names
            yield from map(function.__globals__.get, names)


def _names_in(code: CodeType) -> set[str]:
    inner = [_names_in(part) for part in code.co_consts if type(part) is CodeType]
    return set(code.co_names).union(*inner)


def _state(source: Any) -> Any:
    return source.getstate() if isinstance(source, random.Random) else source.state


def _differs(source: Any, before: Any) -> bool:
    def same(a: Any, b: Any) -> bool:
        if type(a) is dict:
            return all(same(a[key], b[key]) for key in a)
        return np.array_equal(a, b) if type(a) is np.ndarray else a == b

    return not same(_state(source), before)
