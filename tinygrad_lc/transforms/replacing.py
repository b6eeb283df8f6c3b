"""Calling a function while some parameters stand for other tensors, in this thread alone."""

import functools
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc.engine.graph import Node, ancestors, is_recording, next_number
from tinygrad_lc.engine.tensor import Tensor, node_of, unwrap, wrap
from tinygrad_lc.trees import leaves, map_leaves


class _Replacement(NamedTuple):
    tensor: Tensor
    is_trained: bool  # whether the parameter itself requires a gradient


@dataclass(eq=False)
class _Call:
    """One `call_with`, and what other threads did with its parameters meanwhile."""

    nodes: dict[int, Node]  # of the replacements, by the parameter's id
    thread: int = field(default_factory=threading.get_ident)
    start: int = field(default_factory=next_number)
    foreign: set[Node | None] = field(default_factory=set)  # the nodes that they saw instead
    rivals: set[Node] = field(default_factory=set)  # what their own calls replaced them with


_replacements: ContextVar[dict[int, _Replacement] | None] = ContextVar("replacements", default=None)
_calls: dict[int, tuple[_Call, ...]] = {}  # those under way in any thread, by the parameter's id
_lock = threading.RLock()
_SWITCHED = ("_value", "_node", "_grad", "link")


def is_replaced(parameter: Tensor) -> bool:
    return id(parameter) in (_replacements.get() or ())


def is_trained(parameter: Tensor) -> bool:
    """Whether it is not frozen, whatever it stands for just now."""
    replacement = (_replacements.get() or {}).get(id(parameter))
    return replacement.is_trained if replacement else parameter.requires_grad


def own_form(parameter: Tensor) -> Any:
    """Something with its shape and dtype. To look at those is no use of its value."""
    return vars(Tensor)["_value"].__get__(parameter)


def call_with(replacements: Mapping[Tensor, Any], f: Callable[..., Any], *args: Any) -> Any:
    """`f(*args)`, while each parameter stands for its replacement, which gets its gradient.

    `f` may reach a parameter through a model, a closure or two tied layers. So each stays the same
    object, and only shows the other's value and node until the call is over.
    """
    outer = _replacements.get() or {}
    new = {id(p): _Replacement(_fresh(x), is_trained(p)) for p, x in replacements.items()}
    call = _Call({key: node_of(replacement.tensor) for key, replacement in new.items()})
    token = _replacements.set(outer | new)
    try:
        with _lock:
            for parameter in replacements:
                _join(parameter, call)
        result = map_leaves(as_it_is_now, f(*args))
    finally:
        _replacements.reset(token)
        with _lock:
            for parameter in replacements:
                _leave(parameter, call)
    if call.foreign or call.rivals:
        _refuse_workers(call, result)
    return result


def as_it_is_now(item: Any) -> Any:
    """For a parameter, or a view of one, that is about to stand for something else."""
    return wrap(*unwrap(item)) if isinstance(item, Tensor) else item


def _fresh(item: Any) -> Tensor:
    """The same value in another array object, by which a view knows that it is out of date."""
    value, node = unwrap(item)
    return wrap(value.view() if type(value) is np.ndarray else value, node)


def _join(parameter: Tensor, call: _Call) -> None:
    others = _calls.get(id(parameter), ())
    _calls[id(parameter)] = (*others, call)
    for other in others:
        if other.thread != call.thread:  # a view that the module keeps could pass these on
            other.rivals.add(node_of(parameter))
            call.rivals.add(other.nodes[id(parameter)])
    if not others:
        parameter.__class__ = _switchable(type(parameter))  # type: ignore[arg-type]


def _leave(parameter: Tensor, call: _Call) -> None:
    if others := tuple(other for other in _calls.get(id(parameter), ()) if other is not call):
        _calls[id(parameter)] = others
    elif _calls.pop(id(parameter), None):
        parameter.__class__ = vars(type(parameter)).get("unswitched", type(parameter))


@functools.cache
def _switchable(kind: type) -> type:
    """A class whose slots depend on who asks. Tensors pay for that only while they are replaced."""
    slots = {name: _switched(name, getattr(kind, name)) for name in _SWITCHED}
    return type(kind.__name__, (kind,), {"__slots__": (), "unswitched": kind, **slots})


def _switched(name: str, slot: Any) -> property:
    def read(parameter: Tensor) -> Any:
        replacements = _replacements.get()
        if replacements and (replacement := replacements.get(id(parameter))):
            return getattr(replacement.tensor, name)
        if name == "_value":
            for call in _calls.get(id(parameter), ()):
                call.foreign.add(vars(Tensor)["_node"].__get__(parameter))
        return slot.__get__(parameter)

    def write(parameter: Tensor, value: Any) -> None:
        if not (replacement := (_replacements.get() or {}).get(id(parameter))):
            return slot.__set__(parameter, value)
        return setattr(replacement.tensor, name, value)

    return property(read, write)


def _refuse_workers(call: _Call, result: Any) -> None:
    """Another thread saw the parameters themselves. That is wrong if it worked for this call."""
    graph = ancestors(filter(None, map(node_of, leaves(result))), call.start)
    would_show = is_recording.get() and None not in call.foreign
    strays = (call.foreign | call.rivals).difference(call.nodes.values())
    if (call.foreign and not would_show) or not strays.isdisjoint(graph):
        raise RuntimeError(
            "Another thread used this model's own parameters while this call had replaced them, "
            "and its work may be part of the result. Give workers their tasks through "
            "contextvars.copy_context().run, or give the other thread a copy.deepcopy of the model."
        )
