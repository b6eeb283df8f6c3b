"""`explain`: watch the engine's own backward walk, and keep what it did."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tinygrad_lc._variables import scopes_of
from tinygrad_lc.engine.graph import Node, ancestors
from tinygrad_lc.engine.tensor import Tensor, node_of
from tinygrad_lc.safety.careful import Contribution, careful_walk
from tinygrad_lc.safety.gradients import checked_upstream
from tinygrad_lc.scopes import recording
from tinygrad_lc.stepper.names import Names
from tinygrad_lc.stepper.steps import Input, Step, Variable, protected
from tinygrad_lc.stepper.trace import Trace
from tinygrad_lc.transforms.argnums import ArgNums, positions
from tinygrad_lc.transforms.modules import is_module
from tinygrad_lc.trees import leaves, map_leaves


def explain(
    target: Tensor | Callable[..., Any],
    /,
    *args: Any,
    argnums: ArgNums | None = None,
    upstream: Any = None,
) -> Trace:
    """The backward pass of a tensor, or of `target(*args)`, one step for each op.

    It changes no `.grad` and frees nothing. `argnums` chooses the arguments that get a gradient:
    by default the floating-point arrays or, if there are none, the numbers. `upstream` is as for
    `backward`.
    """
    caller = sys._getframe(1)
    scopes: list[Mapping[str, Any]] = [caller.f_locals, caller.f_globals]
    if isinstance(target, Tensor):
        if args or argnums is not None:
            raise TypeError(
                "explain(tensor) takes no arguments and no argnums. Give an upstream gradient as "
                "upstream=, or pass a function: tg.explain(f, *arrays)."
            )
        return _record(target, upstream, scopes, [])
    if not callable(target):
        raise TypeError(
            f"explain needs a tensor or a function, not {type(target).__name__}. Compute the loss "
            "from a tg.tensor(..., requires_grad=True), or call tg.explain(f, *arrays)."
        )

    stand_ins: list[tuple[Any, Tensor]] = []
    arguments = _tracked(args, argnums, stand_ins)
    with recording(True):
        result = target(*arguments)
    if not (isinstance(result, Tensor) and result.requires_grad):
        raise TypeError(
            f"The function returned {type(result).__name__}, but explain needs one tensor that is "
            "computed from its floating-point arguments. Return the loss alone, and choose "
            "integer arguments with argnums=."
        )
    scopes = [_parameters(target, arguments), *scopes_of(target), *scopes]
    return _record(result, upstream, scopes, stand_ins)


def _tracked(args: Sequence[Any], argnums: Any, stand_ins: list[tuple[Any, Tensor]]) -> list[Any]:
    """The arguments, with a new leaf in place of each array that gets a gradient."""
    values = [_list_as_array(arg) for arg in args]
    given = {id(value): arg for value, arg in zip(values, args, strict=True)}
    wanted: Callable[[Any], bool]
    if argnums is None:
        chosen = set(range(len(args)))
        kinds = [_is_float_array, _is_float]
        if not any(map(is_module, leaves(values))):  # beside a model, a whole number is a label
            kinds.append(_is_number)
        wanted = next((kind for kind in kinds if any(map(kind, leaves(values)))), _is_float_array)
    else:
        chosen, wanted = set(positions(argnums, len(args))), lambda _: True

    def track(value: Any) -> Any:
        if not wanted(value):
            return value
        if isinstance(value, Tensor):
            leaf = Tensor(value.numpy(), requires_grad=True, name=value.name)
        else:
            leaf = Tensor(value, requires_grad=True)
        stand_ins.append((given.get(id(value), value), leaf))
        return leaf

    return [
        map_leaves(track, value) if n in chosen and any(map(wanted, leaves(value))) else args[n]
        for n, value in enumerate(values)
    ]


def _list_as_array(arg: Any) -> Any:
    """[[1.0, 2.0]] is one array, whereas [W, b] holds two."""
    if isinstance(arg, list) and arg and all(map(_is_number, leaves(arg))):
        return arg if any(isinstance(item, dict) for item in arg) else np.array(arg)
    return arg


def _is_float_array(value: Any) -> bool:
    if isinstance(value, np.generic) or not hasattr(value, "__array__"):
        return False
    return (value if isinstance(value, Tensor) else np.asarray(value)).dtype.kind == "f"


def _is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def _parameters(function: Callable[..., Any], arguments: list[Any]) -> Mapping[str, Any]:
    try:
        return inspect.signature(function).bind(*arguments).arguments
    except (TypeError, ValueError):  # some of NumPy's functions have no signature
        return {"x": arguments[0]} if len(arguments) == 1 else {"args": arguments}


def _record(
    result: Tensor,
    upstream: Any,
    scopes: Iterable[Mapping[str, Any]],
    stand_ins: list[tuple[Any, Tensor]],
) -> Trace:
    root, seed = node_of(result), checked_upstream(upstream, result)
    order = ancestors([root])
    observed: list[Contribution] = []
    with np.errstate(all="ignore"):  # a NaN is something to show, so nothing reports it here
        grads = careful_walk(order, {root: seed}, set(order), observer=observed.append)

    names = Names(order[::-1], scopes)
    variables = {
        node: Variable(names.of[node], protected(node.value), protected(grads[node]), not node.op)
        for node in order
    }
    constants: dict[int, Variable] = {}

    def argument(node: Node, position: int) -> Variable:
        if parent := node.parents[position]:
            variable, value = variables[parent], node.args[position]
            if variable.is_leaf and not variable.uses:
                variable.value = protected(value)  # as it was then: it may have been updated since
            return variable
        value = node.args[position]
        if id(value) not in constants:
            constants[id(value)] = Variable(names.argument(node, position), protected(value))
        return constants[id(value)]

    steps: dict[Node, Step] = {}
    for node, position, _, returned, fitted, total in observed:
        if node not in steps:
            arguments = [argument(node, n) for n in range(len(node.args))]
            copy = Node(node.value, node.op, node.args, node.settings)
            copy.stage, copy.call_site = node.stage, node.call_site
            call, section = names.calls[node], names.sections[node].path
            steps[node] = Step(len(steps), call, variables[node], arguments, [], section, copy)
            roles = dict(zip(node.op.arguments, arguments, strict=False), out=variables[node])
        step = steps[node]
        variable, value = step.arguments[position], protected(node.args[position])
        arrival = len(variable.uses)
        variable.uses.append((step.index, len(step.inputs)))
        step.inputs.append(
            Input(variable, value, position, arrival, node.op, roles, returned, fitted, total)
        )

    known_as: list[tuple[Any, Variable]] = list(variables.items())
    known_as += [
        (arg, variables[node_of(leaf)]) for arg, leaf in stand_ins if node_of(leaf) in variables
    ]
    return Trace(list(steps.values()), list(variables.values())[::-1], known_as)
