"""One step of a scan, traced once and cut out of the trace: its terms, and its graph.

The backward pass needs each step's values again. It gets them from a copy of these terms, and not
from a second call of the function, which might draw other masks or read other values by then.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_lc.compiler.names import term_of
from tinygrad_lc.compiler.program import (
    GUARDS,
    INPUT,
    RETURN,
    Program,
    Term,
    draws,
    form_of,
    loop_of,
    substituted,
)
from tinygrad_lc.compiler.simplify import simplify
from tinygrad_lc.compiler.tracers import ArrayTracer, Tracer
from tinygrad_lc.engine.graph import Array, Node, ancestors, is_recording, next_number
from tinygrad_lc.engine.tensor import Tensor, node_of, value_of, wrap
from tinygrad_lc.transforms.run import Input
from tinygrad_lc.transforms.scan import Arrays, Step
from tinygrad_lc.trees import map_nested, parts_of

PLAIN, TENSOR, TRACKED = range(3)  # what a value is to the function. A carry can only move up


def kind_of(item: Array) -> int:
    return TRACKED if node_of(item) and is_recording.get() else int(isinstance(item, Tensor))


def traced(trace: Any, item: Array) -> Any:
    """The tracer of an array or a tensor. With no axes it is a scalar, as a row of a vector is."""
    given = value_of(item)
    value: Any = given.current() if isinstance(given, Tracer) else trace.lift(np.asarray(given))
    return value[()] if type(value.example) is np.ndarray and not value.ndim else value


class Body:
    """A step's inputs are the carries and then the slices, and its outputs the carries and the ys.

    What does not change from step to step stays in the trace, and is `closed_over`.
    """

    def __init__(
        self, trace: Any, step: Step, carries: Arrays, xs: Arrays, kinds: list[int], first: int
    ) -> None:
        self.trace, self.carries, self.slices = trace, len(carries), len(xs)
        start, oldest = len(trace.terms), next_number()
        examples = [traced(trace, x).example for x in carries]
        examples += [traced(trace, x).example[first] for x in xs]
        given = [self._input(*pair) for pair in zip(examples, kinds, strict=True)]
        self.inputs: list[Any] = [term_of(x) for x in given]
        self.input_nodes = [node_of(x) for x in given]
        try:
            new, ys = step(given[: self.carries], given[self.carries :])
            self.outputs = [frozen(traced(trace, x)) for x in (*new, *ys)]
        finally:  # the trace may go on after an error, as vmap does with a loop
            self._cut_terms(start)
            for node in filter(None, self.input_nodes):
                node.is_open = False
        self._cut_graph([*new, *ys], oldest)
        self._close()

    def _input(self, example: Any, kind: int) -> Array:
        example = example.copy()
        value = ArrayTracer(self.trace.add(INPUT, (), {}, form_of(example)), example)
        if kind != TRACKED:
            return wrap(value) if kind == TENSOR else value
        return wrap(value, Input(value))

    def _cut_terms(self, start: int) -> None:
        self.inside, self.terms, outside = set(self.inputs), [], []
        for term in self.trace.terms[start:]:
            if draws(term) or not self.inside.isdisjoint(term.operands):
                self.inside.add(term)
                self.terms.append(term)
            elif term not in self.inside:
                outside.append(term)
        self.trace.terms[start:] = outside
        self.trace.out_of_reach |= self.inside
        # What cannot be computed again: a mask, or a result of an inner loop that draws some.
        self.random = [t for t in self.terms if t.dtype is not None and draws(loop_of(t) or t)]

    def _cut_graph(self, outputs: Arrays, oldest: int) -> None:
        ends = [node_of(x) if kind_of(x) == TRACKED else None for x in outputs]
        live = {node for node in self.input_nodes if node}  # a gradient may flow through these
        inner = set(live)
        self.nodes: dict[Node, Any] = {}  # oldest first, each with what its rules will be given
        for node in reversed(ancestors(filter(None, ends), oldest)):
            saved = (node.value, node.args, node.settings)
            is_inner = node.number > oldest and not (
                inner.isdisjoint(node.parents or ()) and self.inside.isdisjoint(_terms_in(saved))
            )
            if not is_inner:
                live.add(node)
                continue
            inner.add(node)
            if not live.isdisjoint(node.parents or ()):
                live.add(node)
                self.nodes[node] = map_nested(frozen, saved)
        self.output_nodes = [node if node in live else None for node in ends]
        pairs = zip(outputs, self.output_nodes, strict=True)
        self.kinds = [TRACKED if node else min(kind_of(x), TENSOR) for x, node in pairs]
        read = [*[parent for node in self.nodes for parent in node.parents], *self.output_nodes]
        outer = live - inner
        self.outer_nodes: list[Any] = [node for node in dict.fromkeys(read) if node in outer]

    def _close(self) -> None:
        """Make arguments of all that is read from outside, so that an outer body can be copied."""
        read = [operand for term in self.terms for operand in term.operands]
        read += _terms_in([self.outputs, *self.nodes.values()])
        self.invariants = [term for term in dict.fromkeys(read) if term not in self.inside]
        self.closed_over = [wrap(node.value, node) for node in self.outer_nodes]

    def program(self, ys: Sequence[Term]) -> Program:
        inputs = {term: term.like(INPUT, ()) for term in (*self.inputs, *self.invariants)}
        carries = tuple(x.term for x in self.outputs[: self.carries])
        end = Term(RETURN, ((carries, tuple(ys)),), {}, form_of(None))
        return simplify([*inputs.values(), *substituted([*self.terms, end], dict(inputs))])

    def again(
        self, inputs: Arrays, random: Arrays, closed_over: Arrays, invariants: Sequence[Term]
    ) -> Arrays:
        """The outputs for other inputs, recorded as if the function had been called."""
        given = [traced(self.trace, x).term for x in (*inputs, *random)]
        olds = [*self.inputs, *self.random, *self.invariants]
        terms = dict(zip(olds, [*given, *invariants], strict=True))
        needed = [t for t in self.terms if not (t in terms or t.function in GUARDS or draws(t))]
        self.trace.terms += substituted(needed, terms)
        pairs = zip([*self.input_nodes, *self.outer_nodes], [*inputs, *closed_over], strict=True)
        nodes = {old: node_of(new) for old, new in pairs if old}

        def moved(item: Any) -> Any:
            if isinstance(item, Tracer):
                return type(item)(terms[item.term], item.example)
            return nodes.get(item, item) if isinstance(item, Node) else item

        for old, saved in self.nodes.items():
            value, args, settings = map_nested(moved, saved)
            new = nodes[old] = Node(value, old.op, args, settings, [*map(nodes.get, old.parents)])
            new.stage, new.name, new.call_site = old.stage, old.name, old.call_site
        ends = zip(self.outputs, self.output_nodes, strict=True)
        return [wrap(moved(value), nodes.get(node)) for value, node in ends]


def frozen(item: Any) -> Any:
    """A tracer of its own, which no later write can point at another term."""
    return type(item)(item.current().term, item.example) if isinstance(item, Tracer) else item


def _terms_in(item: Any) -> list[Term]:
    return [part.current().term for part in parts_of(item) if isinstance(part, Tracer)]
