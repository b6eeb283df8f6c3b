"""Rewrites that make a program shorter, whatever is to run it."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinygrad_lc.compiler.program import (
    ADD_TO,
    ASTYPE,
    CONSTANT,
    COPY,
    GUARDS,
    INPUT,
    OPERATORS,
    RESHAPE,
    RETURN,
    SET_ITEM,
    Draw,
    Program,
    Repeat,
    Term,
    Write,
    form_of,
    is_fresh,
    loop_of,
    require_outline,
    substituted,
)
from tinygrad_lc.trees import map_nested

# Gives a term that computes the same, or None. One of another form is not taken.
Rule = Callable[[Term], Any]

_AS_OPERATOR = {ufunc: function for function, (_, _, ufunc) in OPERATORS.items()}
_CONVERSIONS = {ASTYPE, COPY, RESHAPE, np.copy, np.array, np.asarray, np.reshape, np.broadcast_to}


def simplify(program: Program) -> Program:
    rules = [_spelled_one_way, _unsigned, _spread, _unchanged, _augmented, _without_out]
    return pruned(rewritten(pruned(program), [*rules, constants_inside]))


def rewritten(program: Program, rules: Sequence[Rule]) -> Program:
    """Apply the rules until none fits, and compute equal terms only once."""
    settled: dict[Term, Term] = {}
    by_meaning: dict[Any, Term] = {}

    def settle(old: Any) -> Any:
        if type(old) is not Term:
            return old
        if old not in settled:
            term = old
            if any(settle(operand) is not operand for operand in old.operands):
                args, kwargs = map_nested(settle, (old.args, old.kwargs))
                term = old.like(old.function, args, kwargs)
            for rule in rules:
                if (better := rule(term)) and better.form == term.form:
                    term = settle(better if better in settled else better.described_as(old))
                    break
            else:
                term = by_meaning.setdefault(_meaning(term), term)
            term.name = term.name or old.name
            settled[old] = settled[term] = term
        return settled[old]

    for term in program:
        settle(term)
    return list(by_meaning.values())


def _meaning(term: Term) -> Any:
    if term.function in (INPUT, RETURN):
        return term
    if term.function is CONSTANT:
        value = term.args[0]
        return (term.form, value.tobytes()) if term.dtype else term
    return (term.function, _hashable(term.args), _hashable(term.kwargs))


def _hashable(item: Any) -> Any:
    kind = type(item)
    if kind is Term:
        return item
    if isinstance(item, tuple | list):
        return (kind, *map(_hashable, item))
    if kind is dict or kind is slice:
        return (kind, _hashable([*item.items()] if kind is dict else item.__reduce__()[1]))
    return (kind, item, str(item))  # 1, 1.0 and True are equal in Python, as are 0.0 and -0.0


def pruned(program: Program, keep_checks: bool = True) -> Program:
    """Without the terms that nothing needs."""
    needed = {term for term in program if term.function in (INPUT, RETURN)}
    results: dict[Term, list[Term]] = defaultdict(list)  # of each loop, those that are needed
    narrower: dict[Term, Term] = {}
    for term in reversed(program):
        if term in needed or (keep_checks and _can_fail(term)):
            if loop := loop_of(term):
                results[loop].append(term)
            elif type(term.function) is Repeat:
                narrower |= _narrowed(term, results[term], keep_checks)
            needed.update([term, *narrower.get(term, term).operands])
    program = [term for term in program if term in needed]
    return substituted(program, narrower) if narrower else program


def _narrowed(loop: Term, results: list[Term], keep_checks: bool) -> dict[Term, Term]:
    """A loop that computes only these results, and the results as they are taken from it."""
    repeat, wanted = loop.function, {result.args[1] for result in results}
    outputs, count = [*repeat.outputs[0], *repeat.outputs[1]], repeat.carries
    while True:  # a carry is also needed if the body reads it
        kept = sorted(wanted)
        carries = tuple(outputs[n] for n in kept if n < count)
        end = repeat.body[-1].like(
            RETURN, ((carries, tuple(outputs[n] for n in kept if n >= count)),)
        )
        body = pruned([*repeat.body[:-1], end], keep_checks)
        read = {operand for term in body for operand in term.operands}
        used = [n for n, x in enumerate(repeat.inputs) if x in read or (n < count and n in wanted)]
        if wanted.issuperset(n for n in used if n < count):
            break
        wanted.update(n for n in used if n < count)
    unused = {x for n, x in enumerate(repeat.inputs) if n not in used}
    body = [term for term in body if term not in unused]
    slices = sum(count <= n < count + repeat.slices for n in used)
    narrow = replace(repeat, body=body, carries=len(carries), slices=slices)
    taken = {x: x.like(operator.getitem, (loop, kept.index(x.args[1]))) for x in results}
    return {loop: loop.like(narrow, tuple(loop.args[n] for n in used)), **taken}


def _can_fail(term: Term) -> bool:
    """A guard, a traced index, or arithmetic on Python's numbers, such as 1 / 0."""
    if term.function is operator.getitem or type(term.function) is Write:
        return any(not t.is_constant and t.form.dtype != float for t in term.operands[1:])
    if term.function in (np.take, np.take_along_axis):
        return not term.is_constant
    if term.function is require_outline:  # an input's is checked before the program starts
        return term.args[0].function is not INPUT
    if type(term.function) is Draw:  # which moves the stream on
        return True
    if type(term.function) is Repeat:
        return any(map(_can_fail, term.function.body))
    return term.function in GUARDS or (term.form.kind is float and not term.is_constant)


def with_own_results(program: Program) -> Program:
    """Copy each returned array that may share memory with an argument, a constant or another."""
    terms, returned = program[:-1], set()

    def own(item: Any) -> Any:
        if type(item) is not Term or item.form.kind is not np.ndarray:
            return item
        if item in returned or not is_fresh(item):
            terms.append(Term(np.copy, (item,), {}, item.form))
            terms[-1].stage, terms[-1].is_backward = item.stage, item.is_backward
            return terms[-1]
        returned.add(item)
        return item

    result = map_nested(own, program[-1].args)
    return [*terms, Term(RETURN, result, program[-1].kwargs, program[-1].form)]


# ---- for writing rules


def call(function: Any, *args: Any, **kwargs: Any) -> Term:
    """A new term. NumPy works out its form, from zeros in place of the operands."""

    def example(item: Any) -> Any:
        if type(item) is not Term:
            return item
        if item.function is CONSTANT:
            return item.args[0]
        if item.form.kind is not np.ndarray:
            return item.form.kind(1)
        return np.zeros(item.shape, item.dtype, item.form.order or "C")  # type: ignore[call-overload]

    args = tuple(constant(arg) if type(arg) is np.ndarray else arg for arg in args)
    with np.errstate(all="ignore"):
        return Term(function, args, kwargs, form_of(function(*map_nested(example, args), **kwargs)))


def constant(value: Any) -> Term:
    return Term(CONSTANT, (value,), {}, form_of(value))


def args_of(item: Any, function: Any) -> Any:
    """The arguments of a term, if it is a plain call of this function."""
    is_call = type(item) is Term and item.function == function and not item.kwargs
    return item.args if is_call else None


def known_value(item: Any) -> Any:
    """The value of a literal or a constant term, or else None."""
    if type(item) is not Term:
        return item
    return item.args[0] if item.function is CONSTANT else None


# ---- the rules


def _spelled_one_way(term: Term) -> Term | None:
    """`np.add(a, b)` as `a + b`, and `np.reshape(x, s)` as `x.reshape(s)`."""
    function, args = term.function, term.args
    if term.kwargs or not args or type(args[0]) is not Term or args[0].dtype is None:
        return None
    if function in _AS_OPERATOR and function is not np.power and args[0].form.kind is np.ndarray:
        return Term(_AS_OPERATOR[function], args, {}, term.form)
    if function is np.dot and all(type(x) is Term and len(x.shape) in (1, 2) for x in args):
        return Term(operator.matmul, args, {}, term.form)
    if function is np.reshape and len(args) == 2:
        return Term(RESHAPE, args, {}, term.form)
    return None


def constants_inside(term: Term) -> Term | None:
    """A loop's body, with the constants that it was given written into it."""
    if type(repeat := term.function) is not Repeat:
        return None
    pairs = [*zip(repeat.inputs, term.args, strict=True)]
    invariants = pairs[repeat.carries + repeat.slices :]
    known = {x: x.like(CONSTANT, arg.args) for x, arg in invariants if arg.function is CONSTANT}
    if not known:
        return None
    args = tuple(arg for x, arg in pairs if x not in known)
    return term.like(replace(repeat, body=simplify(substituted(repeat.body, known))), args)


def _without_out(term: Term) -> Term | None:
    """A ufunc that fills all of its `out=` has no use for what was there."""
    write = term.function
    if type(write) is not Write or not write.is_out or term.kwargs:
        return None
    return call(write.function, *term.args[1:]) if isinstance(write.function, np.ufunc) else None


def _unsigned(term: Term) -> Term | None:
    """`abs(-x)` as `abs(x)`."""
    negated = (args := args_of(term, np.absolute)) and args_of(args[0], operator.neg)
    return Term(np.absolute, negated, {}, term.form) if negated and term.dtype.kind == "f" else None


def _spread(term: Term) -> Term | None:
    """Zeros plus `g`, which is how a sum's rule copies `g` to a larger shape."""
    zeros, g = args_of(term, operator.add) or args_of(term, np.add) or (None, None)
    is_zeros = type(value := known_value(zeros)) is np.ndarray and not value.any()
    if not (is_zeros and getattr(g, "dtype", None) == term.dtype and type(g) is Term):
        return None
    spread = call(np.broadcast_to, g, term.shape)
    spread.form = term.form  # nothing that follows depends on its layout
    return spread


def _unchanged(term: Term) -> Any:
    """A call that gives back its operand. Terms are never written, so even a copy does."""
    function, args = term.function, term.args
    if function in (operator.mul, operator.truediv, operator.pow):
        for kept, other in [args, args[::-1]] if function is operator.mul else [args]:
            if type(kept) is Term and np.ndim(one := known_value(other)) == 0 and one == 1:
                return kept
    elif not args or type(first := args[0]) is not Term:
        return None
    elif function in _CONVERSIONS or (function is operator.getitem and args[1] is ...):
        return first
    return None


def _augmented(term: Term) -> Term | None:
    """Put `x[i] += v` together again. Python runs it as a read, a sum, and one or two writes."""
    if term.function != SET_ITEM:
        return None
    target, index, value = term.args

    def is_read(item: Any) -> bool:
        return _hashable(args_of(item, operator.getitem)) == _hashable((target, index))

    if is_read(value):
        return target
    parts = args_of(value, operator.add)
    if parts and is_read(parts[0]) and parts[0].form.without_order == value.form.without_order:
        return Term(ADD_TO, (target, index, parts[1]), {}, term.form)
    return None
