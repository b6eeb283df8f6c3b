"""The graph in columns and lanes, for the page and for SVG.

Ops run left to right in the order of the forward pass, and each array keeps to a lane of its own
until its last use, so that no edge runs through a node.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from tinygrad_lc.stepper.steps import BackwardPass, Step, Variable, parts

MAX_EDGE = 20  # columns; an array that is needed later than that is drawn again
MAX_ARGUMENTS = 8  # of one step
SYMBOLS = {
    "add": "+", "subtract": "\N{MINUS SIGN}", "multiply": "\N{MULTIPLICATION SIGN}",
    "divide": "\N{DIVISION SIGN}", "matmul": "@", "power": "**",
}  # fmt: skip


@dataclass(eq=False)
class Box:
    """An op with its result or, if it has no `parents`, an array that `step` reads."""

    variable: Variable
    step: Step
    parents: list["Box"] | None
    last_use: int  # a column
    lane: int = 0


Sheet = list[list[Box]]  # columns


def shown_positions(step: Step) -> list[int]:
    """The arguments to draw. Those that get a gradient come first, if there is no room for all."""
    wanted = [received.position for received in step.inputs[:MAX_ARGUMENTS]]
    wanted += range(min(len(step.arguments), 2 * MAX_ARGUMENTS))
    return sorted(list(dict.fromkeys(wanted))[:MAX_ARGUMENTS])


def holds_numbers(value: object) -> bool:
    """False for an argument such as a slice."""
    kinds = np.ndarray | np.generic | int | float
    found = [isinstance(x, kinds) and np.asarray(x).dtype.kind in "fiub" for x in parts(value)]
    return bool(found) and all(found)


def sheets(trace: BackwardPass, ops: int) -> list[Sheet]:
    """The graph, so many ops at a time."""
    forward = trace[::-1]
    return [_sheet(forward[first : first + ops]) for first in range(0, len(forward), ops)]


def _sheet(steps: list[Step]) -> Sheet:
    columns: Sheet = []
    drawn: dict[Variable, Box] = {}
    for step in steps:
        arguments = dict.fromkeys(step.arguments[position] for position in shown_positions(step))
        used = [variable for variable in arguments if holds_numbers(variable.value)]
        sources = [
            Box(variable, step, None, len(columns))
            for variable in used
            if variable not in drawn
            or len(columns) - drawn[variable].last_use > MAX_EDGE
            or (isinstance(variable.value, int | float) and variable.grad is None)
        ]
        if sources:
            columns.append(sources)
            drawn |= {box.variable: box for box in sources}
        parents = [drawn[variable] for variable in used]
        for parent in parents:
            parent.last_use = len(columns)
        drawn[step.result] = Box(step.result, step, parents, len(columns))
        columns.append([drawn[step.result]])
    _choose_lanes(columns)
    return columns


def _choose_lanes(columns: Sheet) -> None:
    busy_until: dict[int, int] = {}
    for column, boxes in enumerate(columns):
        for box in boxes:
            # An op follows an op rather than a source.
            parents = sorted(box.parents or [], key=lambda p: (p.parents is None, abs(p.lane)))
            outwards = (side * distance for distance in itertools.count() for side in (1, -1))
            choices = itertools.chain((parent.lane for parent in parents), outwards)
            box.lane = next(lane for lane in choices if busy_until.get(lane, 0) <= column)
            busy_until[box.lane] = box.last_use
    top = min(busy_until)
    for box in itertools.chain(*columns):
        box.lane -= top
