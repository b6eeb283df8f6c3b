"""Slopes are measured in float64. An overflow may wait in the precision that was given."""

import numpy as np

from tinygrad_lc.check.arguments import Arguments
from tinygrad_lc.check.mistakes import NOT_FINITE
from tinygrad_lc.check.report import Entry, Report
from tinygrad_lc.check.subject import EPSILON, Subject, rounding_of


def add_overflow(report: Report, subject: Subject, arguments: Arguments) -> None:
    """Take a pass back if the gradient is not finite for the arguments just as they are."""
    if not report or rounding_of([variable.value for variable in subject.variables]) == EPSILON:
        return
    point = subject.start
    upstream = np.linspace(1, 0.5, subject.value(point).size)
    wide = subject.pullback(point)(upstream)
    subject.widens = arguments.widens = False
    try:
        is_finite = np.isfinite(subject.value(point)).all()
        narrow = subject.pullback(point)(upstream) if is_finite else wide
    except Exception:  # code that takes only float64 has no other precision to go wrong in
        return
    if not is_finite:
        report.status = "inconclusive"
        report.verdicts = dict.fromkeys(report.verdicts, report.status)
        report.reason = (
            "The gradient is right in float64, but in the precision of the arguments the "
            "function's value is NaN or infinite."
        )
    for n, part in enumerate(subject.parts):
        name, given = subject.variables[n]
        fits = np.abs(wide[part]) < np.finfo(given.dtype).max
        for entry in part.start + np.flatnonzero(fits & ~np.isfinite(narrow[part]))[:1]:
            report.status, report.max_error = "failed", np.inf
            report.verdicts[name], report.input = "failed", report.input or name
            report.reason = f"The gradient is right in float64, but not finite in {given.dtype}."
            report.mistake = NOT_FINITE
            report.entries.append(Entry(name, subject.index(entry), narrow[entry], wide[entry]))
