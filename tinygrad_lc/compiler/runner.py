"""A program as a Python function, which first checks that a call is one that it was traced for."""

from __future__ import annotations

import contextvars
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tinygrad_lc.compiler.program import (
    ASSIGNMENTS,
    CONSTANT,
    INPUT,
    OPERATORS,
    RETURN,
    Deviation,
    Method,
    Program,
    Term,
    Write,
    elementwise_ufunc,
    is_named_tuple,
    overwritable,
    parts_of,
)
from tinygrad_lc.compiler.purity import MISSING, is_immutable
from tinygrad_lc.engine.tensor import Tensor, wrap

MISMATCH = object()  # returned for a call that needs another program
FAILED = object()  # and for one that has to be made eagerly
_FILE = "<tg.compile>"


def _on_floating_point_error(error: str, flag: int) -> None:
    """Leave it to the eager call to warn, unless that would ignore this error too."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_filename != _FILE:
        frame = frame.f_back
    if not error.startswith(frame.f_globals["silenced"][frame.f_lineno]):
        raise Deviation


# Programs run in a copy of this, which is far quicker than entering np.errstate for each call.
_CONTEXT = contextvars.Context()
_CONTEXT.run(np.seterr, divide="call", over="call", invalid="call")
_CONTEXT.run(np.seterrcall, _on_floating_point_error)


def run(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return _CONTEXT.copy().run(function, args, kwargs)
    except Exception:  # a guard's, or an error that the eager call will explain better
        return FAILED


class Runner:
    """Writes `run(args, kwargs)`. Each object that it needs is a global, and not text."""

    def __init__(self) -> None:
        self.lines = ["def run(args, kwargs):"]
        self.scope: dict[str, Any] = {"MISMATCH": MISMATCH, "MISSING": MISSING, "silenced": {}}
        self.names: dict[Term, str] = {}

    def function(self) -> Callable[..., Any]:
        exec(compile("\n    ".join(self.lines), _FILE, "exec"), self.scope)
        return self.scope.pop("run")

    def _bound(self, value: Any) -> str:
        name = f"k{len(self.scope)}"
        self.scope[name] = value
        return name

    def _require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return MISMATCH")

    def expect_unchanged(self, watched: Iterable[tuple[str, Any, Any]]) -> None:
        for expression, holder, value in watched:
            self._require(f"{expression.format(self._bound(holder))} is {self._bound(value)}")

    def expect(self, name: str, given: Any, pattern: Any) -> None:
        """Check that `name` is like `given`. The pattern has terms in place of what is traced."""
        kind = type(given)
        condition = f"type({name}) is {self._bound(kind)}"
        if isinstance(given, Tensor):
            self._require(f"{condition} and not {name}.requires_grad")
            self.lines.append(f"{name} = {name}._value")
            self.expect(name, given._value, pattern)
        elif type(pattern) is Term:
            for fact in ("shape", "dtype", "strides") if kind is np.ndarray else ():
                condition += f" and {name}.{fact} == {self._bound(getattr(given, fact))}"
            self._require(condition)
            self.names[pattern] = name
        elif kind is slice:
            self._require(condition)
            self._unpack(f"{name}.__reduce__()[1]", given.__reduce__()[1], parts_of(pattern))
        elif kind is dict and given:
            self._require(f"{condition} and [*{name}] == {self._bound([*given])}")
            self._unpack(f"{name}.values()", given.values(), pattern.values())
        elif isinstance(given, tuple | list | dict):
            self._require(f"{condition} and len({name}) == {len(given)}")
            self._unpack(name, given, pattern)
        elif is_immutable(given):
            self._require(f"{condition} and {name} == {self._bound(given)}")
        else:
            self._require(f"{name} is {self._bound(given)}")

    def _unpack(self, expression: str, given: Any, pattern: Any) -> None:
        names = [f"a{len(self.lines)}_{n}" for n in range(len(given))]
        self.lines += [f"[{', '.join(names)}] = {expression}"] if names else []
        for parts in zip(names, given, pattern, strict=True):
            self.expect(*parts)

    def compute(self, program: Program) -> None:
        spent = overwritable(program, {term: n for n, term in enumerate(program)})
        last_user = {operand: term for term in program for operand in term.operands}
        for n, term in enumerate(program):
            if term.function is CONSTANT:
                self.names[term] = self._bound(term.args[0])
            elif term.function is RETURN:
                self.lines.append(f"return {self._text(term.args[0])}")
            elif term.function is not INPUT:
                self.names[term] = f"v{n}"
                self.lines.append(f"v{n} = {self._call(term, spent)}")
                self.scope["silenced"][len(self.lines)] = term.silenced
                self.lines += [
                    f"del {self.names[t]}"  # so that the next large array gets warm memory
                    for t in dict.fromkeys(term.operands)
                    if last_user[t] is term and math.prod(t.shape) > 256 and t.operands
                ]

    def _call(self, term: Term, spent: set[tuple[Term, Term]]) -> str:
        function = term.function
        args = [self._text(arg) for arg in term.args]
        args += [f"{key}={self._text(value)}" for key, value in term.kwargs.items()]
        if function in ASSIGNMENTS:  # two statements, as these are common
            target = args[0] if (term, term.args[0]) in spent else f"{args[0]}.copy('K')"
            return f"{target}; {self.names[term]}[{args[1]}] {ASSIGNMENTS[function]} {args[2]}"
        if type(function) is Write:
            function = function.in_place if (term, term.args[0]) in spent else function
        elif (ufunc := elementwise_ufunc(term)) and function is not operator.pow:
            for operand in term.operands:
                if (term, operand) in spent and operand.form == term.form and _is_buffer(operand):
                    out = "out=" if ufunc in (np.maximum, np.minimum) else ""  # as NumPy asks
                    return f"{self._bound(ufunc)}({', '.join(args)}, {out}{self.names[operand]})"
        if function in OPERATORS:
            symbol = OPERATORS[function][0]
            return f" {symbol} ".join(args) if len(args) == 2 else symbol + args[0]
        if function is operator.getitem:
            return f"{args[0]}[{args[1]}]"
        if type(function) is Method:
            return f"{args[0]}.{function.name}({', '.join(args[1:])})"
        return f"{self._bound(function)}({', '.join(args)})"

    def _text(self, item: Any) -> str:
        kind = type(item)
        if kind is Term:
            return self.names[item]
        if kind is dict:
            pairs = [f"{self._bound(key)}: {self._text(value)}" for key, value in item.items()]
            return f"{{{', '.join(pairs)}}}"
        if kind is list or kind is tuple or is_named_tuple(kind):
            if kind is tuple and all(map(is_immutable, item)):
                return self._bound(item)
            items = "".join(f"{self._text(part)}, " for part in item)
            maker = self._bound(kind) if is_named_tuple(kind) else ""
            return f"[{items}]" if kind is list else f"{maker}({items})"
        if kind is slice and not all(map(is_immutable, bounds := item.__reduce__()[1])):
            return f"slice({', '.join(map(self._text, bounds))})"
        return self._bound(item)


def _is_buffer(term: Term) -> bool:
    return math.prod(term.shape) > 1  # NumPy takes a slow path to write over a single entry


def as_tensor(value: Any) -> Tensor:
    """For a result that the function returned as a tensor."""
    return wrap(value.copy())
