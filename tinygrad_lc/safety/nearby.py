"""The recorded graph, run again in float64 at points close to the one where it was recorded."""

from collections.abc import Callable, Container
from functools import cached_property, reduce
from operator import or_, xor
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc.engine.graph import Array, Node, ancestors
from tinygrad_lc.safety.idle import Mask, is_float
from tinygrad_lc.safety.kinks import is_crossed, kink, limit, on_kink
from tinygrad_lc.trees import is_named_tuple, same_kind


class Direction(NamedTuple):
    seed: int  # for the size of each entry's move
    sign: int  # +1 leads into [0, 1] from either end
    turned: int = 0  # entries whose number has this bit set go the other way


DIRECTIONS = [Direction(0, 1), Direction(1, 1), Direction(0, -1), Direction(1, -1)]
ROUNDING = 16 * np.finfo(np.float64).eps


class Nearby:
    """Constants stay as they were, and so do conditions and indices, which are constants too."""

    def __init__(self, order: list[Node], on_tensors: bool) -> None:
        self.walked = set(order)
        self.crossed = {node for node in order if is_crossed(node, self.walked)}
        # A gradient that is differentiated in its turn must hold as the outer inputs move, too.
        is_nested = on_tensors or any(node.op in (kink, limit) for node in order)
        self.nodes = (ancestors(order) if is_nested else order)[::-1]
        self._floats = [node for node in self.nodes if is_float(node.value)]
        moving = set(self.nodes)
        self.inputs = {node for node in moving if moving.isdisjoint(node.parents or ())}

    def mixed_directions(self) -> list[Direction]:
        """Enough directions that any two entries go opposite ways in one of them."""
        entries = sum(node.value.size for node in self.inputs if is_float(node.value))
        return [Direction(2 + bit, 1, 1 << bit) for bit in range((entries - 1).bit_length())]

    def at(
        self, direction: Direction, step: float, beside: Mask, must_leave: Container[Node] = ()
    ) -> dict[Node, Node]:
        """A copy of each node, after a move of each input by about `step` times its size."""
        uniform = np.random.default_rng(direction.seed).uniform
        moved = 0

        def move(node: Node, x: Array) -> Array:
            nonlocal moved
            if node not in self.inputs:
                return x
            numbers = moved + np.arange(x.size).reshape(x.shape)
            moved += x.size
            sign = np.where(numbers & direction.turned, -direction.sign, direction.sign)
            inwards = np.where(x == 0, 1, np.where(np.isfinite(x), -x, 0))
            return x + sign * step * inwards * uniform(0.5, 1.5, x.shape)

        return self._replay(move, beside, must_leave)

    def longest_step(self, beside: Mask) -> float:
        """A step within the function's narrowest feature, so that it lands in no flat tail."""

        def moves(step: float) -> Array:
            copies = self.at(DIRECTIONS[0], step, beside)
            return np.concatenate([np.ravel(abs(copies[n].value - n.value)) for n in self._floats])

        sizes = np.concatenate([np.ravel(abs(node.value)) for node in self._floats])
        step, first = 1e-3, moves(1e-3)
        is_stuck = (moves(1e-5) > 0.8 * first) & (first > 1e-6 * sizes) & (first > 1e-9)
        for shorter in np.logspace(-7, -97, 31):
            if not is_stuck.any():
                break
            moved = moves(shorter)
            has_shrunk = is_stuck & (moved < 0.01 * first)  # else it is a jump, as of sign
            if np.any(has_shrunk & (moved > 0)):
                step = (
                    shorter * 1e3
                    if np.all(moved[has_shrunk] < 1e-4 * first[has_shrunk])
                    else shorter
                )
            is_stuck &= ~has_shrunk
        return step

    def still(self, node: Node) -> Any:
        """Which of a node's entries do not change nearby, other than by rounding."""
        return self._still.get(node, np.False_)

    @cached_property
    def _still(self) -> dict[Node, Array]:
        def beside(mark: Node) -> Any:
            return on_kink(mark) & (mark not in self.walked or mark in self.crossed)

        nodes = self._floats
        rng = np.random.default_rng(0)

        def jitter(node: Node, x: Array) -> Array:
            return x * (1 + ROUNDING * rng.standard_normal(x.shape))

        noise: dict[Node, Array] = dict.fromkeys(nodes, 0.0)
        for _ in range(3):
            copies = self._replay(jitter, lambda mark: np.False_)
            for node in nodes:
                change = np.abs(copies[node].value - node.value)
                noise[node] = np.maximum(noise[node], np.where(np.isfinite(change), change, 0))
        still: dict[Node, Array] = dict.fromkeys(nodes, np.True_)
        # A long step shows slow movement, and a short one shows a narrow peak.
        short = min(1e-8, self.longest_step(beside)) if self.crossed else 1e-8
        for direction, step in zip(DIRECTIONS, (1e-4, short, 1e-4, short), strict=True):
            copies = self.at(direction, step, beside)
            for node in nodes:
                value = copies[node].value
                is_close = np.abs(value - node.value) <= noise[node]
                still[node] = still[node] & (is_close | (value == node.value))
        return _without_swallowed(still)

    def _replay(
        self, change: Callable[[Node, Array], Array], beside: Mask, must_leave: Container[Node] = ()
    ) -> dict[Node, Node]:
        copies: dict[Node, Node] = {}
        for node in self.nodes:
            if node in self.inputs:
                value = _wide(node.value)
                copies[node] = Node(change(node, value)[()] if is_float(value) else value)
                continue
            parents = [copies.get(parent) for parent in node.parents]
            args = [
                parent.value if parent else _wide(arg)
                for parent, arg in zip(parents, node.args, strict=True)
            ]
            if node.op is kink:
                # An entry that cannot leave its kink has no value beside it, and keeps its own.
                args[3] = beside(node) & (np.isfinite(args[1]) | (node in must_leave))
                value = np.where(args[3], args[1], args[0])
            else:
                value = args[0] if node.op is limit else self._anchored(node, _forward(node, args))
            value = change(node, value)[()] if is_float(value) else value
            copies[node] = Node(value, node.op, args, _wide_settings(node), parents)
        return copies

    def _anchored(self, node: Node, value: Array) -> Array:
        """A float64 result, with the rounding that the recorded one had, so that a 0 stays 0."""
        if node not in self._unrounded:
            return value
        recorded, unrounded = node.value, self._unrounded[node]
        is_out_of_range = (recorded != unrounded) & ((recorded == 0) | np.isinf(recorded))
        stays_out = is_out_of_range & (value.astype(recorded.dtype) == recorded)
        rounding = recorded - unrounded
        return np.where(stays_out, recorded, value + np.where(np.isfinite(rounding), rounding, 0))

    @cached_property
    def _unrounded(self) -> dict[Node, Array]:
        return {
            node: _forward(node, list(map(_wide, node.args)))
            for node in self.nodes
            if node not in self.inputs and is_float(node.value) and node.value.dtype.itemsize < 8
        }


def _without_swallowed(still: dict[Node, Array]) -> dict[Node, Array]:
    """At x = 0, `1 - 1e-20 * x` moves although no step shows it, and so does what is made of it."""
    hidden: dict[Node, Array] = {}
    for node in still:
        parents = [parent for parent in node.parents or () if parent in still]
        if not parents or not node.op.elementwise:
            continue
        swallowed = reduce(or_, [hidden.get(parent, np.False_) for parent in parents])
        if node.op.name in ("add", "subtract"):
            one_moves = reduce(xor, [~still[parent] for parent in parents])
            swallowed = swallowed | (
                one_moves & reduce(or_, [~still[p] & (p.value == 0) for p in parents])
            )
        hidden[node] = swallowed & still[node]
        still[node] = still[node] & ~swallowed
    return still


def _wide(value: Any) -> Any:
    if type(value) is not tuple and not is_named_tuple(type(value)):
        return value.astype(np.float64) if is_float(value) and value.itemsize < 8 else value
    return same_kind(value, map(_wide, value))


def _wide_settings(node: Node) -> dict[str, Any]:
    dtype = node.settings.get("dtype") if node.op.is_built_in else None
    is_narrow = dtype is not None and np.dtype(dtype) in (np.float16, np.float32)
    return {**node.settings, "dtype": np.dtype(np.float64)} if is_narrow else node.settings


def _forward(node: Node, args: list[Any]) -> Any:
    """The node's op on other arguments, or NaN if they are outside its domain."""
    try:
        value = node.op.forward(*args, **_wide_settings(node))
        if isinstance(node.value, tuple):
            return value
        return np.asarray(_wide(value)).reshape(node.value.shape)
    except Exception:
        if isinstance(node.value, tuple):
            return tuple(np.full(np.shape(part), np.nan) for part in node.value)
        return np.full(node.value.shape, np.nan)
