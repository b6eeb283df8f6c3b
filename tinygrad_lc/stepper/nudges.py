"""Following a nudge of one entry forwards through a trace.

Wherever it has got to, the nudge times the gradient there is that part's share of the entry's
gradient, and where it dies out an op has blocked it.
"""

import numpy as np

from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.stepper.scattered import entries_of
from tinygrad_lc.stepper.slopes import Slopes, UnknownSlopes, adds_up, flat, mismatch, times
from tinygrad_lc.stepper.steps import BackwardPass, Input, Step, size_of

MAX_EFFORT = 500_000_000  # in array entries; a search that has cost this much stops, and says so

Use = tuple[int, int]


class Nudges:
    def __init__(self, trace: BackwardPass) -> None:
        self.trace = trace
        self.notes: dict[str, None] = {}
        self.slopes: dict[Use, Slopes] = {}
        self._effort = 0

    def at(self, use: Use) -> tuple[Step, Input]:
        step = self.trace[use[0]]
        return step, step.inputs[use[1]]

    def misses(self, use: Use, nudge: np.ndarray) -> bool:
        """Whether the use is a read, such as x[i], of other entries. A loop has thousands."""
        received = self.at(use)[1]
        if type(received._fitted) is not Sparse or isinstance(received.value, tuple):
            return False
        return not nudge.reshape(received.value.shape)[received._fitted.index].any()

    def share(self, use: Use, nudge: np.ndarray) -> float:
        if self.misses(use, nudge):
            return 0.0
        moved = np.flatnonzero(nudge)
        contribution = self.at(use)[1]._compact_contribution
        contribution = flat(contribution) if isinstance(contribution, tuple) else contribution
        return float(times(nudge[moved], entries_of(contribution, moved)).sum())

    def push(self, use: Use, nudge: np.ndarray) -> np.ndarray | None:
        """The nudge after one more op, or None, with a note, if its rule does not tell."""
        step, received = self.at(use)
        if self.misses(use, nudge):
            return np.zeros(size_of(step.value))
        if self._effort > MAX_EFFORT:
            self.notes[
                "The graph is too large to follow everywhere, so some detail is left out."
            ] = None
            return None
        if use not in self.slopes:
            self.slopes[use] = Slopes(step._copy, received.position)
        self._effort += self.slopes[use].cost
        try:
            moved = self.slopes[use].push(nudge)
            terms = times(moved, flat(step.upstream))
            if not adds_up(terms, self.share(use, nudge), step.upstream):
                raise mismatch(moved)
        except UnknownSlopes as reason:
            self.notes[f"Could not look inside {step.op} (step {step.index + 1}): {reason}."] = None
            return None
        return moved
