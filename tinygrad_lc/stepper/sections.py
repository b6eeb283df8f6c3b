"""Where each op stands in the program: in which stages, and in which turn of a loop."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

import numpy as np

from tinygrad_lc.engine.graph import Node
from tinygrad_lc.places import CallSite
from tinygrad_lc.scopes import stage

MIN_TURNS = 3
PERIODS_TRIED = 8

Loop = list[list[Node]]  # the ops of each turn


class Section(NamedTuple):
    path: tuple[str, ...]  # such as ("RNN", "time step 20") or ("Sequential", "Linear 2")
    number: int | None  # the innermost of the numbers that were added to the path


class Turn(NamedTuple):
    name: str
    number: int
    depth: int  # how many stages are around the whole loop
    first: Node


def stages_around(node: Node) -> list[stage]:
    """Outermost first."""
    stages, current = [], node.stage
    while current:
        stages.append(current)
        current = current.outer
    return stages[::-1]


def sections_of(ops: list[Node], assigned: set[Node]) -> dict[Node, Section]:
    """`ops` are in forward order, and `assigned` are those that bear one of the user's names."""
    turns = {op: turn for loop in _loops(ops) for op, turn in _turns(loop, assigned)}
    paths: dict[Node, list[stage | Turn]] = {}
    namesakes: dict[Hashable, dict[stage, int]] = defaultdict(dict)
    for op in ops:
        path = paths[op] = [*stages_around(op)]
        if op in turns:
            path.insert(turns[op].depth, turns[op])
        for outer, inner in zip([None, *path], path, strict=False):
            if isinstance(inner, stage):
                found = namesakes[outer, inner.name]
                found.setdefault(inner, len(found) + 1)

    def section(path: list[stage | Turn]) -> Section:
        labels, innermost = [], None
        for outer, inner in zip([None, *path], path, strict=False):
            if isinstance(inner, Turn):
                number: int | None = inner.number
            else:
                found = namesakes[outer, inner.name]
                number = found[inner] if len(found) > 1 else None
            labels.append(inner.name if number is None else f"{inner.name} {number}")
            innermost = innermost if number is None else number
        return Section(tuple(labels), innermost)

    return {op: section(path) for op, path in paths.items()}


def _loops(ops: list[Node]) -> Iterator[Loop]:
    """Stretches in which the same calls come round again and again, longest first."""
    kinds: dict[Hashable, int] = {}
    calls = [kinds.setdefault((_source_span(op.call_site), op.op), len(kinds)) for op in ops]
    last_seen: dict[int, int] = {}
    gaps: Counter[int] = Counter()
    for position, call in enumerate(calls):
        if call in last_seen:
            gaps[position - last_seen[call]] += 1
        last_seen[call] = position

    stretches = []
    for period, _ in gaps.most_common(PERIODS_TRIED):
        repeats = np.equal(calls[period:], calls[:-period])
        edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).tolist()
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            if end - start >= (MIN_TURNS - 1) * period:
                stretches.append((start, end + period, period))

    is_taken = np.zeros(len(ops), bool)
    for start, end, period in sorted(stretches, key=lambda s: (s[0] - s[1], s[2])):
        if not is_taken[start:end].any():
            is_taken[start:end] = True
            # Counted from the end: the first turn may be short of an op that had only constants.
            ends = range(end, start, -period)[::-1]
            yield [ops[max(stop - period, start) : stop] for stop in ends]


def _source_span(call_site: CallSite | None) -> Hashable:
    """Not the offset itself, which moves within a call once Python 3.11 has warmed a loop up."""
    return call_site and (id(call_site[0]), _spans(call_site[0])[call_site[1] // 2])


@lru_cache(maxsize=64)
def _spans(code: CodeType) -> list[Hashable]:
    return list(code.co_positions())


def _turns(loop: Loop, assigned: set[Node]) -> Iterator[tuple[Node, Turn]]:
    paths = [stages_around(op) for turn in loop for op in turn]
    depth = sum(len(set(level)) == 1 for level in zip(*paths, strict=False))
    if all(len(path) > depth for path in paths):
        return  # its stages tell the turns apart already
    # The user's h#1, h#2 count from 1. Without those, a turn that reads x[20] is turn 20.
    indices = assigned.isdisjoint(loop[1]) and _indices_read(loop)
    kind = _kind(loop)
    for number, ops in zip(indices or range(1, len(loop) + 1), loop, strict=True):
        turn = Turn(kind, number, depth, ops[0])
        yield from ((op, turn) for op in ops)


def _indices_read(loop: Loop) -> list[int] | None:
    indices = []
    for turn in loop:
        reads = [op.args[1] for op in turn if op.op.name == "getitem" and len(op.args) > 1]
        indices += [index for index in reads if type(index) is int][:1]
    return indices if len(set(indices)) == len(loop) else None


def _kind(loop: Loop) -> str:
    """A loop that transforms a state has time steps if it shares its weights, or else layers."""
    before, last = set(loop[-2]), set(loop[-1])
    read_before, read_last = (
        {parent for op in turn for parent in op.parents if parent} - turn for turn in (before, last)
    )
    has_state = any(op.op.name != "add" and not before.isdisjoint(op.parents) for op in last)
    weights = read_last - before
    if not (has_state and weights):
        return "turn"
    return "time step" if weights & read_before else "layer"
