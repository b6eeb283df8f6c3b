"""Marks on a recorded gradient, where its value is right but its formula is not.

At 0 the rule of a norm gives 0, and no NaN warns a second derivative that this was a convention.
A mark does. It keeps the formula that holds beside the kink, for the careful pass to follow.
"""

from collections.abc import Container
from contextvars import ContextVar
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array, Node
from tinygrad_lc.engine.op import Op, Rule
from tinygrad_lc.engine.tensor import node_of, unwrap, value_of, wrap

# The order and seeds of the walk in progress, and scratch space, for rules that must know what the
# walk passes through: a mark's, and eigh's, which tells an unused vector from an upstream of 0.
running_walk: ContextVar[tuple[list[Node], dict[Node, Array], dict[Any, Any]] | None] = ContextVar(
    "running_walk", default=None
)
_slopes_beside: dict[Op, Rule] = {}


def kink_at_zero(op: Op, slope: Rule) -> None:
    """Declare a kink where the op gives 0. Beside it, the slope is `slope(out, x, **settings)`."""
    _slopes_beside[op] = slope


@Op
def kink(value: Array, beside: Array, x: Array, where: Array, *, upstream: Node) -> Array:
    """`value`. At the entries `where`, `x` is on a kink, and `beside` is the formula next to it."""
    return value


@kink.backward("value")
def _(g: Array, *_: Any, **__: Any) -> Array:
    return g


@kink.backward("beside")
def _(g: Array, *_: Any, **__: Any) -> Array:
    return np.zeros(g.shape, g.dtype)


@kink.backward("x")
def _(g: Array, out: Array, value: Any, beside: Any, x: Any, where: Any, *, upstream: Any) -> Array:
    """NaN, which calls in the careful pass, unless the upstream is a constant to this walk."""
    order, _, found = running_walk.get() or ([], {}, {})
    if "nodes" not in found:
        found["nodes"] = set(order)
    return np.where(where & (upstream in found["nodes"]), np.nan, 0).astype(g.dtype)


kink.elementwise = True


def on_kink(mark: Node) -> Array:
    """Which of a mark's entries are at the kink: its `where`."""
    return mark.args[3]


def is_crossed(node: Node, walked: Container[Node]) -> bool:
    """Whether this is a mark, and a walk moves both its `x` and its upstream.

    If only one of them moves, the rule's convention at the kink holds.
    """
    return node.op is kink and node.parents[2] in walked and node.settings["upstream"] in walked


def marked(value: Array, beside: Array, x: Array, where: Array, upstream: Array) -> Array:
    args, parents = zip(*map(unwrap, (value, beside, x, where)), strict=True)
    return wrap(args[0], Node(args[0], kink, args, {"upstream": node_of(upstream)}, parents))


def mark_kinks(returned: Array, node: Node, position: int, g: Array, lifted: Any) -> Array:
    """What a rule returned on tensors, marked if it was at a kink under a changing upstream."""
    if node.op not in _slopes_beside or not is_tracked(g) or not holds(np.any(node.value == 0)):
        return returned
    out, x = lifted[0], lifted[1 + position]
    if (axis := node.settings.get("axis")) is not None and out.ndim < x.ndim:
        out, g = np.expand_dims(out, axis), np.expand_dims(g, axis)
    with np.errstate(all="ignore"):
        beside = g * _slopes_beside[node.op](out, x, **node.settings)
    where = np.broadcast_to(value_of(out) == 0, returned.shape)
    return named_after(node, marked(returned, beside, x, where, g))


def named_after(node: Node, mark: Array) -> Array:
    """Let an error at this mark name the op that it stands for, and the line that called it."""
    if node.op and is_tracked(mark):
        node_of(mark).call_site, node_of(mark).name = node.call_site, node.op.name
    return mark


@Op
def limit(formula: Array, values: Array, where: Array) -> Array:
    """A gradient's formula, with the values that it approaches `where` it gives none."""
    filled: Array = np.where(where, values, formula)
    return filled.astype(formula.dtype)[()]


@limit.backward("formula")
def _(g: Array, *_: Any) -> Array:
    return g
