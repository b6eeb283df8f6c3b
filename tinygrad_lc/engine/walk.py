"""The backward walk: the chain rule, applied to one node at a time from newest to oldest."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Container
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc.arrays.dispatch import IMPLEMENTATIONS
from tinygrad_lc.engine.graph import FLOAT_SCALARS, Array, Node
from tinygrad_lc.engine.tracing import active_trace

Shape = tuple[int, ...]


class Sparse:
    """A gradient that is `values` at `index` and 0 elsewhere. Repeated indices add up.

    Indexing rules return this, so that `x[i]` in a loop costs one row a turn and not all of `x`.
    """

    __slots__ = ("earlier", "index", "values")

    def __init__(self, index: Any, values: Array, earlier: Array = None) -> None:
        self.index = index
        self.values = values
        self.earlier = earlier  # the total that this adds to: None, an array or another Sparse


class Contribution(NamedTuple):
    """What one rule sent to one argument. The last three may be `Sparse`: see `dense`."""

    node: Node
    position: int
    upstream: Array
    returned: Array  # as the rule gave it
    fitted: Array  # with broadcast axes summed away
    total: Array  # of all that the argument has received so far


# Turns a saved array and its node into a tensor, so that the rules are recorded in their turn.
Lift = Callable[[Array, Node | None], Array]

# The order and seeds of the walk in progress, and scratch space. With them, eigh's rule can tell
# an eigenvector that was not used from one whose upstream is 0 by chance.
running_walk: ContextVar[tuple[list[Node], dict[Node, Array], dict[Any, Any]] | None] = ContextVar(
    "running_walk", default=None
)


def walk(
    order: list[Node],
    seeds: dict[Node, Array],
    keep: Container[Node],
    *,
    lift: Lift | None = None,
    careful: bool = False,
    observer: Callable[[Contribution], None] | None = None,
) -> dict[Node, Array]:
    """Send the `seeds` back through `order`, and return the gradients of the nodes in `keep`."""
    totals: dict[Node, Array] = dict.fromkeys(order)
    totals.update(seeds)
    gradients = {}
    token = running_walk.set((order, seeds, {}))
    try:
        for node in order:
            g = totals.pop(node)  # complete, since every node that used this one is newer
            op, parents = node.op, node.parents
            if parents is None:
                raise freed_error(node)
            if type(g) is Sparse:
                g = dense(g, node.value)
            if node in keep:
                gradients[node] = g
            if op is None:
                continue

            args = (g, node.value, *node.args)  # what every rule is given
            if lift:
                args = tuple(map(lift, args, (None, node, *parents)))
            for_star_args = None
            for position, parent in enumerate(parents):
                if parent not in totals:  # a constant, or of no interest to this walk
                    continue
                try:
                    if position >= op.arity:  # one rule serves all of *arrays
                        for_star_args = for_star_args or op.star_rule(args, node.settings)
                        returned = for_star_args[position - op.arity]
                    elif node.settings:
                        returned = op.rules[position](*args, **node.settings)
                    else:
                        returned = op.rules[position](*args)
                except Exception as error:
                    error.add_note(f"In {describe_rule(node, position)}.")
                    raise
                if careful and op.elementwise:
                    returned = _let_zero_win(args[0], returned)

                fitted, total, value = returned, totals[parent], node.args[position]
                kind = type(returned)
                if kind is Sparse:
                    total = Sparse(returned.index, returned.values, total)
                else:
                    if kind is not type(value) or (
                        kind not in FLOAT_SCALARS
                        and (returned.shape != value.shape or returned.dtype is not value.dtype)
                    ):
                        fitted = _fit(returned, node, position)
                    if total is None:
                        total = fitted
                    else:
                        total = (dense(total, value) if type(total) is Sparse else total) + fitted
                totals[parent] = total
                if observer:
                    observer(Contribution(node, position, args[0], returned, fitted, total))
    finally:
        running_walk.reset(token)
    return gradients


def dense(gradient: Array, like: Array) -> Array:
    """A gradient written out in the shape of `like`, if it is sparse."""
    parts = []
    while type(gradient) is Sparse:
        parts.append(gradient)
        gradient = gradient.earlier
    if not parts:
        return gradient
    if isinstance(like, tuple):  # an op with several results: unused ones get zeros
        used: dict[int, Array] = {}
        for part in parts:
            used[part.index] = used[part.index] + part.values if part.index in used else part.values
        return tuple(used[k] if k in used else np.zeros_like(x) for k, x in enumerate(like))
    scattered = IMPLEMENTATIONS[Sparse].call(
        *[part.values for part in parts],
        indices=[part.index for part in parts],
        shape=like.shape,
        dtype=like.dtype,
    )
    return scattered if gradient is None else gradient + scattered


def _fit(gradient: Array, node: Node, position: int) -> Array:
    """Give a gradient its argument's shape and dtype. An entry used many times gets their sum."""
    value = node.args[position]
    if not hasattr(gradient, "dtype") and isinstance(gradient, int | float):
        gradient = np.asarray(gradient)
    if not hasattr(gradient, "dtype") or gradient.dtype.kind not in "fiub":
        found = getattr(gradient, "dtype", type(gradient).__name__)
        raise TypeError(f"Got {found} from {describe_rule(node, position)}. Return a real array.")
    shape = gradient.shape
    if shape != value.shape:
        axes = _broadcast_axes(value.shape, shape)
        if axes is None or not _could_broadcast(node, position, shape, axes):
            raise ValueError(
                f"Got a gradient of shape {shape} from {describe_rule(node, position)}, but the "
                f"argument has shape {value.shape}. Return that shape, or the one it was "
                "broadcast to."
            )
        gradient = gradient.sum(axis=axes).reshape(value.shape)
    return gradient if gradient.dtype == value.dtype else gradient.astype(value.dtype)


@lru_cache(maxsize=1024)
def _broadcast_axes(small: Shape, large: Shape) -> tuple[int, ...] | None:
    """The axes along which broadcasting stretches one shape to the other, if it can."""
    padded = (1,) * (len(large) - len(small)) + small
    axes = tuple(axis for axis, size in enumerate(large) if size != padded[axis])
    return axes if len(small) <= len(large) and all(padded[a] == 1 for a in axes) else None


def _could_broadcast(node: Node, position: int, shape: Shape, axes: tuple[int, ...]) -> bool:
    """Whether the forward pass can account for these axes of a gradient."""
    out = max(node.value, key=np.size) if isinstance(node.value, tuple) else node.value
    if node.op and node.op.elementwise:
        return shape == out.shape or _broadcast_axes(shape, out.shape) is not None
    others = [getattr(arg, "shape", ()) for arg in node.args]
    own = others.pop(position)
    return all(
        out.shape.count(size) > own.count(size) or any(size in other for other in others)
        for size in (shape[axis] for axis in axes)
    )


def _let_zero_win(g: Array, returned: Array) -> Array:
    """An entry that the result does not depend on has gradient 0, whatever its local slope."""
    if isinstance(g, tuple) or not hasattr(returned, "shape"):
        return returned
    spoiled = (g == 0) & ~np.isfinite(returned)  # g == 0 alone would lose second derivatives
    return np.where(spoiled, 0, returned) if spoiled.any() else returned


@np.errstate(all="ignore")  # 0 * inf is expected here, and dealt with below
def backpropagate(
    order: list[Node], seeds: dict[Node, Array], keep: Container[Node], lift: Lift | None = None
) -> dict[Node, Array]:
    """Walk plainly. Only if that gives NaN, walk again with care, and report any NaN that stays."""
    if trace := active_trace.get():
        return trace.backpropagate(order, seeds, keep, lift)
    gradients = walk(order, seeds, keep, lift=lift)
    if not any(map(has_nan, gradients.values())):
        return gradients

    culprits: dict[Node, Contribution] = {}

    def trace_nan(step: Contribution) -> None:
        parent = step.node.parents[step.position]
        is_sparse = type(step.total) is Sparse
        if parent not in culprits and has_nan(step.total.values if is_sparse else step.total):
            culprits[parent] = culprits.get(step.node, step)

    gradients = walk(order, seeds, keep, lift=lift, careful=True, observer=trace_nan)
    walked = set(order)
    for node, gradient in gradients.items():
        if walked.isdisjoint(node.parents) and has_nan(gradient):  # NaN reached an input
            _report_nan(culprits.get(node), seeds)
            break
    return gradients


def has_nan(array: Array) -> bool:
    if type(array) is np.ndarray:
        array = array.ravel("K")  # else vdot copies a transposed array twice
        array = np.vdot(array, array)  # NaN only if an entry is, and quicker than isnan
    unequal = array != array
    return bool(unequal.any() if unequal.ndim else unequal)


def _report_nan(culprit: Contribution | None, seeds: dict[Node, Array]) -> None:
    message = "The gradient is NaN"
    if culprit:
        message += f", starting from {describe_rule(culprit.node, culprit.position)}"
    if all(np.isfinite(node.value).all() and np.isfinite(g).all() for node, g in seeds.items()):
        raise FloatingPointError(
            f"{message}, although the result is finite. Look there for NaN or inf in the data, or "
            "for a point with no derivative, such as sqrt(x ** 2) at 0. Mask those inputs with "
            "np.where before that op, or add a small constant."
        )
    # Only a warning: a line search must be able to step too far and then back off.
    warnings.warn(f"{message}, and the result is not finite either.", RuntimeWarning, stacklevel=5)


def describe_rule(node: Node, position: int) -> str:
    assert node.op
    return (
        f"the backward rule of {node.op.name} for {node.op.argument(position)!r} "
        f"({node.op.name} was called at {node.location})"
    )


def freed_error(node: Node) -> RuntimeError:
    assert node.op
    return RuntimeError(
        f"An earlier backward() freed this part of the graph ({node.op.name} at {node.location}). "
        "To go through it again, pass retain_graph=True to that call, or run the forward pass "
        "again; call tg.explain before backward(). If that line updates a parameter, as in "
        "`W = W - lr * W.grad`, write `W -= lr * W.grad` under `with tg.no_grad():`. If it "
        "carries state from one step to the next, or came through pickle, which leaves the graph "
        "behind, use .detach()."
    )
