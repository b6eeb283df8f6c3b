"""The opening lines of a program, which fetch its inputs and check what the trace relied on."""

import contextvars
from typing import Any

from tinygrad_lc.compiler.program import Term

MISSING = object()
Place = str  # a variable of the program, which holds something that it has read


class Reads:
    """The trace finds each value by running the very line that the program will."""

    def __init__(self, args: Any, kwargs: dict[str, Any]) -> None:
        self.lines: dict[str, None] = {}
        self.scope: dict[str, Any] = {"MISSING": MISSING}  # the program's globals
        self.values: dict[Place, Any] = {"args": args, "kwargs": kwargs}
        self.inputs: dict[Term, Place] = {}
        self.forms: dict[Term, str] = {}  # checks on arrays, which a kernel may make in their place
        self._places: dict[str, Place] = {}
        self._context = contextvars.copy_context()  # the caller's, which `training` depends on

    def anew(self) -> "Reads":
        """Another record for the same call."""
        return self._context.run(Reads, self.values["args"], self.values["kwargs"])

    def literal(self, item: Any) -> Place:
        name = f"k{id(item)}"
        self.scope[name] = self.values[name] = item
        return name

    def evaluate(self, expression: str) -> Any:
        return self._context.run(eval, expression, self.scope, self.values)

    def read(self, expression: str) -> Place:
        if expression not in self._places:
            value, place = self.evaluate(expression), f"r{len(self._places)}"
            self._places[expression], self.values[place] = place, value
            self.lines[f"{place} = {expression}"] = None
        return self._places[expression]

    def run(self, statement: str) -> None:
        self._context.run(exec, statement, self.scope, self.values)
        self.lines[statement] = None

    def require(self, condition: str) -> None:
        self.lines[f"if not ({condition}): return MISMATCH"] = None

    def truth(self, condition: str) -> bool:
        is_true = bool(self.evaluate(condition))
        self.require(condition if is_true else f"not ({condition})")
        return is_true

    def same(self, place: Place) -> Any:
        """The value, which must be this very object on each call."""
        if place not in self.scope:
            self.require(f"{place} is {self.literal(self.values[place])}")
        return self.values[place]

    def same_type(self, place: Place) -> Place:
        kind = self.literal(type(self.values[place]))
        self.require(f"type({place}) is {kind}")
        return kind

    def items(self, place: Place) -> list[tuple[Any, Place]]:
        """The keys or positions in a dict or a sequence, which must stay, and their places."""
        container = self.values[place]
        if place not in ("args", "kwargs"):
            self.same_type(place)
        keys = [*container] if isinstance(container, dict) else range(len(container))
        if keys and isinstance(container, dict):
            self.require(f"[*{place}] == {self.literal(keys)}")
        else:
            self.require(f"len({place}) == {len(keys)}" if keys else f"not {place}")
        return [(key, self.item(place, key)) for key in keys]

    def item(self, place: Place, key: Any) -> Place:
        return self.read(f"{place}[{repr(key) if type(key) in (int, str) else self.literal(key)}]")
