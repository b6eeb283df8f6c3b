"""On a kink, is the claimed gradient a subgradient: a mixture of the gradients all around it?"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tinygrad_lc.check.probes import RESOLUTION, natural_sizes
from tinygrad_lc.check.slopes import Claim, Line
from tinygrad_lc.check.subject import Vector, largest, only, random_signs

PAIRS = 8  # of opposite points at which the gradient is sampled
NUDGE = 1e-7  # how far off those are, relative to each entry
SUSPECTS = 4  # single entries that get a line of their own


class Objection(NamedTuple):
    """A line along which the claim is not between the one-sided slopes, or they are not finite."""

    line: Line
    left: float
    right: float
    is_certain: bool

    @property
    def is_smooth(self) -> bool:
        """Whether the slopes agree, so that there is a derivative along this line after all."""
        return abs(self.left - self.right) <= 1e-3 * abs(self.left - self.line.claimed)


def find_objection(claim: Claim, rng: np.random.Generator) -> Objection | None:
    """The claims close by point to suspects, and the function's own values judge them."""
    found = _objection(claim, PAIRS, rng)
    if found and claim.point.size <= 100_000:  # a few samples may miss one side of many
        return _objection(claim, 10 * PAIRS, rng)
    return found


def _objection(claim: Claim, pairs: int, rng: np.random.Generator) -> Objection | None:
    sizes = natural_sizes(claim.subject, claim.point)
    nudges = [random_signs(rng, sizes.size) for _ in range(pairs)]
    nudges.append(np.linspace(0.5, 1, sizes.size))  # breaks ties by position, as sorting does
    points = (claim.point + side * NUDGE * sizes * nudge for nudge in nudges for side in (-1, 1))
    around = np.array([g for g in map(claim.gradient_at, points) if np.isfinite(g).all()])
    if not len(around):
        return None

    doubt = None
    for direction in _suspects(claim.gradient, around, sizes):
        line = Line(claim, direction)
        misses = around @ direction - line.claimed
        scale = largest(misses)
        if not (misses.min() > 1e-5 * scale or misses.max() < -1e-5 * scale):
            continue
        if line.measure().kind == "agrees" and abs(line.central(2)) < scale / 100:
            continue
        sides = line.sides()
        known = [side for side in sides if side.error < max(100 * RESOLUTION * scale, line.slack)]
        low = min((side.value - 2 * side.error - line.slack for side in known), default=np.inf)
        high = max((side.value + 2 * side.error + line.slack for side in known), default=-np.inf)
        if low <= 0 <= high:
            continue
        left, right = (line.claimed + side.value for side in sides)
        found = Objection(line, left, right, is_certain=len(known) == 2)
        if np.count_nonzero(direction) == 1:
            if found.is_certain:
                return found
            doubt = found
        elif found.is_certain and found.is_smooth:  # across many kinks, only this proves anything
            return found
    return doubt


def _suspects(gradient: Vector, around: np.ndarray, sizes: Vector) -> Iterator[Vector]:
    spread = np.ptp(around, axis=0)
    outside = np.maximum(around.min(axis=0) - gradient, gradient - around.max(axis=0))
    for entry in np.argsort(-outside * sizes)[:SUSPECTS]:
        if outside[entry] > 1e-5 * (abs(gradient[entry]) + spread[entry]):
            yield only(sizes, entry)

    # Tied entries may each get a fair gradient, and too much between them. That shows when they
    # move together, or in any other way that keeps the tie.
    on_kink = spread > 1e-4 * largest(spread)
    if on_kink.sum() > 1:
        yield on_kink * sizes[on_kink].min()
        across = (around[1:] - around[0])[:, on_kink].T
        offset = (gradient - around[0])[on_kink]
        along = np.zeros(gradient.size)
        along[on_kink] = offset - across @ np.linalg.lstsq(across, offset, 1e-4)[0]
        if largest(along) > 1e-4 * largest(spread):
            yield along * (sizes[on_kink].min() / largest(along))
