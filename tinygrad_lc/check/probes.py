"""Test the gradient at one point, along a few lines that between them reach every entry."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tinygrad_lc.check.jumps import slope_of_jumps
from tinygrad_lc.check.slopes import ROUGH, Claim, Line, Slope
from tinygrad_lc.check.subject import Subject, Vector, largest, length, only, random_signs

RESOLUTION = 5e-4  # nothing passes unless an error of 0.1% would have shown
FINE = 1e-4  # entries known less exactly than this get a line of their own
ROUNDS = 3  # of such lines, at most
MANY = 1000  # entries in a variable, past which those near 0 are not chased
ONE_BY_ONE = 64  # the most blurred entries of a variable that are measured singly
NEGLIGIBLE = 1e-4  # a gradient of 0 has no size to compare with, so this one bound is absolute


@dataclass
class Probed:
    """What the lines through one point showed. `slope` is the one that ended the search."""

    line: Line
    slope: Slope
    untested: list[int] = field(default_factory=list)  # the variables that noise hid
    error: float = 0.0  # the largest relative miss
    blur: float = 0.0  # a relative error that noise could hide in one entry, though not in all
    accuracy: float = 0.0  # the same for a whole variable, if that is above RESOLUTION
    jumps: float = 0.0  # the slope that the function's own jumps account for, if that was needed
    hidden: float = 0.0  # the largest slope that the noise could hide in those
    is_stationary: bool = False  # a gradient of 0 says little about the code that gave it

    @property
    def passed(self) -> bool:
        return self.slope.kind == "agrees" and not self.untested


def probe(subject: Subject, point: Vector, value: Vector, rng: np.random.Generator) -> Probed:
    results: list[Probed] = []
    for claim in claims(subject, point, value, rng):
        probed = _probe_claim(claim, rng)
        if probed.slope.kind != "agrees":
            return probed
        results.append(probed)
    first = results[0]
    first.untested = [n for n in first.untested if all(n in other.untested for other in results)]
    return first


def claims(
    subject: Subject, point: Vector, value: Vector, rng: np.random.Generator
) -> Iterator[Claim]:
    """One upstream gradient is enough, unless there is a reason for another."""
    pullback = subject.pullback(point)
    is_plain = value.size == 1 or not subject.takes_upstream
    upstream = np.ones(value.size) if is_plain else random_signs(rng, value.size)
    first = Claim(subject, point, value, pullback, upstream)
    yield first
    if subject.upstream is not None and subject.upstream.shape == value.shape:
        yield Claim(subject, point, value, pullback, subject.upstream)
    if not subject.takes_upstream:
        return
    # A right gradient is linear in its upstream, and scaling by a power of two rounds nothing.
    if not np.array_equal(pullback(-2 * upstream), -2 * first.gradient):
        yield Claim(subject, point, value, pullback, -2 * upstream)
    sizes = np.maximum(np.abs(value), 1)
    if sizes.max() > 1e3 * sizes.min():  # the noise of large outputs would drown the small ones
        yield Claim(subject, point, value, pullback, upstream / sizes)


def natural_sizes(subject: Subject, point: Vector) -> Vector:
    """How far each entry can be expected to move: its own size, or that of its neighbours."""
    sizes = np.abs(point)
    if subject.step_size == "at least 1":
        return np.maximum(sizes, 1)
    for part in subject.parts:
        own = sizes[part]
        some = own[:: own.size // 256 + 1]
        some = np.sort(some[some > 0])
        typical = some[len(some) // 2] if some.size else 1
        np.maximum(own, typical, out=own, where=own == 0 if subject.step_size == "own" else True)
    return sizes


def _probe_claim(claim: Claim, rng: np.random.Generator) -> Probed:
    subject, point = claim.subject, claim.point
    natural = natural_sizes(subject, point)
    if not np.isfinite(claim.gradient).all():
        return _probe_non_finite(claim, natural * random_signs(rng, point.size))

    sizes = np.abs(claim.gradient)
    limits = np.full(point.size, np.inf)  # the largest fault that each entry could still hide
    reached = [np.inf] * len(subject.parts)  # each variable's relative error, as a whole

    def lines() -> Iterator[tuple[Vector, float | None, int | None]]:
        """Each direction, the miss that is small enough, and the variable that it is aimed at."""
        yield natural * random_signs(rng, point.size), None, None
        if point.size > 1 and point.any():  # outwards, where a forgotten penalty adds up
            yield point * rng.uniform(0.5, 1, point.size), None, None
        roomy, count = np.maximum(natural, 1), 2 * point.size
        wanted = sizes.copy()
        for part in subject.parts:
            if part.stop - part.start > MANY:  # some are near 0 by chance, and not worth the time
                wanted[part] += 0.01 * largest(sizes[part])
        for _ in range(ROUNDS):  # small entries, without the large ones that hid them
            weak = limits > FINE * wanted
            if not 0 < weak.sum() < 0.9 * count:
                break
            count = weak.sum()
            direction = weak * roomy * random_signs(rng, point.size)
            shares = np.abs(wanted * direction)[weak]
            yield direction, FINE / 10 * shares.min() if shares.all() else None, None
        for n, part in enumerate(subject.parts):  # uphill, where the signal is strongest
            for scale in (natural, roomy):
                is_undecided = largest(limits[part]) > RESOLUTION * largest(sizes[part]) > 0
                if is_undecided and reached[n] > RESOLUTION:
                    direction = np.zeros(point.size)
                    direction[part] = np.copysign(scale[part], claim.gradient[part])
                    yield direction * rng.uniform(0.5, 1, point.size), None, n
            # Where noise leaves little room, each entry does best with a step of its own.
            (blurred,) = np.nonzero(limits[part] > RESOLUTION * largest(sizes[part]))
            if reached[n] <= RESOLUTION and len(blurred) <= ONE_BY_ONE:
                for entry in blurred + part.start:
                    yield only(roomy, entry), None, None

    results: list[Probed] = []
    jumps = 0.0
    for direction, goal, aim in lines():
        line = Line(claim, direction)
        slope = line.measure(goal)
        if slope.kind not in ("agrees", "wrong") and _is_cramped(claim, natural, slope):
            subject.step_size = "own"
            return _probe_claim(claim, rng)
        if slope.kind == "wrong":
            miss = abs(slope.miss) / largest(direction / natural)
            if jumps < miss < FINE * length(claim.gradient * natural):
                jumps = slope_of_jumps(claim, natural, miss, rng)
            if miss <= jumps:
                slope = Slope("agrees", slope.miss, 2 * abs(slope.miss))
        # In float32 the steps are so long that a later line may well meet a kink.
        is_decisive = slope.kind == "wrong" or (slope.kind == "kink" and not subject.is_rough)
        if is_decisive or (slope.kind != "agrees" and not results):
            return Probed(line, slope)
        results.append(Probed(line, slope))
        if slope.kind == "agrees":
            np.fmin(limits, slope.error / np.abs(direction), out=limits)
            if aim is not None:
                reached[aim] = min(reached[aim], slope.error / line.signal)

    probed = results[0]
    probed.jumps = jumps
    for n, part in enumerate(subject.parts):
        limit, size = largest(limits[part]), largest(sizes[part])
        if limit <= RESOLUTION * size:
            continue
        if reached[n] <= RESOLUTION and limit <= 100 * RESOLUTION * size:
            probed.blur = max(probed.blur, limit / size)
        elif reached[n] <= ROUGH * subject.is_rough + 4 * subject.rtol:
            probed.blur = max(probed.blur, limit / size)
            probed.accuracy = max(probed.accuracy, reached[n])
        elif not (limit <= NEGLIGIBLE and _is_zero(claim, part, natural, rng)):
            probed.untested.append(n)
            probed.hidden = max(probed.hidden, limit)
    line, error = probed.line, probed.slope.error
    if line.signal * ROUGH < error:
        probed.is_stationary = abs(line.gap(0)) > 1e3 * claim.noise / line.step(0)
    if line.signal > error and not probed.is_stationary:
        probed.error = abs(probed.slope.miss) / line.signal
    return probed


def _is_cramped(claim: Claim, natural: Vector, slope: Slope) -> bool:
    """Whether tiny entries stopped a line, as a probability of 1e-20 does under a logarithm."""
    sizes = np.abs(claim.point)
    is_tiny = (sizes > 0) & (sizes < 1e-6 * natural)
    if slope.kind == "kink":  # then only if steps of their own size would show
        is_tiny &= sizes * np.abs(claim.gradient) > 1e6 * claim.noise
    return claim.subject.step_size == "typical" and bool(is_tiny.any())


def _is_zero(claim: Claim, part: slice, natural: Vector, rng: np.random.Generator) -> bool:
    """Whether a gradient is 0 but for rounding: nothing beside the others, or just noise."""
    own = claim.gradient[part]
    if largest(own) <= 1e-9 * largest(claim.gradient):
        return True
    nudged = (claim.point + 1e-6 * natural * random_signs(rng, natural.size) for _ in range(8))
    return any(largest(claim.gradient_at(p)[part] - own) > largest(own) / 8 for p in nudged)


def _probe_non_finite(claim: Claim, direction: Vector) -> Probed:
    """NaN or inf is wrong if the function has finite slopes there, and else beyond testing."""
    line = Line(claim.of_zero(), np.where(np.isfinite(claim.gradient), 0, direction))
    line.measure()
    sides = line.sides()
    scale = max(abs(line.one_sided(0, side)) for side in (-1, 1))
    if not np.isfinite(scale / line.direction[line.direction != 0]).all():  # a true overflow
        scale = np.nan
    is_finite = all(side.error <= RESOLUTION * scale + line.noise / line.step(2) for side in sides)
    return Probed(Line(claim, line.direction), Slope("wrong" if is_finite else "undefined"))
