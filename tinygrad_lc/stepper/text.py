"""A trace as aligned plain text. Apart from the user's own names, it is all ASCII."""

import itertools
import math
import textwrap
from collections.abc import Iterable

import numpy as np

from tinygrad_lc._text import printable
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.stepper.excerpts import Focus, Window, focus_on, number, statistics, subscript
from tinygrad_lc.stepper.names import grouped
from tinygrad_lc.stepper.scattered import Scattered, entries_of
from tinygrad_lc.stepper.sizes import decades
from tinygrad_lc.stepper.slopes import local_slope
from tinygrad_lc.stepper.source import rule_source
from tinygrad_lc.stepper.steps import BackwardPass, Input, Step

WIDTH = 100
MAX_STEPS = 60  # a longer account is folded
MAX_LISTED = 12  # inputs of one step, or leaves
MAX_BARS = 36
BAR = 30  # characters
GAP = " " * 4

Block = list[str]


def as_text(lines: Iterable[str]) -> str:
    return "\n".join(printable(line).rstrip() for line in lines)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headline(trace: BackwardPass) -> str:
    result, stages = trace.result, len(trace.stages)
    value = f" = {number(result.value.item())}" if result.value.size == 1 else ""
    extent = counted(len(trace), "step") + (f", {counted(stages, 'stage')}" if stages else "")
    return printable(f"Backward pass of {result.name}{value}: {extent}")


def account(trace: BackwardPass, fold: bool) -> str:
    sections, shown = [headline(trace), *[sizes(trace)] * (len(trace) > 1)], trace[:]
    if fold and len(trace) > MAX_STEPS:
        shown = trace[: MAX_STEPS // 3] + trace[-MAX_STEPS // 3 :]
    for before, step in itertools.pairwise([None, *shown]):
        assert step
        if before and (skipped := step.index - before.index - 1):
            sections.append(f"... {skipped:,} steps folded; trace.to_text(fold=False) has all ...")
        if step.section != (before.section if before else ()):
            sections.append(stage_heading(step))
        sections.append(describe_step(trace, step, fold))
    return "\n\n".join([*sections, gradients(trace, fold)])


def sizes(trace: BackwardPass) -> str:
    """A bar for each step or, in a long pass, for the first of each section."""
    found = [step.gradient_size for step in trace]
    low, high = decades(found)
    rows = list(range(len(trace)))
    if len(rows) > MAX_BARS:
        rows = starts if len(starts := section_starts(trace)) > MAX_BARS / 4 else rows
        extremes = np.argmax(found), np.argmin([size or math.inf for size in found])
        rows = sorted({*rows[:: math.ceil(len(rows) / MAX_BARS)], *map(int, extremes), rows[-1]})
    lines = [f"The gradient's size (root mean square), on a log scale from 1e{low} to 1e{high}:"]
    for step, size in ((trace[row], found[row]) for row in rows):
        has_bar = 0 < size < math.inf
        bar = (
            "#" * (1 + round((BAR - 1) * (math.log10(size) - low) / (high - low)))
            if has_bar
            else ""
        )
        label = ": ".join([*step.section[-1:], f"d{grouped(step.name)}"])
        lines.append(f"  step {step.index + 1:<5} {size:>9.3g}  {bar:<{BAR}}  {label}"[:WIDTH])
    return as_text(lines)


def section_starts(trace: BackwardPass) -> list[int]:
    return [s.index for s in trace if not s.index or s.section != trace[s.index - 1].section]


def stage_heading(step: Step) -> str:
    return _heading(" > ".join(step.section) or "outside any stage")


def _heading(title: str) -> str:
    return printable(f"== {title} ").ljust(WIDTH - 21, "=")


def describe_step(trace: BackwardPass, step: Step, fold: bool = True) -> str:
    lines = [f"Step {step.index + 1} of {len(trace)}:  {step.statement}"]
    # Entry by entry, all the windows must be on one place for the product to be read off.
    focus = focus_on(np.asarray(step.inputs[0].returned) if _is_entrywise(step) else step.upstream)
    lines += _beside({"value": step.value, "upstream g": step.upstream}, focus)
    listed = step.inputs[:MAX_LISTED] if fold else step.inputs
    for received in listed:
        lines += ["", *_describe_input(step, received, focus)]
    if len(listed) < len(step.inputs):
        lines += ["", f"  ... and {counted(len(step.inputs) - len(listed), 'more input')}"]
    return as_text(lines)


def _is_entrywise(step: Step) -> bool:
    return step._op.elementwise and not isinstance(step.value, tuple)


def _describe_input(step: Step, received: Input, focus: Focus) -> list[str]:
    lines = [f"  -> {received.formula or 'd' + grouped(received.name) + received._summing}"]
    lines += [GAP + " " + line for line in textwrap.wrap(received.intuition or "", WIDTH - 5)]
    body = rule_source(received._op, received.argument).body
    lines.append(f"{GAP} The rule of {received._op.name} for {received.argument}:")
    lines += [f"{GAP} | {line}" for line in body.expandtabs(4).split("\n")]
    lines += [f"{GAP} {note}" for note in notes(received)]

    arrays = {"input": received.value}
    if (slope := local_slope(step, received)) is not None:
        arrays["local slope"] = slope
    if received.summed_axes:
        arrays["before the sum"] = received.returned
    arrays["contribution"] = received._compact_contribution
    if received.arrival:
        arrays["total"] = received._compact_total
    return lines + _beside(
        arrays, focus if _is_entrywise(step) else focus_on(arrays["contribution"])
    )


def notes(received: Input) -> list[str]:
    """The sums that the engine does for a rule: over broadcast axes, and where paths meet."""
    found, name = [], printable(received.name)
    if received.summed_axes:
        shape = np.shape(received.returned)
        found.append(f"{name} was broadcast to {shape}, so it collects the gradient of each copy.")
    count, arrival = len(received.variable.uses), received.arrival + 1
    if arrival > 1:
        found.append(f"Paths meet at {name}: path {arrival:,} of {count:,} is added to the total.")
    elif count > 1:
        found.append(f"{name} was used {count:,} times. This is the first path to come back.")
    return found


def gradients(trace: BackwardPass, fold: bool = True) -> str:
    lines, leaves = [_heading("gradients")], trace.leaves
    listed = leaves[: 2 * MAX_LISTED] if fold else leaves
    for leaf in listed:
        lines += ["", leaf.name]
        lines += _beside({"value": leaf.value, "gradient": leaf.grad}, focus_on(leaf.grad))
    if len(listed) < len(leaves):
        lines += ["", f"... and {len(leaves) - len(listed):,} more in trace.leaves"]
    return as_text(lines)


def _blocks(title: str, value: Array, focus: Focus) -> list[Block]:
    if isinstance(value, tuple):
        arrays = enumerate(map(np.asarray, value))
        return [_block(f"{title}[{n}]", part, focus_on(part)) for n, part in arrays]
    return [_block(title, value if isinstance(value, Scattered) else np.asarray(value), focus)]


def _block(title: str, array: Array, focus: Focus) -> Block:
    if not array.ndim:
        return [title, number(array.item())]
    title = f"{title} {array.shape}"
    if not array.size:
        return [title, "(empty)"]
    window = Window.onto(array.shape, whole=8, cut=4, focus=focus)
    excerpt = entries_of(array, window.places)
    width = max(len(number(value)) for value in excerpt.ravel().tolist())
    lines = [title]
    for leading in np.ndindex(window.shown[:-2]):
        if leading and window.is_whole:
            lines.append(subscript([*leading, ":", ":"]))
        for row in np.atleast_2d(excerpt[leading]).tolist():
            lines.append("  ".join(number(value).rjust(width) for value in row))
    if not window.is_whole:
        note = f"({window} shown; {statistics(array)})"
        lines += textwrap.wrap(note, max(30, *map(len, lines)))
    return lines


def _beside(arrays: dict[str, Array], focus: Focus) -> list[str]:
    """Arrays side by side under their titles, going on below when the line is full."""
    blocks = [block for title, array in arrays.items() for block in _blocks(title, array, focus)]
    bands: list[list[Block]] = []
    used = WIDTH
    for block in blocks:
        width = max(map(len, block))
        if used + width > WIDTH:
            bands.append([])
            used = len(GAP) + 1
        bands[-1].append([line.ljust(width) for line in block])
        used += width + len(GAP)
    lines = []
    for band in bands:
        for row in range(max(map(len, band))):
            cells = [block[row] if row < len(block) else " " * len(block[0]) for block in band]
            lines.append(f"{GAP} {GAP.join(cells)}")
    return lines
