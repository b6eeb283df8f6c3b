"""Where one entry of a gradient came from.

Nudge the entry and follow the nudge forwards. Wherever it has got to, the nudge times the gradient
there is that part's share of the entry's gradient, and where it dies out an op has blocked it.
"""

import contextlib
import heapq
import operator
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.stepper.excerpts import subscript
from tinygrad_lc.stepper.scattered import entries_of
from tinygrad_lc.stepper.slopes import (
    Slopes,
    UnknownSlopes,
    adds_up,
    flat,
    mismatch,
    one_hot,
    reach,
    times,
)
from tinygrad_lc.stepper.steps import BackwardPass, Input, Step, Variable, size_of
from tinygrad_lc.stepper.verdict import MAX_LISTED, Breakdown, Obstacle, Path, Why

MAX_PATHS = 8  # their number can grow exponentially, so later forks are left merged
MAX_MOVES = 8  # ops, such as a transpose, between a parameter and the op that fans it out
MAX_EFFORT = 500_000_000  # in array entries; a search that has cost this much stops, and says so

Use = tuple[int, int]


def why(trace: BackwardPass, variable: Variable, index: Any) -> Why:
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
            obstacle=search.obstacle(variable.uses, nudge.ravel()) if gradient == 0 else None,
            paths=search.paths(variable, nudge.ravel(), gradient),
            breakdowns=search.breakdowns(variable, nudge.ravel()),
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

    names: list[str]
    nudge: np.ndarray
    uses: list[Use]
    amount: float


class _Search:
    def __init__(self, trace: BackwardPass) -> None:
        self.trace = trace
        self.notes: dict[str, None] = {}
        self._slopes: dict[Use, Slopes] = {}
        self._effort = 0

    def _at(self, use: Use) -> tuple[Step, Input]:
        step = self.trace[use[0]]
        return step, step.inputs[use[1]]

    def _misses(self, use: Use, nudge: np.ndarray) -> bool:
        """Whether the use is a read, such as x[i], of other entries. A loop has thousands."""
        received = self._at(use)[1]
        if type(received._fitted) is not Sparse or isinstance(received.value, tuple):
            return False
        return not nudge.reshape(received.value.shape)[received._fitted.index].any()

    def _share(self, use: Use, nudge: np.ndarray) -> float:
        if self._misses(use, nudge):
            return 0.0
        moved = np.flatnonzero(nudge)
        contribution = self._at(use)[1]._compact_contribution
        contribution = flat(contribution) if isinstance(contribution, tuple) else contribution
        return float(times(nudge[moved], entries_of(contribution, moved)).sum())

    def _push(self, use: Use, nudge: np.ndarray) -> np.ndarray | None:
        """The nudge after one more op, or None, with a note, if its rule does not tell."""
        step, received = self._at(use)
        if self._misses(use, nudge):
            return np.zeros(size_of(step.value))
        if self._effort > MAX_EFFORT:
            self.notes[
                "The graph is too large to follow everywhere, so some detail is left out."
            ] = None
            return None
        if use not in self._slopes:
            self._slopes[use] = Slopes(step._copy, received.position)
        self._effort += self._slopes[use].cost
        try:
            moved = self._slopes[use].push(nudge)
            terms = times(moved, flat(step.upstream))
            if not adds_up(terms, self._share(use, nudge), step.upstream):
                raise mismatch(moved)
        except UnknownSlopes as reason:
            self.notes[f"Could not look inside {step.op} (step {step.index + 1}): {reason}."] = None
            return None
        return moved

    # ---- paths

    def paths(self, variable: Variable, nudge: np.ndarray, total: float) -> list[Path]:
        waiting = deque([_Branch([variable.name], nudge, variable.uses, total)])
        ended: list[tuple[_Branch, list[str] | None]] = []
        while waiting:
            branch = waiting.popleft()
            if len(branch.uses) > 1:
                count = len(ended) + len(waiting)
                if count and count + len(branch.uses) > MAX_PATHS:
                    ended.append((branch, None))
                else:
                    waiting.extend(
                        _Branch(branch.names, branch.nudge, [use], self._share(use, branch.nudge))
                        for use in branch.uses
                    )
                continue
            has_room = len(ended) + len(waiting) + 2 <= MAX_PATHS
            straight, fork = self._straight_on(branch.uses, None if has_room else 1)
            at_fork = self._through(straight, branch.nudge) if fork and has_room else None
            names = [self.trace[step].name for step, _ in straight]
            if at_fork is not None and at_fork.any():
                waiting.append(_Branch(branch.names + names, at_fork, fork, branch.amount))
            else:
                ended.append((branch, names))

        # Reads of other entries are no paths of this one, unless nothing else is.
        ended = [end for end in ended if not self._is_dead_read(end[0])] or ended[:1]
        ended.sort(key=lambda end: _by_size(end[0].amount))
        return [
            Path(
                tuple(branch.names + (names or [])),
                branch.amount,
                self._obstacle_if_zero(branch) if rank < MAX_LISTED else None,
            )
            for rank, (branch, names) in enumerate(ended)
        ]

    def _is_dead_read(self, branch: _Branch) -> bool:
        return len(branch.uses) == 1 and self._misses(branch.uses[0], branch.nudge)

    def _straight_on(self, uses: list[Use], limit: int | None) -> tuple[list[Use], list[Use]]:
        """The single uses from here on, and the uses at the fork where they end."""
        straight: list[Use] = []
        while len(uses) == 1 and len(straight) != limit:
            straight.append(uses[0])
            uses = self.trace[uses[0][0]].result.uses
        return straight, uses

    def _through(self, uses: list[Use], nudge: np.ndarray) -> np.ndarray | None:
        for use in uses:
            if (moved := self._push(use, nudge)) is None:
                return None
            nudge = moved
        return nudge

    # ---- zeros

    def _obstacle_if_zero(self, branch: _Branch) -> Obstacle | None:
        return self.obstacle(branch.uses, branch.nudge) if branch.amount == 0 else None

    def obstacle(self, uses: list[Use], nudge: np.ndarray) -> Obstacle | None:
        """The op at which the last of a nudge dies, after it sets out through `uses`."""
        arriving: dict[int, list[tuple[Use, np.ndarray]]] = {}
        ahead: list[int] = []  # a heap of steps; a trace lists them in backward order

        def send(uses: list[Use], nudge: np.ndarray) -> None:
            for use in uses:
                if use[0] not in arriving:
                    heapq.heappush(ahead, -use[0])
                arriving.setdefault(use[0], []).append((use, nudge))

        send(uses, nudge)
        last = None
        while ahead:
            step = self.trace[-heapq.heappop(ahead)]
            nudges = arriving.pop(step.index)
            pushed = [self._push(use, nudge) for use, nudge in nudges]
            if any(moved is None for moved in pushed):
                return None
            total = np.sum(np.array(pushed), axis=0)
            if not total.any():
                last = step, nudges
            elif step.result.uses:
                send(step.result.uses, total)
            else:
                return None  # it reaches the result, whose own upstream gradient makes the zero
        if last is None:
            return None
        step, nudges = last
        # Uneven amounts cannot cancel, so they get through unless the slopes themselves are 0.
        rng = np.random.default_rng(0)
        uneven = (
            self._slopes[use].push((n != 0) * rng.uniform(1, 2, n.size))
            for use, n in nudges
            if not self._misses(use, n)
        )
        return Obstacle(step, is_cancellation=any(moved.any() for moved in uneven))

    # ---- samples

    def breakdowns(self, variable: Variable, nudge: np.ndarray) -> list[Breakdown]:
        """The shares along the axis where the entry first fans out: for a weight, the samples."""
        groups: dict[tuple[int, int], list[tuple[Step, np.ndarray]]] = {}
        for use in reversed(variable.uses):
            if found := self._fan_out(use, nudge):
                step, moved, axis = found
                groups.setdefault((axis, moved.shape[axis]), []).append((step, moved))
        return [self._breakdown(axis, groups[axis, size]) for axis, size in sorted(groups)]

    def _fan_out(self, use: Use, nudge: np.ndarray) -> tuple[Step, np.ndarray, int] | None:
        for _ in range(MAX_MOVES):
            step, received = self._at(use)
            if isinstance(step.value, tuple) or not step.value.ndim or self._misses(use, nudge):
                return None
            if (moved := self._push(use, nudge)) is None:
                return None
            wired = (moved != 0).reshape(step.value.shape)
            with contextlib.suppress(UnknownSlopes):
                wired = wired | reach(step, received, nudge)
            for axis, indices in enumerate(np.nonzero(wired)):
                if indices.size and indices.min() != indices.max():
                    return step, moved.reshape(wired.shape), axis
            if len(step.result.uses) != 1 or not moved.any():
                return None
            use, nudge = step.result.uses[0], moved
        return None

    def _breakdown(self, axis: int, fans: list[tuple[Step, np.ndarray]]) -> Breakdown:
        def by_row(array: np.ndarray) -> np.ndarray:
            return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)

        step, moved = fans[0]
        amounts = sum(by_row(times(m, s.upstream)).sum(axis=1) for s, m in fans)
        found = Breakdown([s.name for s, _ in fans], axis, np.asarray(amounts), {}, {})
        if len(fans) > 1:
            return found
        slopes, upstream = by_row(moved), by_row(step.upstream)
        for row in found.listed():
            (cells,) = np.nonzero(slopes[row])
            if len(cells) == 1:
                found.factors[row] = float(upstream[row, cells[0]]), float(slopes[row, cells[0]])
            if not len(cells):
                found.obstacles[row] = Obstacle(step, is_cancellation=False)
                continue
            along = one_hot(len(slopes), row).reshape((-1,) + (1,) * (moved.ndim - axis - 1))
            alone = _Branch([], times(moved, along).ravel(), step.result.uses, found.amounts[row])
            if obstacle := self._obstacle_if_zero(alone):
                found.obstacles[row] = obstacle
        return found


def _by_size(amount: float) -> float:
    return -np.inf if np.isnan(amount) else -abs(amount)
