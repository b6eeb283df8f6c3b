"""One recorded call of a function, from which every transform takes its derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import LostGradientError, as_it_is_now, is_tracked, real_array
from tinygrad_lc.arrays.results import results_of
from tinygrad_lc.engine.graph import Array, Node, ancestors, is_recording, next_number
from tinygrad_lc.engine.tensor import Tensor, node_of, value_of, wrap
from tinygrad_lc.engine.walk import call_rule, walk
from tinygrad_lc.safety.careful import supervise
from tinygrad_lc.safety.kinks import mark_kinks
from tinygrad_lc.scopes import Reading, note_reading, readings, recording
from tinygrad_lc.trees import leaves, map_leaves, with_leaves

Function = Callable[..., Any]
open_runs: ContextVar[tuple[Run, ...]] = ContextVar("open_runs", default=())  # outermost first


class Input(Node):
    """Where a transform's argument enters the graph. It is open while the function runs."""

    __slots__ = ("is_open",)

    def __init__(self, value: Array, is_open: bool = True) -> None:
        super().__init__(value)
        self.is_open = is_open


class Run:
    """One recorded call of `f(*primals)`, through which gradients can be pulled back.

    Each run makes new nodes for its inputs and walks back only as far as those. That keeps
    nested transforms apart, even when they are given the same tensor.
    """

    def __init__(
        self, f: Function, primals: Sequence[Any], has_aux: bool = False, start: int | None = None
    ) -> None:
        self.start = next_number() if start is None else start  # older nodes are from outside
        self.primals = tuple(primals)
        self.inputs: list[Node] = []
        self.readings: list[Reading] = []
        arguments = map_leaves(self._enter, self.primals)
        token, noting = open_runs.set((*open_runs.get(), self)), readings.set(self.readings)
        try:
            with recording(True):
                out = f(*arguments)
        except LostGradientError as error:
            if any(type(p) is list and p and np.isscalar(p[0]) for p in self.primals):
                error.add_note("A list argument counts as separate numbers. Pass np.array of it.")
            raise
        except ValueError as error:
            if isinstance(error.__cause__, LostGradientError):  # NumPy wraps it for `a[i] = t`
                raise error.__cause__.with_traceback(error.__traceback__) from None
            raise
        finally:
            readings.reset(noting)
            open_runs.reset(token)
            for node in self.inputs:
                if isinstance(node, Input):
                    node.is_open = False
        if has_aux and not (isinstance(out, tuple | list) and len(out) == 2):
            raise TypeError("With has_aux=True, the function must return a pair (result, aux).")
        self.returned, aux = out if has_aux else (out, None)
        self.out = map_leaves(_as_tensor, self.returned)

        graph = ancestors(filter(None, map(node_of, leaves(self.out))), self.start)
        self.used = set(graph)
        self.outside = self.outside_of(graph)
        self.is_nested = bool(self.outside and is_recording.get())
        self.reached = self.descendants(graph)
        self.aux = self.release(aux) if has_aux else None

    def descendants(self, graph: list[Node]) -> set[Node]:
        """The inputs, and the nodes of this graph that may come from them."""
        reached = set(self.inputs)
        for node in reversed(graph):
            if node.number > self.start and (
                node.parents is None or not reached.isdisjoint(node.parents)
            ):
                reached.add(node)
        return reached

    def _enter(self, primal: Any) -> Tensor:
        if isinstance(primal, Tensor) and primal.requires_grad and is_recording.get():
            note_reading(primal)
            entered = primal.copy("K")
            self.inputs.append(node_of(entered))
            return entered
        value = real_array(primal.numpy() if isinstance(primal, Tensor) else primal)
        value = value.astype(value.dtype if value.dtype.kind == "f" else np.float64)
        node = Input(value[()] if np.isscalar(primal) else value)
        self.inputs.append(node)
        return wrap(node.value, node)

    def outside_of(self, graph: list[Node]) -> list[Node]:
        """The nodes through which someone outside this run may ask for a gradient."""
        edge = [node for node in graph if node.op is None or node.number < self.start]
        spent: set[Node] = set()
        outside = [node for node in edge if _is_awaited(node, spent)]
        # A work buffer leads back into earlier calls, which would otherwise be kept for ever.
        if earlier := {node for node in spent if node.number < self.start}:
            for node in graph:
                if node.number > self.start and not earlier.isdisjoint(node.parents or ()):
                    node.parents = [None if p in earlier else p for p in node.parents]
        return outside

    def release(self, tree: Any) -> Any:
        """Plain arrays for tensors, except those that depend on a tensor tracked outside."""
        nodes = [node for leaf in leaves(tree) if (node := node_of(leaf))]
        graph = ancestors(nodes, self.start) if nodes and is_recording.get() else []
        tracked = set(self.outside_of(graph))
        for node in reversed(graph) if tracked else ():
            if not tracked.isdisjoint(node.parents or ()):
                tracked.add(node)

        def released(leaf: Any) -> Any:
            is_plain = isinstance(leaf, Tensor) and node_of(leaf) not in tracked
            return value_of(leaf).copy() if is_plain else leaf

        return map_leaves(released, tree)

    def value(self) -> Any:
        if self.is_nested:
            return self.release(self.out)
        return map_leaves(lambda out: value_of(out).copy(), self.out)

    def order_and_seeds(self, cotangents: Sequence[Array]) -> tuple[list[Node], dict[Node, Array]]:
        """The nodes that a walk from these cotangents goes through, and what it starts with."""
        seeds: dict[Node, Array] = {}
        for out, g in zip(leaves(self.out), cotangents, strict=True):
            if g is not None and (node := node_of(out)) in self.reached:
                seeds[node] = seeds[node] + g if node in seeds else g
        return [node for node in ancestors(seeds, self.start) if node in self.reached], seeds

    def pull(self, cotangents: Sequence[Array]) -> list[Array]:
        """One gradient for each input leaf, from one cotangent (or None) for each output leaf."""
        order, seeds = self.order_and_seeds(cotangents)
        on_tensors = is_recording.get() and (
            self.is_nested or any(isinstance(g, Tensor) for g in seeds.values())
        )
        found = supervise(
            walk, order, seeds, set(self.inputs), lifting() if on_tensors else call_rule
        )
        return [
            np.copy(found[node], order="C") if node in found else np.zeros(leaf.shape, leaf.dtype)
            for node, leaf in ((node, node.value) for node in self.inputs)
        ]

    def pullback(self, cotangent: Any) -> tuple[Any, ...]:
        gradients = self.pull(leaves(map_leaves(matching, self.out, cotangent)))
        if any(isinstance(gradient, Tensor) for gradient in gradients):
            gradients = self.release(gradients)
        return with_leaves(self.primals, gradients)

    def transposed(self) -> Run:
        """A run of the pullback. That is linear, u -> J'u, so its own pullback is v -> Jv."""
        # Any u will do. Irregular entries avoid a chance 0, which would hide an infinite slope.
        uniform = np.random.default_rng(0).uniform
        anywhere = map_leaves(lambda out: uniform(1, 2, out.shape).astype(out.dtype), self.out)
        return Run(
            lambda u: with_leaves(self.primals, self.pull(leaves(u))), [anywhere], start=self.start
        )


def _is_awaited(node: Node, spent: set[Node]) -> bool:
    """Whether it leads to more than the inputs of calls that are over. If not, it joins `spent`."""
    pending, seen = [node], {node}
    for node in pending:  # grows as we go; a parameter is seldom far
        if isinstance(node, Input):
            if node.is_open:
                return True
        elif not node.parents:
            return True
        fresh = [p for p in node.parents if p and p not in seen and p not in spent]
        pending += fresh
        seen.update(fresh)
    spent |= seen
    return False


def lifting() -> Callable[..., Array]:
    """A `call_rule` that gives rules tensors, so that they are recorded in their turn."""
    lifted: dict[Node, tuple[Array, ...]] = {}

    def call_on_tensors(node: Node, position: int, rule: Function, g: Array) -> Array:
        if node not in lifted:
            lifted.clear()
            lifted[node] = tuple(map(_lift, (node.value, *node.args), (node, *node.parents)))
        returned = rule(_lift(g, None), *lifted[node], **node.settings)
        return mark_kinks(returned, node, position, g, lifted[node])

    return call_on_tensors


def _lift(value: Array, node: Node | None) -> Array:
    if isinstance(value, tuple):
        return results_of(value, node) if node else tuple(_lift(part, None) for part in value)
    is_float = isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f"
    return wrap(value, node) if node or is_float else value


def _as_tensor(result: Any) -> Tensor:
    if isinstance(result, Tensor):
        return as_it_is_now(result) if result.link else result
    return wrap(real_array(result).copy()[()])


def matching(like: Array, given: Any, copy: bool = True) -> Array:
    """A tangent or cotangent, checked against the array that it goes with."""
    if not is_tracked(given):
        given = real_array(given)
    if given.shape != like.shape:
        raise ValueError(f"Got a (co)tangent of shape {given.shape} for an array of {like.shape}.")
    return given.astype(like.dtype, copy=copy)
