"""Variables from outside that a user's forward and rule share. Each call keeps its own."""

import dis
import functools
from itertools import pairwise
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from tinygrad_lc.arrays.objects import Kept, KeptNamespace
from tinygrad_lc.engine.graph import Node
from tinygrad_lc.engine.op import Op
from tinygrad_lc.places import CallSite, call_site, is_library, is_ours
from tinygrad_lc.safety.guard import guarded_version
from tinygrad_lc.trees import closure_of

_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF")
_ASSIGNMENTS = ("STORE_GLOBAL", "STORE_DEREF")
_WRITES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE")


class Uses(NamedTuple):
    named: frozenset[str]
    read: frozenset[str]  # for more than counting or logging in it
    assigned: frozenset[str]
    attributes: frozenset[str]  # of anything, if read and never assigned


@functools.lru_cache(1024)
def _uses(code: CodeType) -> Uses:
    steps = list(dis.get_instructions(code))

    def start(step: Any) -> tuple[int, int]:  # `log.append(g)` and `log` start at the same place
        return step.positions.lineno, step.positions.col_offset

    def is_write(step: dis.Instruction, following: dis.Instruction) -> bool:
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            return step.argval in ("append", "pop")
        return step.opname in _WRITES or ("CALL" in step.opname and following.opname == "POP_TOP")

    writes = {start(step) for step, following in pairwise(steps) if is_write(step, following)}
    loads = [(step.argval, start(step)) for step in steps if step.opname in _LOADS]
    written = {(name, place[0]) for name, place in loads if place in writes}
    read = {name for name, place in loads if (name, place[0]) not in written}
    assigned = {step.argval for step in steps if step.opname in _ASSIGNMENTS}
    named = {name for name, _ in loads} | assigned
    attributes = {
        step.argval
        for step in steps
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and start(step) not in writes
    } - {step.argval for step in steps if step.opname == "STORE_ATTR"}
    inner = [_uses(item) for item in code.co_consts if type(item) is CodeType]
    kinds = zip((named, read, assigned, attributes), *inner, strict=True)
    return Uses(*(frozenset().union(*kind) for kind in kinds))


def _is_helper(item: Any, scope: dict[str, Any]) -> bool:
    return type(item) is FunctionType and item.__globals__ is scope


def _all_uses(function: FunctionType) -> Uses:
    """Those of a function, and of the functions of its module that it names."""
    scope, functions = function.__globals__, [function]
    for caller in functions:
        named = [scope[name] for name in _uses(caller.__code__).named if name in scope]
        functions += [item for item in named if _is_helper(item, scope) and item not in functions]
    kinds = zip(*(_uses(item.__code__) for item in functions), strict=True)
    return Uses(*(frozenset().union(*kind) for kind in kinds))


def _users_function(guarded: Any) -> Any:
    """The function inside a forward or a rule, if it is plain Python and we can stand in for it."""
    function = getattr(guarded, "__wrapped__", None)
    while type(function) is FunctionType and _holders(function):
        function = vars(function)["__wrapped__"]
    return function if type(function) is FunctionType and not is_ours(function) else None


def _holders(wrapper: Any) -> list[str]:
    """The variables by which a decorator's wrapper calls what it wraps."""
    wrapped = getattr(wrapper, "__wrapped__", None)
    return [name for name, item in closure_of(wrapper).items() if wrapped and item is wrapped]


def _variables(function: FunctionType, names: frozenset[str]) -> dict[str, Any]:
    scope = function.__globals__
    found = {name: scope[name] for name in names if name in scope}
    return found | {name: item for name, item in closure_of(function).items() if name in names}


def _read_by(guarded: Any) -> dict[str, Any]:
    if not (function := _users_function(guarded)):
        return {}
    uses = _all_uses(function)
    return _variables(function, uses.read - uses.assigned)


def _kept(item: Any, op: Op) -> Kept | None:
    if not isinstance(item, ModuleType | type):
        return Kept(item)
    if is_library(item.__module__ if isinstance(item, type) else item.__name__):
        return Kept(item) if isinstance(item, type) else None
    functions = filter(None, map(_users_function, op.rules))
    return KeptNamespace(item, {name for rule in functions for name in _all_uses(rule).attributes})


def note_call(node: Node) -> CallSite:
    """Keep what the rules share with the forward that has just run, and say who called it."""
    op: Any = node.op
    if type(op) is not OpAsCalled and (forward := _users_function(op.forward)):
        seen = _variables(forward, _all_uses(forward).named)
        reads = {rule: _read_by(rule) for rule in op.rules}
        kept = {
            name: keeper
            for read in reads.values()
            for name, item in read.items()
            if name in seen and seen[name] is item and (keeper := _kept(item, op))
        }
        if "__twin__" not in forward.__globals__:  # the compiler's stand-ins cannot be copied
            for item in kept.values():
                item.keep()
        if kept:
            reads[op.forward] = _read_by(op.forward)  # the careful pass runs it again
            shared = {
                function: {k: x for k, x in kept.items() if k in read and read[k] is x.original}
                for function, read in reads.items()
            }
            node.op = OpAsCalled(op, shared)
    return call_site()


class OpAsCalled(Op):
    """An op in one node. Its functions are the op's own until a variable that they read changes."""

    __slots__ = ("_op", "_shared")

    def __init__(self, op: Op, shared: dict[Any, dict[str, Kept]]) -> None:
        self.__dict__, self._op, self._shared = vars(op), op, shared

    @property
    def forward(self) -> Any:
        return _restored(self._op.forward, self._shared.get(self._op.forward, {}))

    @property
    def rules(self) -> list[Any]:  # type: ignore[override]
        restored = {rule: _restored(rule, self._shared.get(rule, {})) for rule in {*self._op.rules}}
        return [restored[rule] for rule in self._op.rules]

    def __eq__(self, other: object) -> bool:
        return self._op is getattr(other, "_op", other)

    def __hash__(self) -> int:
        return hash(self._op)


def _restored(guarded: Any, kept: dict[str, Kept]) -> Any:
    """The rule, reading the kept values. The user's own variables are never set back."""
    if not kept:
        return guarded
    rule = _users_function(guarded)
    then = {name: item.as_it_was() for name, item in kept.items()}
    now = _variables(rule, frozenset(kept))
    if all(name in now and now[name] is then[name] for name in then):
        return guarded

    @functools.wraps(rule)
    def as_it_was(*args: Any, **settings: Any) -> Any:
        real, uses = rule.__globals__, _all_uses(rule)
        scope = real | then
        for name in uses.named | then.keys():
            if _is_helper(scope.get(name), real):
                scope[name] = _moved(scope[name], scope, {})
        before = {name: scope.get(name) for name in uses.assigned}
        try:
            return _rewrapped(guarded.__wrapped__, _moved(rule, scope, then))(*args, **settings)
        finally:  # a counter goes on counting
            real.update({k: scope[k] for k, old in before.items() if scope.get(k, old) is not old})

    return guarded_version(as_it_was)


def _rewrapped(wrapper: Any, function: FunctionType) -> FunctionType:
    """The same wrappers around another function."""
    if not (names := _holders(wrapper)):
        return function
    inner = _rewrapped(wrapper.__wrapped__, function)
    return _moved(wrapper, wrapper.__globals__, dict.fromkeys(names, inner))


def _moved(function: FunctionType, scope: dict[str, Any], closed: dict[str, Any]) -> FunctionType:
    """The same function with other globals, and other values for some of its closure."""
    pairs = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    cells = tuple(CellType(closed[name]) if name in closed else cell for name, cell in pairs)
    moved = FunctionType(function.__code__, scope, None, function.__defaults__, cells)
    moved.__kwdefaults__, moved.__dict__ = function.__kwdefaults__, vars(function)
    return moved
