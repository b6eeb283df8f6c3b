"""A readable name of its own for each array in a graph."""

import inspect
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tinygrad_lc._variables import assigned_at, variables_in
from tinygrad_lc.engine.graph import Node
from tinygrad_lc.engine.tensor import Tensor, peek
from tinygrad_lc.stepper.sections import sections_of

MAX_EXPRESSION = 28  # characters; a longer one is named after its op
MAX_ARGUMENTS = 6
OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "matmul": "@", "power": "**",
}  # fmt: skip


class Names:
    """Names by preference: `name=`, a variable, an assignment, a stage, the expression, the op."""

    def __init__(self, nodes: list[Node], scopes: Iterable[Mapping[str, Any]]) -> None:
        """`nodes` are in forward order, and `scopes` hold the user's variables."""
        self._arrays: dict[Any, list[tuple[str, np.ndarray]]] = defaultdict(list)
        self._constants: dict[int, str | None] = {}
        self.calls: dict[Node, str] = {}
        self.of: dict[Node, str] = {}
        self._taken: set[str] = set()
        self._numbers: Counter[str] = Counter()

        held: dict[Node, str] = {}
        for path, found in variables_in(scopes, Tensor | np.ndarray):
            value, node = peek(found) if isinstance(found, Tensor) else (found, None)
            if node:
                held.setdefault(node, path)
            else:
                array = np.asarray(value)
                name = (isinstance(found, Tensor) and found.name) or path
                self._arrays[array.shape, array.dtype].append((str(name), array))

        given = Counter(str(node.name) for node in nodes if node.name)
        certain = {}
        for node in nodes:
            if node.name and (given[str(node.name)] == 1 or node not in held):
                certain[node] = str(node.name)
            elif node in held:
                certain[node] = held[node]
        # `layers[2]` or `losses[-1]` says less than the assignment that made it.
        guessed = _guesses(nodes)
        for node in guessed.keys() & certain.keys():
            if not node.name and not certain[node].isidentifier():
                del certain[node]
        self._claim(certain)
        self._claim({node: name for node, name in guessed.items() if node not in certain})

        self._claim({n: "input" for n in nodes if n.op is None and n not in self.of})
        ops = [node for node in nodes if node.op]
        self.sections = sections_of(ops, assigned=set(self.of))
        self._repeated = {op.op.name for op in ops if self.sections[op].number is not None}
        for node in ops:
            call = self.calls[node] = self._call(node)
            if node not in self.of:
                fits = len(call) <= MAX_EXPRESSION and call not in self._taken
                self._give(node, call if fits else self._after_its_op(node))

    def _after_its_op(self, node: Node) -> str:
        """All through time step 20 the number is 20, and outside the loop it is none of those."""
        name, number = node.op.name, self.sections[node].number
        if name not in self._repeated:
            return self._numbered(name)
        name += "" if number is None else f"#{number}"
        return self._numbered(name, ".", first=2) if name in self._taken else name

    def _claim(self, wishes: dict[Node, str]) -> None:
        """Hand out names. One that several nodes want is numbered: h#1, h#2."""
        demand = Counter(wishes.values())
        for node, name in wishes.items():
            is_free = demand[name] == 1 and name not in self._taken
            self._give(node, name if is_free else self._numbered(name))

    def _give(self, node: Node, name: str) -> None:
        self.of[node] = name
        self._taken.add(name)

    def _numbered(self, name: str, sign: str = "#", first: int = 1) -> str:
        while True:
            numbered = f"{name}{sign}{first + self._numbers[name + sign]}"
            self._numbers[name + sign] += 1
            if numbered not in self._taken:
                return numbered

    def argument(self, node: Node, position: int) -> str:
        if parent := node.parents[position]:
            return self.of[parent]
        value = node.args[position]
        if not isinstance(value, np.ndarray):
            return _literal(value)
        if id(value) not in self._constants:
            # The graph keeps a copy of a plain array, so its variable is known only by value.
            candidates = self._arrays.get((value.shape, value.dtype), [])[:20]
            candidates += node.stage.constants if node.stage else ()
            matches = (n for n, array in candidates if np.array_equal(array, value, equal_nan=True))
            self._constants[id(value)] = next(matches, None)
        role = node.op.argument(position)
        return self._constants[id(value)] or (role if len(role) > 1 else "constant")

    def _call(self, node: Node) -> str:
        name, count = node.op.name, len(node.args)
        arguments = [self.argument(node, i) for i in range(min(count, MAX_ARGUMENTS))]
        if count > MAX_ARGUMENTS:
            arguments.append(f"... {count - MAX_ARGUMENTS:,} more")
        if node.op.is_built_in:
            if name in OPERATORS:
                return f" {OPERATORS[name]} ".join(map(grouped, arguments))
            if name == "negative":
                return f"-{grouped(arguments[0])}"
            if name == "getitem":
                return f"{grouped(arguments[0])}[{', '.join(arguments[1:]) or '()'}]"
            if name == "pick":
                return f"{grouped(arguments[0])}[{node.settings['index']}]"
        defaults = getattr(inspect.unwrap(node.op.forward), "__kwdefaults__", None) or {}
        for key, value in node.settings.items():
            if key not in defaults or _literal(value) != _literal(defaults[key]):
                arguments.append(f"{key}={_literal(value)}")
        return f"{name}({', '.join(arguments)})"


def _guesses(nodes: list[Node]) -> dict[Node, str]:
    """Names from the assignment that took an op's result, or else from the stage that it ends."""
    ops = [node for node in nodes if node.op]
    last_in_stage = {node.stage: node for node in ops}
    guesses = {}
    for node, following in zip(ops, [*ops[1:], None], strict=False):
        # A library function is many ops with one call site, and only the last is its result.
        is_result = following is None or following.call_site != node.call_site
        name = assigned_at(node.call_site) if node.call_site and is_result else None
        if not name and node.stage and last_in_stage[node.stage] is node:
            name = name_of_stage(node.stage.name)
        if name or following is None:
            guesses[node] = name or "result"
    return guesses


def name_of_stage(stage: str) -> str:
    """For the array that ends it."""
    return re.sub(r"\W+", "_", stage).strip("_")


def grouped(name: str) -> str:
    """In brackets, if it is an expression that needs them inside another."""
    outside = re.sub(r"\(.*?\)|\[.*?\]", "", name)
    return f"({name})" if " " in outside or name.startswith("-") else name


def _literal(value: Any) -> str:
    """A short spelling of a setting or of an argument that is not an array."""
    if isinstance(value, slice):
        ends = [value.start, value.stop] + [value.step] * (value.step is not None)
        return ":".join("" if end is None else str(end) for end in ends)
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    if isinstance(value, np.ndarray):
        return "array"
    if isinstance(value, np.generic | np.dtype):
        return str(value)
    text = "..." if value is ... else getattr(value, "__name__", None) or repr(value)
    return text if len(text) <= MAX_EXPRESSION else type(value).__name__
