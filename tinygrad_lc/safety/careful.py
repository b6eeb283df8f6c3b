"""The careful pass. The plain walk can give NaN where 0 meets inf, and then we walk again.

Each further walk costs more, and runs only if the one before left NaN. The first drops entries that
the result does not use. The second also drops those that cannot change. The third takes limits.
"""

import math
import warnings
from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

from tinygrad_lc._memory import keep_memory_for
from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.engine.graph import Array, Node
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.op import Rule
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.engine.walk import call_rule
from tinygrad_lc.places import location
from tinygrad_lc.safety.gradients import check_not_freed, describe_rule
from tinygrad_lc.safety.idle import Care, Gradients, is_finite, is_float
from tinygrad_lc.safety.kinks import (
    is_crossed,
    limit,
    marked,
    named_after,
    on_kink,
    running_walk,
)
from tinygrad_lc.safety.limits import Place, find_limits
from tinygrad_lc.safety.nearby import DIRECTIONS, Nearby


class Contribution(NamedTuple):
    """What one rule sent to one argument. The last three may be `Sparse`."""

    node: Node
    position: int
    upstream: Array
    returned: Array  # as the rule gave it
    fitted: Array  # with broadcast axes summed away
    total: Array  # of all that the argument has received so far


@np.errstate(all="ignore")  # 0 * inf is expected here, and dealt with below
def supervise(
    walk: Callable[..., Gradients],
    order: list[Node],
    seeds: Gradients,
    keep: Container[Node],
    call_rule: Rule = call_rule,
) -> Gradients:
    """Walk plainly. Only if that gives NaN, walk again with care, and report any NaN that stays."""
    check_not_freed(order)
    token = running_walk.set((order, seeds, {}))
    try:
        if tool := interpreter.get():
            return tool.backpropagate(order, seeds, keep, call_rule)
        keep_memory_for(order)
        gradients = walk(order, seeds, keep, call_rule)
    finally:
        running_walk.reset(token)
    if not any(map(has_nan, gradients.values())):
        return gradients

    culprits: dict[Node, Contribution] = {}

    def trace_nan(step: Contribution) -> None:
        parent = step.node.parents[step.position]
        is_sparse = type(step.total) is Sparse
        if parent not in culprits and has_nan(step.total.values if is_sparse else step.total):
            culprits[parent] = culprits.get(step.node, step)

    gradients = careful_walk(order, seeds, keep, call_rule, trace_nan)
    walked = set(order)
    for node, gradient in gradients.items():
        if walked.isdisjoint(node.parents) and has_nan(gradient):  # NaN reached an input
            _report_nan(culprits.get(node), order, seeds)
            break
    return gradients


@np.errstate(all="ignore")
def careful_walk(
    order: list[Node],
    seeds: Gradients,
    keep: Container[Node],
    call_rule: Rule = call_rule,
    observer: Callable[[Contribution], None] | None = None,
) -> Gradients:
    """The walk, with the right value wherever 0 meets inf, and NaN only if none is found."""
    check_not_freed(order)
    walked = set(order)
    ends = {node for node in order if walked.isdisjoint(node.parents)}
    watched = ends | {node for node in order if node in keep}
    marks = [node for node in order if is_crossed(node, walked)]
    attempt = _Attempt(Care(order, seeds), watched, call_rule, {})
    try:
        attempt.run()
        if (marks or attempt.has_nan()) and _is_result_finite(seeds):
            attempt = _look_nearby(attempt, ends, marks)
    finally:  # an observer also sees the steps that led up to an error
        for step in attempt.steps if observer else ():
            observer(step)  # type: ignore[misc]
    return {node: gradient for node, gradient in attempt.gradients.items() if node in keep}


class _Attempt:
    """One careful walk, which puts in the limits that it is given and notes where NaN remains."""

    def __init__(
        self, care: Care, keep: set[Node], call_rule: Rule, limits: dict[Place, tuple[Array, Array]]
    ) -> None:
        self.care, self.keep, self.call_rule, self.limits = care, keep, call_rule, limits
        self.nans: dict[Place, Array] = {}
        self.steps: list[Contribution] = []
        self.gradients: Gradients = {}

    def run(self) -> "_Attempt":
        found = self.care.walk(
            self.keep, self._call, lambda *step: self.steps.append(Contribution(*step))
        )
        self.gradients = {node: self._mended((node, None), g) for node, g in found.items()}
        return self

    def has_nan(self) -> bool:
        return any((node, None) in self.nans for node in self.gradients)

    def _call(self, node: Node, position: int, rule: Rule, g: Array) -> Array:
        g = self._mended((node, None), g)
        returned = self.care.call(node, position, rule, g, self.call_rule)
        return self._mended((node, position), returned)

    def _mended(self, place: Place, gradient: Array) -> Array:
        if is_finite(gradient):
            return gradient
        node, position = place
        is_nan = np.isnan(value_of(gradient))
        of = node if position is None else node.parents[position]
        is_shaped_like_it = (
            position is None or node.op.elementwise or is_nan.shape == np.shape(of.value)
        )
        if is_shaped_like_it and is_nan.any() and (is_idle := is_nan & self.care.still(of)).any():
            gradient, is_nan = np.where(is_idle, 0, gradient), is_nan & ~is_idle
        if place in self.limits:
            values, was_nan = self.limits[place]
            spoiled = was_nan & ~np.isfinite(value_of(gradient))
            gradient = named_after(node, limit(gradient, values, spoiled))
        if is_nan.any():
            self.nans[place] = is_nan
        return gradient


def _look_nearby(first: _Attempt, ends: set[Node], marks: list[Node]) -> _Attempt:
    order, seeds = first.care.order, first.care.seeds
    nearby = Nearby(order, on_tensors=any(map(is_tracked, first.gradients.values())))
    through_all = Care(order, seeds, beside=lambda mark: on_kink(mark) & (mark in marks))
    crossed = {
        mark: on_kink(mark)
        & through_all.used[mark]
        & ~nearby.still(mark.parents[2])
        & ~nearby.still(mark.settings["upstream"])
        for mark in marks
    }

    def beside(mark: Node) -> Array:
        return crossed.get(mark, np.False_) if mark in nearby.walked else on_kink(mark)

    care = Care(order, seeds, nearby.still, beside)
    second = _Attempt(care, first.keep, first.call_rule, {}).run()
    if any(map(np.any, crossed.values())):
        _replace_by_limits(second, nearby, ends)
    elif second.has_nan():
        found = find_limits(second.nans, care, nearby, ends, DIRECTIONS)
        limits = {place: (values, second.nans[place]) for place, values in found.items()}
        return _Attempt(care, first.keep, first.call_rule, limits).run()
    return second


def _replace_by_limits(attempt: _Attempt, nearby: Nearby, ends: set[Node]) -> None:
    """Past a kink a finite entry may be wrong too, as sign(0) ** 2 is, so take every limit."""
    wanted: dict[Place, Array] = {
        (node, None): np.ones(g.shape, bool) for node, g in attempt.gradients.items() if is_float(g)
    }
    directions = DIRECTIONS + nearby.mixed_directions()
    for (node, _), values in find_limits(wanted, attempt.care, nearby, ends, directions).items():
        formula = attempt.gradients[node]
        was_right = np.isclose(value_of(formula), values, rtol=1e-7, atol=0)
        mended: Array = np.where(was_right, value_of(formula), values.astype(formula.dtype))
        if is_tracked(formula):
            mended = marked(mended, formula, formula, np.ones(mended.shape, bool), formula)
        attempt.gradients[node] = mended


def _is_result_finite(seeds: Gradients) -> bool:
    return all(
        is_float(g) and is_finite(g) and np.all(np.isfinite(node.value) | (value_of(g) == 0))
        for node, g in seeds.items()
    )


def has_nan(array: Array) -> bool:
    if type(array) is np.ndarray:
        array = array.ravel("K")  # else dot copies a transposed array twice
        return math.isnan(array.dot(array))  # NaN only if an entry is, and quicker than isnan
    return math.isnan(array) if isinstance(array, np.generic) else bool(np.any(array != array))


def _report_nan(culprit: Contribution | None, order: list[Node], seeds: Gradients) -> None:
    message = "The gradient is NaN"
    walked = set(order)
    marks = [node for node in order if node.op is limit or is_crossed(node, walked)]
    if mark := next((mark for mark in marks if mark.name), None):
        message += (
            f" in a second derivative through {mark.name} "
            f"({mark.name} was called at {location(mark.call_site)})"
        )
    elif culprit:
        message += f", starting from {describe_rule(culprit.node, culprit.position)}"
    if all(np.isfinite(node.value).all() and np.isfinite(g).all() for node, g in seeds.items()):
        raise FloatingPointError(
            f"{message}, although the result is finite. Look there for NaN or inf in the data, or "
            "for a point with no derivative, such as sqrt(x ** 2) at 0. Mask those inputs with "
            "np.where before that op, add a small constant, or start off the bound."
        )
    # Only a warning: a line search must be able to step too far and then back off.
    warnings.warn(f"{message}, and the result is not finite either.", RuntimeWarning, stacklevel=5)
