"""The answer to `trace.compare`, as data, as text and for a notebook."""

import html
import textwrap
from dataclasses import dataclass

from tinygrad_lc._text import printable
from tinygrad_lc.stepper.names import grouped
from tinygrad_lc.stepper.text import WIDTH, as_text


@dataclass
class Mark:
    name: str
    step: int  # the number of the step that completes its gradient; 0 for the result
    fault: str | None


@dataclass(repr=False)
class Marks:
    """True only if every gradient is right."""

    marks: list[Mark]  # in backward order
    mistake: str | None  # the likely one, behind the first that is wrong
    advice: list[str]

    def __bool__(self) -> bool:
        return self.first_wrong is None

    @property
    def verdicts(self) -> dict[str, str]:
        """For each variable's name, in backward order, "passed" or "failed"."""
        return {mark.name: "failed" if mark.fault else "passed" for mark in self.marks}

    @property
    def first_wrong(self) -> str | None:
        """The name of the first variable, in backward order, whose gradient is wrong."""
        return next((mark.name for mark in self.marks if mark.fault), None)

    def _headline(self) -> str:
        right = sum(not mark.fault for mark in self.marks)
        return f"{right} of {len(self.marks)} right."

    def _rows(self) -> list[tuple[str, str, str, str]]:
        return [
            (
                f"step {mark.step}" if mark.step else "start",
                printable(f"d{grouped(mark.name)}"),
                "wrong" if mark.fault else "right",
                printable(mark.fault or ""),
            )
            for mark in self.marks
        ]

    def __repr__(self) -> str:
        rows = self._rows()
        steps, names = (max(len(row[column]) for row in rows) for column in (0, 1))
        lines = [self._headline()]
        for step, name, verdict, fault in rows:
            lines.append(f"  {step:<{steps}}  {name:<{names}}  {verdict}{fault and ': '}{fault}")
        lines += [""] * bool(self.advice)
        for paragraph in self.advice:
            lines += textwrap.wrap(printable(paragraph), WIDTH, subsequent_indent="  ")
        return as_text(lines)

    def _repr_html_(self) -> str:
        """Plain tags, which an untrusted notebook keeps. As code, a $ is not read as maths."""

        def code(text: str) -> str:
            return f'<code style="white-space: pre-wrap">{html.escape(printable(text))}</code>'

        signs = {"right": "&#10003; right", "wrong": "<b>&#10007; wrong</b>"}
        rows = [
            (step, code(name), signs[verdict], fault and code(fault))
            for step, name, verdict, fault in self._rows()
        ]
        cell = '<td style="text-align: left">{}</td>'
        table = "".join(f"<tr>{''.join(map(cell.format, row))}</tr>" for row in rows)
        advice = html.escape("\n".join(map(printable, self.advice)))
        return f"<p><b>{self._headline()}</b></p><table>{table}</table>" + (
            advice and f'<pre style="white-space: pre-wrap; word-break: normal">{advice}</pre>'
        )
