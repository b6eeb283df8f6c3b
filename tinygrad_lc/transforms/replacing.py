"""Calling a function while some parameters hold the values of other tensors."""

import functools
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import as_it_is_now
from tinygrad_lc.engine.graph import ancestors, next_number
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor, hold, node_of, peek, unwrap, wrap
from tinygrad_lc.trees import leaves, map_leaves

PATIENCE = 60  # seconds to wait for one call of another thread, which may be waiting for us
turns = threading.Condition()  # while it is held, no parameter is replaced or put back
_calls: ContextVar[tuple[int, ...]] = ContextVar("calls", default=())  # those that we are inside
_IN_USE = (
    "Another thread has replaced this model's parameters, in a transform, a check or a "
    "functional_call. Give its workers their tasks through contextvars.copy_context().run, and "
    "give any other thread a copy.deepcopy of the model, made beforehand."
)


class _Guard:
    """The link of a replaced parameter. It keeps what that held, and keeps other threads out."""

    is_open = False  # views ask this, and `serves`, of their base's link

    def __init__(self, parameter: Tensor, call: int) -> None:
        self.call, self.is_trained = call, is_trained(parameter)
        self.value, self.node = unwrap(parameter)
        self.outer, self.owner = parameter.link, self.node and self.node.tensor

    def serves(self, base: Tensor, view: Any) -> bool:
        return False

    def catch_up(self, parameter: Tensor | None = None) -> None:
        if self.call not in _calls.get():
            raise RuntimeError(_IN_USE)


def is_replaced(parameter: Any) -> bool:
    return isinstance(parameter, Tensor) and type(parameter.link) is _Guard


def is_trained(parameter: Tensor) -> bool:
    """Whether it is not frozen, whatever it stands for just now."""
    return parameter.link.is_trained if is_replaced(parameter) else parameter.requires_grad


def as_seen_here(parameter: Tensor) -> tuple[Tensor, bool]:
    """What it holds but for the calls of other threads, and whether that is a replacement."""
    with turns:
        link, held = parameter.link, (peek if is_replaced(parameter) else unwrap)(parameter)
        while type(link) is _Guard and link.call not in _calls.get():
            link, held = link.outer, (link.value, link.node)
        return wrap(*held), type(link) is _Guard


def call_with(replacements: Mapping[Tensor, Any], f: Callable[..., Any], *args: Any) -> Any:
    """`f(*args)`, while each parameter stands for its replacement, which gets its gradient.

    `f` may reach a parameter through a model, a closure or two tied layers. So each stays the same
    object, and only holds the other's value and node. Calls that share a parameter take turns.
    """
    call, guards = next_number(), {}
    token = _calls.set((*_calls.get(), call))
    try:
        with turns:
            while rivals := {p.link.call for p in replacements if is_replaced(p)} - {*_calls.get()}:
                _wait_for(rivals, replacements)
            new = {p: as_it_is_now(x) for p, x in replacements.items()}
            for parameter, (value, node) in zip(new, map(unwrap, new.values()), strict=True):
                guard = guards[parameter] = _Guard(parameter, call)
                parameter.link = guard
                if guard.node and guard.owner and guard.owner() is parameter:
                    guard.node.tensor = guard.catch_up  # or backward() would pass it over
                # In another array object, by which a view knows that it is out of date.
                hold(parameter, value.view() if type(value) is np.ndarray else value, node)
        result = map_leaves(as_it_is_now, f(*args))  # it may be a parameter, or a view of one
    finally:
        with turns:
            for parameter, guard in guards.items():
                hold(parameter, guard.value, guard.node)
                if guard.node and guard.node.tensor == guard.catch_up:
                    guard.node.tensor = guard.owner
                parameter.link = guard.outer
            turns.notify_all()
        _calls.reset(token)
    for node in ancestors(filter(None, map(node_of, leaves(result))), call) if new else ():
        if node.number > call and node.op and not node.op.is_built_in:
            node.op = _with_rules_inside(node.op, new)
    return result


def _wait_for(rivals: set[int], parameters: Mapping[Tensor, Any]) -> None:
    def have_left() -> bool:
        return rivals.isdisjoint(p.link.call for p in parameters if is_replaced(p))

    if not turns.wait_for(have_left, PATIENCE):
        raise RuntimeError(_IN_USE)


def _with_rules_inside(op: Op, replacements: Mapping[Tensor, Any]) -> Op:
    """A user's rule runs after the call, and may read a parameter as its forward did."""

    def inside(n: int, rule: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(rule)(
            lambda *args, **named: call_with(replacements, lambda: op.rules[n](*args, **named))
        )

    twin = object.__new__(Op)
    vars(twin).update(vars(op), rules=[rule and inside(n, rule) for n, rule in enumerate(op.rules)])
    return twin
