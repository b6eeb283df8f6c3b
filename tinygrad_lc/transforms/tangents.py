"""Derivatives along a direction, from one sweep forwards over a recorded call.

It needs no forward rules. An elementwise op has a diagonal Jacobian, so its backward rule is its
own transpose. An op that is linear in an argument is its own derivative. A reduction's rule gives
its slopes. Any other op has its rule transposed on the spot.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from tinygrad_lc._memory import keep_memory_for
from tinygrad_lc.engine import ops
from tinygrad_lc.engine.graph import Array, Node, ancestors
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor, node_of, wrap
from tinygrad_lc.engine.walk import walk
from tinygrad_lc.safety.kinks import kink, limit
from tinygrad_lc.scopes import recording
from tinygrad_lc.transforms.run import Run, matching
from tinygrad_lc.trees import leaves, map_leaves, with_leaves

# Built-in ops that are linear in each argument that has a rule, while the others are held fixed.
LINEAR_IN_EACH = frozenset({
    "broadcast_to", "contract", "conv2d", "conv2d_filters", "conv2d_transpose", "convolve", "copy",
    "cumsum", "diagonal", "fold", "gather", "getitem", "matmul", "mean", "relabel", "reshape",
    "roll", "sum", "transpose", "windows",
})  # fmt: skip
# Those that are linear in all such arguments together.
LINEAR_IN_ALL = frozenset({"assemble", "concatenate", "scatter", "setitem", "stack"})
# Those in which each entry reaches one result alone, so that an upstream of 1 gives every slope.
REDUCTIONS = frozenset({"logsumexp", "max", "min", "norm", "prod"})

Moving = list[tuple[int, Array]]  # the positions of the arguments that move, with their tangents


def pushforward(run: Run, tangents: tuple[Any, ...]) -> Any:
    """The tangent of the run's result: from the sweep, or else from a walk over the walk."""
    given: list[Array] = []
    map_leaves(lambda _, tangent: given.append(tangent), run.primals, tangents)
    pairs = zip(run.inputs, given, strict=True)
    found = swept(run, [matching(node.value, tangent, copy=False) for node, tangent in pairs])
    return run.transposed().pullback(tangents)[0] if found is None else with_leaves(run.out, found)


def swept(run: Run, tangents: Sequence[Array]) -> list[Array] | None:
    """The tangent of each output from that of each input, or None if the walks must find it.

    They must if the answer is recorded or traced, and wherever the careful pass might have a say.
    """
    if run.is_nested or interpreter.get() or any(isinstance(t, Tensor) for t in tangents):
        return None
    order = sorted(run.reached.difference(run.inputs), key=attrgetter("number"))
    outputs = leaves(run.out)
    found = dict(zip(run.inputs, tangents, strict=True))
    keep_memory_for(order)
    try:
        with np.errstate(all="raise", under="ignore"):
            _sweep(order, found, [node_of(out) for out in outputs])
    except Exception:  # the walks meet a real error too, and name its rule
        return None
    results = [
        np.array(found[node], order="C")
        if (node := node_of(out)) in found
        else np.zeros(out.shape, out.dtype)
        for out in outputs
    ]
    return results if all(np.isfinite(result).all() for result in results) else None


def _sweep(order: list[Node], tangents: dict[Node, Array], keep: list[Node]) -> None:
    last_user = {parent: node for node in order for parent in node.parents}
    for node in keep:
        last_user[node] = node
    for node in order:
        op, out, moving = node.op, node.value, []
        if op is kink or op is limit or isinstance(out, tuple):
            raise NotImplementedError("Such a rule may ask what the whole walk passes through.")
        for position, parent in enumerate(node.parents):
            if parent in tangents:
                moving.append((position, tangents[parent]))
        if op.elementwise and len(node.args) == op.arity and not op.has_shared_rule:
            tangent = _by_rules(node, moving)
        elif op.is_built_in and op.name in LINEAR_IN_EACH:
            tangent = _by_forward_of_each(node, moving)
        elif op.is_built_in and op.name in LINEAR_IN_ALL:
            tangent = _by_forward_of_all(node, moving)
        elif op.is_built_in and op.name in REDUCTIONS:
            tangent = _by_slopes(node, moving)
        else:
            tangent = _by_transposing(node, moving)
        tangents[node] = tangent if tangent.dtype is out.dtype else tangent.astype(out.dtype)
        for parent in node.parents:
            if last_user[parent] is node:
                tangents.pop(parent, None)


def _by_rules(node: Node, moving: Moving) -> Array:
    out, total = node.value, None
    for position, tangent in moving:
        if tangent.dtype is not out.dtype:
            tangent = tangent.astype(out.dtype)
        if tangent.shape != out.shape:
            tangent = np.broadcast_to(tangent, out.shape)
        term = node.op.rules[position](tangent, out, *node.args, **node.settings)
        if getattr(term, "shape", None) != out.shape or term.dtype.kind != "f":
            return _by_transposing(node, moving)  # it sums its broadcast axes for itself, say
        total = term if total is None else total + term
    return total


def _by_forward_of_each(node: Node, moving: Moving) -> Array:
    total = None
    for position, tangent in moving:
        if not _has_rule(node, position):
            return _by_transposing(node, moving)
        args = list(node.args)
        args[position] = tangent
        term = node.op.forward(*args, **node.settings)
        total = term if total is None else total + term
    return total


def _by_forward_of_all(node: Node, moving: Moving) -> Array:
    tangents = dict(moving)
    args = [
        tangents[n] if n in tangents else np.zeros_like(arg) if _has_rule(node, n) else arg
        for n, arg in enumerate(node.args)
    ]
    return node.op.forward(*args, **node.settings)


def _by_slopes(node: Node, moving: Moving) -> Array:
    out, ((_, tangent),) = node.value, moving
    slopes = node.op.rules[0](np.ones(out.shape, out.dtype), out, *node.args, **node.settings)
    return ops.sum(slopes * tangent, axis=node.settings.get("axis")).reshape(out.shape)


def _has_rule(node: Node, position: int) -> bool:
    return node.op.rules[min(position, node.op.arity)] is not None


def _by_transposing(node: Node, moving: Moving) -> Array:
    """Record the node's rules as a function of their upstream, and walk back through that."""
    out = node.value
    ends = {position: Node(node.args[position]) for position, _ in moving}
    alone = Node(out, node.op, node.args, node.settings, [*map(ends.get, range(len(node.args)))])
    # Any upstream will do, but a rule may let equal entries pass where it refuses unequal ones.
    upstream = Node((1 + np.arange(out.size) / out.size).astype(out.dtype).reshape(out.shape)[()])
    with recording(True):
        sent = walk(
            [alone, *ends.values()], {alone: wrap(upstream.value, upstream)}, {*ends.values()}
        )
    seeds: dict[Node, Array] = {}
    for position, tangent in moving:
        if root := node_of(sent[ends[position]]):
            seeds[root] = seeds[root] + tangent if root in seeds else tangent
    found = walk(ancestors(seeds, upstream.number), seeds, {upstream})
    return found[upstream] if upstream in found else np.zeros_like(out)
