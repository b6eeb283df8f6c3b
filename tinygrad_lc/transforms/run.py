"""One recorded call of a function, from which every transform takes its derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import LostGradientError, is_tracked, real_array
from tinygrad_lc.arrays.results import results_of
from tinygrad_lc.engine.graph import Array, Node, ancestors, is_recording, next_number
from tinygrad_lc.engine.tensor import Tensor, node_of, unwrap, value_of, wrap
from tinygrad_lc.engine.walk import call_rule, walk
from tinygrad_lc.safety.careful import supervise
from tinygrad_lc.safety.kinks import mark_kinks
from tinygrad_lc.scopes import recording
from tinygrad_lc.transforms.argnums import ArgNums, positions
from tinygrad_lc.trees import leaves, map_leaves, with_leaves

Function = Callable[..., Any]
open_runs: ContextVar[tuple[Run, ...]] = ContextVar("open_runs", default=())  # outermost first


class Input(Node):
    """Where a transform's argument enters the graph. It is open while the function runs."""

    __slots__ = ("is_open",)
    is_open: bool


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
        token = open_runs.set((*open_runs.get(), self))
        try:
            arguments = map_leaves(self._enter, self.primals)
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
            open_runs.reset(token)
            for node in self.inputs:
                if isinstance(node, Input):
                    node.is_open = False
        if has_aux and not (isinstance(out, tuple | list) and len(out) == 2):
            raise TypeError("With has_aux=True, the function must return a pair (result, aux).")
        out, aux = out if has_aux else (out, None)
        self.out = map_leaves(_as_tensor, out)

        graph = ancestors(filter(None, map(node_of, leaves(self.out))), self.start)
        self.is_nested = is_recording.get() and any(map(self._is_outside, graph))
        self.reached = set(self.inputs)
        for node in reversed(graph):
            if node.number > self.start and (
                node.parents is None or not self.reached.isdisjoint(node.parents)
            ):
                self.reached.add(node)
        self.aux = map_leaves(lambda x: self.release(x) if isinstance(x, Tensor) else x, aux)

    def _enter(self, primal: Any) -> Tensor:
        if isinstance(primal, Tensor) and primal.requires_grad and is_recording.get():
            entered = primal.copy("K")
            self.inputs.append(node_of(entered))
            return entered
        value = real_array(primal.numpy() if isinstance(primal, Tensor) else primal)
        value = value.astype(value.dtype if value.dtype.kind == "f" else np.float64)
        node = Input(value[()] if np.isscalar(primal) else value)
        node.is_open = True
        self.inputs.append(node)
        return wrap(node.value, node)

    def _is_outside(self, node: Node) -> bool:
        """Whether someone outside this run may ask for a gradient through the node."""
        if isinstance(node, Input):
            return node.is_open
        return node.op is None or node.number < self.start

    def release(self, result: Array) -> Array:
        """A plain array, unless the result depends on a tensor that is tracked outside."""
        if not isinstance(result, Tensor):
            return result
        node = node_of(result)
        if (
            node
            and is_recording.get()
            and any(map(self._is_outside, ancestors([node], self.start)))
        ):
            return result
        return value_of(result).copy()

    def value(self) -> Any:
        return map_leaves(
            self.release if self.is_nested else lambda t: value_of(t).copy(), self.out
        )

    def pull(self, cotangents: Sequence[Array]) -> list[Array]:
        """One gradient for each input leaf, from one cotangent (or None) for each output leaf."""
        seeds: dict[Node, Array] = {}
        for out, g in zip(leaves(self.out), cotangents, strict=True):
            if g is not None and (node := node_of(out)) in self.reached:
                seeds[node] = seeds[node] + g if node in seeds else g
        on_tensors = is_recording.get() and (
            self.is_nested or any(isinstance(g, Tensor) for g in seeds.values())
        )
        order = [node for node in ancestors(seeds, self.start) if node in self.reached]
        found = supervise(
            walk, order, seeds, set(self.inputs), _lifting() if on_tensors else call_rule
        )
        return [
            np.copy(found[node], order="C") if node in found else np.zeros(leaf.shape, leaf.dtype)
            for node, leaf in ((node, node.value) for node in self.inputs)
        ]

    def pullback(self, cotangent: Any) -> tuple[Any, ...]:
        gradients = self.pull(leaves(map_leaves(_matching, self.out, cotangent)))
        return with_leaves(self.primals, map(self.release, gradients))

    def transposed(self) -> Run:
        """A run of the pullback. That is linear, u -> J'u, so its own pullback is v -> Jv."""
        # Any u will do. Irregular entries avoid a chance 0, which would hide an infinite slope.
        uniform = np.random.default_rng(0).uniform
        anywhere = map_leaves(lambda out: uniform(1, 2, out.shape).astype(out.dtype), self.out)
        return Run(
            lambda u: with_leaves(self.primals, self.pull(leaves(u))), [anywhere], start=self.start
        )


def _lifting() -> Callable[..., Array]:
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
        return wrap(*unwrap(result)) if result.link else result
    return wrap(real_array(result).copy()[()])


def _matching(like: Array, given: Any) -> Array:
    """A tangent or cotangent, checked against the array that it goes with."""
    if not is_tracked(given):
        given = real_array(given)
    if given.shape != like.shape:
        raise ValueError(f"Got a (co)tangent of shape {given.shape} for an array of {like.shape}.")
    return given.astype(like.dtype)


def run_on(f: Function, argnums: ArgNums, has_aux: bool, args: Any, kwargs: Any) -> Run:
    """Run f, with the chosen arguments as its one primal: a tuple unless `argnums` is an int."""
    several = isinstance(argnums, Sequence)
    chosen = positions(argnums, len(args))

    def of_chosen(primal: Any) -> Any:
        merged = list(args)
        for n, argument in zip(chosen, primal if several else [primal], strict=True):
            merged[n] = argument
        return f(*merged, **kwargs)

    return Run(of_chosen, [tuple(args[n] for n in chosen) if several else args[chosen[0]]], has_aux)
