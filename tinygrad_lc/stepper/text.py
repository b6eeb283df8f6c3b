"""A trace as aligned plain text. Apart from the user's own names, it is all ASCII."""

import itertools
import textwrap
from collections.abc import Iterable

import numpy as np

from tinygrad_lc.engine.graph import Array
from tinygrad_lc.stepper.excerpts import corner, number, shown_shape, statistics
from tinygrad_lc.stepper.names import grouped
from tinygrad_lc.stepper.scattered import Scattered
from tinygrad_lc.stepper.source import rule_source
from tinygrad_lc.stepper.steps import BackwardPass, Input, Step, parts

WIDTH = 100
MAX_STEPS = 60  # a longer account is folded
MAX_LISTED = 12  # inputs of one step, or leaves
GAP = " " * 4

Block = list[str]


def printable(text: str) -> str:
    """Control characters spelled out, so that a name cannot move the cursor or start a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def joined(lines: Iterable[str]) -> str:
    return "\n".join(printable(line).rstrip() for line in lines)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headline(trace: BackwardPass) -> str:
    result, stages = trace.result, len(trace.stages)
    value = f" = {number(result.value.item())}" if result.value.size == 1 else ""
    extent = counted(len(trace), "step") + (f", {counted(stages, 'stage')}" if stages else "")
    return printable(f"Backward pass of {result.name}{value}: {extent}")


def account(trace: BackwardPass, fold: bool) -> str:
    sections, shown = [headline(trace)], trace[:]
    if fold and len(trace) > MAX_STEPS:
        shown = trace[: MAX_STEPS // 3] + trace[-MAX_STEPS // 3 :]
    for before, step in itertools.pairwise([None, *shown]):
        assert step
        if before and (skipped := step.index - before.index - 1):
            sections.append(f"... {skipped:,} steps folded; trace.to_text(fold=False) has all ...")
        if step._copy.stage is not (before._copy.stage if before else None):
            sections.append(stage_heading(step))
        sections.append(describe_step(trace, step, fold))
    return "\n\n".join([*sections, gradients(trace, fold)])


def stage_heading(step: Step) -> str:
    return _heading(" > ".join(step.stage_path) or "outside any stage")


def _heading(title: str) -> str:
    return printable(f"== {title} ").ljust(WIDTH - 21, "=")


def describe_step(trace: BackwardPass, step: Step, fold: bool = True) -> str:
    lines = [f"Step {step.index + 1} of {len(trace)}:  {step.statement}"]
    lines += _beside(_blocks("value", step.value) + _blocks("upstream g", step.upstream))
    listed = step.inputs[:MAX_LISTED] if fold else step.inputs
    for received in listed:
        lines += ["", *_describe_input(received)]
    if len(listed) < len(step.inputs):
        lines += ["", f"  ... and {counted(len(step.inputs) - len(listed), 'more input')}"]
    return joined(lines)


def _describe_input(received: Input) -> list[str]:
    lines = [f"  -> {received.formula or 'd' + grouped(received.name) + received._summing}"]
    lines += [GAP + " " + line for line in textwrap.wrap(received.intuition or "", WIDTH - 5)]
    body = rule_source(received._op, received.argument).body
    lines.append(f"{GAP} The rule of {received._op.name} for {received.argument}:")
    lines += [f"{GAP} | {line}" for line in body.expandtabs(4).split("\n")]
    lines += [f"{GAP} {note}" for note in notes(received)]

    blocks = _blocks("input", received.value)
    if received.summed_axes:
        blocks += _blocks("before the sum", received.returned)
    blocks += _blocks("contribution", received._compact_contribution)
    if received.arrival:
        blocks += _blocks("total", received._compact_total)
    return lines + _beside(blocks)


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
        lines += _beside(_blocks("value", leaf.value) + _blocks("gradient", leaf.grad))
    if len(listed) < len(leaves):
        lines += ["", f"... and {len(leaves) - len(listed):,} more in trace.leaves"]
    return joined(lines)


def _blocks(title: str, value: Array) -> list[Block]:
    if isinstance(value, tuple):
        return [_block(f"{title}[{n}]", np.asarray(part)) for n, part in enumerate(parts(value))]
    return [_block(title, value if isinstance(value, Scattered) else np.asarray(value))]


def _block(title: str, array: Array) -> Block:
    if not array.ndim:
        return [title, number(array.item())]
    title = f"{title} {array.shape}"
    if not array.size:
        return [title, "(empty)"]
    shown = shown_shape(array.shape, whole=8, cut=4)
    excerpt = corner(array, shown)
    width = max(len(number(value)) for value in excerpt.ravel().tolist())
    more = "  ..." if shown[-1] < array.shape[-1] else ""
    lines = [title]
    for leading in np.ndindex(shown[:-2]):
        if leading:
            lines.append(f"[{', '.join(map(str, leading))}, :, :]")
        for row in np.atleast_2d(excerpt[leading]).tolist():
            lines.append("  ".join(number(value).rjust(width) for value in row) + more)
    if shown != array.shape:
        note = f"first {' x '.join(map(str, shown))} shown; {statistics(array)}"
        lines += textwrap.wrap(f"({note})", max(30, *map(len, lines)))
    return lines


def _beside(blocks: list[Block]) -> list[str]:
    """Blocks side by side, going on below when the line is full."""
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
