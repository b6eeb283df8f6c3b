"""Entries that play no part in a gradient, and so send back 0 even where 0 meets inf or NaN."""

from collections.abc import Callable, Container
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.engine.graph import Array, Node
from tinygrad_lc.engine.op import Op, Rule
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.engine.walk import call_rule, walk
from tinygrad_lc.safety.gradients import split_rules, stacked
from tinygrad_lc.safety.kinks import kink, running_walk
from tinygrad_lc.trees import same_kind

Gradients = dict[Node, Array]
Mask = Callable[[Node], Any]

_selecting: set[Op] = set()
_scaling: set[Op] = set()


def selects(op: Op) -> Op:
    """Mark an op whose rules multiply by a mask: what it leaves out gets 0, even under inf."""
    _selecting.add(op)
    return op


def scales(op: Op) -> Op:
    """Mark a product of two arguments, which selects if the other one is a constant."""
    _scaling.add(op)
    return op


def nowhere(node: Node) -> Any:
    return np.False_


def is_float(value: Any) -> bool:
    return hasattr(value, "dtype") and value.dtype.kind == "f"


def is_finite(value: Any) -> bool:
    return not is_float(value) or bool(np.isfinite(value_of(value)).all())


class Care:
    """Walks in which idle entries send back 0.

    An entry is idle if the result does not use it, or if it is `still`: it cannot change nearby.
    `beside` says which entries of a kink's mark follow the formula from beside the kink.
    """

    def __init__(
        self, order: list[Node], seeds: Gradients, still: Mask = nowhere, beside: Mask = nowhere
    ) -> None:
        self.order, self.seeds, self.still, self.beside = order, seeds, still, beside
        self._trials: dict[Any, Any] = {}

    def walk(self, keep: Container[Node], call_rule: Rule, observer: Any = None) -> Gradients:
        token = running_walk.set((self.order, self.seeds, {}))
        try:
            return walk(self.order, self.seeds, keep, call_rule, observer)
        finally:
            running_walk.reset(token)

    def call(
        self, node: Node, position: int, rule: Rule, g: Array, call_rule: Rule = call_rule
    ) -> Array:
        if not is_finite(g):
            g = _zeroed(g, self.still(node))
        if node.op is kink:
            return self._through_mark(node, position, g)
        returned = call_rule(node, position, _stacking(rule, node, position), g)
        if is_finite(returned):
            return returned
        returned = _zeroed(returned, _left_out(node, position, rule))
        if is_finite(returned) or not _has_zero(g):
            return returned
        still = self.still(node)
        idle = _each(lambda g, used: (value_of(g) == 0) & (still | ~used), g, self.used[node])
        if _is_entrywise(node, returned):
            return _zeroed(returned, idle)
        with suppress(Exception):  # a rule may refuse values that its forward did not make
            return self._without(idle, returned, node, position, g, call_rule)
        return returned

    def _through_mark(self, mark: Node, position: int, g: Array) -> Array:
        beside = self.beside(mark)
        return np.where([~beside, beside, False][position], g, 0)

    def _without(
        self, idle: Array, returned: Array, node: Node, position: int, g: Array, call_rule: Rule
    ) -> Array:
        """Mend entries that only met an inf or NaN by way of idle ones, as in a product's row.

        Those are the entries that come out the same whatever number is put in its place.
        """
        uniform = np.random.default_rng(0).uniform
        upstream = _each(lambda g, idle: (uniform(1, 2, g.shape) * ~idle).astype(g.dtype), g, idle)
        one, other = (
            self._try(node, position, "mend", upstream, filler) for filler in (0.625, 0.875)
        )
        mended = (one == other) & np.isfinite(one) & ~np.isfinite(value_of(returned))
        if not mended.any():
            return returned
        rule = _filling(self._rule(node, position, "mended"), 0.625)
        return np.where(mended, call_rule(node, position, rule, g), returned)

    def _rule(self, node: Node, position: int, purpose: Any) -> Rule:
        """The node's rule. A shared one remembers its first answer, so each use has its own."""
        if len(node.args) == node.op.arity and not node.op.has_shared_rule:
            return _stacking(node.op.rules[position], node, position)
        if self._trials.get("node") is not node:
            self._trials = {"node": node}
        if purpose not in self._trials:
            self._trials[purpose] = split_rules(node)
        return _stacking(self._trials[purpose][position], node, position)

    def _try(self, node: Node, position: int, purpose: str, g: Array, filler: float) -> Array:
        rule = self._rule(node, position, (purpose, filler))
        return call_rule(node, position, _filling(rule, filler), g)

    @cached_property
    def used(self) -> dict[Node, Array]:
        """Which entries the result uses: those that a walk from NaN reaches.

        NaN survives a slope that happens to be 0, but not being left out by an index or `where`.
        """
        poison = {
            node: np.where(is_tracked(g) | (value_of(g) != 0), np.nan, 0).astype(node.value.dtype)
            if is_float(g)
            else tuple(np.full(np.shape(part), np.nan) for part in g)
            for node, g in self.seeds.items()
        }
        reached = walk(self.order, poison, set(self.order), self._spread)
        return {node: _each(lambda part: part != 0, g) for node, g in reached.items()}

    def _spread(self, node: Node, position: int, rule: Rule, g: Array) -> Array:
        if node.op is kink:
            return self._through_mark(node, position, g)
        try:
            returned = call_rule(node, position, _stacking(rule, node, position), g)
            if is_finite(returned):
                return returned
            returned = _zeroed(returned, _left_out(node, position, rule))
            if _is_entrywise(node, returned):
                return _zeroed(returned, g == 0)
            if _has_zero(g):
                zeros = _each(np.zeros_like, g)
                if not is_finite(call_rule(node, position, self._rule(node, position, 0), zeros)):
                    return self._try(node, position, "spread", g, 0.625)  # its slopes are NaN too
            return returned
        except Exception:  # a rule that refuses NaN tells us nothing, so all may be in use
            return np.full_like(node.args[position], np.nan)


def _stacking(rule: Rule, node: Node, position: int) -> Rule:
    """The rule, which gives one array even if the user's returns a tuple for a stacked argument."""
    if node.op.is_built_in:
        return rule
    return lambda *args, **settings: stacked(rule(*args, **settings), node.args[position].shape)


def _each(function: Callable[..., Array], first: Any, *others: Any) -> Any:
    """The function of some arrays, or of each part where an op has several results."""
    if isinstance(first, tuple):
        return same_kind(first, list(map(function, first, *others)))
    return function(first, *others)


def _has_zero(g: Any) -> bool:
    return any(np.any(value_of(part) == 0) for part in (g if isinstance(g, tuple) else [g]))


def _is_entrywise(node: Node, returned: Array) -> bool:
    return node.op.elementwise and returned.shape == getattr(node.value, "shape", None)


def _left_out(node: Node, position: int, rule: Rule) -> Any:
    if node.op in _selecting or (node.op in _scaling and node.parents[1 - position] is None):
        return call_rule(node, position, rule, np.ones_like(node.value)) == 0
    return np.False_


def _zeroed(gradient: Array, idle: Array) -> Array:
    spoiled = idle & ~np.isfinite(value_of(gradient))  # a finite 0 may have a derivative
    return np.where(spoiled, 0, gradient) if spoiled.any() else gradient


def _filling(rule: Rule, filler: float) -> Rule:
    """The rule, run with a plain number for each inf and NaN in the op's arguments and result."""

    def fill(x: Any) -> Any:
        return x if is_finite(x) else np.where(np.isfinite(value_of(x)), x, filler)

    return lambda g, *values, **settings: rule(g, *[_each(fill, x) for x in values], **settings)
