"""What a check found, as data and as text."""

import dataclasses
import math
import textwrap
from typing import Any, Literal

from tinygrad_lc._text import printable

Status = Literal["passed", "failed", "inconclusive"]
_VERDICT_LABELS = {"failed": "wrong for", "passed": "right for", "inconclusive": "unsure of"}


@dataclasses.dataclass(frozen=True)
class Entry:
    """One entry of a gradient, as it was claimed and as it should be."""

    name: str
    index: tuple[int, ...]
    claimed: float
    expected: float


@dataclasses.dataclass(repr=False)
class Report:
    """The result of `gradcheck` or `check_layer`. It is true only if the check passed."""

    status: Status
    reason: str = ""
    max_error: float = math.nan  # relative to the size of the gradient
    order: int = 1  # of the derivative that failed, or the highest that passed
    checked: list[str] = dataclasses.field(default_factory=list)
    verdicts: dict[str, Status] = dataclasses.field(default_factory=dict)  # for each of those
    input: str | None = None  # the one whose gradient is wrong
    op: str | None = None
    argument: str | None = None
    stage: str | None = None
    rule_location: str | None = None
    call_location: str | None = None
    mistake: str | None = None
    entries: list[Entry] = dataclasses.field(default_factory=list)  # the worst first
    notes: list[str] = dataclasses.field(default_factory=list)

    def __bool__(self) -> bool:
        return self.status == "passed"

    def to_dict(self) -> dict[str, Any]:
        """Plain data that is valid JSON: numbers that are not finite become None."""
        entries = [
            {"name": e.name, "index": list(e.index)}
            | {"claimed": _finite(e.claimed), "expected": _finite(e.expected)}
            for e in self.entries
        ]
        return dataclasses.asdict(self) | {"max_error": _finite(self.max_error), "entries": entries}

    def __repr__(self) -> str:
        facts = {
            "rule": self.rule_location,
            "called at": self.call_location,
            "stage": self.stage,
        }
        if len(self.verdicts) > 1 and not self:
            for status, label in _VERDICT_LABELS.items():
                facts[label] = _listed([n for n in self.verdicts if self.verdicts[n] == status])
        blocks = [
            "\n".join([self._headline(), *_wrapped(self.reason)]),
            "\n".join(f"  {label:10} {fact}" for label, fact in facts.items() if fact),
            "\n".join(self._table()),
            "\n".join(_wrapped(self.mistake and f"Likely mistake: {self.mistake}")),
            "\n".join(line for note in self._notes() for line in _wrapped(note)),
        ]
        text = "\n\n".join(filter(None, blocks))
        return "\n".join(map(printable, text.split("\n")))

    def _headline(self) -> str:
        start = "Gradient check" + (f" of order {self.order}" if self.order > 1 else "")
        if self.status == "inconclusive":
            return f"{start} inconclusive."
        error = f" (relative error {self.max_error:.2g})" if math.isfinite(self.max_error) else ""
        if self.status == "passed":
            return f"{start} passed for {_listed(self.checked)}{error}."
        if self.op:
            return f"{start} failed: the rule of {self.op} for {self.argument!r} is wrong{error}."
        return f"{start} failed{f' for {self.input}' if self.input else ''}{error}."

    def _notes(self) -> list[str]:
        if self.status != "failed" or not self.max_error < 0.01:
            return self.notes
        rtol = 10.0 ** math.ceil(math.log10(3 * self.max_error or 1e-16))
        return [
            *self.notes,
            f"If an error of this size is expected, as from a solver, allow it with rtol={rtol:g}.",
        ]

    def _table(self) -> list[str]:
        if not self.entries:
            return []
        rows = [("entry", "claimed", "expected", "difference")]
        for name, index, claimed, expected in map(dataclasses.astuple, self.entries):
            label = f"{name}{list(index)}" if index else name
            rows.append((label, *told_apart(claimed, expected), f"{claimed - expected:.2g}"))
        width = max(len(row[0]) for row in rows)
        wide = max(15, *(len(text) + 1 for row in rows for text in row[1:3]))
        return [f"  {label:{width}} {a:>{wide}} {b:>{wide}} {c:>11}" for label, a, b, c in rows]


def _listed(names: list[str]) -> str:
    return ", ".join(names[:6]) + f" and {len(names) - 6} more" * (len(names) > 6)


def told_apart(a: float, b: float) -> tuple[str, str]:
    """Two numbers to 7 digits, or to as many more as it takes to see them differ."""
    digits = next((n for n in range(6, 16) if f"{a:.{n}g}" != f"{b:.{n}g}"), 16) + 1
    return f"{a:.{digits}g}", f"{b:.{digits}g}"


def _finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def _wrapped(text: str | None) -> list[str]:
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return [
        line for part in (text or "").split("\n") for line in textwrap.wrap(part, 92, **options)
    ]


class GradientError(AssertionError):
    """A check that did not pass. `.report` says why."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
