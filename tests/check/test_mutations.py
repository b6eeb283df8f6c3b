"""Break each built-in rule in turn, inside a larger graph. The report must name it."""

import functools
import sys

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tinygrad_lc as tg
import tinygrad_lc.nn
from tests.ops.harness import is_float, map_floats, quietly
from tests.ops.test_every_op import FAMILIES
from tinygrad_lc.arrays.results import pick
from tinygrad_lc.engine.graph import ancestors
from tinygrad_lc.safety.kinks import kink, limit
from tinygrad_lc.scipy.integrate import odeint
from tinygrad_lc.trees import leaves


def built_in_rules():
    """Those of every op in the package, whether or not it is public.

    The careful pass's marks are no functions of their own, and tests/test_careful.py has them.
    Nor does the checker meet the ops that exist only while a loop is compiled.
    """
    modules = [module for name, module in sys.modules.items() if name.startswith("tinygrad_lc.")]
    ops = [item for module in modules for item in vars(module).values() if type(item) is tg.Op]
    return {
        (op, argument)
        for op in ops
        if op not in (pick, kink, limit)
        if op.name not in ("scan", "enclosed")
        for argument, rule in zip(op.arguments, op.rules, strict=True)
        if rule
    }


def inside_a_graph(case, args, kwargs):
    def f(*floats):
        given = iter([x * 2 / 2 for x in floats])
        results = case.call(*map_floats(lambda _: next(given), args), **kwargs)
        waves = [np.sum(np.sin(out + 0.3)) for out in leaves(results) if is_float(out)]
        return sum(waves) + sum(np.sum(x * x) for x in floats)

    return f, list(filter(is_float, leaves(args)))


def rules_used(f, floats, order):
    """With `order` 2, the rules of the ops that the first backward pass runs."""
    tensors = [tg.tensor(x, requires_grad=True) for x in floats]
    results = f(*tensors) if order == 1 else tg.grad(f, range(len(floats)))(*tensors)
    roots = [t._node for t in leaves(results) if isinstance(t, tg.Tensor) and t._node]
    return {
        (node.op, node.op.argument(position))
        for node in ancestors(roots)
        for position, parent in enumerate(node.parents)
        if parent and np.size(node.args[position] if node.op is not pick else ())
    }


def examples(case, count):
    found = []

    @settings(max_examples=count, phases=[Phase.generate], derandomize=True)
    @given(st.composite(lambda draw: case.draw(draw))())
    def collect(call):
        found.append(call)

    collect()
    return found[::-1]  # the first is all zeros


def broken(rule, place=None):
    """A little too large, and a little off where the right gradient is 0."""

    def spoil(gradient):
        if isinstance(gradient, list | tuple):
            return [spoil(part) for part in gradient]
        if isinstance(gradient, tg.Sparse):
            return tg.Sparse(gradient.index, spoil(gradient.values))
        return gradient * 1.01 + 0.001

    @functools.wraps(rule)
    def faulty(*args, **kwargs):
        returned = rule(*args, **kwargs)
        if place is None:
            return spoil(returned)
        return tuple(spoil(part) if n == place else part for n, part in enumerate(returned))

    return faulty


def derivative(f, floats, order):
    if order == 1:
        return tg.flatten(tg.grad(f, range(len(floats)))(*floats))[0]
    waves = [np.cos(np.arange(x.size)).reshape(x.shape) for x in floats]
    return tg.flatten(tg.hvp(f, floats, waves))[0]


def blamed(op, argument, f, floats, order):
    """What the report says, or None if the fault changes nothing here, as with an empty index."""
    before = derivative(f, floats, order)
    with pytest.MonkeyPatch.context() as patch:
        served = op.served[position := op.arguments.index(argument)]
        faulty = broken(op.rules[position], served.index(position) if len(served) > 1 else None)
        rules = [faulty if n in served else rule for n, rule in enumerate(op.rules)]
        patch.setattr(op, "rules", rules)
        if np.allclose(derivative(f, floats, order), before, rtol=1e-12, atol=1e-12):
            return None
        report = tg.gradcheck(f, *floats, order=order, raises=False)
    return report.status, report.op, report.argument


def long_and_narrow(x):
    """Long sums in float32 have ops of their own."""
    rows = (np.linspace(0, 1, 20_000)[:, None] * x).astype(np.float32)
    return np.sin(np.mean(rows)) + np.sin(np.sum(rows.T @ rows) / 2e4) + np.sin(np.sum(rows) / 2e4)


def drift(speed):
    """The quickest equation to solve."""
    return odeint(lambda y, t, speed: speed**2, 1.0, [0, 1e-3], (speed,))[-1, 0]


# Rules that the cases of tests/ops do not differentiate through, or only slowly.
MORE_CALLS = [
    (tg.grad(lambda speed: 1e3 * drift(speed)), [np.array(0.7)]),
    (long_and_narrow, [np.array([0.3, -1.2])]),
    (lambda x: np.sum(np.sin((x * 2).astype(np.float32))), [np.array([0.3, -1.2])]),
    (lambda x: np.sum(np.sin(tg.nn.GELU()(x))), [np.array([0.3, -1.2])]),
    (lambda a, rcond: np.sum(np.linalg.pinv(a * 2, rcond)), [np.eye(2) + 1, np.array(1e-3)]),
]


def all_calls():
    """Each call with the order to check it to: all at first order, and then at second."""
    yield from ((f, floats, 1) for f, floats in MORE_CALLS)
    later = []
    for case in (case for family in FAMILIES.values() for case in family if case.derivatives):
        for f, floats in (inside_a_graph(case, *call) for call in examples(case, 3)[:2]):
            if any(x.size for x in floats):
                yield f, floats, 1
                later += [(f, floats, 2)] * (case.derivatives > 1)
    yield from later


def test_each_broken_rule_is_named():
    waiting = built_in_rules()
    assert len(waiting) > 100
    with quietly():
        for f, floats, order in all_calls():
            for op, argument in rules_used(f, floats, order) & waiting:
                if found := blamed(op, argument, f, floats, order):
                    assert found == ("failed", op.name, argument)
                    waiting.remove((op, argument))
            if not waiting:
                break
    assert not waiting, "No case in tests/ops/cases reaches these rules."
