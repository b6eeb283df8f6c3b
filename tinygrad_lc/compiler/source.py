"""A program as text for people: the user's names, the stages as comments, and no guards."""

import keyword
import sys
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tinygrad_lc._text import printable
from tinygrad_lc.compiler.emitter import ATOM, Emitter, bounds
from tinygrad_lc.compiler.names import parameter_names
from tinygrad_lc.compiler.program import (
    CONSTANT,
    COPY,
    INPUT,
    REDUCTIONS,
    RESHAPE,
    RETURN,
    UPDATE,
    Draw,
    Opaque,
    Program,
    Repeat,
    Term,
    Write,
    loop_of,
    overwritable,
)
from tinygrad_lc.compiler.purity import is_immutable
from tinygrad_lc.compiler.runner import as_tensor
from tinygrad_lc.compiler.simplify import pruned, with_own_results
from tinygrad_lc.trees import parts_of

MAX_INLINED = 4  # calls in one expression that becomes part of another
_IN_NUMPY = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks")
_HOMES = (*_IN_NUMPY, "scipy.special", "math")  # where a function's public name is looked for
_RESERVED = {"np", "math", "scipy", "abs", "round", "divmod", "slice", "range", "complex", "int"}
_RESERVED |= {"float", "bool", "str", "tinygrad_lc", "reversed"}
_STATEMENTS = (Write, Opaque, Draw, Repeat)


def source(function: Callable[..., Any], program: Program, arguments: Any) -> str:
    return Source(with_own_results(pruned(program, keep_checks=False))).module(function, *arguments)


class Source(Emitter):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program, self.imports = program, {"import numpy as np"}
        self.repeats: Counter[str] = Counter()
        opaque = [term.function for term in program if type(term.function) is Opaque]
        reserved = _RESERVED | {_identifier(call.op_name) for call in opaque}
        self.busy_until = dict.fromkeys(reserved, len(program))  # a name is used again after that

        # A term that has no name and one use is written out where it is used.
        uses = Counter(operand for term in program for operand in term.operands)
        user = {operand: term for term in program for operand in term.operands}
        loops = [term for term in program if type(term.function) is Repeat]
        looped = {x for loop in loops for x in loop.args[loop.function.carries :]}
        self.inlined: dict[Term, int] = {}  # with the number of calls in each
        for term in program[:-1]:
            size = 1 + sum(self.inlined.get(operand, 0) for operand in term.operands)
            is_here = uses[term] == 1 and _heading(user[term]) in (_heading(term), None)
            is_small = term.function is CONSTANT and len(self._array(term.args[0])) < 40
            is_statement = term.function is INPUT or type(term.function) in _STATEMENTS
            is_statement |= term in looped or bool(loop_of(term))
            if not (term.name or is_statement) and (is_small or (is_here and size <= MAX_INLINED)):
                self.inlined[term] = size
        self.when = {term: n for n, term in enumerate(program)}
        self.last_use: dict[Term, int] = {}
        for term in reversed(program):
            if term in self.inlined:
                self.when[term] = self.last_use[term]
            for operand in term.operands:
                self.last_use[operand] = max(self.when[term], self.last_use.get(operand, 0))
        self.spent = overwritable(program, self.when)

    def module(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> str:
        title = self._claim(getattr(function, "__name__", "compiled"), -1, -1)
        wanted = [*parameter_names(function, args), *kwargs]
        roots = [self._claim(name, -1, len(self.program)) for name in wanted]
        body: list[str] = []
        for root, argument in zip(roots, [*args, *kwargs.values()], strict=True):
            body += self._unpacked(root, root, argument)
        outside = [t for t in self.program if t.function is INPUT and t in self.last_use]
        for term in [term for term in outside if term not in self.names]:
            roots.append(name := self._claim(term.name or "x", -1, len(self.program)))
            body += self._unpacked(name, name, term)
        body += self._lines(None)
        result, *changes = self.program[-1].args
        text = self.text(result)
        if changes:
            lines = [f"    {name!r}: {self.text(value)}," for name, value in changes]
            body += ["", "# the result, and the new state", f"return {text}, {{", *lines, "}"]
        else:
            body += ["", f"return {text[1:-1] if type(result) is tuple and result else text}"]
        keywords = roots[len(args) :]
        signature = ", ".join([*roots[: len(args)], *["*"] * bool(keywords), *keywords])
        opening = textwrap.fill(
            f"def {title}({signature}):", 100, subsequent_indent=" " * 8, break_long_words=False
        )
        lines = [*sorted(self.imports), "", "", opening]
        return "\n".join([*lines, *[f"    {line}".rstrip() for line in body], ""])

    def _lines(self, heading: str | None) -> Iterator[str]:
        for term in self.program[:-1]:
            if term.function is not INPUT and term not in self.inlined and not loop_of(term):
                if heading != (heading := _heading(term)):
                    yield from ["", f"# {heading}"]
                yield from (self._loop if type(term.function) is Repeat else self._statements)(term)

    def _loop(self, term: Term) -> Iterator[str]:
        repeat, now = term.function, self.when[term]
        (new, ys), inputs, count = repeat.outputs, repeat.inputs, repeat.carries
        results = {x.args[1]: x for x in self.program if loop_of(x) is term}
        names = []
        for n, inside in enumerate([*inputs[:count], *ys]):
            result = results.get(n, term)
            own = inside.name or "carry" if n < count else f"all_{inside.name or 'y'}"
            wanted = own if n < count else result.name or own
            names.append(self._claim(wanted, now - 1, self.last_use.get(result, now)))
            self.names[result] = names[-1]
            if n < count:
                yield f"{names[n]} = {self.text(term.args[n])}"
            else:
                shape = (repeat.length, *inside.shape)
                yield f"{names[n]} = {self.call(np.empty, [shape, inside.dtype], {})}"
        step, steps = self._claim("step", now - 1, now), f"range({repeat.length})"
        yield f"for {step} in {f'reversed({steps})' if repeat.reverse else steps}:"

        body, lines = Source(repeat.body), []
        body.imports, end = self.imports, len(repeat.body)
        body.busy_until |= {name: end for name, until in self.busy_until.items() if until >= now}
        for n, (x, arg) in enumerate(zip(inputs, term.args, strict=True)):
            if count <= n < count + repeat.slices:
                body.names[x] = body._claim(x.name or "x", -1, end)
                lines.append(f"{body.names[x]} = {self.text(arg, ATOM)}[{step}]")
            else:
                body.names[x] = names[n] if n < count else self.text(arg, ATOM)
        lines += body._lines(_heading(term))
        lines += [f"{x}[{step}] = {body.text(y)}" for x, y in zip(names[count:], ys, strict=True)]
        if new:
            lines.append(f"{', '.join(names[:count])} = {', '.join(map(body.text, new))}")
        yield from [f"    {line}" for line in lines]

    def _claim(self, wanted: str, now: int, until: int) -> str:
        wanted = _identifier(wanted)
        name = wanted
        while self.busy_until.get(name, -1) > now:
            self.repeats[wanted] += 1
            name = f"{wanted}_{self.repeats[wanted] + 1}"
        self.busy_until[name] = until
        return name

    def _unpacked(self, path: str, hint: str, item: Any) -> Iterator[str]:
        """A line for each part of an argument, which says what it was traced for."""
        if type(item) is Term:
            form = f"{item.dtype} {item.shape}" if item.dtype else item.form.kind.__name__
            if path.isidentifier():
                self.names[item] = path
                yield f"# {path}: {form}"
            else:
                self.names[item] = self._claim(item.name or hint, -1, len(self.program))
                yield f"{self.names[item]} = {path}  # {form}"
        elif isinstance(item, tuple | list | dict) and Term in map(type, parts_of(item)):
            for key, part in item.items() if type(item) is dict else enumerate(item):
                name = key if type(key) is str else f"{hint}_{key}"
                yield from self._unpacked(f"{path}[{self.text(key)}]", name, part)
        elif all(map(is_immutable, parts_of(item))):
            yield f"# {path} must be {self.text(item)}"

    def _statements(self, term: Term) -> Iterator[str]:
        function, now, until = term.function, self.when[term], self.last_use.get(term, 0)
        wanted = term.name or term.hint or "t"
        if type(function) is not Write:
            expression = self.expression(term)[0]
            self.names[term] = self._claim(wanted, now, until)
            remark = "  # an op that needs real values" if type(function) is Opaque else ""
            yield f"{self.names[term]} = {expression}{remark}"
            return
        target = term.args[0]
        if (term, target) in self.spent and target not in self.inlined:
            name = self.names[target]
            self.busy_until[name] = until
        else:
            name = self._claim(wanted, now - 1, until)
            is_new = target in self.inlined and (
                target.function is CONSTANT or (term, target) in self.spent
            )
            yield f"{name} = {self.text(target) if is_new else f'np.copy({self.text(target)})'}"
        self.names[term] = name
        yield self.write(term)

    def expression(self, term: Term) -> tuple[str, int]:
        function, args = term.function, term.args
        if function is CONSTANT:
            return self._array(args[0]), ATOM
        if function is as_tensor:
            return self.text(args[0], ATOM), ATOM
        is_flip = function in (np.transpose, np.matrix_transpose) and len(term.shape) == 2
        is_plain = is_flip and not term.kwargs and args[1:] in [(), (None,), ((1, 0),)]
        if is_plain and type(args[0]) is Term:
            return f"{self.text(args[0], ATOM)}.T", ATOM
        return super().expression(term)

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> str:
        """As a person would write it: without defaults, and with np.float32 for its dtype."""

        def plain(item: Any) -> Any:
            return item.type if isinstance(item, np.dtype) and item.isnative else item

        if function == COPY and args[1] == "C":
            args = args[:1]
        elif function == RESHAPE and type(args[1]) in (tuple, list) and args[1]:
            args = [args[0], *args[1]]
        elif function in REDUCTIONS:
            defaults = {"axis": None, "dtype": None, "out": None, "keepdims": False}
            kwargs = {k: v for k, v in kwargs.items() if v is not defaults.get(k, ...)}
        return super().call(function, [*map(plain, args)], {k: plain(v) for k, v in kwargs.items()})

    def index(self, index: Any) -> str:
        def part(item: Any) -> str:
            if type(item) is not slice:
                return self.text(item)
            texts = ["" if x is None else self.text(x) for x in bounds(item)]
            return ":".join(texts if texts[2] else texts[:2])

        if type(index) is not tuple or not index:
            return part(index)
        return ", ".join(map(part, index)) + "," * (len(index) == 1 and type(index[0]) is tuple)

    def literal(self, item: Any) -> str:
        if callable(item):
            return self._spelled(item)
        if isinstance(item, np.dtype):
            return f"np.dtype({str(item)!r})"
        if isinstance(item, np.generic):
            return self.call(type(item), [_shortest(item)], {})
        if type(item) is complex:
            return self.call(complex, [item.real, item.imag], {})
        if type(item) is float:
            return repr(item).replace("inf", "np.inf").replace("nan", "np.nan")
        return "..." if item is ... else repr(item)

    def _array(self, array: np.ndarray) -> str:
        dtype, shape, bits = self.text(array.dtype.type), array.shape, array.tobytes()
        if not any(bits):
            return f"np.zeros({shape}, {dtype})"
        if array.ndim and bits == bits[: array.itemsize] * array.size:
            return f"np.full({shape}, {self.text(_shortest(array.flat[0]))}, {dtype})"
        if array.dtype == int and np.array_equal(array.ravel(), range(array.size)):
            return f"np.arange({array.size})" + f".reshape{shape or '(())'}" * (array.ndim != 1)
        entries = np.array([_shortest(x) for x in array.flat], object).reshape(shape).tolist()
        return f"np.array({self.text(entries)}, {dtype})"

    def _spelled(self, function: Any) -> str:
        if type(function) is Opaque:
            home, name = function.function.__module__ or "", _identifier(function.op_name)
            if home.startswith("tinygrad_lc."):
                self.imports.add(f"from {home} import {name}")
            return name + function.rule
        function = function.function if type(function) is Draw else function
        name = function.__name__
        if isinstance(getattr(function, "__self__", None), np.ufunc):
            return f"{self._spelled(function.__self__)}.{name}"
        found = (home for home in _HOMES if getattr(sys.modules.get(home), name, 0) is function)
        home = next(found, None) or function.__module__
        if home != "builtins" and home not in _IN_NUMPY:
            self.imports.add(f"import {home}")
        prefix = home.replace("numpy", "np") if home in _HOMES else home
        return _identifier(name) if home == "builtins" else f"{prefix}.{name}"


def _shortest(number: Any) -> Any:
    """A NumPy scalar as a Python number: float32's 0.1 as 0.1, and not as 0.10000000149."""
    return float(np.format_float_scientific(number)) if number.dtype.kind == "f" else number.item()


def _heading(term: Term) -> str | None:
    if term.function is RETURN:
        return None
    if term.stage == UPDATE:
        return UPDATE
    direction = "backward" if term.is_backward else "forward"
    stage = printable(term.stage or "")
    return f"{direction}: {stage}" if stage else direction


def _identifier(text: str) -> str:
    """The nearest thing to a user's text that is a name, and so cannot be code."""
    text = unicodedata.normalize("NFKC", text)  # as Python does, which could merge two names
    text = "".join(c for c in text if f"_{c}".isidentifier())
    is_free = text.isidentifier() and not keyword.iskeyword(text) and text != "__debug__"
    return text if is_free else "function" if text == "lambda" else f"_{text}"
