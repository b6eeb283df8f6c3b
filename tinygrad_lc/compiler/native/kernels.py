"""Cutting a program into kernels. What cannot be lowered stays a NumPy call between them."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.compiler.native.loops import Buffer, View, extent
from tinygrad_lc.compiler.native.lowering import Lower, Lowering
from tinygrad_lc.compiler.native.rules import is_view, rule_for
from tinygrad_lc.compiler.native.table import link
from tinygrad_lc.compiler.program import (
    CONSTANT,
    RETURN,
    Deviation,
    Form,
    Program,
    Term,
    form_of,
    loop_of,
    require_outline,
)
from tinygrad_lc.compiler.runner import as_tensor
from tinygrad_lc.trees import map_nested

MAX_WORK = 2**29  # entries. Python sees Ctrl-C only between kernels
MAX_VIEWS = 50  # in a chain, before one is stored


class Kernel:
    """Some terms as machine code, built for the strides that its arguments turn out to have."""

    def __init__(self, rules: dict[Term, Lower], inputs: list[Term], results: list[Term]) -> None:
        self.rules, self.inputs, self.results = rules, inputs, results
        self._functions: dict[Any, Callable[..., Any]] = {}
        self.on_built: Callable[[Any], Any] = lambda function: None  # to be called directly

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        args = tuple(map(_addressable, self.inputs, args))
        layout = tuple((arg.dtype.char, arg.strides) for arg in args if type(arg) is np.ndarray)
        if layout not in self._functions:
            self._functions[layout] = self._built(args)
            self.on_built(self._functions[layout])
        return self._functions[layout](*args)

    def _built(self, args: tuple[Any, ...]) -> Callable[..., Any]:
        views = list(map(_view_of, args))
        low = Lowering(dict(zip(self.inputs, views, strict=True)))
        low.lower_all(self.rules, set(self.results))
        made: Any = [(term.form.kind, low.values[term]) for term in self.results]
        return link(low.statements, list(zip(args, views, strict=True)), made, self)


def _addressable(term: Term, arg: Any) -> Any:
    """An argument whose entries lie at whole multiples of their size."""
    if form_of(arg).without_order != term.form.without_order:
        raise Deviation
    if type(arg) is not np.ndarray:
        return arg
    is_aligned = arg.flags.aligned and not any(stride % arg.itemsize for stride in arg.strides)
    return arg if is_aligned else arg.copy("K")


def _view_of(arg: Any) -> View:
    array = np.asarray(arg)
    pairs = zip(array.shape, array.strides, strict=True)
    strides = tuple(stride // array.itemsize if size > 1 else 0 for size, stride in pairs)
    span, before = extent(array.shape, strides)
    return View(array.shape, array.dtype, Buffer(span), strides, before)


def with_kernels(program: Program) -> Program:
    """The same program, in which each run of terms that can be lowered is one call."""
    rules = {term: rule for term in program if (rule := rule_for(term))}
    program = [t for t in program if not (t.function is require_outline and t.args[0] in rules)]
    program.sort(key=lambda term: term.function in (as_tensor, RETURN))  # these need cut no run
    # A view is made again wherever it is used, in a kernel or in NumPy, from the array behind it.
    views: set[Term] = set()
    behind, depth = {term: term for term in program}, dict.fromkeys(program, 0)
    for term in rules:
        if is_view(term) and not loop_of(term) and depth[source := term.args[0]] < MAX_VIEWS:
            views.add(term)
            behind[term], depth[term] = behind[source], depth[source] + 1

    picks = defaultdict(list)  # a loop's results, which stay in its kernel
    for term in filter(loop_of, rules):
        picks[term.args[0]].append(term)

    # A NumPy call goes ahead of the open run, unless it needs one of that run's values.
    parts: list[Term | dict[Term, None]] = []
    run: dict[Term, None] = {}
    work = 0
    for term in program:
        if term in views or (term in rules and loop_of(term)):
            continue
        needs_run = term not in rules and any(behind[x] in run for x in term.operands)
        if run and (needs_run or work > MAX_WORK or term is program[-1]):
            parts.append(run)
            run, work = {}, 0
        if term in rules:
            run |= dict.fromkeys([term, *picks[term]])
            work += sum(math.prod(x.shape) for x in (term, *term.operands))
        else:
            parts.append(term)

    home = {t: id(part) for part in parts for t in ([part] if isinstance(part, Term) else part)}
    shared = {behind[x] for t in home for x in t.operands if home[behind[x]] != home[t]}
    terms: Program = []
    outside: dict[Term, Term] = {}  # each value as the new program has it

    def in_numpy(term: Any) -> Any:
        if type(term) is Term and term not in outside:
            args, kwargs = map_nested(in_numpy, (term.args, term.kwargs))
            is_same = all(outside[operand] is operand for operand in term.operands)
            outside[term] = term if is_same else Term(term.function, args, kwargs, term.form)
            outside[term].silenced = term.silenced
            terms.append(outside[term])
        return outside[term] if type(term) is Term else term

    for part in parts:
        if isinstance(part, Term):
            in_numpy(part)
            continue
        kernel = _kernel(part, rules, views, shared)
        call = Term(kernel, tuple(map(in_numpy, kernel.inputs)), {}, Form(tuple))
        terms.append(call)
        for position, term in enumerate(kernel.results):
            outside[term] = Term(operator.getitem, (call, position), {}, term.form)
            terms.append(outside[term])
    return terms


def _kernel(run: Any, rules: dict[Term, Lower], views: set[Term], shared: set[Term]) -> Kernel:
    inside: dict[Term, Lower] = {}
    inputs: dict[Term, None] = {}

    def include(term: Term) -> None:
        for operand in term.operands:
            if operand in views and operand not in inside:
                include(operand)
            elif operand not in inside and operand.function is not CONSTANT:
                inputs[operand] = None
        inside[term] = rules[term]

    for term in run:
        include(term)
    return Kernel(inside, list(inputs), [term for term in run if term in shared])
