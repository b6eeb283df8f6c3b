"""Where one entry of a gradient came from: by which paths, and from which samples."""

import contextlib
import operator
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc.stepper.excerpts import subscript
from tinygrad_lc.stepper.notation import name_and_index
from tinygrad_lc.stepper.nudges import Nudges, Use
from tinygrad_lc.stepper.routes import drift, factors
from tinygrad_lc.stepper.slopes import UnknownSlopes, one_hot, reach, times
from tinygrad_lc.stepper.steps import BackwardPass, Step, Variable
from tinygrad_lc.stepper.verdict import MAX_LISTED, Breakdown, Obstacle, Path, Why
from tinygrad_lc.stepper.zeros import blocked_at, obstacle

MAX_PATHS = 8  # their number can grow exponentially, so later forks are left merged
MAX_MOVES = 8  # ops, such as a transpose, between a parameter and the op that fans it out


def why(trace: BackwardPass, which: Any, index: Any) -> Why:
    if isinstance(which, str):
        which, written = name_and_index(which, {variable.name for variable in trace.variables})
        if written and np.size(index):
            raise TypeError(
                f"Give the index once: as {subscript(written)} in the name, or as {index}."
            )
        index = written or index
    variable = trace.variable(which)
    entry = _checked_index(variable, index)
    nudge = np.zeros(variable.value.shape)
    nudge[entry] = 1
    gradient = float(np.asarray(variable.grad)[entry])
    search = _Search(trace)
    with np.errstate(all="ignore"):
        return Why(
            entry=variable.name + subscript(entry),
            result=trace.result.name,
            gradient=gradient,
            obstacle=obstacle(search, variable.uses, nudge.ravel()) if gradient == 0 else None,
            paths=search.paths(variable, nudge.ravel(), gradient),
            breakdowns=search.breakdowns(variable, nudge.ravel()),
            drift=drift(search, variable, nudge.ravel(), gradient),
            notes=list(search.notes),
        )


def _checked_index(variable: Variable, index: Any) -> tuple[int, ...]:
    name = variable.name
    if isinstance(variable.value, tuple):
        raise TypeError(f"{name!r} is several arrays. Ask about one of them.")
    shape = variable.value.shape
    try:
        entry = tuple(map(operator.index, index if np.ndim(index) else [index]))
    except TypeError:
        raise TypeError(
            f"An entry's index is whole numbers, such as (0, 1), not {index}."
        ) from None
    if not entry and variable.value.size == 1:
        return (0,) * len(shape)
    if len(entry) != len(shape) or not all(-n <= i < n for i, n in zip(entry, shape, strict=True)):
        raise IndexError(
            f"{name!r} has shape {shape}, so {entry} is not one of its entries. Give one index, in "
            "range, for each axis."
        )
    return tuple(i % n for i, n in zip(entry, shape, strict=True))


@dataclass
class _Branch:
    """A path so far. The nudge is at its last variable, about to go on through `uses`."""

    route: list[Use]
    nudge: np.ndarray
    uses: list[Use]
    amount: float


class _Fan(NamedTuple):
    """The op at which a nudge spreads along an axis, with the nudge before it and after."""

    step: Step
    use: Use
    nudge: np.ndarray
    moved: np.ndarray
    axis: int


class _Search(Nudges):
    # ---- paths

    def paths(self, variable: Variable, nudge: np.ndarray, total: float) -> list[Path]:
        waiting = deque([_Branch([], nudge, variable.uses, total)])
        ended: list[tuple[_Branch, list[Use]]] = []
        while waiting:
            branch = waiting.popleft()
            # Reads of other entries are no paths of this one, unless nothing else is.
            live = [use for use in branch.uses if not self.misses(use, branch.nudge)]
            branch.uses = live or branch.uses[:1]
            if len(branch.uses) > 1:
                count = len(ended) + len(waiting)
                if count and count + len(branch.uses) > MAX_PATHS:
                    ended.append((branch, []))
                else:
                    waiting.extend(
                        _Branch(branch.route, branch.nudge, [use], self.share(use, branch.nudge))
                        for use in branch.uses
                    )
                continue
            has_room = len(ended) + len(waiting) + 2 <= MAX_PATHS
            straight, fork = self._straight_on(branch.uses, None if has_room else 1)
            at_fork = self._through(straight, branch.nudge) if fork and has_room else None
            if at_fork is not None and at_fork.any():
                waiting.append(_Branch(branch.route + straight, at_fork, fork, branch.amount))
            else:
                ended.append((branch, straight))

        ended.sort(key=lambda end: _by_size(end[0].amount))
        paths = []
        for rank, (branch, straight) in enumerate(ended):
            route, is_listed = branch.route + straight, rank < MAX_LISTED
            names = (variable.name, *(self.trace[step].name for step, _ in route))
            stopped = self._obstacle_if_zero(branch) if is_listed else None
            slopes = factors(self, route, nudge) if is_listed else []
            paths.append(Path(names, branch.amount, stopped, slopes))
        return paths

    def _straight_on(self, uses: list[Use], limit: int | None) -> tuple[list[Use], list[Use]]:
        """The single uses from here on, and the uses at the fork where they end."""
        straight: list[Use] = []
        while len(uses) == 1 and len(straight) != limit:
            straight.append(uses[0])
            uses = self.trace[uses[0][0]].result.uses
        return straight, uses

    def _through(self, uses: list[Use], nudge: np.ndarray) -> np.ndarray | None:
        for use in uses:
            if (moved := self.push(use, nudge)) is None:
                return None
            nudge = moved
        return nudge

    def _obstacle_if_zero(self, branch: _Branch) -> Obstacle | None:
        return obstacle(self, branch.uses, branch.nudge) if branch.amount == 0 else None

    # ---- samples

    def breakdowns(self, variable: Variable, nudge: np.ndarray) -> list[Breakdown]:
        """The shares along the axis where the entry first fans out: for a weight, the samples."""
        groups: dict[tuple[int, int], list[_Fan]] = {}
        for use in reversed(variable.uses):
            if fan := self._fan_out(use, nudge):
                groups.setdefault((fan.axis, fan.moved.shape[fan.axis]), []).append(fan)
        return [self._breakdown(axis, groups[axis, size]) for axis, size in sorted(groups)]

    def _fan_out(self, use: Use, nudge: np.ndarray) -> _Fan | None:
        for _ in range(MAX_MOVES):
            step, received = self.at(use)
            if isinstance(step.value, tuple) or not step.value.ndim or self.misses(use, nudge):
                return None
            if (moved := self.push(use, nudge)) is None:
                return None
            wired = (moved != 0).reshape(step.value.shape)
            with contextlib.suppress(UnknownSlopes):
                wired = wired | reach(step, received, nudge)
            for axis, indices in enumerate(np.nonzero(wired)):
                if indices.size and indices.min() != indices.max():
                    return _Fan(step, use, nudge, moved.reshape(wired.shape), axis)
            if len(step.result.uses) != 1 or not moved.any():
                return None
            use, nudge = step.result.uses[0], moved
        return None

    def _breakdown(self, axis: int, fans: list[_Fan]) -> Breakdown:
        def by_row(array: np.ndarray) -> np.ndarray:
            return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)

        step, use, nudge, moved, _ = fans[0]
        amounts = sum(by_row(times(fan.moved, fan.step.upstream)).sum(axis=1) for fan in fans)
        names = [fan.step.name for fan in fans]
        found = Breakdown(names, axis, moved.ndim, np.asarray(amounts), {}, {})
        if len(fans) > 1:
            return found
        slopes, upstream = by_row(moved), by_row(step.upstream)
        for row in found.listed():
            (cells,) = np.nonzero(slopes[row])
            if len(cells) == 1:
                found.factors[row] = float(upstream[row, cells[0]]), float(slopes[row, cells[0]])
            along = one_hot(len(slopes), row).reshape((-1,) + (1,) * (moved.ndim - axis - 1))
            if not len(cells):
                among = np.broadcast_to(along, moved.shape).ravel()
                found.obstacles[row] = blocked_at(self, use, nudge, among)
                continue
            alone = _Branch([], times(moved, along).ravel(), step.result.uses, found.amounts[row])
            if stopped := self._obstacle_if_zero(alone):
                found.obstacles[row] = stopped
        return found


def _by_size(amount: float) -> float:
    return -np.inf if np.isnan(amount) else -abs(amount)
