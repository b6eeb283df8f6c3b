"""What the ops along one route do to a gradient: their factors, and where it shrank or grew."""

import math
import operator
from collections import defaultdict

import numpy as np

from tinygrad_lc.stepper.nudges import Nudges, Use
from tinygrad_lc.stepper.slopes import flat
from tinygrad_lc.stepper.steps import Step, Variable
from tinygrad_lc.stepper.verdict import Drift, Factor

NOTABLE = 1e4  # a gradient this many times smaller or larger than at the result is accounted for


def factors(nudges: Nudges, route: list[Use], nudge: np.ndarray) -> list[Factor]:
    """The slope of each op, for as long as the nudge stays on one entry."""
    found = []
    for use in route:
        moved = nudges.push(use, nudge)
        if moved is None or np.count_nonzero(moved) > 1:
            break
        found.append(Factor(nudges.at(use)[0], float(moved.sum())))
        if not moved.any():
            break
        nudge = (moved != 0).astype(float)
    return found


def drift(nudges: Nudges, variable: Variable, nudge: np.ndarray, gradient: float) -> Drift | None:
    """Along the route with the largest share, by how much each op changed the gradient's size.

    The size is that of the largest gradient among the entries that the nudge has reached.
    """
    start = float(np.abs(flat(nudges.trace.result.grad)).max(initial=0))
    size = abs(gradient)
    if not (0 < size < math.inf and start) or 1 / NOTABLE < size / start < NOTABLE:
        return None
    changes: list[tuple[Step, float]] = []
    while variable.uses:
        use = max(variable.uses, key=lambda use: abs(nudges.share(use, nudge)))
        if (moved := nudges.push(use, nudge)) is None:
            return None
        step = nudges.at(use)[0]
        upstream = float(np.abs(flat(step.upstream))[moved != 0].max(initial=0))
        if not 0 < upstream < math.inf:
            return None
        changes.append((step, math.log10(size) - math.log10(upstream)))
        variable, nudge, size = step.result, moved / np.abs(moved).max(), upstream

    by_op: dict[str, list[tuple[Step, float]]] = defaultdict(list)
    for step, change in changes:
        by_op[step.op].append((step, change))
    causes = []
    for found in by_op.values():
        total = sum(change for _, change in found)
        step, most = (max if total > 0 else min)(found, key=operator.itemgetter(1))
        if abs(total) >= math.log10(2):
            causes.append(Drift.Cause(step, _power(total), len(found), _power(most)))
    causes.sort(key=operator.attrgetter("factor"), reverse=abs(gradient) > size)
    return Drift(size, causes)


def _power(exponent: float) -> float:
    return float(np.float64(10) ** exponent)  # inf on overflow, where Python's ** would raise
