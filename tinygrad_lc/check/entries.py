"""From a line along which a gradient is wrong, to the entries that are wrong."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_lc.check.mistakes import Context, likely_mistake
from tinygrad_lc.check.probes import Probed, natural_sizes
from tinygrad_lc.check.report import Entry
from tinygrad_lc.check.slopes import SAFETY, Claim, Line
from tinygrad_lc.check.subject import Subject, Vector, largest, only

EVERY_ENTRY = 100  # a larger variable is sampled
SAMPLE = 8  # each of the largest values, of the largest gradients, and at random
SHOWN = 5  # rows in the report's table


@dataclass
class Comparison:
    """Some entries of one variable's gradient, beside what they should be."""

    claim: Claim
    variable: int
    entries: np.ndarray  # positions in the flat vector
    expected: Vector
    errors: Vector  # how far off `expected` may be

    @property
    def claimed(self) -> Vector:
        return self.claim.gradient[self.entries]

    @property
    def wrong(self) -> np.ndarray:
        return ~(np.abs(self.claimed - self.expected) <= self.errors)

    @property
    def name(self) -> str:
        return self.claim.subject.variables[self.variable].name

    @property
    def relative_error(self) -> float:
        scale = max(largest(self.claimed), largest(self.expected))
        return (
            largest((self.claimed - self.expected)[self.wrong]) / scale
            if scale < np.inf
            else np.inf
        )

    def mistake(self) -> str | None:
        claim, subject = self.claim, self.claim.subject
        part, shape = subject.parts[self.variable], subject.variables[self.variable].value.shape
        expected, errors = np.full((2, claim.point.size), np.nan)
        expected[self.entries], errors[self.entries] = self.expected, self.errors
        claimed, expected, errors, value = (
            vector[part].reshape(shape)
            for vector in (claim.gradient, expected, errors, claim.point)
        )
        context = Context(self.name, value, subject.context, errors=errors)
        if subject.takes_upstream:
            doubled = claim.pullback(2 * claim.upstream)[part].reshape(shape)
            context = context._replace(upstream=claim.upstream, doubled=doubled)
        return likely_mistake(claimed, expected, context)

    def notes(self) -> list[str]:
        """What to know when reading the entries."""
        upstream, notes = self.claim.upstream, []
        if (upstream != 1).any():
            which = f"an upstream gradient of {upstream[0]:.4g}"
            which = which if upstream.size == 1 else "a random upstream gradient"
            notes.append(f"The table is for {which}.")
        elif upstream.size > 1:
            notes.append("The table is for the sum of the results.")
        if not (self.expected.any() or self.claim.subject.takes_upstream):
            notes.append(
                "grad= is the gradient of that sum. For any other, use vjp= or jacobian=."
                if upstream.size > 1
                else f"The function is given a copy of {self.name}, so it must use its argument "
                "and not the caller's array."
            )
        return notes

    def worst(self) -> list[Entry]:
        misses = np.nan_to_num(np.abs(self.claimed - self.expected), nan=np.inf)
        (wrong,) = np.nonzero(self.wrong)
        index, claimed = self.claim.subject.index, self.claimed
        return [
            Entry(self.name, index(self.entries[n]), float(claimed[n]), float(self.expected[n]))
            for n in wrong[np.argsort(-misses[wrong], kind="stable")][:SHOWN]
        ]


def compare_entries(probed: Probed, rng: np.random.Generator) -> Comparison:
    """Measure single entries with the steps that served for the whole line."""
    line, rungs = probed.line, probed.slope.rungs or range(3, 5)
    claim, subject = line.claim, line.claim.subject
    is_finite = np.isfinite(claim.gradient)
    base = claim if is_finite.all() else claim.of_zero()
    culprit = _bisected(line, rungs) if is_finite.all() else int(np.argmin(is_finite))
    variable = subject.owner(culprit)
    part = subject.parts[variable]
    entries = np.arange(part.start, part.stop)
    if len(entries) > EVERY_ENTRY:
        largest = [np.argsort(-np.abs(v[part]))[:SAMPLE] for v in (claim.point, claim.gradient)]
        sample = np.concatenate([*largest, rng.choice(len(entries), SAMPLE)])
        others = _other_culprits(probed, culprit, part) if is_finite.all() else []
        entries = np.union1d([*entries[sample], *others], _cross(entries, culprit, subject))

    sizes = np.where(line.direction, np.abs(line.direction), natural_sizes(subject, claim.point))
    expected, errors = np.zeros((2, len(entries)))
    for n, entry in enumerate(entries):
        single = Line(base, only(sizes, entry))
        miss, finer = single.miss(rungs), single.miss(range(rungs.start + 1, rungs.stop + 1))
        error = SAFETY * (abs(miss - finer) + line.noise / line.step(rungs[-1])) + single.slack
        expected[n], errors[n] = (single.claimed + miss) / sizes[entry], error / sizes[entry]
    known = np.isfinite(expected) & np.isfinite(errors)
    is_zero = np.abs(expected) <= errors
    errors[is_zero] += np.abs(expected[is_zero])
    expected[is_zero] = 0
    return Comparison(claim, variable, entries[known], expected[known], errors[known])


def entry_along(line: Line, slope: float) -> Entry:
    """A line's slope as a row of the table, for a fault that no single entry shows."""
    subject, (moving,) = line.claim.subject, np.nonzero(line.direction)
    name = subject.variables[subject.owner(moving[0])].name
    unit = line.direction[moving[0]] if len(moving) == 1 else largest(line.direction)
    values = float(line.claimed / unit), float(slope / unit)
    if len(moving) == 1:
        return Entry(name, subject.index(moving[0]), *values)
    return Entry(f"{len(moving)} entries together", (), *values)


def _cross(entries: np.ndarray, culprit: int, subject: Subject) -> np.ndarray:
    """An entry and some in line with it, which show an error that is constant along an axis."""
    index = subject.index(culprit)
    grid: Any = entries.reshape(subject.variables[subject.owner(culprit)].value.shape)
    rows = [grid[(*index[:n], slice(SAMPLE // 2), *index[n + 1 :])] for n in range(grid.ndim)]
    return np.concatenate([[culprit], *rows])


def _other_culprits(probed: Probed, first: int, part: slice) -> list[int]:
    """A few more wrong entries of the same variable, which a random sample would miss."""
    slope, found = probed.slope, [first]
    direction = only(probed.line.direction, part)
    while len(found) < SHOWN:
        direction[found] = 0
        rest = Line(probed.line.claim, direction.copy())
        if not abs(rest.miss(slope.rungs)) > 2 * slope.error:
            break
        found.append(_bisected(rest, slope.rungs))
    return found


def _bisected(line: Line, rungs: range) -> int:
    """Halve the line's entries again and again, keeping the half with more of the miss."""
    (entries,) = np.nonzero(line.direction)
    miss = line.miss(rungs)
    while len(entries) > 1:
        first, second = np.array_split(entries, 2)
        share = Line(line.claim, only(line.direction, first)).miss(rungs)
        entries, miss = (first, share) if abs(share) > abs(miss - share) else (second, miss - share)
    return int(entries[0])
