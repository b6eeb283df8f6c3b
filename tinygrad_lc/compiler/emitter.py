"""Terms as Python code. runner.py uses this to run a program, and source.py to show it."""

import operator
from abc import ABC, abstractmethod
from typing import Any

from tinygrad_lc.compiler.program import ASSIGNMENTS, OPERATORS, Method, Term

ATOM = 10  # the precedence of a name or a call, above that of every operator


class Emitter(ABC):
    """A subclass gives the terms their names, and says how to write all that is not a term."""

    def __init__(self) -> None:
        self.names: dict[Term, str] = {}

    @abstractmethod
    def literal(self, item: Any) -> str:
        """The text of a function, a number or any other single value."""

    def expression(self, term: Term) -> tuple[str, int]:
        """The text that computes a term, and its precedence."""
        function, args = term.function, term.args
        if function in OPERATORS:
            symbol, rank, _ = OPERATORS[function]
            if len(args) == 1:
                return symbol + self.text(args[0], rank), rank
            left = self.text(args[0], rank + (symbol == "**" or rank == 1))
            return f"{left} {symbol} {self.text(args[1], rank + 1)}", rank
        if function is operator.getitem:
            return f"{self.text(args[0], ATOM)}[{self.index(args[1])}]", ATOM
        return self.call(function, args, term.kwargs), ATOM

    def write(self, term: Term) -> str:
        """The statement for a `Write`, once the term's name holds the array to change."""
        write, rest = term.function, term.args[1:]
        if write in ASSIGNMENTS:
            target = f"{self.names[term]}[{self.index(rest[0])}]"
            return f"{target} {ASSIGNMENTS[write]} {self.text(rest[1])}"
        if write.is_out:
            return self.call(write.function, rest, {**term.kwargs, "out": term})
        return self.call(write.function, [term, *rest], term.kwargs)

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> str:
        if type(function) is Method:
            callee, args = f"{self.text(args[0], ATOM)}.{function.name}", args[1:]
        else:
            callee = self.literal(function)
        keywords = [f"{key}={self.text(value)}" for key, value in kwargs.items()]
        return f"{callee}({', '.join([*map(self.text, args), *keywords])})"

    def index(self, index: Any) -> str:
        return self.text(index)

    def text(self, item: Any, least: int = 0) -> str:
        """Any argument, in brackets if it binds less tightly than `least`."""
        kind = type(item)
        if kind is Term:
            text, rank = (self.names[item], ATOM) if item in self.names else self.expression(item)
            return f"({text})" if rank < least else text
        if kind is dict:
            return f"{{{', '.join(f'{self.text(k)}: {self.text(v)}' for k, v in item.items())}}}"
        if isinstance(item, tuple | list):
            items = ", ".join(map(self.text, item))
            return f"[{items}]" if kind is list else f"({items}{',' * (len(item) == 1)})"
        if kind is slice:
            return self.call(slice, bounds(item), {})
        text = self.literal(item)
        return f"({text})" if text[0] == "-" and least > OPERATORS[operator.neg][1] else text


def bounds(item: slice) -> tuple[Any, Any, Any]:
    return item.start, item.stop, item.step
