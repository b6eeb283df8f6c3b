"""Which models each parameter was last seen in. By this an optimiser can tell it is out of date."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from tinygrad_lc.engine.tensor import Tensor

Roster = tuple[weakref.ref[Any], set[int]]  # a model, and the ids of its parameters at one time
_rosters: dict[int, dict[int, Roster]] = {}  # by the parameter's id, then the model's


def enrol(model: Any, parameters: list[Tensor]) -> None:
    roster = weakref.ref(model), set(map(id, parameters))
    for parameter in parameters:
        if id(parameter) not in _rosters:
            weakref.finalize(parameter, _rosters.pop, id(parameter), None)
        known = _rosters.setdefault(id(parameter), {})
        if id(model) not in known:
            living = {key: old for key, old in known.copy().items() if old[0]() is not None}
            known = _rosters[id(parameter)] = living
        known[id(model)] = roster


def successors(parameters: Iterable[Tensor]) -> Iterator[tuple[str, Tensor]]:
    """If any of these has left a model, the parameters that have joined that model since."""
    present: dict[int, dict[int, tuple[str, Tensor]]] = {}
    for parameter in parameters:
        for key, (reference, then) in _rosters.get(id(parameter), {}).copy().items():
            if (model := reference()) is not None:
                if key not in present:
                    present[key] = {id(p): (name, p) for name, p in model.named_parameters()}
                if id(parameter) not in present[key]:
                    yield from (pair for number, pair in present[key].items() if number not in then)
