"""Compare a hand-written gradient with the engine's gradient of the same function."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tinygrad_lc import ops
from tinygrad_lc.check.entries import Comparison
from tinygrad_lc.check.probes import claims, natural_sizes
from tinygrad_lc.check.report import Report
from tinygrad_lc.check.slopes import Claim
from tinygrad_lc.check.subject import (
    NoGradient,
    Subject,
    Traced,
    Vector,
    largest,
    pull,
    random_signs,
)
from tinygrad_lc.engine.graph import Node
from tinygrad_lc.engine.op import Op
from tinygrad_lc.places import location

SUSPECTS = 100  # each costs a backward pass


def compare(subject: Subject, reference: Traced, rng: np.random.Generator) -> Report | None:
    """The report, or None if it is for finite differences to decide."""
    point = subject.start
    value, true_value = subject.value(point), reference.value(point)
    if value.shape != true_value.shape:
        raise ValueError(
            f"The reference must be the same function, but returns {true_value.size} numbers "
            f"where the function returns {value.size}."
        )
    if not (point.size and value.size and np.isfinite([value, true_value]).all()):
        return None
    if not np.array_equal(value, subject.value(point)):  # random
        return None
    rounding = max(subject.value_rounding, subject.gradient_rounding, reference.value_rounding)
    is_same = largest(value - true_value) <= 1e3 * rounding * largest(true_value)

    error = 0.0
    for claim in claims(subject, point, value, rng):
        try:
            expected = reference.pullback(point)(claim.upstream)
        except NoGradient as broken:
            raise ValueError(f"The reference has no gradient. {broken}") from broken
        if not np.isfinite(expected).all():
            return None
        error = max(error, largest(claim.gradient - expected) / (largest(expected) or np.inf))
        if found := _difference(claim, reference, rng):
            # On a kink two right gradients may differ, but then they agree on both sides of it.
            shift = 1e-6 * natural_sizes(subject, point) * random_signs(rng, point.size)
            sides = [claim.moved_to(point + side * shift) for side in (-1, 1)]
            if not any(side and _difference(side, reference, rng) for side in sides):
                return None
            return _failure(found, reference, None if is_same else true_value)
    return Report("passed", "It equals the reference's gradient.", error) if is_same else None


def _difference(claim: Claim, reference: Traced, rng: np.random.Generator) -> Comparison | None:
    """The first variable whose two gradients differ by more than their rounding."""
    subject, point = claim.subject, claim.point
    expected = reference.pullback(point)(claim.upstream)
    misses = claim.gradient - expected
    if (np.abs(misses) <= claim.slack).all():
        return None
    # Changing the last digits of the input changes the rounding errors, and nothing else.
    nudge = 64 * max(subject.value_rounding, reference.value_rounding)
    nudged = [point * (1 + nudge * random_signs(rng, point.size)) for _ in range(4)]
    others = [claim.gradient_at(p) - reference.pullback(p)(claim.upstream) for p in nudged]
    noise = np.nan_to_num(np.sort(np.abs(np.subtract(others, misses)), axis=0)[-2])
    for n, part in enumerate(subject.parts):
        rounding = max(subject.gradient_rounding, reference.gradient_rounding)
        allowed = 8 * largest(noise[part]) + 16 * rounding * largest(expected[part])
        entries = np.arange(part.start, part.stop)
        found = Comparison(claim, n, entries, expected[part], claim.slack[part] + allowed)
        if found.wrong.any():
            return found
    return None


def _failure(found: Comparison, reference: Traced, true_value: Vector | None) -> Report:
    report = Report(
        "failed",
        "It differs from the reference's gradient.",
        found.relative_error,
        input=found.name,
        entries=found.worst(),
        mistake=found.mistake(),
        notes=found.notes(),
    )
    if true_value is not None:
        worst = np.argmax(np.abs(found.claim.value - true_value))
        ours, theirs = found.claim.value[worst], true_value[worst]
        report.reason += f" So does the value: {ours:.7g} against {theirs:.7g}."
    if omitted := _omitted_stage(found, reference):
        report.stage, nodes, how = omitted
        assert nodes[0].op
        report.call_location = location(nodes[0].call_site)
        what = f"the stage {report.stage!r}" if report.stage else f"the {nodes[0].op.name} above"
        report.mistake = f"{what} is left out. {how}, the reference gives just this gradient." + (
            f" The difference looks like {report.mistake}" if report.mistake else ""
        )
    return report


def _omitted_stage(
    found: Comparison, reference: Traced
) -> tuple[str | None, list[Node], str] | None:
    """Run the reference's backward pass with one stage left out at a time, until it matches."""
    run = reference.run(found.claim.point)
    nodes = sorted((node for node in run.reached if node.op), key=lambda node: -node.number)
    allowed = found.errors + 1e-6 * largest(found.claimed - found.expected)
    for _, (name, members) in zip(range(SUSPECTS), _suspects(nodes), strict=False):
        for how, altered in _OMISSIONS.items():
            originals = [node.op for node in members]
            for node in members:
                node.op = altered(node)
            gradient = pull(run, found.claim.upstream)[found.entries]
            for node, op in zip(members, originals, strict=True):
                node.op = op
            if (np.abs(gradient - found.claimed) <= allowed).all() and found.claimed.any():
                return name, members, how
    return None


def _suspects(nodes: list[Node]) -> Iterator[tuple[str | None, list[Node]]]:
    """Each stage, the smallest first, and then each op by itself."""
    stages: dict[str, list[Node]] = {}
    for node in nodes:
        stage = node.stage
        while stage:
            stages.setdefault(stage.name, []).append(node)
            stage = stage.outer
    yield from sorted(stages.items(), key=lambda item: len(item[1]))
    yield from ((None, [node]) for node in nodes)


def _with_rule(node: Node, rule: Callable[..., Any]) -> Op:
    """The node's op, with `rule(g, argument)` in place of each of its rules."""
    assert node.op
    op, arity = object.__new__(Op), node.op.arity
    vars(op).update(vars(node.op))
    op.rules = [lambda g, out, *args, n=n, **_: rule(g, args[n]) for n in range(arity)]
    op.rules.append(lambda g, out, *args, **_: [rule(g, arg) for arg in args[arity:]])
    return op


def _blocked(node: Node) -> Op | None:
    if isinstance(node.args[0], tuple):
        return node.op
    return _with_rule(node, lambda g, argument: np.zeros(np.shape(argument)))


def _skipped(node: Node) -> Op | None:
    if node.op.rules is ops.mean.rules:  # a mean that does not divide is a sum
        return ops.sum
    return _with_rule(node, lambda g, _: g) if node.op and node.op.elementwise else node.op


_OMISSIONS = {
    "With the gradient passed through it unchanged": _skipped,
    "With no gradient sent through it": _blocked,
}
