"""What the page's script is given: tables of steps, variables, arrays, rules and stages.

Rows refer to each other by number, so whatever is shared is stored once.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.stepper import text
from tinygrad_lc.stepper.excerpts import corner, shown_shape, statistics
from tinygrad_lc.stepper.names import grouped
from tinygrad_lc.stepper.scattered import compact
from tinygrad_lc.stepper.slopes import UnknownSlopes, times
from tinygrad_lc.stepper.steps import BackwardPass, Input, Step, Variable, parts, size_of
from tinygrad_lc.stepper.terms import Terms, is_matrix_product, terms_of

# The excerpts get smaller as the graph gets longer, until the gradients have about MAX_CELLS.
EXCERPTS = ((10, 4), (6, 3), (4, 3), (2, 2), (1, 1))
MAX_CELLS = 50_000
MAX_ARGUMENTS = 8  # of one step
MAX_LEAVES = 24
MAX_READS = 100  # writing out each x[i] of a longer loop would take quadratic time
LARGEST_TERMS = 4  # of a long sum; kept beside those that the excerpt shows
EFFORT_FOR_ONE, EFFORT_FOR_ALL = 1_000_000, 300_000_000  # on finding terms, in array entries

Row = dict[str, Any]


class Table:
    """Rows, each made when its key is first asked for."""

    def __init__(self) -> None:
        self.rows: list[Any] = []
        self._numbers: dict[Hashable, int] = {}

    def number(self, key: Hashable, make_row: Callable[[], Any]) -> int:
        if key not in self._numbers:
            row = make_row()
            self._numbers[key] = len(self.rows)
            self.rows.append(row)
        return self._numbers[key]


class PageData:
    def __init__(self, trace: BackwardPass) -> None:
        self.trace = trace
        self.variables, self.arrays, self.rules, self.stages = Table(), Table(), Table(), Table()
        self._alive: list[Array] = []  # an address tells arrays apart only while they live
        values = [part for s in trace for i in s.inputs[:MAX_ARGUMENTS] for part in parts(i.value)]
        self.effort = min(EFFORT_FOR_ONE, EFFORT_FOR_ALL // (1 + len(values)))
        for self.excerpt in EXCERPTS:
            if sum(math.prod(self._shown(value)) for value in values) <= MAX_CELLS:
                break

    def to_dict(self) -> Row:
        leaves = self.trace.leaves
        with np.errstate(all="ignore"):
            return {
                "steps": [self._step(step) for step in reversed(self.trace)],
                "result": self._variable(self.trace.result),
                "leaves": [self._variable(leaf) for leaf in leaves[:MAX_LEAVES]],
                "moreLeaves": len(leaves[MAX_LEAVES:]),
                "variables": self.variables.rows,
                "arrays": self.arrays.rows,
                "rules": self.rules.rows,
                "stages": self.stages.rows,
            }

    def _step(self, step: Step) -> Row:
        # The arguments that get a gradient come first, if there is no room for all.
        inputs = step.inputs[:MAX_ARGUMENTS]
        wanted = [received.position for received in inputs] + list(range(len(step.arguments)))
        positions = sorted(list(dict.fromkeys(wanted))[:MAX_ARGUMENTS])
        stage = step._copy.stage
        return _without_blanks(
            op=step.op,
            statement=step.statement,
            stage=stage and self.stages.number(stage, lambda: step.stage_path),
            result=self._variable(step.result),
            args=[self._variable(step.arguments[position]) for position in positions],
            roles=[step._op.argument(position) for position in positions],
            moreArgs=len(step.arguments) - len(positions) or None,
            wiring="entries" if step._op.elementwise else is_matrix_product(step) and "matrices",
            inputs=[self._input(step, i, positions.index(i.position)) for i in inputs],
        )

    def _input(self, step: Step, received: Input, slot: int) -> Row:
        key = step._op, received.argument, received._lesson
        rule = self.rules.number(key, lambda: _rule(received))
        row: Row = {"arg": slot, "rule": rule, "notes": text.notes(received)}
        uses = received.variable.uses
        if len(uses) > MAX_READS and type(received._total) is Sparse:
            return row
        row["contribution"] = self._gradient(received._fitted, received.value)
        if received.summed_axes:
            row |= {"returned": self._array(received.returned), "summing": received._summing}
        if received.arrival:
            index, position = uses[received.arrival - 1]
            row["earlier"] = self._gradient(
                self.trace[index].inputs[position]._total, received.value
            )
            row["total"] = self._gradient(received._total, received.value)
        if not isinstance(received.value, tuple) and received.value.size and size_of(step.value):
            try:
                terms = terms_of(step, received, self._entries(received.value), self.effort)
                row["terms"] = self._listed(terms, step.upstream)
            except UnknownSlopes as reason:
                row["obstacle"] = f"Could not look inside {step.op}: {reason}."
        return row

    def _listed(self, terms: Terms, upstream: Array) -> list[list[Any]]:
        """For each cell, how many terms it has, then [source, upstream, slope] for those kept."""
        sources, kept = terms.sources, terms.sources >= 0
        counts = kept.sum(axis=1).tolist()
        if sources.shape[1] > 2 * LARGEST_TERMS and not isinstance(upstream, tuple):
            wanted = np.isin(sources, self._entries(upstream))
            sizes = np.abs(times(terms.upstream, terms.slopes))
            largest = np.argpartition(sizes, -LARGEST_TERMS)[:, -LARGEST_TERMS:]
            np.put_along_axis(wanted, largest, True, axis=1)
            kept &= wanted
        cells: list[list[Any]] = [[count] for count in counts]
        columns = sources[kept].tolist(), _cells(terms.upstream[kept]), _cells(terms.slopes[kept])
        for cell, *term in zip(np.nonzero(kept)[0].tolist(), *columns, strict=True):
            cells[cell].append(term)
        return cells

    def _variable(self, variable: Variable) -> int:
        name = text.printable(variable.name)
        return self.variables.number(
            variable,
            lambda: _without_blanks(
                name=name,
                bracketed=grouped(name) != name,
                value=self._array(variable.value),
                grad=self._array(variable.grad),
                leaf=variable.is_leaf,
            ),
        )

    def _gradient(self, gradient: Array, like: Array) -> int | list[Any] | None:
        if type(gradient) is Sparse and not isinstance(like, tuple):
            return self.arrays.number(gradient, lambda: self._excerpt(compact(gradient, like)))
        return self._array(compact(gradient, like))

    def _array(self, value: Array) -> int | list[Any] | None:
        """None for what holds no numbers, such as a slice, and a list for several results."""
        if isinstance(value, tuple):
            numbers = [self._array(part) for part in value]
            return None if None in numbers else numbers or None
        if not isinstance(value, np.ndarray | np.generic | int | float):
            return None
        array = np.asarray(value)
        if array.dtype.kind not in "fiub":
            return None
        self._alive.append(array)
        is_small = array.size <= 16
        content = array.tobytes() if is_small else (array.ctypes.data, array.strides)
        return self.arrays.number((content, array.shape, array.dtype), lambda: self._excerpt(array))

    def _excerpt(self, array: Array) -> Row:
        shown = self._shown(array)
        row: Row = {"shape": array.shape, "cells": _cells(corner(array, shown))}
        if shown != array.shape and array.size:
            row |= {"shown": shown, "statistics": statistics(array)}
        return row

    def _shown(self, array: Array) -> tuple[int, ...]:
        return shown_shape(array.shape, *self.excerpt) if array.ndim else ()

    def _entries(self, array: Array) -> np.ndarray:
        """The flat indices of the excerpt's cells."""
        shown = self._shown(array)
        if shown == array.shape:
            return np.arange(array.size)
        return np.ravel_multi_index(tuple(np.indices(shown)), array.shape).ravel()


def _rule(received: Input) -> Row:
    return {"source": received.rule, **(received._lesson._asdict() if received._lesson else {})}


def _cells(array: np.ndarray) -> list[float | str]:
    """JSON has no NaN or infinity, so those are spelled as JavaScript's Number() reads them."""
    return [
        float(f"{x:.6g}") if math.isfinite(x) else str(x).replace("inf", "Infinity")
        for x in array.ravel().tolist()
    ]


def _without_blanks(**row: Any) -> Row:
    return {key: value for key, value in row.items() if value is not None and value is not False}
