"""Passed, failed or inconclusive: judge the point itself, and its surroundings where need be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinygrad_lc.check.entries import entry_along
from tinygrad_lc.check.kinks import Objection, find_objection
from tinygrad_lc.check.probes import RESOLUTION, Probed, natural_sizes, probe
from tinygrad_lc.check.report import Entry, Status
from tinygrad_lc.check.subject import (
    EPSILON,
    NoGradient,
    Subject,
    Vector,
    describe,
    largest,
    length,
    random_signs,
)

PAIRS = 4  # of opposite points around a kink, at most
FLAT = 1e-12  # a slope known to be below this counts as none
DISTANCES = (1e-4, 1e-2, 0.3, 1e-7)  # relative; the last is for a domain with little room


@dataclass
class Verdict:
    status: Status
    reason: str = ""
    error: float = np.nan
    probed: Probed | None = None  # the evidence: at the point, or for a failure wherever it was
    objection: Objection | None = None
    entries: Sequence[Entry] = ()  # the evidence of a failure that no line showed
    is_irregular: bool = False  # the function has no derivative at the point


def judge(subject: Subject, rng: np.random.Generator, is_derivative: bool = False) -> Verdict:
    """`is_derivative` says that the function is itself a gradient, and so jumps at every kink."""
    if not subject.start.size:
        return _inconclusive(
            "There is nothing to check: no argument is a floating-point array with entries. "
            "Convert integers to floats or name them in argnums=, pass a model as an argument, and "
            "pass by position whatever is to be checked."
        )
    value = subject.value(subject.start)
    if not value.size:
        return _inconclusive("There is nothing to check: the function returned no floats.")
    if not np.isfinite(subject.start).all():
        entry = subject.label(int(np.argmin(np.isfinite(subject.start))))
        return _inconclusive(
            f"{entry} is NaN or infinite, so no step can be taken from it. Use finite inputs, or "
            "leave that argument out with argnums=."
        )
    if not np.isfinite(value).all():
        return _inconclusive(
            "The function's value is NaN or infinite here, so it has no slope to measure. Check "
            "at a point inside its domain."
        )
    if _is_random(subject, value, tries=1):
        return _inconclusive(RANDOM)
    try:
        verdict = _unsteady_gradient(subject, value)
        verdict = verdict or _judge_point(subject, value, rng, is_derivative)
        if subject.is_by_hand and verdict.status == "passed":
            verdict = _unless_constant(verdict, rng)
    except NoGradient as error:
        shift = DISTANCES[0] * natural_sizes(subject, subject.start)
        if not list(_neighbours(subject, shift)) and subject.refusal:  # such as labels in floats
            return _inconclusive(_refused(subject.refusal))
        return Verdict("failed", str(error), np.inf)
    if _is_random(subject, value, tries=1 if verdict.status == "passed" else 16):
        return _inconclusive(RANDOM)
    return verdict


RANDOM = (
    "The function gave different values for the same input, so it is random or keeps state. Fix "
    "its random numbers inside it, as with tg.seed(0) or np.random.seed(0), or use model.eval()."
)


def _is_random(subject: Subject, value: Vector, tries: int) -> bool:
    allowed = 100 * subject.value_rounding * largest(value)  # threads may sum in another order
    again = (subject.value(subject.start) for _ in range(tries))
    return any(v.shape != value.shape or not largest(v - value) <= allowed for v in again)


def _unsteady_gradient(subject: Subject, value: Vector) -> Verdict | None:
    """A hand-written gradient that adds into a global array is right the first time only."""
    if subject.takes_upstream:  # then the probes call it twice anyway
        return None
    upstream = np.ones(value.size)
    first, second = (subject.pullback(subject.start)(upstream) for _ in range(2))
    change = largest(first - second)
    if not change > 1e3 * subject.gradient_rounding * largest(first):
        return None
    reason = (
        "The gradient differs between two calls with the same input, though the value does not. "
        "Does it add to what an earlier call left, or draw random numbers?"
    )
    n = int(np.argmax(np.abs(first - second)))
    entry = Entry(subject.variables[subject.owner(n)].name, subject.index(n), second[n], first[n])
    return Verdict("failed", reason, change / max(largest(first), largest(second)), entries=[entry])


def _unless_constant(verdict: Verdict, rng: np.random.Generator) -> Verdict:
    """A function that never changes agrees with a gradient of 0, whatever its author meant."""
    assert verdict.probed
    line = verdict.probed.line
    claim, subject = line.claim, line.claim.subject
    if line.signal > 100 * verdict.probed.slope.error:
        return verdict
    start, signs = subject.start, random_signs(rng, subject.start.size)
    shift = np.maximum(natural_sizes(subject, start), 1) * signs
    points = [start + 0.01 * shift, start + 0.3 * shift, 0.3 * start, -start, signs, -5 * signs]
    for point in points:
        value = subject.value_if_defined(point)
        if value is None or value.shape != claim.value.shape:
            continue
        noise = line.noise + subject.value_rounding * length(claim.upstream * value)
        if abs(claim.upstream @ (value - claim.value)) > 30 * noise:
            there = None if point is points[0] else probe(subject, point, value, rng)
            if there and there.slope.kind == "wrong":
                return _failed(there, "The function is flat here, so it was checked elsewhere.")
            return verdict
    if claim.value.size > 1 and not subject.takes_upstream:
        return _inconclusive(
            "grad= checks the sum of the results, which was constant at every probe, so a "
            "gradient of 0 shows nothing. Check the whole derivative with vjp= or jacobian=."
        )
    return _inconclusive(
        "The function was constant at every probe, so a gradient of 0 shows nothing. Is it still "
        "a stub, or does it ignore its argument?"
    )


def _judge_point(
    subject: Subject, value: Vector, rng: np.random.Generator, is_derivative: bool
) -> Verdict:
    here = probe(subject, subject.start, value, rng)
    kind, claim = here.slope.kind, here.line.claim
    if kind == "wrong":
        return _failed(here)
    if here.passed and not here.is_stationary:
        return Verdict("passed", _limits(here), here.error, here)
    if not np.isfinite(claim.gradient).all():
        reason = "The gradient is NaN or infinite, and the function has no finite slope here "
        return Verdict("inconclusive", reason + "either. Check further inside its domain.",
                       is_irregular=True)  # fmt: skip

    around = _probe_inwards(subject, rng) if here.untested and here.hidden < FLAT else None
    around = around or _probe_around(subject, rng, is_smooth=kind == "agrees")
    if not around and kind == "kink":  # steps as tiny as the entries may never leave it
        subject.step_size = "at least 1"
        around = _probe_around(subject, rng, is_smooth=False)
    if around and around.slope.kind == "wrong":
        where = "at another point" if kind == "agrees" else "close by"
        return _failed(around, f"{_WHY_MOVED[kind]}, so it was checked {where}, where it is wrong.")
    if kind == "agrees":
        is_nothing = max(largest(value), largest(claim.gradient)) <= 16 * EPSILON  # but rounding
        if around or here.passed or (is_nothing and largest(value) <= 10 * here.line.noise):
            reason = f"{_WHY_MOVED[kind]}, so it was also checked elsewhere." if around else ""
            return Verdict("passed", reason, (around or here).error, here)
        return _inconclusive(_drowned(here))

    verdict = Verdict("inconclusive", probed=here, is_irregular=True)
    if not around:
        verdict.reason = f"{_WHY_MOVED[kind]}, and no point close by could be measured either."
        if subject.refusal:
            verdict.reason += " " + _refused(subject.refusal)
    elif kind == "jump" and not is_derivative:
        verdict.reason = (
            "The function jumps at this point, so it has no derivative here. The gradient is "
            "right close by. Move the input off the jump."
        )
    elif kind != "jump" and (objection := find_objection(claim, rng)):
        verdict.objection, verdict.reason = objection, _explained(objection)
        if objection.is_certain:
            slopes = np.array([objection.left, objection.right])
            misses = np.abs(slopes - objection.line.claimed)
            verdict.status, miss = "failed", misses.min()
            verdict.entries = [entry_along(objection.line, slopes[misses.argmin()])]
            verdict.error = miss / max(largest(slopes), abs(objection.line.claimed))
    else:
        verdict.status, verdict.error = "passed", around.error
        verdict.reason = f"{_WHY_MOVED[kind]}, so it was also checked close by."
        verdict.reason = f"{verdict.reason} {_limits(around)}".strip()
    return verdict


_WHY_MOVED = {
    "agrees": "The gradient is too near 0 here to tell much",
    "kink": "The input is on a kink",
    "jump": "The input is on a jump",
    "undefined": "The input is at the edge of the function's domain",
}


def _probe_around(subject: Subject, rng: np.random.Generator, is_smooth: bool) -> Probed | None:
    """Test both sides of the point, as near as gives an answer. None if nowhere does."""
    sizes = natural_sizes(subject, subject.start)
    if is_smooth:
        sizes = np.maximum(sizes, 1)
    for distance in DISTANCES[1:3] if is_smooth else DISTANCES:
        results = []
        pairs = 1 if is_smooth else min((sizes.size + 1) // 2, PAIRS)  # a tie has many sides
        shifts = [distance * sizes * random_signs(rng, sizes.size) for _ in range(pairs)]
        for point, value in (found for shift in shifts for found in _neighbours(subject, shift)):
            results.append(probe(subject, point, value, rng))
            if results[-1].slope.kind == "wrong":
                return results[-1]
        passed = [result for result in results if result.passed]
        if len(passed) > len(results) * 0.7:
            return max(passed, key=lambda result: result.error)
    return None


def _probe_inwards(subject: Subject, rng: np.random.Generator) -> Probed | None:
    """A function that is saturated here, as tanh is at 30, can be measured nearer to 0."""
    for factor in (0.3, 0.03, 1 / (1 + largest(subject.start))):
        point = subject.start * factor
        if (value := subject.value_if_defined(point)) is not None:
            probed = probe(subject, point, value, rng)
            if probed.passed or probed.slope.kind == "wrong":
                return probed
    return None


def _neighbours(subject: Subject, shift: Vector) -> Iterator[tuple[Vector, Vector]]:
    """Two opposite points. At the edge of the domain, whichever points are inside it."""
    start, size = subject.start, np.abs(shift)
    inwards = np.where(start > 0, -size, size)  # as from both ends of [0, 1] or [-1, 1]
    for shifts in ([shift, -shift], [size, -size], [inwards, -inwards]):
        points = [(start + s, subject.value_if_defined(start + s)) for s in shifts]
        if inside := [(point, value) for point, value in points if value is not None]:
            yield from inside
            return


def _inconclusive(reason: str) -> Verdict:
    return Verdict("inconclusive", reason)


def _failed(probed: Probed, reason: str = "") -> Verdict:
    line, miss = probed.line, probed.slope.miss
    if not np.isfinite(line.claim.gradient).all():
        reason = "The gradient is NaN or infinite, but the function's slopes are finite."
        return Verdict("failed", reason, np.inf, probed)
    return Verdict("failed", reason, abs(miss) / max(line.signal, abs(line.claimed + miss)), probed)


def _refused(error: Exception) -> str:
    return (
        f"A step away, the function raised {describe(error)}\nIf an argument holds labels or must "
        "not vary, leave it out with argnums=."
    )


def _limits(probed: Probed) -> str:
    """What a pass does not rule out."""
    limits = []
    if probed.jumps:
        limits.append("The function has small jumps, as a solver does, which explain the error.")
    if probed.accuracy > RESOLUTION:
        limits.append(f"The accuracy that could be reached is {probed.accuracy:.2%}.")
    if probed.blur:
        share = f"{probed.blur:.2%} of the gradient" if probed.blur < 1 else "any size"
        limits.append(f"Noise could hide an error of {share} in a single entry.")
    return " ".join(limits)


def _drowned(probed: Probed) -> str:
    claim, n = probed.line.claim, probed.untested[0]
    subject = claim.subject
    return (
        f"Noise hides the slope for {subject.variables[n].name}: the gradient is at most "
        f"{largest(claim.gradient[subject.parts[n]]):.2g}, while the function's value, of size "
        f"{largest(claim.value):.2g}, is uncertain by {probed.line.noise:.2g}. An error of 0.1% "
        "would not show. Take out any large constant, compute in float64, or check where the "
        "function is steeper."
    )


def _explained(objection: Objection) -> str:
    line = objection.line
    (moving,) = np.nonzero(line.direction)
    labels = ", ".join(map(line.claim.subject.label, moving[:4])) + ", ..." * (len(moving) > 4)
    unit = largest(line.direction)
    left, right, claimed = (s / unit for s in (objection.left, objection.right, line.claimed))
    along = f"Along {labels}" + " together" * (len(moving) > 1)
    if not (line.claim.upstream == 1).all():
        along += ", for a weighted sum of the results,"
    if not objection.is_certain:
        return (
            f"{along} the gradient is {claimed:.6g}, which no slope confirms: on one side or "
            "both the function is undefined or infinitely steep. It is right close by."
        )
    if objection.is_smooth:
        return (
            f"The gradient is right close by, but is no subgradient at this very point. {along} "
            f"both one-sided slopes are {right:.6g}, but the gradient gives {claimed:.6g}."
        ) + " Does each tied entry get the whole gradient, or none of it?" * (len(moving) > 1)
    return (
        f"The input is on a kink, and the gradient there is no subgradient. {along} the slope is "
        f"{left:.6g} on the left and {right:.6g} on the right, and {claimed:.6g} is not between."
    )
