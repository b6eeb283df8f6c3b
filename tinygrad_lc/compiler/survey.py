"""Reading `model.parameters()` and its kin without searching the model on each call."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays.operands import IMMUTABLE
from tinygrad_lc.compiler.reads import Place, Reads
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.nn.contents import contents, is_searched
from tinygrad_lc.nn.module import Module

_BOOKKEEPING = ("_stood", "_names", "_buffers", "training")


def places_in(reads: Reads, root: Place, enter_modules: bool) -> list[tuple[str, Place]]:
    """Where each of a module's `contents` is, with checks that there is nothing else to find."""
    found = list(contents(reads.values[root], enter_modules))
    places: dict[int, Place] = {}
    if _survey(reads, root, places) and all(id(item) in places for _, item in found):
        return [(name, places[id(item)]) for name, item in found]
    # A function or another object may lead to a layer, so each call has to search.
    searched = reads.read(f"[*{reads.literal(contents)}({root}, {enter_modules})]")
    pairs = [pair for _, pair in reads.items(searched)]
    for pair, (name, _) in zip(pairs, found, strict=True):
        reads.require(f"{pair}[0] == {name!r}")
    return [(name, reads.item(pair, 1)) for pair, (name, _) in zip(pairs, found, strict=True)]


def _survey(reads: Reads, place: Place, places: dict[int, Place]) -> bool:
    """Check the type of everything inside. The answer says whether types tell enough."""
    value: Any = reads.values[place]
    reads.same_type(place)
    if not is_searched(type(value)):
        return True
    if type(value) is np.ndarray:
        return not reads.truth(f"{place}.dtype.hasobject")
    if isinstance(value, Module | Tensor):
        if places.setdefault(id(value), place) != place:
            reads.require(f"{place} is {places[id(value)]}")
            return True
        if isinstance(value, Tensor):
            reads.truth(f"{place}._node is None")  # which can decide whether it is a parameter
            return True
        variables = reads.read(f"{place}.__dict__")
        reads.require(f"len({variables}) - ('training' in {variables}) == {_count(value)}")
        inside = [reads.item(variables, key) for key in vars(value) if key not in _BOOKKEEPING]
    elif type(value) not in (list, tuple, dict):
        return False
    elif reads.truth(_only_numbers(reads, place)):  # a history may grow
        return True
    elif places.setdefault(id(value), place) != place:  # it may hold itself
        return False
    else:
        inside = [item for _, item in reads.items(place)]
    return all(_survey(reads, item, places) for item in inside)


def _count(module: Module) -> int:
    return len(vars(module).keys() - {"training"})


def _only_numbers(reads: Reads, place: Place) -> str:
    items = f"{place}.values()" if type(reads.values[place]) is dict else place
    return f"{reads.literal(IMMUTABLE)}.issuperset(map(type, {items}))"
