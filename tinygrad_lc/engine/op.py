"""An op: a forward function in plain NumPy, and a backward rule for each argument."""

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from numpy import floating, ndarray

from tinygrad_lc.engine import hooks
from tinygrad_lc.engine.graph import Node, is_recording
from tinygrad_lc.engine.tensor import Tensor, wrap

Rule = Callable[..., Any]
NUMBERS = {int, float}


class Op:
    """Call it as you would its forward. Given a tracked tensor, it also records a node."""

    __name__: str

    def __init__(self, forward: Callable[..., Any]) -> None:
        functools.update_wrapper(self, forward)
        self.name: str = forward.__name__
        self.forward = hooks.guard(forward)
        self.is_built_in = self.forward is forward  # ours need no guard
        self.note_call: Any = None if self.is_built_in else hooks.note_users_call
        self.elementwise = False  # each entry of the result depends on that of the arguments alone
        self.needs_values = False  # an interpreter must not look inside it
        self.detour: Any = hooks.detour(self)  # may name an op that suits some arguments better
        spec = inspect.getfullargspec(forward)
        self.arity = len(spec.args)  # not counting *arrays
        self.arguments = [*spec.args, spec.varargs] if spec.varargs else spec.args
        self.rules: list[Any] = [None] * len(self.arguments)
        self.served: list[Any] = [()] * len(self.arguments)  # for each rule, all its positions
        self.has_shared_rule = False

    def backward(self, argument: str, *others: str) -> Callable[[Rule], Rule]:
        """Decorate `rule(g, out, *arguments, **settings)`. For several, it returns a tuple."""
        for name in (argument, *others):
            if name not in self.arguments:
                raise ValueError(f"{self.name} has no argument {name!r}, only {self.arguments}.")
        positions = tuple(map(self.arguments.index, (argument, *others)))

        def register(rule: Rule) -> Rule:
            guarded = hooks.guard(rule)
            self.has_shared_rule |= bool(others)
            for position in positions:
                self.rules[position], self.served[position] = guarded, positions
            return rule

        return register

    def __call__(self, *args: Any, **settings: Any) -> Any:
        return self.apply(args, settings)

    def apply(self, args: Sequence[Any], settings: dict[str, Any]) -> Any:
        """Every call of every op comes through here: unwrap, run the forward, record, wrap."""
        if len(args) != self.arity:
            args, settings = hooks.bind(self, args, settings)

        values, parents, any_tensor, any_other = [], [], False, False
        for arg in args:
            if isinstance(arg, Tensor):
                if arg.link:
                    arg.link.catch_up(arg)
                values.append(arg._value)
                parents.append(arg._node)
                any_tensor = True
            else:
                values.append(arg)
                parents.append(None)
                any_other = any_other or type(arg) not in NUMBERS
        if self.detour and (other := self.detour(*values)):
            return other.apply(args, settings)
        if any_other or settings:
            any_tensor |= hooks.prepare(self, args, values, parents, settings)

        if interpreter := hooks.interpreter.get():
            out = interpreter.forward(self, values, settings)
        else:
            out = self.forward(*values, **settings)
        if not any_tensor:
            return out

        result = wrap(out)
        if any(parents) and is_recording.get():
            node = result._node = Node(out, self, values, settings, parents)
            node.tensor = weakref.ref(result)
            node.call_site = self.note_call(node) if self.note_call else hooks.call_site()
        is_new_floats = isinstance(out, floating) or (
            type(out) is ndarray and out.base is None and out.dtype.kind == "f"
        )
        return result if is_new_floats else hooks.finish(self, args, values, settings, result)

    def argument(self, position: int) -> str:
        return self.arguments[min(position, self.arity)]  # all of *arrays share one name

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> str:
        return self.__name__  # copied and pickled by name, as functions are
