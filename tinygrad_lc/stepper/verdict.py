"""The answer to `trace.why`, as data and as text."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinygrad_lc.stepper.excerpts import number
from tinygrad_lc.stepper.steps import Step
from tinygrad_lc.stepper.text import WIDTH, as_text, counted

MAX_LISTED = 8
MAX_ROUTE = 10  # names on one path


@dataclass
class Obstacle:
    """The op at which a share of a gradient became 0."""

    step: Step
    is_cancellation: bool  # otherwise the op's slope is 0 there
    zero_input: str | None = None  # in a product, the entries that are that slope: "h[:, 3]"
    source: Step | None = None  # the step that made them

    def __str__(self) -> str:
        if not self.zero_input:
            verb = "cancels out at" if self.is_cancellation else "blocked by"
            return f"{verb} {self.step.op}{_whereabouts(self.step)}"
        source = f" from {self.source.op}{_whereabouts(self.source)}" if self.source else ""
        return f"multiplied by {self.zero_input}, which is 0{source}"


def _whereabouts(step: Step) -> str:
    stage = f' in stage "{step.section[-1]}"' if step.section else ""
    return f"{stage} (step {step.index + 1})"


class Factor(NamedTuple):
    step: Step
    slope: float


@dataclass
class Path:
    """A route from the entry towards the result. One that stops short stands for all ways on."""

    names: tuple[str, ...]
    amount: float
    obstacle: Obstacle | None
    factors: list[Factor]  # of its first ops: past those, it spreads over several entries

    def describe_factors(self) -> list[str]:
        """Their product is the amount."""
        slopes = [factor.slope for factor in self.factors]
        words = [f"{number(slope)} ({step.op})" for step, slope in self.factors]
        if len(words) > MAX_ROUTE:
            middle = slice(MAX_ROUTE - 3, -2)
            words[middle] = [f"{number(math.prod(slopes[middle]))} ({len(slopes[middle]):,} more)"]
        rest = self.amount / product if (product := math.prod(slopes)) else 1
        if words and not math.isclose(rest, 1, rel_tol=1e-5):
            words.append(f"{number(rest)} (from {self.names[len(slopes)]} on)")
        return words


@dataclass
class Drift:
    """How a gradient that was `start` at the result became tiny, or huge."""

    class Cause(NamedTuple):
        """All the calls of one op along the route, and the one that did the most."""

        step: Step
        factor: float
        calls: int
        step_factor: float

    start: float
    causes: list[Cause]  # the greatest first


@dataclass
class Breakdown:
    """The shares of the rows, or along another axis, of the arrays that the entry fans out into."""

    names: list[str]
    axis: int
    ndim: int
    amounts: np.ndarray
    factors: dict[int, tuple[float, float]]  # upstream and slope, for the rows that are listed
    obstacles: dict[int, Obstacle]

    def listed(self) -> list[int]:
        """All the rows or, if there are many, the largest and a few of the zeros."""
        if len(self.amounts) <= MAX_LISTED + 2:
            return list(range(len(self.amounts)))
        sizes = np.nan_to_num(np.abs(self.amounts), nan=np.inf)
        largest = np.argsort(-sizes, kind="stable")[: min(MAX_LISTED, np.count_nonzero(sizes))]
        return [*largest.tolist(), *np.flatnonzero(sizes == 0)[:2].tolist()]


@dataclass(repr=False)
class Why:
    """Where one entry of a gradient came from. The amounts of its `paths` add up to it."""

    entry: str
    result: str
    gradient: float
    obstacle: Obstacle | None  # only if the gradient is 0
    paths: list[Path]
    breakdowns: list[Breakdown]
    drift: Drift | None  # only if the gradient is tiny or huge
    notes: list[str]

    @property
    def samples(self) -> np.ndarray | None:
        """Each sample's share, taking samples to lie along the first axis."""
        return next((found.amounts for found in self.breakdowns if found.axis == 0), None)

    @property
    def blocked_by(self) -> str | None:
        """The op whose slope of 0 made the gradient 0."""
        is_blocked = self.obstacle and not self.obstacle.is_cancellation
        return self.obstacle.step.op if self.obstacle and is_blocked else None

    def __repr__(self) -> str:
        lines = [f"The gradient of {self.result} for {self.entry} is {number(self.gradient)}."]
        if self.obstacle and self.obstacle.is_cancellation:
            lines.append(f"Nothing blocks it: it {self.obstacle}.")
        elif self.obstacle and self.obstacle.zero_input:
            lines.append(f"It is {self.obstacle}.")
        elif self.obstacle:
            lines.append(f"It is {self.obstacle}, whose slope there is 0.")
        if self.drift:
            lines += ["", *self._describe_drift(self.drift)]
        for breakdown in self.breakdowns[:MAX_LISTED]:
            lines += ["", *self._describe_breakdown(breakdown)]
        lines += ["", "By path:", *self._describe_paths()]
        if self.notes:
            lines += ["", *self.notes[:MAX_LISTED]]
        return as_text(lines)

    def _describe_drift(self, drift: Drift) -> list[str]:
        table: list[tuple[str, float | None, str]] = []
        for step, factor, calls, step_factor in drift.causes[:MAX_LISTED]:
            most = f"in {calls:,} calls; the most is {number(step_factor)}" if calls > 1 else ""
            table.append((f"{step.op} times", factor, f"{most}{_whereabouts(step)}".strip()))
        verb = "shrank" if abs(self.gradient) < drift.start else "grew"
        heading = (
            f"It {verb} on its way back from {self.result}, where it was {number(drift.start)}"
        )
        return [f"{heading}:", *_aligned(table)] if table else [f"{heading}."]

    def _describe_breakdown(self, found: Breakdown) -> list[str]:
        unit = {0: "row", 1: "column"}.get(found.axis, f"axis-{found.axis} slice")
        unit = "entry" if found.ndim == 1 else unit
        others = f" and {len(found.names) - 1:,} more" if len(found.names) > 1 else ""
        hint = " (by sample, if each row is one)" if unit == "row" else ""
        table: list[tuple[str, float | None, str]] = []
        listed = found.listed()
        for row in listed:
            remarks = []
            if row in found.factors:
                upstream, slope = map(number, found.factors[row])
                remarks.append(f"= upstream {upstream} * slope {slope}")
            if row in found.obstacles:
                remarks.append(str(found.obstacles[row]))
            table.append((f"{unit} {row}", found.amounts[row], ", ".join(remarks)))
        if (rest := np.delete(found.amounts, listed)).size:
            zeros = np.count_nonzero(rest == 0)
            table.append(
                (f"{rest.size:,} more", rest.sum(), f"{zeros:,} of them 0" if zeros else "")
            )
        elsewhere = self.gradient - found.amounts.sum()
        if abs(elsewhere) > 1e-3 * np.abs(found.amounts).sum():
            table.append(("other paths", elsewhere, ""))
        return [f"By {unit} of {found.names[0]}{others}{hint}:", *_aligned(table)]

    def _describe_paths(self) -> list[str]:
        table: list[tuple[str, float | None, str]] = []
        for path in self.paths[:MAX_LISTED]:
            names = list(path.names)
            if len(names) > MAX_ROUTE:
                names[MAX_ROUTE - 3 : -2] = [f"({len(names) - MAX_ROUTE + 1:,} more)"]
            if path.names[-1] != self.result:
                names.append("...")
            route = _chained(names, "->")
            if len(words := path.describe_factors()) > 1:
                route += _chained([f"  = {words[0]}", *words[1:]], "*")
            table += [("", None if n else path.amount, line) for n, line in enumerate(route)]
            if path.obstacle:
                table.append(("", None, f"  {path.obstacle}"))
        if rest := self.paths[MAX_LISTED:]:
            table.append(("", sum(path.amount for path in rest), counted(len(rest), "more path")))
        return _aligned(table)


def _chained(words: list[str], sign: str) -> list[str]:
    lines = words[:1]
    for word in words[1:]:
        if len(lines[-1]) + len(word) > WIDTH - 18:
            lines.append(" ")
        lines[-1] += f" {sign} {word}"
    return lines


def _aligned(table: list[tuple[str, float | None, str]]) -> list[str]:
    cells = [(label, "" if x is None else number(x), remark) for label, x, remark in table]
    labels, amounts = (max(len(row[column]) for row in cells) for column in (0, 1))
    gap = "  " if labels else ""
    return [f"  {label:<{labels}}{gap}{x:>{amounts}}  {remark}" for label, x, remark in cells]
