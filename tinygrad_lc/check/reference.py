"""Compare a hand-written value and gradient with the engine's, for the same function."""

from typing import Any

import numpy as np

from tinygrad_lc.check.entries import Comparison
from tinygrad_lc.check.omissions import (
    Omission,
    stage_left_out_of_gradient,
    stage_left_out_of_value,
)
from tinygrad_lc.check.probes import claims, natural_sizes
from tinygrad_lc.check.report import Entry, Report, Status, told_apart
from tinygrad_lc.check.slopes import Claim
from tinygrad_lc.check.subject import (
    EPSILON,
    NoGradient,
    Subject,
    Traced,
    Vector,
    largest,
    random_signs,
)
from tinygrad_lc.places import location


def compare(subject: Subject, reference: Traced, rng: np.random.Generator) -> Report | None:
    """The report, or None if it is for finite differences to decide."""
    point = subject.start
    value, true_value = subject.value(point), reference.value(point)
    if value.shape != true_value.shape:
        raise ValueError(
            f"The reference must be the same function, but returns {true_value.size} numbers "
            f"where the function returns {value.size}."
        )
    if not (point.size and value.size and np.isfinite(true_value).all()):
        return None
    if not np.array_equal(value, subject.value(point), equal_nan=True):  # random
        return None

    report = _compare_gradients(subject, reference, true_value, rng)
    allowed = _rounding_of_values(subject, reference, value - true_value, true_value, rng)
    if not (np.abs(value - true_value) <= allowed).all():
        report = report if report is not None else Report("inconclusive")
        _add_wrong_value(report, subject, reference, allowed)
    return report


def _compare_gradients(
    subject: Subject, reference: Traced, value: Vector, rng: np.random.Generator
) -> Report | None:
    point, error = subject.start, 0.0
    verdicts: dict[str, Status] = {variable.name: "passed" for variable in subject.variables}
    for claim in claims(subject, point, value, rng):
        try:
            pullback = reference.pullback(point)
            expected, typical = pullback(claim.upstream), pullback(random_signs(rng, value.size))
        except NoGradient as broken:
            raise ValueError(f"The reference has no gradient. {broken}") from broken
        if not np.isfinite(expected).all():
            return None
        if wrong := _differences(claim, reference, rng):
            # On a kink two right gradients may differ, but then they agree on both sides of it.
            shift = 1e-6 * natural_sizes(subject, point) * random_signs(rng, point.size)
            sides = [claim.moved_to(point + side * shift) for side in (-1, 1)]
            beside = {d.name for side in sides if side for d in _differences(side, reference, rng)}
            for found in wrong:
                verdicts[found.name] = "failed" if found.name in beside else "inconclusive"
            wrong = [found for found in wrong if found.name in beside]
            return _failure(wrong[0], reference, verdicts) if wrong else None
        if largest(expected) <= 1e3 * reference.gradient_rounding * largest(typical):
            return None  # a gradient of 0 says little about the code that gave it
        error = max(error, largest(claim.gradient - expected) / largest(expected))
    return Report("passed", "It equals the reference's gradient.", error, verdicts=verdicts)


def _nudged(subject: Subject, reference: Traced, point: Vector, rng: np.random.Generator) -> Any:
    """Changing the last digits of the input changes the rounding errors, and nothing else."""
    nudge = 64 * max(subject.value_rounding, reference.value_rounding)
    return [point * (1 + nudge * random_signs(rng, point.size)) for _ in range(4)]


def _differences(claim: Claim, reference: Traced, rng: np.random.Generator) -> list[Comparison]:
    """The variables whose two gradients differ by more than their rounding."""
    subject, point = claim.subject, claim.point
    expected = reference.pullback(point)(claim.upstream)
    misses = claim.gradient - expected
    if (np.abs(misses) <= claim.slack).all():
        return []
    nudged = _nudged(subject, reference, point, rng)
    others = [claim.gradient_at(p) - reference.pullback(p)(claim.upstream) for p in nudged]
    noise = np.nan_to_num(np.sort(np.abs(np.subtract(others, misses)), axis=0)[-2])
    rounding = max(subject.gradient_rounding, reference.gradient_rounding)
    compared = []
    for n, part in enumerate(subject.parts):
        allowed = 8 * largest(noise[part]) + (16 * rounding + subject.rtol) * largest(
            expected[part]
        )
        entries = np.arange(part.start, part.stop)
        compared.append(Comparison(claim, n, entries, expected[part], claim.slack[part] + allowed))
    return [found for found in compared if found.wrong.any()]


def _rounding_of_values(
    subject: Subject, reference: Traced, misses: Vector, value: Vector, rng: np.random.Generator
) -> float:
    rounding = max(subject.value_rounding, subject.gradient_rounding, reference.value_rounding)
    allowed = (1e3 * EPSILON + 16 * rounding + subject.rtol) * largest(value)
    if largest(misses) > allowed:  # a small value may be what is left of large terms
        for point in _nudged(subject, reference, subject.start, rng):
            ours, theirs = subject.value_if_defined(point), reference.value_if_defined(point)
            if ours is not None and theirs is not None:
                allowed += 4 * largest(ours - theirs - misses)
    return allowed


def _failure(found: Comparison, reference: Traced, verdicts: dict[str, Status]) -> Report:
    report = Report(
        "failed",
        "It differs from the reference's gradient.",
        found.relative_error,
        verdicts=verdicts,
        input=found.name,
        entries=found.worst(),
        mistake=found.mistake(),
        notes=found.notes(),
    )
    if omitted := stage_left_out_of_gradient(found, reference):
        _name(report, omitted, "gradient")
    return report


def _add_wrong_value(report: Report, subject: Subject, reference: Traced, allowed: float) -> None:
    value, true_value = subject.value(subject.start), reference.value(subject.start)
    n = int(np.argmax(np.nan_to_num(np.abs(value - true_value), nan=np.inf)))
    ours, theirs = float(value[n]), float(true_value[n])
    numbers = " against ".join(told_apart(ours, theirs))
    if report.status == "failed":
        report.reason += f" So does the value: {numbers}."
    else:
        report.reason = f"The value differs from the reference's: {numbers}." + (
            " The gradient equals the reference's, so leave it as it is." if report else ""
        )
        outputs = subject.outputs(subject.arrays(subject.start))
        shape = outputs[0].shape if len(outputs) == 1 else value.shape
        report.entries = [Entry("value", tuple(map(int, np.unravel_index(n, shape))), ours, theirs)]
        report.verdicts = report.verdicts or {v.name: "inconclusive" for v in subject.variables}
        report.status = "failed"
        report.max_error = abs(ours - theirs) / max(largest(value), largest(true_value))
    allowed += 1e-6 * largest(value - true_value)
    if not report.call_location and (omitted := stage_left_out_of_value(value, allowed, reference)):
        _name(report, omitted, "value")


def _name(report: Report, omitted: Omission, of: str) -> None:
    report.stage, node, how = omitted
    report.call_location = location(node.call_site)
    what = f"the stage {report.stage!r}" if report.stage else f"the {node.op.name} above"
    report.mistake = (
        f"{what} is left out of the {of}. {how}, the reference gives just this {of}."
        + (f" The gradient's difference looks like {report.mistake}" if report.mistake else "")
    )
