"""The graph that a forward pass leaves behind."""

import itertools
from collections.abc import Iterable
from contextvars import ContextVar
from operator import attrgetter
from typing import Any

Array = Any  # an array, a NumPy scalar or a tensor: a rule is written once for all three

is_recording = ContextVar("is_recording", default=True)  # False under tg.no_grad()
current_stage: ContextVar[Any] = ContextVar("current_stage", default=None)  # set by tg.stage()
next_number = itertools.count().__next__


class Node:
    """One call of an op, with all that its rules will need. A leaf has no op."""

    __slots__ = (
        "args", "call_site", "name", "number", "op", "parents", "settings", "stage", "tensor",
        "value",
    )  # fmt: skip

    def __init__(
        self, value: Array, op: Any = None, args: Any = (), settings: Any = None, parents: Any = ()
    ) -> None:
        self.value = value
        self.op = op
        self.args = args
        self.settings = settings
        self.parents = parents  # for each argument its node, or None for a constant
        self.stage = current_stage.get()
        self.number = next_number()  # parents are older, so this orders the backward walk
        self.tensor: Any = None  # a weak reference, so that there are no cycles
        self.name: str | None = None
        self.call_site: Any = None

    @property
    def freed(self) -> bool:
        return self.parents is None


def ancestors(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """The roots and all that they came from, newest first. The search stops at age `since`."""
    found = list(dict.fromkeys(roots))
    seen = {None, *found}
    for node in found:  # grows as we go, which needs no recursion
        if node.parents and node.number >= since:
            for parent in node.parents:
                if parent not in seen:
                    seen.add(parent)
                    found.append(parent)
    return sorted(found, key=attrgetter("number"), reverse=True)


def free(nodes: Iterable[Node]) -> None:
    """Drop the saved arrays. Leaves live on, for the next forward pass."""
    for node in nodes:
        if node.op:
            node.value = node.args = node.settings = node.parents = None
