"""The graph as Graphviz text."""

import numpy as np

from tinygrad_lc._text import printable
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.scopes import stage
from tinygrad_lc.stepper.excerpts import number
from tinygrad_lc.stepper.sections import stages_around
from tinygrad_lc.stepper.steps import BackwardPass, Step, Variable, parts

MAX_ENTRIES = 4  # a larger array is shown by its shape
MAX_LABEL = 200
STYLE = """\
  rankdir=LR;
  graph [fontname="Helvetica", style="rounded,filled", color="#c9ced8", fillcolor="#f4f5f8"];
  node [fontname="Helvetica", shape=box, style="rounded,filled", fillcolor=white];
  edge [fontname="Helvetica", color="#5b6475"];"""


def to_dot(trace: BackwardPass) -> str:
    ids = {variable: f"v{n}" for n, variable in enumerate(trace.variables)}
    lines = [_node(ids[leaf], leaf, None, ', fillcolor="#dcebfa"') for leaf in trace.leaves]
    edges = []
    for step in reversed(trace):
        for argument in step.arguments:
            if argument not in ids and isinstance(argument.value, np.ndarray):
                ids[argument] = f"v{len(ids)}"
                lines.append(_node(ids[argument], argument, None, ', style="rounded,dashed"'))
            if argument in ids:
                dashed = " [style=dashed]" if argument.grad is None else ""
                edges.append(f"{ids[argument]} -> {ids[step.result]}{dashed};")
    lines += _in_clusters(trace, ids)
    return "\n".join(["digraph backprop {", STYLE, *(f"  {x}" for x in lines + edges), "}", ""])


def _in_clusters(trace: BackwardPass, ids: dict[Variable, str]) -> list[str]:
    lines: list[str] = []
    opened: list[stage] = []
    for step in reversed(trace):
        stages = stages_around(step._copy)
        while opened != stages[: len(opened)]:
            opened.pop()
            lines.append("  " * len(opened) + "}")
        for inner in stages[len(opened) :]:
            label = _quoted([inner.name])
            lines.append("  " * len(opened) + f"subgraph cluster_{len(lines)} {{ label={label};")
            opened.append(inner)
        lines.append("  " * len(opened) + _node(ids[step.result], step.result, step))
    return lines + ["  " * depth + "}" for depth in reversed(range(len(opened)))]


def _node(identifier: str, variable: Variable, step: Step | None, style: str = "") -> str:
    rows = [variable.name]
    if step and step.name != step.call:
        rows.append(step.op)
    rows.append(_summary(variable.value))
    if variable.grad is not None and _is_small(variable.grad):
        rows.append(f"grad {_summary(variable.grad)}")
    return f"{identifier} [label={_quoted(rows)}{style}];"


def _is_small(value: Array) -> bool:
    return not isinstance(value, tuple) and value.ndim < 2 and 0 < value.size <= MAX_ENTRIES


def _summary(value: Array) -> str:
    if not _is_small(value):
        return ", ".join(f"shape {part.shape}" for part in parts(value))
    entries = ", ".join(map(number, value.ravel().tolist()))
    return f"[{entries}]" if value.ndim else entries


def _quoted(rows: list[str]) -> str:
    """Graphviz reads backslashes and HTML entities even inside quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(row)[:MAX_LABEL].translate(escapes) for row in rows) + '"'
