"""Why the engine's gradient is wrong: test each rule alone, on the values that it really saw."""

import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tinygrad_lc.arrays.results import pick
from tinygrad_lc.check.entries import compare_entries, entry_along
from tinygrad_lc.check.probes import natural_sizes
from tinygrad_lc.check.report import Report
from tinygrad_lc.check.subject import (
    NoGradient,
    Subject,
    Traced,
    Variable,
    Vector,
    cotangents,
    float_outputs,
    is_float,
    random_signs,
)
from tinygrad_lc.check.verdict import Verdict, judge
from tinygrad_lc.engine.graph import Node, ancestors
from tinygrad_lc.engine.tensor import node_of, value_of
from tinygrad_lc.places import location
from tinygrad_lc.safety.careful import Contribution, careful_walk
from tinygrad_lc.scopes import recording
from tinygrad_lc.transforms.run import Run
from tinygrad_lc.transforms.vectors import joined
from tinygrad_lc.trees import leaves

CALLS_PER_RULE = 200  # in a long loop, further calls of one rule are not tested


def add_evidence(report: Report, verdict: Verdict, rng: np.random.Generator) -> None:
    """Put the worst entries of a failure into its report, and the mistake that fits them."""
    report.entries = list(verdict.entries)
    if verdict.objection and verdict.status == "failed":
        line = verdict.objection.line
        subject = line.claim.subject
        variable = subject.variables[subject.owner(int(np.argmax(line.direction != 0)))]
        report.input = report.input or variable.name
    elif verdict.probed and verdict.probed.slope.kind == "wrong":
        found = compare_entries(verdict.probed, rng)
        report.entries, report.mistake = found.worst(), found.mistake()
        report.input = report.input or found.name
        if report.entries:
            report.max_error = found.relative_error
            report.notes += found.notes()
        else:  # noise hides each entry's share
            line, miss = verdict.probed.line, verdict.probed.slope.miss
            report.entries = [entry_along(line, line.claimed + miss)]


def add_verdicts(
    report: Report, subject: Subject, verdict: Verdict, rng: np.random.Generator
) -> None:
    """Judge each variable by itself, since the gradients that are right locate a fault."""
    report.verdicts = dict.fromkeys(report.checked, report.status)
    if report or len(report.checked) < 2 or not (verdict.probed or report.status == "failed"):
        return
    for n, name in enumerate(report.checked):
        if name != report.input:
            alone = subject.alone(n)
            alone.rtol, alone.is_rough = subject.rtol, subject.is_rough
            found = judge(alone, rng, is_derivative=report.order > 1)
            # On a kink, only a test of the rules can tell a fault from a convention.
            is_undecided = found.objection and not (subject.is_by_hand or found.objection.is_smooth)
            is_undecided = found.status == "failed" and (is_undecided or report.status != "failed")
            report.verdicts[name] = "inconclusive" if is_undecided else found.status


def diagnose(
    report: Report, subjects: list[Traced], verdict: Verdict, rng: np.random.Generator
) -> None:
    """Fill in the report of a failure. `subjects` is the function, then each of its derivatives."""
    subject = subjects[-1]
    claim = verdict.probed.line.claim if verdict.probed else None
    point = claim.point if claim else subject.start
    upstream = claim.upstream if claim else np.ones(subject.value(point).size)
    add_evidence(report, verdict, rng)

    # A higher derivative runs rules as part of its function. If the ops in those are sound, the
    # fault is in how a rule of the original function is written.
    searches = [(subject, point, upstream, 1)]
    if len(subjects) > 1:
        start = point[: subjects[0].start.size]
        searches.append((subjects[0], start, np.ones(subjects[0].value(start).size), len(subjects)))
    irregular: list[Node] = []
    unjudged: list[Node] = []
    for searched, at, weights, order in searches:
        try:
            run = searched.run(at)
        except NoGradient:  # a rule cannot run on tensors, which the next search will find
            continue
        for node, position, g in _rule_calls(run, weights):
            found = _judge_rule(node, position, g, order, subject.rtol, rng)
            if found.status == "failed":
                return _blame(report, node, position, found, order, rng)
            if found.is_irregular:
                irregular.insert(0, node)
            elif found.status == "inconclusive":
                unjudged.append(node)

    if not verdict.probed:
        return
    if cut := _dropped_path(subject, point, rng):
        report.mistake = f"a dropped path, since every rule is right alone. {cut}"
    elif unjudged:
        report.notes.append(f"No rule fails alone, but {_places(unjudged)} could not be judged.")
    elif irregular and verdict.objection and not verdict.objection.is_smooth:
        # Each op gave a subgradient of its own, and no more can be asked of the chain rule.
        report.status, report.max_error = "passed", 0.0
        report.reason = (
            f"The input is on a kink of {_places(irregular)}, and has no derivative. Each rule "
            "gives a subgradient of its own op there, and the gradient is right close by."
        )
        report.input, report.entries = None, []
    elif irregular:
        report.mistake = (
            f"the input is on a kink of {_places(irregular)}. Each rule is right and follows its "
            "convention there, but the conventions do not add up to the slope of the whole "
            "function. Write it without the kink, or check at another point."
        )
    else:
        report.notes.append(
            "Every rule is right when tested alone, so look for a dropped path: a value that left "
            "the graph through .detach(), .numpy(), .item() or no_grad."
        )


def _rule_calls(run: Run, upstream: Vector) -> Iterator[tuple[Node, int, Any]]:
    """Each call of a rule in the backward pass, with its upstream gradient if it got one."""
    order, seeds = run.order_and_seeds(cotangents(run, upstream))
    seen: dict[Node, Any] = {}

    def observe(step: Contribution) -> None:
        seen[step.node] = step.upstream

    with suppress(Exception), recording(False):  # a rule that raises will do so again, alone
        careful_walk(order, seeds, (), observer=observe)

    counts: Counter[Any] = Counter()
    calls = []
    for node in order:
        if node.op and node.op is not pick and not node.freed:
            for position, parent in enumerate(node.parents):
                if parent in run.reached:
                    counts[rule := (node.op, node.op.argument(position))] += 1
                    is_ours = node.op.is_built_in
                    calls.append((is_ours, counts[rule], node, position))
    # The user's own rules are the likeliest, and one call of each rule comes before any second.
    for _, count, node, position in sorted(calls, key=lambda call: call[:2]):
        if count <= CALLS_PER_RULE:
            yield node, position, seen.get(node)


def _judge_rule(
    node: Node, position: int, g: Any, order: int, rtol: float, rng: np.random.Generator
) -> Verdict:
    op = node.op
    # A rule is differentiated with respect to every argument, and not only its own.
    free = [n for n, parent in enumerate(node.parents) if parent and is_float(node.args[n])]
    free = [position, *(n for n in free if n != position and order > 1)]

    def alone(*tensors: Any) -> Any:
        args = list(node.args)
        for n, tensor in zip(free, tensors, strict=True):
            args[n] = _where_finite(args[n], tensor, args[n])
        pairs = zip(*map(float_outputs, (node.value, op(*args, **node.settings))), strict=True)
        return [_where_finite(before, out, 0) for before, out in pairs]

    # Entries such as a mask's -inf stay as they are, and the others are tested.
    values = [_where_finite(node.args[n], node.args[n], 0) for n in free]
    subject = Traced(
        alone, [Variable(op.argument(n), v) for n, v in zip(free, values, strict=True)]
    )
    subject.rtol = rtol
    if order > 1:
        for _ in range(order - 1):
            subject = subject.derivative(rng, of=slice(1))
        return judge(subject, rng, is_derivative=True)

    subject.context = leaves([node.args, node.settings, node.value])
    if g is not None and np.isfinite(seen := joined(float_outputs(g))).all() and seen.any():
        subject.upstream = seen
    return judge(subject, rng)


def _where_finite(array: Any, if_finite: Any, otherwise: Any) -> Any:
    is_finite = np.isfinite(array)
    return if_finite if is_finite.all() else np.where(is_finite, if_finite, otherwise)


def _blame(
    report: Report, node: Node, position: int, found: Verdict, order: int, rng: np.random.Generator
) -> None:
    op = node.op
    report.op, report.argument = op.name, op.argument(position)
    report.stage = node.stage.name if node.stage else None
    report.call_location = location(node.call_site)
    rule = inspect.unwrap(op.rules[op.arguments.index(report.argument)])
    if code := getattr(rule, "__code__", None):
        report.rule_location = f"{code.co_filename}:{code.co_firstlineno}"
    report.entries, report.notes, report.mistake, report.max_error = [], [], None, found.error
    add_evidence(report, found, rng)
    if found.reason not in report.reason:
        report.reason = found.reason
    if report.input and report.input != report.argument:
        report.notes.append(
            f"The rule was tested alone, on the values it saw. It spoils {report.input}'s gradient."
        )
    if order > 1:
        report.mistake = (
            "the rule gives the right values, but cannot itself be differentiated. Does it take "
            "a value out of the graph, or use a formula that holds only at this point?"
        )


def _places(nodes: list[Node]) -> str:
    places = dict.fromkeys(
        f"{node.op.name} at {location(node.call_site)}" for node in nodes if node.op
    )
    return " and ".join(list(places)[:3])


def _dropped_path(subject: Traced, point: Vector, rng: np.random.Generator) -> str | None:
    """Run the function at two points. A constant that differs between them is no constant."""
    shift = 1e-6 * natural_sizes(subject, point) * random_signs(rng, point.size)
    if subject.value_if_defined(point + shift) is None:
        return None
    runs = [subject.run(point), subject.run(point + shift)]
    graphs = [
        [n for n in ancestors(filter(None, map(node_of, run.out)), run.start)[::-1] if n.op]
        for run in runs
    ]
    how = "through .detach(), stop_gradient, .numpy(), .item() or no_grad"
    for node, twin in zip(*graphs, strict=False):
        if node.op != twin.op or node.freed:
            break
        for position, (parent, a, b) in enumerate(
            zip(node.parents, node.args, twin.args, strict=False)
        ):
            if parent not in runs[0].reached and _differ(a, b):
                return (
                    f"The argument {node.op.argument(position)!r} of {node.op.name} at "
                    f"{location(node.call_site)} depends on the input, but has left the "
                    f"graph {how}."
                )
    for out, twin_out in zip(runs[0].out, runs[1].out, strict=False):
        if node_of(out) not in runs[0].reached and _differ(value_of(out), value_of(twin_out)):
            return f"The result depends on the input, but has left the graph {how}."
    return None


def _differ(a: Any, b: Any) -> bool:
    return (is_float(a) or isinstance(a, float)) and not np.array_equal(a, b, equal_nan=True)
