"""Measure a function's slope along one line, and the error of that measurement.

What is measured is the miss: the true slope less the claimed one. It is taken on a ladder of step
sizes. Long steps suffer from curvature, which Richardson extrapolation removes, and short ones
from rounding noise, which is measured. A kink shows as a gap between the two one-sided slopes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from tinygrad_lc.check.subject import EPSILON, Pullback, Subject, Vector, largest, length

# Rung k steps FIRST_STEP / RATIO**k along the direction: from about 50 down to 1e-14. The ratio is
# not a round number, so that neither a period nor a rounding error repeats from rung to rung.
FIRST_STEP, RATIO = 1.03e-3, 3.29
TOP, QUICK_BOTTOM, BOTTOM = -9, 11, 21
NEAR = -4  # longer steps than 0.12 may cost a solver dearly, and are taken only to escape noise
ENOUGH = 1e-6  # an error this small, relative to the slope, is no reason for them
# The powers of the step in the errors of a central difference, the gap, and a one-sided difference.
CENTRAL, GAP, ONE_SIDED = (2, 4, 6, 8), (1, 3, 5, 7), (1, 2, 3, 4)
SAFETY = 4  # an error bar is this many times the error that was seen
ROUGH = 0.025  # in float32, kinks and noise may blur a right slope by this much
CLOSE = 1e-11  # a miss this small, relative to the slope, needs no closer look


class Claim:
    """The gradient that is claimed at one point, for the outputs weighted by one upstream."""

    def __init__(
        self, subject: Subject, point: Vector, value: Vector, pullback: Pullback, upstream: Vector
    ) -> None:
        self.subject, self.point, self.value = subject, point, value
        self.pullback, self.upstream = pullback, upstream
        self.gradient = pullback(upstream)
        self.size = length(upstream * value)
        self.noise = max(subject.value_rounding * self.size / 2, 5e-324)
        # Each entry may be off by its own rounding, and by that of a 1 - p where p is nearly 1.
        sizes = np.abs(np.where(np.isfinite(self.gradient), self.gradient, 0))
        self.slack = 16 * EPSILON * (sizes + min(largest(upstream), largest(sizes)))
        if (rounding := max(subject.gradient_rounding, subject.value_rounding)) > EPSILON:
            for part in subject.parts:
                self.slack[part] += 2 * rounding * largest(sizes[part])
        self.slack += subject.rtol * sizes

    def of_zero(self) -> Claim:
        """A claim of 0 at this point. What it misses by is the slope itself."""
        zeros = np.zeros(self.point.size)
        return Claim(self.subject, self.point, self.value, lambda _: zeros, self.upstream)

    def moved_to(self, point: Vector) -> Claim | None:
        """The claim at another point, if there is one for this upstream."""
        value = self.subject.value_if_defined(point)
        if value is None or value.shape != self.value.shape:
            return None
        return Claim(self.subject, point, value, self.subject.pullback(point), self.upstream)

    def gradient_at(self, point: Vector) -> Vector:
        moved = self.moved_to(point)
        return moved.gradient if moved else np.full(point.shape, np.nan)


class Estimate(NamedTuple):
    value: float
    error: float
    rungs: range = range(0)


class Slope(NamedTuple):
    """What a line showed. Unless it "agrees" or is "wrong", there is no one slope to compare."""

    kind: Literal["agrees", "wrong", "kink", "jump", "undefined"]
    miss: float = math.nan
    error: float = math.inf
    rungs: range = range(0)


class Line:
    """The points `claim.point + t * direction`."""

    def __init__(self, claim: Claim, direction: Vector, first_step: float = FIRST_STEP) -> None:
        self.claim, self.direction, self.first_step = claim, direction, first_step
        self.claimed = float(claim.gradient @ direction)
        self.signal = max(length(claim.gradient * direction), abs(self.claimed))
        self.slack = length(claim.slack * direction) + claim.subject.rtol * self.signal
        self.noise = claim.noise
        self._residuals = {0.0: 0.0}

    def step(self, rung: int) -> float:
        return self.first_step / RATIO**rung

    def residual(self, t: float) -> float:
        """How much the function changes, less what the claim predicts. NaN outside its domain."""
        if t not in self._residuals:
            claim = self.claim
            moved = self.direction * t
            moved += claim.point
            value = claim.subject.value_if_defined(moved)
            self._residuals[t] = math.nan
            if value is not None and value.shape == claim.value.shape:
                moved -= claim.point  # the step as it was rounded, and not as it was meant
                change = claim.upstream @ (value - claim.value)
                self._residuals[t] = float(change - claim.gradient @ moved)
        return self._residuals[t]

    def one_sided(self, rung: int, side: int) -> float:
        t = side * self.step(rung)
        return self.residual(t) / t

    def central(self, rung: int) -> float:
        return (self.one_sided(rung, 1) + self.one_sided(rung, -1)) / 2

    def gap(self, rung: int) -> float:
        return (self.one_sided(rung, 1) - self.one_sided(rung, -1)) / 2

    def miss(self, rungs: range) -> float:
        return extrapolated([self.central(rung) for rung in rungs], CENTRAL)

    def measure(self, goal: float | None = None) -> Slope:
        """Compare the slope with the claim. A miss below `goal` is not looked into."""
        goal = max(CLOSE * self.signal if goal is None else goal, self.slack)
        return self._confirmed_quickly(goal) or self._measured_in_full()

    # ---- Most gradients are right, and close agreement is its own proof: it is never by chance.

    def _confirmed_quickly(self, goal: float) -> Slope | None:
        def agreement(rung: int, coarsest: int) -> tuple[float, float]:
            """The miss from this rung and up to two above it, and what rounding allows."""
            miss = self.miss(range(max(rung - 2, coarsest), rung + 1))
            miss = min(self.miss(range(rung - 1, rung + 1)), miss, key=abs)
            return miss, 2 * SAFETY * self.noise / self.step(rung)

        before = math.nan
        for rung in range(1, QUICK_BOTTOM):
            miss, rounding = agreement(rung, 0)
            if abs(miss) <= max(goal, rounding):
                gap = extrapolated([self.gap(rung - 1), self.gap(rung)], GAP)
                if abs(gap) <= 1e-7 * self.signal + 1e-4 * abs(self.gap(rung)) + 2 * rounding:
                    break
            elif abs(miss - before) < abs(miss) / 4:  # it does not shrink with the step
                return None
            before = miss
        else:
            return None
        if rung > 1 and not self.signal:  # flat only from close by, as a rounded function is too
            return None
        error = max(abs(miss), rounding / 2, self.slack)
        if rung == 1 and error > 10 * goal:  # lost in rounding, so longer steps will see more
            for rung in (-2, NEAR + 1, -5):
                if rung < NEAR and error <= ENOUGH * self.signal:
                    break
                miss, rounding = agreement(rung, rung - 1)
                if not abs(miss) <= max(goal, rounding):
                    return None
                error = max(abs(miss), rounding / 2, self.slack)
                if error <= 10 * goal:
                    break
        is_enough = rung < 1 or error <= max(10 * goal, ENOUGH * self.signal)
        return Slope("agrees", miss, error) if is_enough else None

    # ---- Anything else takes the whole ladder.

    def _measured_in_full(self, confirm: bool = True) -> Slope:
        if math.isnan(self.central(BOTTOM)):
            return Slope("undefined")
        if self._jumps():
            return Slope("jump")
        if self._is_vertical(-1) or self._is_vertical(1):
            return Slope("kink")
        self.noise = max(self.noise, self._fine_noise())
        self.noise = max(self.noise, self._coarse_noise())
        miss, gap = self._best(self.central, CENTRAL), self._best(self.gap, GAP)
        if not math.isfinite(miss.error):
            return Slope("undefined")
        blur = ROUGH * self.signal if self.claim.subject.is_rough else 0
        if abs(gap.value) > 2 * gap.error + self.slack + blur:
            return Slope("kink")
        error = miss.error + abs(gap.value) + self.slack
        if abs(miss.value) > 2 * error:
            beside, roughness = self._claim_beside(miss.rungs)
            error += roughness + self._cancellation_in_claim(miss)
        if not abs(miss.value) > 2 * error:
            return Slope("agrees", miss.value, max(error, abs(miss.value)))
        # A median of three ties is straight along every line, and has a kink all the same.
        if abs(beside - self.claimed - miss.value) < abs(miss.value) / 4:
            return Slope("kink")
        if confirm:  # the smallest of many error bars may be small by luck, but not twice
            again = Line(self.claim, self.direction, self.first_step * 0.61)
            again.noise = self.noise
            second = again._measured_in_full(confirm=False)
            if second.kind != "wrong":
                return second
            if (spread := abs(second.miss - miss.value)) > abs(miss.value) / 4:
                return Slope("agrees", miss.value, abs(miss.value) + spread)
        return Slope("wrong", miss.value, error, miss.rungs)

    def sides(self) -> tuple[Estimate, Estimate]:
        """The misses of the left and the right slope. Call `measure` first, to learn the noise."""
        left, right = (
            Estimate(math.nan, math.inf)
            if self._is_vertical(side)
            else self._best(lambda rung, side=side: self.one_sided(rung, side), ONE_SIDED)
            for side in (-1, 1)
        )
        return left, right

    def _best(self, difference: Callable[..., float], powers: Sequence[int]) -> Estimate:
        """The most exact extrapolation that no shorter step contradicts.

        Short steps have the last word: long ones can agree with each other and still be wrong,
        having stepped over a kink or a ripple.
        """
        best, low, high = Estimate(math.nan, math.inf), -math.inf, math.inf
        rows: list[list[float]] = []  # a row starts at a rung, and takes in ever finer ones
        for rung in range(BOTTOM, TOP - 1, -1):
            if rung < NEAR and not self._needs_longer_steps(best, rung):
                break
            row = [difference(rung)]
            if not math.isfinite(row[0]):
                break
            for finer, power in zip(rows[-1] if rows else (), powers, strict=False):
                row.append(_richardson(row[-1], finer, power))
            rows.append(row)
            if len(rows) < 3:
                continue
            found = []
            for n, (value, finer, finest) in enumerate(zip(*rows[:-4:-1], strict=False)):
                seen = max(abs(value - finer), abs(finer - finest) / RATIO)
                error = SAFETY * (seen + self.noise / self.step(rung + n))
                found.append(Estimate(value, error, range(rung, rung + n + 1)))
            here = min(found, key=lambda estimate: estimate.error)
            low, high = max(low, here.value - here.error), min(high, here.value + here.error)
            if low > high or here.error > 1e5 * best.error:
                break
            best = min(best, here, key=lambda estimate: estimate.error)
        return best

    def _needs_longer_steps(self, best: Estimate, rung: int) -> bool:
        is_improving = best.rungs.start <= rung + 2
        return is_improving and best.error > ENOUGH * max(self.signal, abs(self.central(0)))

    def _finest(self, side: int, count: int = 5) -> Vector:
        return np.array([self.residual(side * self.step(BOTTOM - n)) for n in range(count)])

    def _fine_noise(self) -> float:
        """Over the shortest steps any function is straight, so what is left is noise."""
        both = [self._finest(side) for side in (-1, 1)]
        return max(largest(np.nan_to_num(r[:-1] - r[1:] / RATIO)) for r in both)

    def _jumps(self) -> bool:
        """Whether the function stays away from its value, however short the step."""
        return any(
            abs(r[0]) > max(100 * largest(r - r[0]), 1e-5 * self.claim.size, 100 * self.noise)
            for r in map(self._finest, (-1, 1))
        )

    def _is_vertical(self, side: int) -> bool:
        """Whether the slope grows steadily as the step shrinks, as that of sqrt does at 0."""
        r = self._finest(side, 9)
        growth = r[1:] / r[:-1]
        return bool(((growth > 1.05) & (growth < 0.9 * RATIO)).all())

    def _coarse_noise(self) -> float:
        """The noise of a function that rounds inside, to float32 say, and so moves in stairs.

        The shortest steps stay on one stair and see no noise. Stairs differ from a fast ripple in
        that they stay sharp under any magnification, and from real jumps in being small and many.
        """
        reach = self.step(0)
        stairs = [self._stair_within(reach)]
        if stairs[0]:
            stairs.append(self._stair_within(-reach))
        size = self.claim.size + self.signal + abs(self.central(0))
        if not all(0 < stair < 1e-3 * size for stair in stairs):
            return 0.0
        self.claim.subject.is_rough = True
        samples = [self.residual(reach * n / 61) for n in range(-6, 7)]
        together = largest(np.nan_to_num(np.diff(samples, 4))) / 8  # of the stairs of all entries
        return max(*stairs, min(together, math.sqrt(self.direction.size) * max(stairs)))

    def _stair_within(self, reach: float) -> float:
        """The height of a jump between the point and `reach`, or 0, found by bisection."""
        tread = sorted(map(self.central, range(BOTTOM - 4, BOTTOM - 1)))[1]  # its own slope

        def rise(ends: tuple[float, float]) -> float:
            a, b = ends
            return abs(self.residual(b) - self.residual(a) - tread * (b - a))

        ends, rises = (0.0, reach), [math.inf] * 4
        while abs(ends[1] - ends[0]) > self.step(BOTTOM):
            middle = sum(ends) / 2
            ends = max((ends[0], middle), (middle, ends[1]), key=rise)
            rises.append(rise(ends))
            if not rises[-1] > 6 * self.noise:
                return 0.0
        return rises[-1] if rises[-1] > rises[-4] / 2 else 0.0

    def _cancellation_in_claim(self, miss: Estimate) -> float:
        """A gradient near 0 may be what is left of larger terms, and carry their rounding."""
        claim, direction = self.claim, self.direction
        terms = largest(claim.upstream)
        if abs(miss.value) > 1e3 * EPSILON * terms * length(direction):  # so stay near
            return 0.0
        if abs(self.claimed + miss.value) > 2 * miss.error + abs(miss.value) / 100:  # not flat
            points = (claim.point + direction, claim.point - direction, claim.point * 0)
            far = np.array([claim.gradient_at(point) for point in points])
            terms = min(largest(np.nan_to_num(far)), terms)
        return 16 * EPSILON * terms * length(direction)

    def _claim_beside(self, rungs: range) -> tuple[float, float]:
        """The slope that the claims along the line tend to, and how far they are from smooth.

        That shows their own noise, and any bend that is too small for the values to show.
        """
        claim, direction = self.claim, self.direction
        steps = [self.step(rung) for rung in range(rungs.start, rungs.stop + 2)]
        left, right = np.array(
            [
                [claim.gradient_at(claim.point + side * t * direction) @ direction for t in steps]
                for side in (-1, 1)
            ]
        )
        middle = (left + right) / 2
        limit = extrapolated(middle[1:], CENTRAL)
        wobble = extrapolated(middle[:-1], CENTRAL) - limit
        roughness = SAFETY * abs(wobble) + abs(extrapolated(right - left, GAP))
        return limit, float(roughness) if math.isfinite(roughness) else 0.0


def extrapolated(values: Any, powers: Sequence[int]) -> float:
    """The value at a step of 0, from those at successive rungs, coarsest first."""
    for power in powers[: len(values) - 1]:
        values = [_richardson(coarse, fine, power) for coarse, fine in pairwise(values)]
    return values[-1]


def _richardson(coarse: float, fine: float, power: int) -> float:
    """Cancel the part of the error that goes as step ** power."""
    return fine + (fine - coarse) / (RATIO**power - 1)
