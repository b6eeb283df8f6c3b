"""Run a reference with one stage left out at a time, until it gives what the user's code does."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from tinygrad_lc import ops
from tinygrad_lc.check.entries import Comparison
from tinygrad_lc.check.subject import Traced, Vector, largest, pull
from tinygrad_lc.engine.graph import Node
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import node_of, value_of
from tinygrad_lc.transforms.run import Run
from tinygrad_lc.transforms.vectors import joined

SUSPECTS = 100  # each costs a pass through the graph
Omission = tuple[str | None, Node, str]  # the stage's name, its last op, and how it was left out


def stage_left_out_of_gradient(found: Comparison, reference: Traced) -> Omission | None:
    run = reference.run(found.claim.point)
    allowed = found.errors + 1e-6 * largest(found.claimed - found.expected)
    for name, members in islice(_suspects(run), SUSPECTS):
        for how, altered in _OMISSIONS.items():
            originals = [node.op for node in members]
            for node in members:
                node.op = altered(node)
            gradient = pull(run, found.claim.upstream)[found.entries]
            for node, op in zip(members, originals, strict=True):
                node.op = op
            if (np.abs(gradient - found.claimed) <= allowed).all() and found.claimed.any():
                return name, members[0], how
    return None


def stage_left_out_of_value(value: Vector, allowed: float, reference: Traced) -> Omission | None:
    run = reference.run(reference.start)
    for name, members in islice(_suspects(run), SUSPECTS):
        for how, instead in {"Without it": _passed_on, "With 0 in its place": _zeros}.items():
            with suppress(Exception):  # the ops after it may refuse what they now get
                if largest(_replayed(run, members, instead) - value) <= allowed and value.any():
                    return name, members[0], how
    return None


def _suspects(run: Run) -> Iterator[tuple[str | None, list[Node]]]:
    """Each stage, the smallest first, and then each op by itself."""
    nodes = _in_order(run)[::-1]
    stages: dict[str, list[Node]] = {}
    for node in nodes:
        stage = node.stage
        while stage:
            stages.setdefault(stage.name, []).append(node)
            stage = stage.outer
    yield from sorted(stages.items(), key=lambda item: len(item[1]))
    yield from ((None, [node]) for node in nodes)


def _in_order(run: Run) -> list[Node]:
    return sorted((node for node in run.reached if node.op), key=lambda node: node.number)


def _is_mean(node: Node) -> bool:
    """With its division left out, such a node is a sum."""
    return node.op is not None and node.op.rules is ops.mean.rules


# ---- forwards


def _replayed(run: Run, left_out: list[Node], instead: Callable[..., Any]) -> Vector:
    values: dict[Node | None, Any] = {}
    for node in _in_order(run):
        args = [values.get(p, arg) for p, arg in zip(node.parents, node.args, strict=True)]
        values[node] = instead(node, args) if node in left_out else node.op(*args, **node.settings)
    return joined([values.get(node_of(out), value_of(out)) for out in run.out])


def _passed_on(node: Node, args: list[Any]) -> Any:
    if node.op.elementwise:
        first = next(n for n, parent in enumerate(node.parents) if parent)
        return np.broadcast_to(args[first], node.value.shape)
    return (ops.sum if _is_mean(node) else node.op)(*args, **node.settings)


def _zeros(node: Node, args: list[Any]) -> Any:
    return np.zeros_like(node.value)


# ---- backwards


def _with_rule(node: Node, rule: Callable[..., Any]) -> Op:
    """The node's op, with `rule(g, argument)` in place of each of its rules."""
    op, arity = object.__new__(Op), node.op.arity
    vars(op).update(vars(node.op))
    op.rules = [lambda g, out, *args, n=n, **_: rule(g, args[n]) for n in range(arity)]
    op.rules.append(lambda g, out, *args, **_: [rule(g, arg) for arg in args[arity:]])
    op.served = [(n,) for n in range(arity + 1)]
    return op


def _blocked(node: Node) -> Op | None:
    if isinstance(node.args[0], tuple):
        return node.op
    return _with_rule(node, lambda g, argument: np.zeros(np.shape(argument)))


def _skipped(node: Node) -> Op | None:
    if _is_mean(node):
        return ops.sum
    return _with_rule(node, lambda g, _: g) if node.op and node.op.elementwise else node.op


_OMISSIONS = {
    "With the gradient passed through it unchanged": _skipped,
    "With no gradient sent through it": _blocked,
}
