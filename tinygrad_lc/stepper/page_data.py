"""What the page's script is given: tables of steps, variables, arrays, rules and sections.

Rows refer to each other by number, so whatever is shared is stored once.
"""

from typing import Any

import numpy as np

from tinygrad_lc._text import printable
from tinygrad_lc.stepper.layout import MAX_ARGUMENTS, SYMBOLS, Sheet, sheets, shown_positions
from tinygrad_lc.stepper.names import grouped
from tinygrad_lc.stepper.page_arrays import Arrays, Row, Table, cells
from tinygrad_lc.stepper.page_cards import Cards
from tinygrad_lc.stepper.sizes import decades
from tinygrad_lc.stepper.steps import BackwardPass, Input, Step, Variable, parts
from tinygrad_lc.stepper.terms import is_matrix_product

OPS_ON_A_SHEET = 40  # a longer graph is folded, and drawn this many ops at a time
MAX_LEAVES = 24
EFFORT_FOR_ONE, EFFORT_FOR_ALL = 1_000_000, 300_000_000  # on finding terms, in array entries


class PageData:
    def __init__(self, trace: BackwardPass, entries: int | None) -> None:
        self.trace = trace
        values = [part for s in trace for i in s.inputs[:MAX_ARGUMENTS] for part in parts(i.value)]
        self.variables, self.rules, self.sections = Table(), Table(), Table()
        self.arrays = Arrays([np.shape(value) for value in values], entries)
        effort = min(EFFORT_FOR_ONE, EFFORT_FOR_ALL // (1 + len(values)))
        self.cards = Cards(trace, self.arrays, effort)

    @np.errstate(all="ignore")
    def to_dict(self) -> Row:
        leaves, sizes = self.trace.leaves, [step.gradient_size for step in self.trace]
        return {
            "steps": [self._step(step) for step in reversed(self.trace)],
            "sizes": cells(sizes),
            "decades": decades(sizes),
            "sheets": [self._sheet(sheet) for sheet in sheets(self.trace, OPS_ON_A_SHEET)],
            "opsOnASheet": OPS_ON_A_SHEET,
            "symbols": SYMBOLS,
            "result": self._variable(self.trace.result),
            "leaves": [
                {"variable": self._variable(leaf), **self.cards.of_leaf(leaf)}
                for leaf in leaves[:MAX_LEAVES]
            ],
            "moreLeaves": len(leaves[MAX_LEAVES:]),
            "variables": self.variables.rows,
            "arrays": self.arrays.rows,
            "rules": self.rules.rows,
            "sections": self.sections.rows,
        }

    def _step(self, step: Step) -> Row:
        positions = shown_positions(step)
        section = [printable(label) for label in step.section]
        return _without_blanks(
            op=step.op,
            statement=step.statement,
            section=self.sections.number(step.section, lambda: section) if section else None,
            result=self._variable(step.result),
            args=[self._variable(step.arguments[position]) for position in positions],
            roles=[step._op.argument(position) for position in positions],
            moreArgs=len(step.arguments) - len(positions) or None,
            wiring="entries" if step._op.elementwise else is_matrix_product(step) and "matrices",
            inputs=[
                {"rule": self._rule(step, i), **self.cards.of_input(step, i, positions)}
                for i in step.inputs[:MAX_ARGUMENTS]
            ],
        )

    def _rule(self, step: Step, received: Input) -> int:
        lesson = received._lesson
        return self.rules.number(
            (step._op, received.argument, lesson),
            lambda: {"source": received.rule, **(lesson._asdict() if lesson else {})},
        )

    def _sheet(self, columns: Sheet) -> list[list[Any]]:
        """For each box: its variable, its step, its lane and, for an op, its parents' numbers."""
        numbers = {box: n for n, box in enumerate(box for boxes in columns for box in boxes)}
        return [
            [
                [
                    self._variable(box.variable),
                    len(self.trace) - 1 - box.step.index,
                    box.lane,
                    box.parents and [numbers[parent] for parent in box.parents],
                ]
                for box in boxes
            ]
            for boxes in columns
        ]

    def _variable(self, variable: Variable) -> int:
        def row() -> Row:
            name, grad = printable(variable.name), variable.grad
            return _without_blanks(
                name=name,
                bracketed=grouped(name) != name,
                value=self.arrays.value(variable.value),
                tracked=grad is not None,
                grad=self.arrays.value(grad) if getattr(grad, "shape", None) == () else None,
            )

        return self.variables.number(variable, row)


def _without_blanks(**row: Any) -> Row:
    return {key: value for key, value in row.items() if value is not None and value is not False}
