"""What a compiled call may change: tensors, buffers, modes and optimisers' moments.

The trace changes twins. What differs at its end becomes assignments, which a program makes last.
Those and the reads name a tensor's slots, since a call for each would outlast a small step.
"""

import functools
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any, NamedTuple

from tinygrad_lc.arrays.conversion import real_array
from tinygrad_lc.compiler.objects import Attributes
from tinygrad_lc.compiler.program import UPDATE, CompileError
from tinygrad_lc.compiler.purity import plain, refuse_change
from tinygrad_lc.compiler.reads import MISSING, Place
from tinygrad_lc.compiler.survey import places_in
from tinygrad_lc.compiler.tracers import ArrayTracer, Role, version_of
from tinygrad_lc.engine.graph import Node
from tinygrad_lc.engine.tensor import Tensor, become, hold, set_gradient, unwrap, value_of
from tinygrad_lc.nn.modes import check_not_a_worker
from tinygrad_lc.nn.module import Module
from tinygrad_lc.optim.optimizer import Optimizer
from tinygrad_lc.scopes import stage


class Change(NamedTuple):
    name: str
    holder: str  # the tensor or the dict that changes
    target: str  # what to assign to
    value: Any


class State:
    def __init__(self, mirror: Any) -> None:
        self.mirror = mirror
        self.parts: list[Any] = []
        self.tensors: dict[int, _Tensor] = {}  # by the id of the twin

    def tensor(self, place: Place, name: str, role: Role) -> Tensor:
        part = _Tensor(self.mirror, place, name, role)
        self.tensors[id(part.twin)] = part
        self.parts.append(part)
        return part.twin

    def object(self, place: Place, name: str) -> Any:
        real = self.mirror.reads.values[place]
        if not isinstance(real, Module | Optimizer):
            return Attributes(self.mirror, place, name).twin
        part = (_Module if isinstance(real, Module) else _Optimizer)(self.mirror, place, name)
        self.parts.append(part)
        return part.twin

    def changes(self) -> list[Change]:
        reads, sees_aliases = self.mirror.reads, self.mirror.functions.sees_aliases
        found = {part: list(part.changes()) for part in self.parts}
        for kind in (_Tensor, _Module, _Optimizer):  # two twins must not stand for one object
            parts = [part for part in self.parts if type(part) is kind]
            if len(parts) > 1 and (sees_aliases or any(found[part] for part in parts)):
                keys = [part.place if kind is _Tensor else f"id({part.place})" for part in parts]
                reads.require(f"len({{{', '.join(keys)}}}) == {len(keys)}")
        self._refuse_views_of_written_tensors()
        return [change for changes in found.values() for change in changes]

    def _refuse_views_of_written_tensors(self) -> None:
        """Eagerly a write shows through views, but each tensor from outside has its own twin."""
        written = [part.place for part in self.tensors.values() if part.is_written]
        for part in self.tensors.values():
            if written and not part.node:
                link = f"{part.place}.link"
                is_view = f"hasattr({link}, 'base')"
                of_written = f"{link} and getattr({link}, 'base', 0) in {{{', '.join(written)}}}"
                if self.mirror.reads.truth(is_view if part.is_written else of_written):
                    refuse_change(f"writes to `{part.name}`, a view of a tensor, or to its base")

    def last_checks(self) -> list[str]:
        """Statements that may raise, for when the call is known to fit the program."""
        return [line for part in self.parts for line in getattr(part, "last_checks", ())]


# ---- tensors


@functools.cache
def _with_lazy_gradient(kind: type) -> type:
    """Most steps clear `.grad` unread, and then one program serves whether or not it is None."""

    def read(twin: Any) -> Any:
        return twin.part.gradient()

    def write(twin: Any, gradient: Any) -> None:
        twin.part.new_gradient = gradient

    return type(kind.__name__, (kind,), {"_grad": property(read, write), "__slots__": ("part",)})


class _Tensor:
    def __init__(self, mirror: Any, place: Place, name: str, role: Role) -> None:
        reads, real = mirror.reads, mirror.reads.values[place]
        if real.name and all(real.name != other.name for other in mirror.state.tensors.values()):
            name = real.name
        self.mirror, self.place, self.name = mirror, place, name
        reads.same_type(place)
        reads.run(f"if {place}.link: {reads.literal(unwrap)}({place})")
        self.node_place = reads.read(f"{place}._node")
        is_tracked = reads.truth(f"{self.node_place} is not None")
        is_no_view = f"not ({place}.link and hasattr({place}.link, 'base'))"
        if is_tracked and not reads.truth(f"{self.node_place}.op is None and {is_no_view}"):
            raise CompileError(
                f"`{name}` was computed outside the function, from tensors that require a "
                "gradient. Compute it inside, or use its .detach()."
            )
        role = Role.STATE if is_tracked else role
        value = mirror.array(reads.read(f"{place}._value"), name, role)
        if type(value) is ArrayTracer:
            value.flags.writeable = False  # a tensor gets a new array, and its old one stays
        self.node, self.version = Node(value) if is_tracked else None, version_of(value)
        kind: Any = type(real)
        twin: Any = object.__new__(_with_lazy_gradient(kind))
        self.twin, twin.part = twin, self
        Tensor.__init__(twin, 0.0, name=real.name)
        become(self.twin, value, self.node)
        self.new_gradient = self.old_gradient = MISSING

    @property
    def is_written(self) -> bool:
        return version_of(value_of(self.twin)) is not self.version

    def gradient(self) -> Any:
        if self.new_gradient is MISSING:
            place = self.mirror.reads.read(f"{self.place}._grad")
            self.new_gradient = self.mirror.admit(place, f"{self.name}.grad", Role.STATE)
            self.old_gradient = version_of(self.new_gradient)
        return self.new_gradient

    def changes(self) -> Iterator[Change]:
        place, (value, node) = self.place, unwrap(self.twin)
        if bool(node) != bool(self.node) or (node and node.op):
            refuse_change(f"changes whether a tensor, `{self.name}`, requires a gradient")
        if self.is_written:
            target = f"{place}._value" + (f" = {self.node_place}.value" if node else "")
            yield Change(self.name, place, target, value)
        if version_of(self.new_gradient) is not self.old_gradient:
            yield Change(f"{self.name}.grad", place, f"{place}._grad", self.new_gradient)


# ---- modules


class _Module(Attributes):
    def __init__(self, mirror: Any, place: Place, name: str) -> None:
        super().__init__(mirror, place, name)
        self.known["_contents"] = functools.cache(self._contents)
        self.versions: dict[str, Any] = {}  # of each buffer or mode, as it was read

    def _contents(self, enter_modules: bool = True) -> list[tuple[str, Any]]:
        places = places_in(self.reads, self.place, enter_modules)
        return [(path, self.mirror.admit(x, f"{self.name}.{path}")) for path, x in places]

    def _is_buffer(self, name: str) -> bool:
        return name in self.real._buffers

    def admit(self, place: Place, name: str) -> Any:
        if not self._is_buffer(name):
            return super().admit(place, name)
        twin = self.mirror.admit(place, f"{self.name}.{name}", Role.STATE)
        self.versions[name] = version_of(twin)
        return twin

    def set(self, name: str, value: Any) -> None:
        if self._is_buffer(name) and value is not None:
            value = real_array(plain(value)).copy()
        elif name != "training":
            return super().set(name, value)
        self.versions.setdefault(name, MISSING)
        self.known[name] = value

    def changes(self) -> Iterator[Change]:
        for name, version in self.versions.items():
            if version_of(value := self.known[name]) is not version:
                target = f"{self.place}.training"
                if name != "training":
                    self.reads.require(f"{name!r} in {self.place}._buffers")
                    target = f"{self.variables}[{name!r}]"
                yield Change(f"{self.name}.{name}", self.variables, target, value)


# ---- optimisers


class _Group(MutableMapping[str, Any]):
    """An optimiser's settings. Only those that are asked for are read."""

    def __init__(self, mirror: Any, place: Place) -> None:
        self._mirror, self.place = mirror, place
        self._known: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        reads = self._mirror.reads
        if key not in reads.values[self.place]:
            reads.require(f"{reads.literal(key)} not in {self.place}")
            raise KeyError(key)
        if key not in self._known:
            self._known[key] = self._mirror.admit(reads.item(self.place, key), key)
        return self._known[key]

    def __setitem__(self, key: str, value: Any) -> None:
        refuse_change(f"sets an optimiser's `{key}`, as a schedule's step() does")

    def __delitem__(self, key: str) -> None:
        self[key] = None

    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in self._mirror.reads.items(self.place))

    def __len__(self) -> int:
        return len([*iter(self)])


class _States(dict[Tensor, dict[str, Any]]):
    """Each parameter's state is read once it is needed, so a frozen one's never is."""

    def __init__(self, read: Callable[[Tensor, bool], dict[str, Any]]) -> None:
        self.read = read

    def __missing__(self, parameter: Tensor) -> dict[str, Any]:
        return self.setdefault(parameter, self.read(parameter, True))


class _Optimizer(Attributes):
    """A program reads and writes each parameter's own state, and leaves no bundles behind."""

    def __init__(self, mirror: Any, place: Place, name: str) -> None:
        super().__init__(mirror, place, name)
        self.private: dict[str, Any] = {"_bundles": [], "_bundled": None, "_lent": None}
        self.known |= {**self.private, "_check_up_to_date": self._check_up_to_date}
        self.last_checks: list[str] = []
        self.states: dict[Tensor, tuple[str, dict[str, Any]]] = {}  # each place, and the versions
        self.counts: dict[int, tuple[Place, Any]] = {}

    def admit(self, place: Place, name: str) -> Any:
        if name == "param_groups":
            groups = [_Group(self.mirror, group) for _, group in self.reads.items(place)]
            self.mirror.keep(groups, f"changes `{self.name}.param_groups`")
            return groups
        if name != "_state":
            return super().admit(place, name)
        self.reads.run(f"if {self.place}._bundles: {self.place}._drop_bundles()")
        return _States(functools.partial(self._read_state, place))

    def _read_state(self, place: Place, parameter: Tensor, is_for_step: bool) -> dict[str, Any]:
        if parameter in self.states:  # it has been read already
            return {}
        part, first = self.mirror.state.tensors[id(parameter)], "()"
        for group in self.twin.param_groups if is_for_step else ():
            if any(parameter is other for other in group["params"]):
                first = f"{self.place}._first_state({part.place}, {group.place})"
        own = self.reads.read(f"{place}.get({part.place}) or {first}")
        keys = [*self.reads.values[own]]
        self.reads.require(f"len({own}) == {len(keys)}")
        state = {key: self._entry(self.reads.item(own, key), part.name, key) for key in keys}
        self.states[parameter] = f"{place}[{part.place}]", {k: version_of(state[k]) for k in keys}
        return state

    def _entry(self, place: Place, owner: str, key: str) -> Any:
        """A moment, or a count of steps. Parameters that have equal counts share one."""
        count = self.reads.values[place]
        if type(count) is not int:
            return self.mirror.admit(place, f"{owner}.{key}", Role.STATE)
        if count not in self.counts:
            for other, _ in self.counts.values():
                self.reads.require(f"{place} != {other}")
            self.counts[count] = place, self.mirror.number(place, key, Role.COUNT)
        elif (first := self.counts[count][0]) != place:
            self.reads.require(f"{place} == {first}")
        return self.counts[count][1]

    def bound(self, place: Place, name: str, member: Any) -> Any:
        for parameter in self.twin._parameters() if name == "state" else ():  # all is on view
            if state := self.twin._state.read(parameter, False):
                self.twin._state[parameter] = state
        method = super().bound(place, name, member)
        return functools.partial(_as_update, method) if name == "_outcome" else method

    def _check_up_to_date(self, suspects: Any) -> None:
        """As eagerly, this is checked whenever other parameters than before have gradients."""
        if places := [self.mirror.state.tensors[id(twin)].place for twin in suspects]:
            check = f"{self.place}._check_up_to_date([{', '.join(places)}])"
            self.reads.evaluate(check)
            done, token = f"{self.place}._bundled", self.reads.literal(object())
            self.last_checks.append(f"if {done} is not {token}: {check}; {done} = {token}")

    def set(self, name: str, value: Any) -> None:
        if name not in self.private:
            return super().set(name, value)
        self.known[name] = value

    def changes(self) -> Iterator[Change]:
        for bundle in self.known["_bundles"]:
            bundle.update_states()
        states = self.known.get("_state", {})
        for parameter in {**self.states, **states}:
            place, versions = self.states.get(parameter, (None, {}))
            state = states.get(parameter, {})
            if place is None or versions.keys() - state.keys():
                refuse_change(f"adds to or removes from `{self.name}.state`")
            owner = self.mirror.state.tensors[id(parameter)].name
            for key, value in state.items():
                if version_of(value) is not versions.get(key, MISSING):
                    target = f"{place}[{self.reads.literal(key)}]"
                    yield Change(f"{owner}.{key}", place, target, value)
        if self.known["_bundles"]:  # it took a step
            self.last_checks.append(f"{self.reads.literal(check_not_a_worker)}()")
            yield Change("", self.variables, "", None)  # to be put back if a rerun fails


def _as_update(method: Any, *args: Any) -> Any:
    with stage(UPDATE):
        return method(*args)


def restorer(holders: Sequence[Any]) -> Any:
    """A function that puts these tensors and dicts back as they are now."""
    tensors = [(x, *unwrap(x), x.grad) for x in holders if isinstance(x, Tensor)]
    tables = [(x, x.copy()) for x in holders if isinstance(x, dict)]

    def restore() -> None:
        for tensor, value, node, gradient in tensors:
            hold(tensor, value, node)
            set_gradient(tensor, gradient)
            if node:
                node.value = value
        for table, entries in tables:
            table.clear()
            table.update(entries)

    return restore
