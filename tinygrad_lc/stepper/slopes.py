"""How fast an op's result moves with one of its inputs, worked out from the op's own rule.

A rule is linear in g: each entry of its result is a sum of upstream entries times slopes. Running
the rule on other values of g therefore reveals the slopes, for custom ops as for built-in ones.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tinygrad_lc.arrays.sparse import Sparse, dense
from tinygrad_lc.engine.graph import Array, Node, ancestors
from tinygrad_lc.engine.tensor import Tensor, node_of
from tinygrad_lc.engine.walk import walk
from tinygrad_lc.safety.careful import Contribution, careful_walk
from tinygrad_lc.scopes import recording
from tinygrad_lc.stepper.scattered import compact, entries_of
from tinygrad_lc.stepper.steps import Input, Step, parts, size_of
from tinygrad_lc.transforms.vectors import joined, split

# Probing runs the rule once for each upstream entry. It is the quickest way for a few entries,
# and the only way for a rule that cannot run on tensors.
FEW_PROBES = 16
MAX_PROBES = 1024
MAX_JACOBIAN = 1_000_000


class UnknownSlopes(Exception):
    """The rule does not reveal its slopes. The message says why."""


def flat(value: Array) -> np.ndarray:
    return joined(parts(value))


def unflat(vector: np.ndarray, like: Array) -> Array:
    pairs = zip(split(vector, parts(like)), parts(like), strict=True)
    pieces = tuple(piece.astype(part.dtype)[()] for piece, part in pairs)
    return pieces if isinstance(like, tuple) else pieces[0]


def one_hot(size: int, at: int) -> np.ndarray:
    return np.eye(1, size, at)[0]


def times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A product in which 0 wins over inf and NaN, as it does for an entry that is not used."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def mismatch(slopes: np.ndarray) -> UnknownSlopes:
    """Why these slopes times the upstream do not give what the rule sent."""
    if np.isfinite(slopes).all():
        return UnknownSlopes("its rule is not linear in g, so check it with tg.gradcheck")
    return UnknownSlopes("a slope is not finite here, so its gradient is a limit and no product")


class Slopes:
    """The slopes of one op with respect to one argument. Use it under `np.errstate`."""

    def __init__(self, node: Node, position: int) -> None:
        self._leaf = Node(node.args[position])
        parents: list[Node | None] = [None] * len(node.args)
        parents[position] = self._leaf
        self._copy = Node(node.value, node.op, node.args, node.settings, parents)
        self.is_elementwise = node.op.elementwise and not isinstance(node.value, tuple)
        # Of one push, counted in array entries. Each argument of a call is worth many of them.
        self.cost = 2000 * len(node.args) + size_of(node.value) + size_of(self._leaf.value)

    def _run_rule(self, g: Array) -> Contribution:
        seen: list[Contribution] = []
        try:
            careful_walk([self._copy, self._leaf], {self._copy: g}, (), observer=seen.append)
        except Exception as error:  # a user's rule may raise anything for a g it did not expect
            raise UnknownSlopes(f"its rule raised {type(error).__name__} when run again") from error
        return seen[0]

    def pull(self, g: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """These entries of the input's gradient, if the upstream were `g`. All are flat."""
        gradient = compact(self._run_rule(unflat(g, self._copy.value)).fitted, self._leaf.value)
        gradient = flat(gradient) if isinstance(gradient, tuple) else gradient
        return entries_of(gradient, entries).astype(float)

    def _is_sparse(self, gradient: Array) -> bool:
        return type(gradient) is Sparse and not isinstance(self._leaf.value, tuple)

    @cached_property
    def local(self) -> np.ndarray | None:
        """For an elementwise op, the slope at each entry of the result."""
        if not self.is_elementwise:
            return None
        out = self._copy.value
        returned = self._run_rule(np.ones_like(out)[()]).returned
        is_entrywise = getattr(returned, "shape", None) == out.shape  # not summed by the rule
        return np.asarray(returned) if is_entrywise else None

    def push(self, nudge: np.ndarray) -> np.ndarray:
        """How the result moves when the input moves by `nudge`. Both are flat."""
        return self._pusher(nudge)

    @cached_property
    def _pusher(self) -> Callable[[np.ndarray], np.ndarray]:
        local, shape = self.local, np.shape(parts(self._leaf.value)[0])
        if local is not None:
            return lambda nudge: times(local, nudge.reshape(shape)).ravel()
        probes = size_of(self._copy.value)
        can_probe = probes <= MAX_PROBES and probes * size_of(self._leaf.value) <= MAX_JACOBIAN
        if can_probe and probes <= FEW_PROBES:
            ones = unflat(np.ones(probes), self._copy.value)
            if not self._is_sparse(self._run_rule(ones).fitted):  # else it is a dense copy a probe
                return self._by_probing()
        try:
            return self._by_transposing()
        except UnknownSlopes:
            if can_probe:
                return self._by_probing()
            raise UnknownSlopes(
                f"its rule does not run on tensors, and its {probes:,} results are too many to "
                "try one by one"
            ) from None

    def _by_probing(self) -> Callable[[np.ndarray], np.ndarray]:
        out, value = self._copy.value, self._leaf.value
        jacobian = np.empty((size_of(out), size_of(value)))
        for row in range(len(jacobian)):
            jacobian[row] = self.pull(one_hot(len(jacobian), row), np.arange(size_of(value)))

        def push(nudge: np.ndarray) -> np.ndarray:
            moved = np.flatnonzero(nudge)
            return jacobian[:, moved] @ nudge[moved]

        return push

    def _by_transposing(self) -> Callable[[np.ndarray], np.ndarray]:
        """The gradient of the rule with respect to g sends a nudge forwards."""
        out, value = self._copy.value, self._leaf.value
        gs = [Tensor(np.ones_like(part), requires_grad=True) for part in parts(out)]
        with recording(True):
            fitted = self._run_rule(tuple(gs) if isinstance(out, tuple) else gs[0]).fitted
            is_sparse = self._is_sparse(fitted)
            outputs = parts(fitted.values if is_sparse else dense(fitted, value))
        ends = [node_of(part) for part in outputs]
        order, starts = ancestors(filter(None, ends)), list(filter(None, map(node_of, gs)))

        def push(nudge: np.ndarray) -> np.ndarray:
            if is_sparse:
                nudges = (np.asarray(nudge.reshape(value.shape)[fitted.index], value.dtype),)
            else:
                nudges = parts(unflat(nudge, value))
            seeds = {end: n for end, n in zip(ends, nudges, strict=True) if end}
            try:
                found = careful_walk(order, seeds, starts)
            except Exception as error:  # the rule calls an op that has no rule of its own
                raise UnknownSlopes("its rule cannot be differentiated") from error
            moved = [
                found.get(start, np.zeros(g.shape)) for start, g in zip(starts, gs, strict=True)
            ]
            return flat(tuple(moved))

        push(np.broadcast_to(0.0, size_of(value)))  # fail now, while probing is still an option
        return push


def adds_up(terms: np.ndarray, totals: Array, upstream: Array) -> bool:
    """Whether upstream times slope, summed over the last axis, gives what the rule gave.

    It does for a rule that is linear in g, as every right rule is.
    """
    sums = terms.sum(axis=-1)
    if (sums == totals).all():
        return True
    dtype = parts(upstream)[0].dtype
    rounding = 16 * np.finfo(dtype if dtype.kind == "f" else float).eps
    # A rule such as softmax's subtracts large numbers, and rounds as they do.
    largest = max(np.abs(part).max(initial=0) for part in parts(upstream))
    allowed = np.fmax(max(1e-3, rounding) * np.abs(terms).sum(axis=-1), rounding * largest)
    is_close = np.abs(sums - totals) <= allowed
    return bool(np.where(np.isfinite(totals), is_close, ~np.isfinite(sums)).all())


@np.errstate(all="ignore")
def local_slope(step: Step, received: Input) -> np.ndarray | None:
    """At a scalar or elementwise step, the slope by which the rule multiplies each entry of g."""
    if isinstance(step.value, tuple) or isinstance(received.value, tuple):
        return None
    slopes = Slopes(step._copy, received.position)
    try:
        local = slopes.local
        if local is None and not step.value.ndim and not received.value.ndim:
            local = slopes.pull(np.ones(1), np.arange(1)).reshape(())
    except UnknownSlopes:
        return None
    if local is None:
        return None
    returned = received.returned
    terms = times(np.asarray(step.upstream), local)[..., None]
    is_right = np.shape(returned) == local.shape and adds_up(terms, returned, step.upstream)
    return local if is_right else None


def reads_values(step: Step, received: Input) -> bool:
    """Whether the rule gives something else for other forward values, as max's does."""

    def changed(value: Array) -> Array:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return np.roll(value, 1) + 1 if _is_float_array(value) else value

    def sent(out: Array, args: Any) -> Array:
        leaf, seen = Node(args[received.position]), []
        parents = [leaf if n == received.position else None for n in range(len(args))]
        node = Node(out, step._op, args, step._copy.settings, parents)
        # The plain walk: a NaN from made-up values is nothing to look into.
        walk([node, leaf], {node: g}, (), observer=lambda *found: seen.append(Contribution(*found)))
        fitted = seen[0].fitted
        return parts(fitted.values if type(fitted) is Sparse else fitted)

    g = unflat(np.ones(size_of(step.value)), step.value)
    try:
        first, second = (
            sent(step.value, step._copy.args),
            sent(*changed((step.value, tuple(step._copy.args)))),
        )
    except Exception:  # a rule may refuse values that do not go with its result
        return True
    return not all(map(np.array_equal, first, second))


def reach(step: Step, received: Input, nudge: np.ndarray) -> np.ndarray:
    """The entries of the result that the nudged ones are wired to, even by a slope of 0."""
    node, position = step._copy, received.position
    if step._op.elementwise:
        return np.broadcast_to(nudge.reshape(received.value.shape) != 0, step.value.shape)
    ones = [
        np.ones_like(arg) if n != position and _is_float_array(arg) else arg
        for n, arg in enumerate(node.args)
    ]
    moved = Slopes(Node(node.value, node.op, ones, node.settings), position).push(nudge)
    return (moved != 0).reshape(step.value.shape)


def _is_float_array(value: Array) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"
