"""An op: a forward function in plain NumPy, and a backward rule for each argument."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from tinygrad_lc.arrays import dispatch
from tinygrad_lc.arrays.operands import (
    IMMUTABLE,
    freeze_settings,
    frozen_setting,
    operand,
    snapshot,
)
from tinygrad_lc.arrays.views import View
from tinygrad_lc.engine.graph import FLOAT_SCALARS, Array, Node, find_call_site, is_recording
from tinygrad_lc.engine.tensor import Tensor, real_array, wrap
from tinygrad_lc.engine.tracing import StandIn, active_trace, note_definition
from tinygrad_lc.engine.walk import Sparse
from tinygrad_lc.safety.guard import guard
from tinygrad_lc.trees import same_kind

Rule = Callable[..., Any]

_READY = IMMUTABLE | {np.ndarray}  # arguments that need no conversion
_ARRAYS = FLOAT_SCALARS | {np.ndarray}  # and results that need none
_UNDERSTOOD = (np.ndarray, int, float, StandIn)  # whose operators mean what rules assume


class Op:
    """Call it as you would its forward. Given a tracked tensor, it also records a node."""

    def __init__(self, forward: Callable[..., Any], elementwise: bool = False) -> None:
        functools.update_wrapper(self, forward)
        self.name: str = forward.__name__
        self.forward = guard(forward)
        self.is_built_in = self.forward is forward
        self.elementwise = elementwise
        spec = inspect.getfullargspec(forward)
        self.arity = len(spec.args)  # not counting *arrays
        self.arguments = [*spec.args, spec.varargs] if spec.varargs else spec.args
        self._takes_star_args = spec.varargs is not None
        self._setting_names = spec.kwonlyargs
        self.rules: list[Rule] = [self._missing_rule(name) for name in self.arguments]

    def backward(self, argument: str) -> Callable[[Rule], Rule]:
        """Decorate the rule for one argument: `rule(g, out, *arguments, **settings)`."""
        if argument not in self.arguments:
            raise ValueError(
                f"{self.name} has no positional argument {argument!r}. Name one of "
                f"{self.arguments}, as in @{self.name}.backward(name)."
            )

        def register(rule: Rule) -> Rule:
            self.rules[self.arguments.index(argument)] = guard(rule)
            note_definition()
            return rule

        return register

    def __call__(self, *args: Any, **settings: Any) -> Any:
        return self.apply(args, settings)

    def apply(self, args: Sequence[Any], settings: dict[str, Any]) -> Any:
        """Every call of every op comes through here: unwrap, run the forward, record, wrap."""
        if len(args) != self.arity and not (self._takes_star_args and len(args) > self.arity):
            args, settings = self._bind(tuple(args), settings)
        if settings:
            freeze_settings(settings, self.name)

        values: list[Any] = []
        parents: list[Node | None] = []
        any_tensor = any_raw_array = tracked = False
        for arg in args:
            kind = type(arg)
            if kind is Tensor or (kind not in _READY and isinstance(arg := operand(arg), Tensor)):
                if arg._view is not None:
                    arg._current()
                any_tensor, value, parent = True, arg._value, arg._node
                if parent is not None:
                    tracked = True
            else:
                value, parent = arg, None
                if kind not in IMMUTABLE:
                    any_raw_array = True
                    if not isinstance(value, _UNDERSTOOD):
                        value = self._foreign(value, len(values))
            values.append(value)
            parents.append(parent)

        tracked = tracked and is_recording.get()
        if tracked and any_raw_array:  # its owner may change it before backward()
            for position, value in enumerate(values):
                if isinstance(value, np.ndarray) and not isinstance(args[position], Tensor):
                    values[position] = snapshot(value)
        try:
            out = self.forward(*values, **settings) if settings else self.forward(*values)
        except Exception as error:
            if not (trace := active_trace.get()):
                raise
            out = trace.retry(error, self.forward, values, settings)
        if not any_tensor:
            return out

        if type(out) not in _ARRAYS:
            out = _as_arrays(out, self.name)
        node = Node(out, self, values, settings, parents, find_call_site()) if tracked else None
        if isinstance(out, tuple):
            return results_of(out, node)
        result = _result(out, node)
        if (out.base is not None or out is values[0]) and np.may_share_memory(out, values[0]):
            if isinstance(args[0], Tensor):
                result._view = View(args[0], self, values[1:], settings)
            elif not tracked:
                result._value = out.copy()
        return result

    def _foreign(self, value: Any, position: int) -> Any:
        """An argument that is no array or number, such as a dict or a sparse matrix."""
        if self.is_built_in:
            return real_array(value)  # its own * or @ may not be what our rules assume
        return frozen_setting(value, self.argument(position), self.name)

    def _bind(self, args: Any, settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Sort out a call that names an array, leaves one out, or gives a setting by position."""
        by_position = dict(zip(self._setting_names, args[self.arity :], strict=False))
        args = args[: self.arity] + args[self.arity + len(by_position) :]
        try:
            bound = inspect.signature(self).bind(*args, **by_position, **settings)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def argument(self, position: int) -> str:
        """The name of the argument at a position. All of *arrays share one name."""
        return self.arguments[min(position, self.arity)]

    def star_rule(self, args: Sequence[Any], settings: dict[str, Any]) -> list[Array]:
        """The gradients of all of *arrays, given `(g, out, *arguments)`."""
        gradients, count = self.rules[-1](*args, **settings), len(args) - 2 - self.arity
        if not isinstance(gradients, list | tuple) or len(gradients) != count:
            raise ValueError(
                f"The rule of {self.name} for {self.arguments[-1]!r} must return a list of "
                f"{count} gradients, one for each array."
            )
        return list(gradients)

    def _missing_rule(self, argument: str) -> Rule:
        name = self.name

        def missing(*_: Any, **__: Any) -> Any:
            raise NotImplementedError(
                f"{name} has no backward rule for {argument!r}. Add one with "
                f"@{name}.backward({argument!r}), or pass .detach() of that argument."
            )

        return missing

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> str:
        return self.name  # copied and pickled by name, as functions are


@overload
def op(forward: Callable[..., Any], /) -> Op: ...
@overload
def op(*, elementwise: bool = False, implements: Any = ()) -> Callable[..., Op]: ...
def op(forward: Any = None, /, *, elementwise: bool = False, implements: Any = ()) -> Any:
    """Turn a NumPy function into an op. Arrays are positional, and settings keyword-only.

    `elementwise` says that each entry of the result depends on that entry of the arguments alone.
    `implements` is a NumPy or SciPy function, or a tuple of them, that should reach this op.
    """

    def make(forward: Callable[..., Any]) -> Op:
        functions = implements if isinstance(implements, tuple) else (implements,)
        return dispatch.implements(*functions)(Op(forward, elementwise))

    return make if forward is None else make(forward)


def _result(value: Array, node: Node | None) -> Tensor:
    if type(value) not in FLOAT_SCALARS and value.dtype.kind != "f":
        real_array(np.empty(0, value.dtype))
        node = None  # whole numbers have no gradient
    result = wrap(value, node)
    if node is not None:
        node.tensor = weakref.ref(result)
    return result


def _as_arrays(out: Any, op_name: str) -> Any:
    if hasattr(out, "dtype"):
        return out
    if out is None:
        raise TypeError(f"The forward of {op_name} returned None. Return an array.")
    if isinstance(out, tuple):
        return same_kind(
            out, [item if hasattr(item, "dtype") else real_array(item) for item in out]
        )
    return real_array(out)[()]


def results_of(results: tuple[Array, ...], node: Node | None) -> Any:
    """One tensor for each result of an op that has several."""
    tensors = []
    for index, value in enumerate(results):
        picked = node and Node(value, pick, [results], {"index": index}, [node], node.call_site)
        tensors.append(_result(value, picked))
    return same_kind(results, tensors)


@op
def pick(results: tuple[Array, ...], *, index: int) -> Array:
    """One result of an op that has several."""
    return results[index]


@pick.backward("results")
def _(g: Array, out: Array, results: Any, *, index: int) -> Sparse:
    return Sparse(index, g)
