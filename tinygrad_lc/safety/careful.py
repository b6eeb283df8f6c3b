"""The careful pass. The plain walk can give NaN where 0 meets inf, and then we walk again."""

import math
import warnings
from collections.abc import Callable, Container
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc._memory import keep_memory_for
from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.engine.graph import Array, Node
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.op import Op, Rule
from tinygrad_lc.engine.walk import call_rule, walk
from tinygrad_lc.safety.gradients import check_not_freed, describe_rule

Gradients = dict[Node, Array]

# The order and seeds of the walk in progress, and scratch space. With them, eigh's rule can tell
# an eigenvector that was not used from one whose upstream is 0 by chance.
running_walk: ContextVar[tuple[list[Node], Gradients, dict[Any, Any]] | None] = ContextVar(
    "running_walk", default=None
)
_selecting: set[Op] = set()


class Contribution(NamedTuple):
    """What one rule sent to one argument. The last three may be `Sparse`."""

    node: Node
    position: int
    upstream: Array
    returned: Array  # as the rule gave it
    fitted: Array  # with broadcast axes summed away
    total: Array  # of all that the argument has received so far


def selects(op: Op) -> Op:
    """Mark an op whose rules multiply by a mask: what it leaves out gets 0, even under inf."""
    _selecting.add(op)
    return op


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
            _report_nan(culprits.get(node), seeds)
            break
    return gradients


def careful_walk(
    order: list[Node],
    seeds: Gradients,
    keep: Container[Node],
    call_rule: Rule = call_rule,
    observer: Callable[[Contribution], None] | None = None,
) -> Gradients:
    """The walk, where an entry that the result does not depend on has gradient 0."""

    def call_carefully(node: Node, position: int, rule: Rule, g: Array) -> Array:
        returned = call_rule(node, position, rule, g)
        if isinstance(g, tuple) or not hasattr(returned, "shape"):
            return returned
        is_zero = (g == 0) if node.op.elementwise else False
        if node.op in _selecting:
            is_zero |= rule(np.ones(g.shape, g.dtype), node.value, *node.args) == 0
        spoiled = is_zero & ~np.isfinite(returned)  # is_zero alone would lose second derivatives
        return np.where(spoiled, 0, returned) if spoiled.any() else returned

    check_not_freed(order)
    token = running_walk.set((order, seeds, {}))
    try:
        observe = observer and (lambda *step: observer(Contribution(*step)))
        return walk(order, seeds, keep, call_carefully, observe)
    finally:
        running_walk.reset(token)


def has_nan(array: Array) -> bool:
    if type(array) is np.ndarray:
        array = array.ravel("K")  # else dot copies a transposed array twice
        return math.isnan(array.dot(array))  # NaN only if an entry is, and quicker than isnan
    return math.isnan(array) if isinstance(array, np.generic) else bool(np.any(array != array))


def _report_nan(culprit: Contribution | None, seeds: Gradients) -> None:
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
