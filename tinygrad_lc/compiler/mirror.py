"""Twins of all that a function is given or can reach.

The trace runs on twins alone, so it can change nothing real. Making a twin adds the lines that
fetch the same thing on each call, so nothing that was read can go stale.
"""

import operator
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any

import numpy as np

from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.compiler.functions import Functions
from tinygrad_lc.compiler.matrices import matrix_twin
from tinygrad_lc.compiler.objects import is_open_to_view
from tinygrad_lc.compiler.program import CompileError
from tinygrad_lc.compiler.purity import is_immutable, is_plain_tuple, refuse_change, refuse_read
from tinygrad_lc.compiler.reads import Place, Reads
from tinygrad_lc.compiler.state import State
from tinygrad_lc.compiler.tracers import Role
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.transforms.replacing import is_replaced
from tinygrad_lc.trees import parts_of, same_kind


class Mirror:
    """Without a trace, twins hold real values, and serve for a run that must leave no effect."""

    def __init__(self, reads: Reads, trace: Any = None, seen: dict[str, Any] | None = None) -> None:
        self.reads, self.trace = reads, trace
        self.seen = {} if seen is None else seen  # the constant floats of earlier traces, by name
        self.functions, self.state = Functions(self), State(self)
        self._twins: dict[int, tuple[Place, Any]] = {}  # by the id of the real object
        self._kept: list[tuple[str, Any, Any]] = []  # containers, each with a copy
        self._copies: list[tuple[np.ndarray, np.ndarray]] = []
        self.comparable: list[Place] = []  # the inputs that the function could find to be one

    def admit(self, place: Place, name: str, role: Role = Role.SETTING) -> Any:
        """The twin of the value in a place, which `name` led to."""
        reads, value = self.reads, self.reads.values[place]
        kind = type(value)
        if kind is np.ndarray and value.dtype.kind in "fiubc":
            return self.array(place, name, role)
        if kind is np.memmap:  # an array, whose memory is a file
            reads.same_type(place)
            return self.admit(reads.read(f"{reads.literal(np.asarray)}({place})"), name, role)
        if kind in (float, complex) or isinstance(value, np.inexact):
            if role is Role.CONSTANT and self.seen.setdefault(name, value) is value:
                return reads.same(place)
            return self.number(place, name, Role.SETTING if role is Role.CONSTANT else role)
        if value is None or kind is bool or isinstance(value, Enum):
            return reads.same(place)
        if is_immutable(value) or (kind is frozenset and all(map(is_immutable, value))):
            known, of_kind = reads.literal(value), f"type({place}) is {reads.literal(kind)}"
            reads.require(f"{place} is {known} or {of_kind} and {place} == {known}")
            return value
        if kind is tuple or is_plain_tuple(kind):
            items = reads.items(place)
            return same_kind(value, [self.admit(x, f"{name}[{n}]", role) for n, x in items])
        if kind is slice:
            reads.same_type(place)
            bounds = [reads.read(f"{place}.{bound}") for bound in ("start", "stop", "step")]
            return slice(*[self.admit(bound, name, role) for bound in bounds])
        if kind in (list, dict, OrderedDict):
            return self._container(place, name, Role.SETTING if role is Role.CONSTANT else role)
        if isinstance(value, Tensor):
            return self.once(place, lambda: self.state.tensor(place, name, role))
        if is_sparse(value):
            return self.once(place, lambda: matrix_twin(self, place, name))
        if (twin := self.functions.twin(place, name)) is not None:
            return twin
        if is_open_to_view(kind):
            return self.once(place, lambda: self.state.object(place, name))
        what = f"dtype {value.dtype}" if kind is np.ndarray else f"type {kind.__name__}"
        refuse_read(name, f"an object of {what}")

    def twin_of(self, function: Callable[..., Any]) -> Any:
        name = getattr(function, "__name__", type(function).__name__)
        return self.admit(self.reads.literal(function), name)

    @contextmanager
    def for_op(self) -> Iterator["Mirror"]:
        """A mirror for trying an op that stays one call, and so reads outside data for itself."""
        mirror = Mirror(self.reads.anew())
        mirror.functions.is_in_op = True
        try:
            yield mirror
        finally:
            mirror.finish()
        if mirror.state.changes() or any(a.tobytes() != b.tobytes() for a, b in mirror._copies):
            refuse_change("has an op that writes to an outside array")
        if any(is_replaced(self._twins[key][1]) for key in mirror._twins.keys() & self._twins):
            raise CompileError(
                "An op that stays one call reads a model's parameter from outside, and would miss "
                "the value that has replaced it. Pass the parameter to the op as an argument."
            )

    def once(self, place: Place, make: Callable[[], Any]) -> Any:
        """One twin for an object, however many ways lead to it. They must do so on each call."""
        key = id(self.reads.values[place])
        if key not in self._twins:
            self._twins[key] = place, make()
        first, twin = self._twins[key]
        if first != place:
            self.reads.require(f"{place} is {first}")
        return twin

    def array(self, place: Place, name: str, role: Role) -> Any:
        reads, value = self.reads, self.reads.values[place]
        if not self.trace:
            self._copies.append((value, value.copy("K")))
            return self._copies[-1][1]
        tracer = self._input(place, name, role)
        facts = [f"type({place}) is {reads.literal(type(value))}"]
        for fact in ("shape", "dtype", "strides"):
            facts.append(f"{place}.{fact} == {reads.literal(getattr(value, fact))}")
        if role is Role.STATE:
            reads.forms[tracer.term] = " and ".join(facts)
        else:
            reads.require(" and ".join(facts))
        return tracer

    def number(self, place: Place, name: str, role: Role) -> Any:
        self.reads.same_type(place)
        return self._input(place, name, role) if self.trace else self.reads.values[place]

    def _input(self, place: Place, name: str, role: Role) -> Any:
        tracer = self.trace.input(self.reads.values[place], role)
        self.reads.inputs[tracer.term] = place
        if role is Role.ARGUMENT or (role is not Role.STATE and tracer.term.shape):
            self.comparable.append(place)
        if role is not Role.ARGUMENT:
            self.trace.names.give(tracer.term, name)
        return tracer

    def _container(self, place: Place, name: str, role: Role) -> Any:
        value = self.reads.values[place]
        is_new, twin = id(value) not in self._twins, self.once(place, type(value))
        if is_new:  # filled only now, since it may hold itself
            for key, item in self.reads.items(place):
                if not all(map(is_immutable, parts_of(key))):
                    refuse_read(name, f"a dict with a key of type {type(key).__name__}")
                is_keyword = place == "kwargs"
                part = self.admit(item, key if is_keyword else f"{name}[{key!r}]", role)
                twin.append(part) if type(twin) is list else twin.update({key: part})
            self.keep(twin, f"changes a {type(twin).__name__}, `{name}`")
        return twin

    def keep(self, container: Any, change: str) -> None:
        """Have `finish` refuse a change to this list or dict."""
        self._kept.append((change, container, container.copy()))

    def finish(self) -> None:
        """Undo and refuse any change to what was to be kept."""
        changes = []
        for change, now, then in self._kept:
            before, after = ([*x, *x.values()] if isinstance(x, dict) else x for x in (then, now))
            if len(before) != len(after) or not all(map(operator.is_, before, after)):
                changes.append(change)
                now.clear()
                now.update(then) if isinstance(now, dict) else now.extend(then)
        if changes:
            refuse_change(changes[0])
