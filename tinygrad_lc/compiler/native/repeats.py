"""The loop of `tg.scan`, as statements that are run again and again on moving views."""

import weakref
from collections.abc import Callable
from typing import Any

from tinygrad_lc.compiler.native.loops import (
    Apply,
    Buffer,
    Expr,
    Repeated,
    Store,
    View,
    viewed,
    views_in,
)
from tinygrad_lc.compiler.native.lowering import Lower, Lowering
from tinygrad_lc.compiler.program import CONSTANT, INPUT, Program, Term, require_outline
from tinygrad_lc.compiler.tune import folded

# Each loop's body with a rule for each of its terms, or None if one has none.
_bodies: weakref.WeakKeyDictionary[Any, tuple[Program, dict[Term, Any]] | None]
_bodies = weakref.WeakKeyDictionary()


def rule_for(term: Term, rule_for_term: Callable[[Term], Any]) -> Lower | None:
    repeat = term.function
    if repeat not in _bodies:
        body = folded(repeat.body)
        calls = [t for t in body[:-1] if t.function not in (INPUT, CONSTANT, require_outline)]
        rules = {call: rule_for_term(call) for call in calls}
        _bodies[repeat] = (body, rules) if repeat.length and all(rules.values()) else None
    found = _bodies[repeat]
    return found and (lambda low: _lower(low, term, *found))


def _lower(low: Lowering, term: Term, body: Program, rules: dict[Term, Any]) -> list[View]:
    repeat, given = term.function, [low.value(arg) for arg in term.args]
    new_carries, ys = body[-1].args[0]
    carries = [low.stored(value) for value in given[: repeat.carries]]
    xs = [low.in_memory(value) for value in given[repeat.carries :][: repeat.slices]]
    fixed = given[repeat.carries + repeat.slices :]
    fixed = [low.stored(value) if type(value) is Apply else value for value in fixed]
    stacks = [low.new((repeat.length, *y.shape), y.dtype) for y in ys]

    moving = []

    def current_row(whole: View) -> View:
        first = viewed(whole, lambda x: x[-1 if repeat.reverse else 0, ...])
        row = first._replace(buffer=Buffer(whole.buffer.size))
        moving.append((row, first, -whole.strides[0] if repeat.reverse else whole.strides[0]))
        return row

    inputs = [term for term in body if term.function is INPUT]
    values = [*carries, *map(current_row, xs), *fixed]
    inner = Lowering(dict(zip(inputs, values, strict=True)), is_repeated=True)
    inner.lower_all(rules, returned=body[-1])
    for stack, y in zip(stacks, ys, strict=True):
        inner.store(Store(current_row(stack), inner.value(y)))
    _carry_over(inner, carries, list(map(inner.value, new_carries)))
    low.statements.append(Repeated(repeat.length, inner.statements, moving))
    return [*carries, *stacks]


def _carry_over(low: Lowering, carries: list[View], values: list[Any]) -> None:
    """Give every carry its next value, all of which are computed from the present ones."""
    buffers, stores = {carry.buffer for carry in carries}, []

    def set_aside(value: Expr) -> Expr:
        reads_a_carry = any(view.buffer in buffers for view in views_in(value))
        return low.stored(value) if reads_a_carry else value

    for carry, value in zip(carries, values, strict=True):
        if type(value) is Apply and value.operation == "add" and value.args[0] == carry:
            stores.append(Store(carry, set_aside(value.args[1]), adds=True))  # a running total
        elif value != carry:
            stores.append(Store(carry, set_aside(value)))
    for store in stores:
        low.store(store)
