"""A program as a Python function: check that the call fits, compute, and only then assign."""

import contextvars
import functools
import math
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc import randomness
from tinygrad_lc.compiler.emitter import ATOM, Emitter, bounds
from tinygrad_lc.compiler.program import (
    CONSTANT,
    INPUT,
    RETURN,
    Deviation,
    Draw,
    Opaque,
    Program,
    Repeat,
    Term,
    Write,
    draws,
    elementwise_ufunc,
    overwritable,
    require_outline,
    require_setting,
    require_truth,
)
from tinygrad_lc.compiler.purity import is_immutable
from tinygrad_lc.compiler.reads import Reads
from tinygrad_lc.engine.tensor import Tensor, wrap
from tinygrad_lc.trees import is_named_tuple

_FILE = "<tg.compile>"
_NUMBERS = (bool, int, float, complex)


class Miss(NamedTuple):
    """What a program returns for a call that it cannot serve. It has then changed nothing."""

    error: BaseException | None = None
    holders: Sequence[Any] = ()  # the tensors and dicts that the call would change


MISMATCH = Miss()  # the call needs another program


class _OtherSetting(Exception):
    pass


def _missed(error: BaseException, fits: bool, holders: Sequence[Any]) -> Miss:
    if not isinstance(error, Exception):
        raise error
    return Miss(error, holders) if fits and type(error) is not _OtherSetting else MISMATCH


def _on_floating_point_error(error: str, flag: int) -> None:
    """Leave it to the eager call to warn, unless that would ignore this error too."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_filename != _FILE:
        frame = frame.f_back
    if not error.startswith(frame.f_globals["silenced"][frame.f_lineno]):
        raise Deviation


# Setting NumPy's context variable to a ready value is far quicker than entering np.errstate.
_context = contextvars.Context()
_context.run(np.seterr, divide="call", over="call", invalid="call")
_context.run(np.seterrcall, _on_floating_point_error)
((_ERRSTATE, _WATCHFUL),) = _context.items()


class Runner(Emitter):
    """Writes `run(args, kwargs)`. Each object that it needs is a global, and not text."""

    def __init__(self, reads: Reads) -> None:
        super().__init__()
        self.reads, self.names = reads, dict(reads.inputs)
        self.scope: dict[str, Any] = {**reads.scope, "MISMATCH": MISMATCH, "silenced": {}}
        self.lines = ["def run(args, kwargs):"]
        self._block("try:", *reads.lines)
        self._block(
            "except (AttributeError, LookupError, TypeError, ValueError):", "return MISMATCH"
        )

    def _block(self, heading: str, *lines: str) -> None:
        self.lines += [heading, *[f"    {line}" for line in lines]]

    def _built(self) -> Callable[..., Any]:
        exec(compile("\n    ".join(self.lines), _FILE, "exec"), self.scope)
        return self.scope.pop("run")

    def literal(self, item: Any) -> str:
        name = f"c{len(self.scope)}"
        self.scope[name] = item
        if _is_kernel(item):  # whose machine code then takes its place
            item.on_built = functools.partial(self.scope.__setitem__, name)
        return name

    def declined(self) -> Callable[..., Any]:
        """For calls that are to run eagerly."""
        self.lines.append(f"return {self.literal(Miss(Deviation()))}")
        return self._built()

    def function(self, program: Program, checks: list[str], changes: Any) -> Callable[..., Any]:
        late_checks = self._check_forms(program)
        start, finish, undo = [], [], []
        if any(map(_may_call_numpy, program)):
            variable = self.literal(_ERRSTATE)
            self.lines.append(f"errstate = {variable}.get()")
            start.append(f"{variable}.set({self.literal(_WATCHFUL)})")
            finish.append(f"{variable}.set(errstate)")
        if any(map(draws, program)):
            stream = f"{self.literal(randomness.training.bit_generator)}.state"
            self.lines.append(f"random_state = {stream}")
            undo.append(f"{stream} = random_state")

        self.lines.append("is_done = False")
        self._block("try:", *checks, *start)
        self._compute(program)
        result, *values = program[-1].args
        targets = [change.target for change in changes if change.target]
        writes = [f"{x} = {self.text(v)}" for x, (_, v) in zip(targets, values, strict=True)]
        ending = [*finish, f"result = {self.text(result)}", "is_done = True", *writes]
        self.lines += [f"    {line}" for line in ending]

        holders = ", ".join(dict.fromkeys(change.holder for change in changes))
        missed = f"{self.literal(_missed)}(error, {' and '.join(late_checks) or True}, [{holders}])"
        again = ["if is_done:  # Ctrl-C", *[f"    {line}" for line in [*writes, "raise"]]]
        self._block("except BaseException as error:", *finish, *again, *undo, f"return {missed}")
        self.lines.append("return result")
        return self._built()

    def _check_forms(self, program: Program) -> list[str]:
        """A kernel checks its own arguments, so those are looked at here only if it fails."""
        users = defaultdict(set)
        for term in program:
            for operand in term.operands:
                users[operand].add(_is_kernel(term.function))
        late = []
        for term, condition in self.reads.forms.items():
            if users[term] == {True}:
                late.append(condition)
            else:
                self.lines.append(f"if not ({condition}): return MISMATCH")
        return late

    def _compute(self, program: Program, indent: str = "    ") -> None:
        spent = overwritable(program, {term: n for n, term in enumerate(program)})
        last_user = {operand: term for term in program for operand in term.operands}
        for term in program[:-1]:
            if term.function is CONSTANT:
                self.names[term] = self.literal(term.args[0])
            elif term.function is not INPUT:
                name = self.names[term] = f"v{len(self.lines)}"
                if type(term.function) is Repeat:
                    line = f"{name} = {self._loop(term, indent)}"
                else:
                    reusable = [operand for operand in term.operands if (term, operand) in spent]
                    line = self._guard(term) or f"{name} = {self._computation(term, reusable)}"
                self.lines.append(indent + line)
                self.scope["silenced"][len(self.lines)] = term.silenced
                self.lines += [
                    f"{indent}del {self.names[t]}"  # so that the next large array gets warm memory
                    for t in dict.fromkeys(term.operands)
                    if last_user[t] is term and math.prod(t.shape) > 256 and t.operands
                ]

    def _loop(self, term: Term, indent: str) -> str:
        """Write a `Repeat` as a `for`, and give the text of its results."""
        repeat, loop = term.function, f"loop{len(self.lines)}"
        (new, ys), inputs = repeat.outputs, repeat.inputs
        self.names |= {x: f"{loop}_{n}" for n, x in enumerate(inputs)}
        stacks = [f"{loop}_ys{n}" for n in range(len(ys))]
        carries, before, first = [self.names[x] for x in inputs[: repeat.carries]], [], []
        for n, (x, arg) in enumerate(zip(inputs, term.args, strict=True)):
            if repeat.carries <= n < repeat.carries + repeat.slices:
                first.append(f"    {self.names[x]} = {self.text(arg)}[{loop}]")
            else:
                before.append(f"{self.names[x]} = {self.text(arg)}")
        for stack, y in zip(stacks, ys, strict=True):
            before.append(
                f"{stack} = {self.call(np.empty, [(repeat.length, *y.shape), y.dtype], {})}"
            )
        steps = self.literal(range(repeat.length)[:: -1 if repeat.reverse else 1])
        self.lines += [indent + line for line in [*before, f"for {loop} in {steps}:", *first]]
        self._compute(repeat.body, indent + "    ")
        last = [f"{stack}[{loop}] = {self.text(y)}" for stack, y in zip(stacks, ys, strict=True)]
        last.append(f"{', '.join(carries)} = {', '.join(map(self.text, new))}" if new else "pass")
        self.lines += [f"{indent}    {line}" for line in last]
        return f"[{', '.join([*carries, *stacks])}]"

    def _guard(self, term: Term) -> str | None:
        """The simplest guards, without a call."""
        if term.function in (require_truth, require_setting):
            error = self.literal(Deviation if term.function is require_truth else _OtherSetting)
            return f"if {'not ' * term.args[1]}{self.text(term.args[0], ATOM)}: raise {error}"
        if term.function is require_outline and (kind := term.args[0].form.kind) in _NUMBERS:
            condition = f"type({self.text(term.args[0])}) is not {self.literal(kind)}"
            return f"if {condition}: raise {self.literal(Deviation)}"
        return None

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


def _is_kernel(function: Any) -> bool:
    return hasattr(function, "on_built")


def _may_call_numpy(term: Term) -> bool:
    """Whether NumPy might report a floating-point error here."""
    function = term.function
    if function in (INPUT, CONSTANT, RETURN, operator.getitem, as_tensor) or _is_kernel(function):
        return False
    if type(function) is Repeat:
        return any(map(_may_call_numpy, function.body))
    is_python = term.dtype is None and all(t.form.kind in _NUMBERS for t in term.operands)
    return not (type(function) is Draw or (is_python and type(function) is not Opaque))


def _is_fixed(item: Any) -> bool:
    if type(item) is slice:
        item = bounds(item)
    return all(map(_is_fixed, item)) if type(item) is tuple else is_immutable(item)


def _is_buffer(term: Term) -> bool:
    return math.prod(term.shape) > 1  # NumPy takes a slow path to write over a single entry


def as_tensor(value: Any) -> Tensor:
    """For a result that the function returned as a tensor."""
    return wrap(value.copy() if type(value) is np.ndarray else value)
