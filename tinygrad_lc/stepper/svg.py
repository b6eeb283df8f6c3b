"""The graph as a figure for slides, with each array's value and gradient under its box."""

import html
import itertools
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc._checks import whole
from tinygrad_lc._text import printable
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.stepper.layout import SYMBOLS, Box, Sheet, sheets
from tinygrad_lc.stepper.names import name_of_stage
from tinygrad_lc.stepper.scattered import Scattered, entries_of
from tinygrad_lc.stepper.sizes import root_mean_square
from tinygrad_lc.stepper.steps import BackwardPass, Step, Variable, parts
from tinygrad_lc.stepper.text import headline

MAX_STEPS = 1000
OPS_IN_A_ROW = 12
MAX_ROWS, MAX_COLUMNS = 6, 5  # a larger array is given by its shape and its size
MAX_LABEL = 24
# Lengths are in pixels. Text is monospaced, so that its width is known without a font at hand.
FONT, CHARACTER, LINE, BOX, GAP = 14, 8.6, 17, 28, 34
INK, QUIET, WIRE, VALUE, GRADIENT = "#171b24", "#566074", "#a6aebe", "#0b7355", "#b8470a"


class _Numbers(NamedTuple):
    value: list[str]
    gradient: list[str]  # as far as the pass has got
    room: list[str]  # the most that the gradient will need, so that all steps' figures line up


def to_svg(trace: BackwardPass, step: int | Step | None) -> str:
    if len(trace) > MAX_STEPS:
        raise ValueError(
            f"This pass has {len(trace):,} steps, and a figure holds at most {MAX_STEPS:,}. "
            "Explain a shorter run, or use trace.to_html() or tg.plot.gradient_sizes(trace)."
        )
    number = step.index + 1 if isinstance(step, Step) else step
    done = len(trace) if number is None else whole("step", number, least=0)
    if done > len(trace):
        raise ValueError(f"step must be from 0, the forward pass alone, to {len(trace)}.")
    return _Figure(trace, done, trace[done - 1] if number else None).document()


class _Figure:
    def __init__(self, trace: BackwardPass, done: int, current: Step | None) -> None:
        self.trace, self.done, self.current = trace, done, current
        self.width, self.height = 0.0, 2.0 * LINE + 20

    def document(self) -> str:
        title = headline(self.trace)
        body = [part for sheet in sheets(self.trace, OPS_IN_A_ROW) for part in self._row(sheet)]
        legend = [("value", VALUE), ("gradient", GRADIENT)]
        if self.current:
            legend.append((_short(f"step {self.done}: {self.current.statement}", 70), INK))
        left = GAP / 2
        body.append(_text(left, LINE + 4, _short(title, 90), INK, anchor="start", weight="bold"))
        for words, colour in legend:
            body.append(_text(left, 2 * LINE + 8, words, colour, anchor="start"))
            left += CHARACTER * (len(words) + 2)
        # As wide as the longest legend needs, whichever step this is.
        width, height = round(max(self.width + GAP / 2, CHARACTER * 95)), round(self.height)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}" height="{height}" font-size="{FONT}" '
            'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">\n'
            f"<title>{html.escape(title)}</title>\n"
            f'<rect width="{width}" height="{height}" fill="white"/>\n'
            + "\n".join(body)
            + "\n</svg>\n"
        )

    def _row(self, columns: Sheet) -> Iterator[str]:
        """Draws a sheet under those before it."""
        boxes = list(itertools.chain(*columns))
        numbers = {box: self._numbers(box.variable) for box in boxes}
        top = self.height
        self.height += 2 * LINE + 8 if any(box.step.section for box in boxes) else 0
        ys: list[float] = []
        for lane in range(1 + max(box.lane for box in boxes)):
            lines = [len(n.value) + len(n.room) for box, n in numbers.items() if box.lane == lane]
            ys.append(self.height + LINE + BOX / 2 + 4)
            self.height = ys[-1] + BOX / 2 + LINE * (max(lines, default=0) + 1)
        lefts = [GAP / 2]
        for column in columns:
            texts = [t for b in column for t in (*_labels(b), *numbers[b].value, *numbers[b].room)]
            lefts.append(lefts[-1] + GAP + CHARACTER * max(6, *map(len, texts)))
        self.width = max(self.width, lefts[-1])
        spans = {box: lefts[n : n + 2] for n, column in enumerate(columns) for box in column}
        centres = {box: (sum(spans[box]) / 2, ys[box.lane]) for box in boxes}

        for section, run in itertools.groupby(boxes, lambda box: box.step.section):
            edges = [edge for box in run for edge in spans[box]]
            if section:
                yield from _band(section[-1], edges[0], edges[-1], top, self.height)
        for box in boxes:
            for parent in box.parents or ():
                yield self._edge(parent, box, centres[parent], centres[box], spans[box][0])
        for box in boxes:
            yield from self._box(box, *centres[box], numbers[box])
        self.height += 10

    def _numbers(self, variable: Variable) -> _Numbers:
        is_literal = variable.grad is None and isinstance(variable.value, int | float)
        value = [] if is_literal else _lines(variable.value, has_shape=True)
        if variable.grad is None:
            return _Numbers(value, [], [])
        arrived = [use for use in variable.uses if use[0] < self.done]
        room = gradient = _lines(variable.grad)
        if len(variable.uses) > 1:
            totals = (self.trace[step].inputs[n]._compact_total for step, n in variable.uses[:8])
            widest = max((line for total in totals for line in _lines(total)), key=len)
            room = [*room, max("so far", widest, key=len)]
        if len(arrived) < len(variable.uses):
            gradient = []
            for step, n in arrived[-1:]:
                gradient = [*_lines(self.trace[step].inputs[n]._compact_total), "so far"]
        return _Numbers(value, gradient if self.done or not len(self.trace) else [], room)

    def _edge(self, parent: Box, box: Box, start: Any, end: Any, left: float) -> str:
        is_tracked = parent.variable.grad is not None
        is_done = is_tracked and box.step.index < self.done
        (x0, y0), (x1, y1), bend = start, end, left - GAP / 2
        middle = bend + GAP / 2
        return _tag(
            "path",
            d=f"M{x0:g} {y0:g}H{bend:g}C{middle:g} {y0:g} {middle:g} {y1:g} {bend + GAP:g} {y1:g}"
            f"H{x1:g}",
            fill="none",
            stroke=GRADIENT if is_done else WIRE,
            stroke_width=4 if is_done and box.step is self.current else 1.6,
            stroke_dasharray="none" if is_tracked else "4 3",
        )

    def _box(self, box: Box, x: float, y: float, numbers: _Numbers) -> Iterator[str]:
        label, name = _labels(box)
        is_op, width = box.parents is not None, CHARACTER * len(label) + 20
        is_current = is_op and box.step is self.current
        yield _tag(
            "rect",
            x=x - width / 2,
            y=y - BOX / 2,
            width=width,
            height=BOX,
            rx=BOX / 2 if is_op else 4,
            fill=GRADIENT if is_current else "white",
            stroke=WIRE if box.variable.grad is None else INK,
        )
        yield _text(x, y + 5, label, "white" if is_current else INK, weight="bold")
        yield _text(x, y - BOX / 2 - 6, name, INK)
        y += BOX / 2
        for lines, colour in (numbers.value, VALUE), (numbers.gradient, GRADIENT):
            for line in lines:
                y += LINE
                yield _text(x, y, line, colour)
            y += 5


def _labels(box: Box) -> tuple[str, str]:
    """In the box and above it. A name is left out where the ops or the stage say it already."""
    name, step = _short(box.variable.name), box.step
    if box.parents is None:
        return name, ""
    is_repeat = step.name in (step.call, name_of_stage(step.stage or ""))
    return _short(SYMBOLS.get(step.op, step.op)), "" if is_repeat else name


def _lines(value: Array, has_shape: bool = False) -> list[str]:
    if isinstance(value, tuple):
        return [line for part in parts(value) for line in _lines(part, has_shape)]
    shape = value.shape if isinstance(value, Scattered) else np.shape(value)
    rows, columns = (1, 1, *shape)[-2:]
    if len(shape) > 2 or not (0 < rows <= MAX_ROWS and 0 < columns <= MAX_COLUMNS):
        if isinstance(value, Scattered):
            size = root_mean_square(value.values) * (value.values.size / max(value.size, 1)) ** 0.5
        elif value.dtype.kind != "f":  # labels, or a mask
            return [str(shape)]
        else:
            size = root_mean_square(value)
        return [str(shape)] * has_shape + [f"rms {size:.3g}"]
    cells = [f"{x + 0:.3g}" for x in entries_of(value, np.arange(rows * columns)).tolist()]
    widths = [max(map(len, cells[column::columns])) for column in range(columns)]
    lines = (map(str.rjust, cells[row * columns :], widths) for row in range(rows))
    return [f"[{' '.join(line)}]" if shape else "".join(line) for line in lines]


def _band(label: str, left: float, right: float, top: float, bottom: float) -> Iterator[str]:
    size = {"width": right - left - 4, "height": bottom - top}
    yield _tag("rect", x=left + 2, y=top, **size, rx=8, fill="#eef0f5")
    fitting = int((right - left - 8) / CHARACTER)
    for n, line in enumerate(
        textwrap.wrap(printable(label), fitting, max_lines=2, placeholder="...")
    ):
        yield _text((left + right) / 2, top + (n + 1) * LINE, line, QUIET, weight="bold")


def _short(text: str, most: int = MAX_LABEL) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _text(
    x: float, y: float, words: str, fill: str, anchor: str = "middle", weight: str = ""
) -> str:
    look = f'fill="{fill}" text-anchor="{anchor}"' + (weight and f' font-weight="{weight}"')
    keeps = ' xml:space="preserve" style="white-space: pre"' * (" " in words)  # for columns
    return words and f'<text x="{x:g}" y="{y:g}" {look}{keeps}>{html.escape(words)}</text>'


def _tag(name: str, **attributes: Any) -> str:
    pairs = (f'{key.replace("_", "-")}="{value}"' for key, value in attributes.items())
    return f"<{name} {' '.join(pairs)}/>"
