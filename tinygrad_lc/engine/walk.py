"""The backward walk: the chain rule, applied to one node at a time from newest to oldest."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np

from tinygrad_lc.engine import hooks
from tinygrad_lc.engine.graph import Array, Node

SCALARS = {np.float32, np.float64}


def call_rule(node: Node, position: int, rule: Callable[..., Array], g: Array) -> Array:
    return rule(g, node.value, *node.args, **node.settings)


def walk(
    order: list[Node],
    seeds: dict[Node, Array],
    keep: Container[Node],
    call_rule: Callable[..., Array] = call_rule,
    observer: Callable[..., Any] | None = None,
) -> dict[Node, Array]:
    """Send the `seeds` back through `order`, and return the gradients of the nodes in `keep`."""
    totals: dict[Node, Array] = dict.fromkeys(order)
    totals.update(seeds)
    gradients, add = {}, hooks.adder(order)
    for node in order:
        g = totals.pop(node)  # complete, since every node that used this one is newer
        if type(g) is hooks.Sparse:
            g = g.written_out(node.value)
        if node in keep:
            gradients[node] = g
        if not (op := node.op):
            continue
        rules, call = op.rules, call_rule
        if op.has_shared_rule or len(node.args) != op.arity:
            rules, call = hooks.share_rules(node, call_rule)
        for position, parent in enumerate(node.parents):
            if parent in totals:  # else it is a constant, or of no interest to this walk
                try:
                    returned = call(node, position, rules[position], g)
                except Exception as error:
                    hooks.blame(error, node, position)
                    raise
                fitted = fit(returned, node, position)
                total = totals[parent]  # an array that was used twice gets both gradients
                total = totals[parent] = fitted if total is None else add(total, fitted)
                if observer:
                    observer(node, position, g, returned, fitted, total)
    return gradients


def fit(gradient: Array, node: Node, position: int) -> Array:
    """Give a gradient its argument's shape and dtype. An entry used many times gets their sum."""
    x = node.args[position]
    if type(gradient) is type(x) and (
        type(x) in SCALARS or (gradient.shape == x.shape and gradient.dtype is x.dtype)
    ):
        return gradient
    if type(gradient) is hooks.Sparse:
        return gradient
    gradient = hooks.checked_gradient(gradient, node, position)
    if gradient.shape != x.shape:
        padded = (1,) * (gradient.ndim - x.ndim) + x.shape
        stretched = [axis for axis, size in enumerate(gradient.shape) if size != padded[axis]]
        gradient = gradient.sum(axis=tuple(stretched)).reshape(x.shape)
    return gradient if gradient.dtype == x.dtype else gradient.astype(x.dtype)
