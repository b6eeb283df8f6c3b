"""A program as a Python function, which first checks that a call is one that it was traced for."""

import contextvars
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tinygrad_lc.compiler.emitter import ATOM, Emitter, bounds
from tinygrad_lc.compiler.program import (
    CONSTANT,
    INPUT,
    RETURN,
    Deviation,
    Program,
    Term,
    Write,
    elementwise_ufunc,
    overwritable,
)
from tinygrad_lc.compiler.purity import MISSING, is_immutable
from tinygrad_lc.engine.tensor import Tensor, value_of, wrap
from tinygrad_lc.trees import is_named_tuple

MISMATCH = object()  # returned for a call that needs another program
_FILE = "<tg.compile>"


def _on_floating_point_error(error: str, flag: int) -> None:
    """Leave it to the eager call to warn, unless that would ignore this error too."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_filename != _FILE:
        frame = frame.f_back
    if not error.startswith(frame.f_globals["silenced"][frame.f_lineno]):
        raise Deviation


# Programs run in a copy of this, which is far quicker than entering np.errstate for each call.
CONTEXT = contextvars.Context()
CONTEXT.run(np.seterr, divide="call", over="call", invalid="call")
CONTEXT.run(np.seterrcall, _on_floating_point_error)


class Runner(Emitter):
    """Writes `run(args, kwargs)`. Each object that it needs is a global, and not text."""

    def __init__(self) -> None:
        super().__init__()
        self.lines = ["def run(args, kwargs):"]
        self.scope: dict[str, Any] = {"MISMATCH": MISMATCH, "MISSING": MISSING, "silenced": {}}

    def function(self) -> Callable[..., Any]:
        exec(compile("\n    ".join(self.lines), _FILE, "exec"), self.scope)
        return self.scope.pop("run")

    def literal(self, item: Any) -> str:
        name = f"k{len(self.scope)}"
        self.scope[name] = item
        if hasattr(item, "on_built"):  # a kernel, whose machine code then takes its place
            item.on_built = functools.partial(self.scope.__setitem__, name)
        return name

    def _require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return MISMATCH")

    def expect_unchanged(self, watched: Iterable[tuple[str, Any, Any]]) -> None:
        checks = [
            f"{expression.format(self.literal(holder))} is {self.literal(value)}"
            for expression, holder, value in watched
        ]
        self.lines += ["try:", f"    if not ({' and '.join(checks)}): return MISMATCH"]
        self.lines.append("except (AttributeError, ValueError): return MISMATCH  # it was deleted")

    def expect(self, name: str, given: Any, pattern: Any) -> None:
        """Check that `name` is like `given`. The pattern has terms in place of what is traced."""
        kind = type(given)
        condition = f"type({name}) is {self.literal(kind)}"
        if isinstance(given, Tensor):
            self._require(f"{condition} and not {name}.requires_grad")
            self.lines.append(f"{name} = {self.literal(value_of)}({name})")
            self.expect(name, value_of(given), pattern)
        elif type(pattern) is Term:
            for fact in ("shape", "dtype", "strides") if kind is np.ndarray else ():
                condition += f" and {name}.{fact} == {self.literal(getattr(given, fact))}"
            self._require(condition)
            self.names[pattern] = name
        elif kind is slice:
            self._require(condition)
            self._unpack(f"{self.literal(bounds)}({name})", bounds(given), bounds(pattern))
        elif kind is dict and given:
            self._require(f"{condition} and [*{name}] == {self.literal([*given])}")
            self._unpack(f"{name}.values()", given.values(), pattern.values())
        elif isinstance(given, tuple | list | dict):
            self._require(f"{condition} and len({name}) == {len(given)}")
            self._unpack(name, given, pattern)
        elif is_immutable(given):
            self._require(f"{condition} and {name} == {self.literal(given)}")
        else:
            self._require(f"{name} is {self.literal(given)}")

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
                self.names[term] = self.literal(term.args[0])
            elif term.function is RETURN:
                self.lines.append(f"return {self.text(term.args[0])}")
            elif term.function is not INPUT:
                self.names[term] = f"v{n}"
                reusable = [operand for operand in term.operands if (term, operand) in spent]
                self.lines.append(f"v{n} = {self._computation(term, reusable)}")
                self.scope["silenced"][len(self.lines)] = term.silenced
                self.lines += [
                    f"del {self.names[t]}"  # so that the next large array gets warm memory
                    for t in dict.fromkeys(term.operands)
                    if last_user[t] is term and math.prod(t.shape) > 256 and t.operands
                ]

    def _computation(self, term: Term, reusable: list[Term]) -> str:
        """What follows `name =`. It writes over an operand that is no longer needed, if it can."""
        if type(term.function) is Write:
            copy = "" if term.args[0] in reusable else ".copy('K')"
            return f"{self.text(term.args[0], ATOM)}{copy}; {self.write(term)}"
        ufunc = elementwise_ufunc(term)
        for operand in reusable:
            if operand.form == term.form and _is_buffer(term) and term.function is not operator.pow:
                if ufunc in (np.maximum, np.minimum):  # NumPy asks these for the slower keyword
                    return self.call(ufunc, term.args, {"out": operand})
                return self.call(ufunc, [*term.args, operand], {})
        return self.expression(term)[0]

    def text(self, item: Any, least: int = 0) -> str:
        if _is_fixed(item):
            return self.literal(item)  # built once, and not on each call
        maker = self.literal(type(item)._make) if is_named_tuple(type(item)) else ""
        return f"{maker}({super().text(item)})" if maker else super().text(item, least)


def _is_fixed(item: Any) -> bool:
    if type(item) is slice:
        item = bounds(item)
    return all(map(_is_fixed, item)) if type(item) is tuple else is_immutable(item)


def _is_buffer(term: Term) -> bool:
    return math.prod(term.shape) > 1  # NumPy takes a slow path to write over a single entry


def as_tensor(value: Any) -> Tensor:
    """For a result that the function returned as a tensor."""
    return wrap(value.copy())
