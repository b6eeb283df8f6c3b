"""What a check found."""

from dataclasses import dataclass


@dataclass
class Report:
    status: str
    reason: str = ""
    max_error: float = 0.0
    op: str | None = None
    argument: str | None = None


class GradientError(AssertionError):
    """A check that did not pass."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
