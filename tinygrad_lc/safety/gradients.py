"""Checks on what goes into a backward pass and on what each rule returns, and their wording."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tinygrad_lc.arrays.advice import refuse_keywords
from tinygrad_lc.arrays.conversion import shaped_like
from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.arrays.standins import StandIn
from tinygrad_lc.arrays.sums import SHORT, summed_to
from tinygrad_lc.engine.graph import Array, Node
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor, unwrap, value_of
from tinygrad_lc.places import location

Shape = tuple[int, ...]
MANY_ARGUMENTS = 256  # from here on, passing them all once for each costs more than the rule


def checked_upstream(upstream: Any, result: Tensor, **unknown: Any) -> Array:
    """The gradient that a backward walk from this tensor starts with."""
    if unknown:
        refuse_keywords("backward()", unknown)
    value, node = unwrap(result)
    if node is None:
        raise RuntimeError(
            "This tensor is not tracked, so it has no gradient to send back. Compute it "
            "outside tg.no_grad(), from a tg.tensor(..., requires_grad=True). Under no_grad, "
            "`W = W - lr * W.grad` makes an untracked W: write `W -= lr * W.grad` there."
        )
    if upstream is not None:
        return shaped_like(result, upstream, "The upstream gradient")
    if value.size != 1:
        raise ValueError(
            f"backward() needs a scalar, but this tensor has shape {value.shape}. Reduce "
            "it with .sum() or .mean(), or pass an upstream gradient of that shape."
        )
    return np.ones_like(value) if value.ndim else value.dtype.type(1)


def check_not_freed(order: list[Node]) -> None:
    for node in order:
        if node.parents is None:
            raise RuntimeError(
                f"An earlier backward() freed this part of the graph ({node.op.name} at "
                f"{location(node.call_site)}). To go through it again, pass retain_graph=True to "
                "that call, or run the forward pass again; call tg.explain before backward(). If "
                "that line updates a parameter, as in `W = W - lr * W.grad`, write "
                "`W -= lr * W.grad` under `with tg.no_grad():`. If it carries state from one step "
                "to the next, or came through pickle, which leaves the graph behind, use .detach()."
            )


def share_rules(node: Node, call_rule: Callable[..., Array]) -> tuple[Any, Callable[..., Array]]:
    """`split_rules`, and a `call_rule` that does not hand out a great many arguments for each."""
    if len(node.args) < MANY_ARGUMENTS:
        return split_rules(node), call_rule
    has_run = False

    def call(node: Node, position: int, rule: Any, g: Array) -> Array:
        nonlocal has_run
        if has_run and _needs_no_care(gradient := rule()):  # it remembers its answer
            return gradient
        has_run = position >= node.op.arity
        return call_rule(node, position, rule, g)

    return split_rules(node), call


def _needs_no_care(gradient: Any) -> bool:
    value = value_of(gradient)
    return isinstance(value, StandIn | Sparse) or bool(np.isfinite(value).all())


def split_rules(node: Node) -> list[Callable[..., Array] | None]:
    """A rule for each argument of a call. Those that share a rule share one call of it."""
    op, count = node.op, len(node.args) - node.op.arity
    answers: dict[tuple[int, ...], dict[int, Array]] = {}
    is_crowded = count > SHORT and count - len(set(node.parents)) > SHORT  # np.stack([w] * 9999)

    def answer(owner: int, position: int, /, *args: Any, **settings: Any) -> Array:
        if (served := op.served[owner]) not in answers:
            answers[served] = _by_position(op.rules[owner](*args, **settings), op, served, count)
        gradient = answers[served][position]
        if is_crowded and np.shape(gradient) == np.shape(node.args[position]):
            return Sparse((...,), gradient)  # which the walk adds up in a dtype that is wide enough
        return gradient

    named = [
        partial(answer, n, n) if rule and len(op.served[n]) > 1 else rule
        for n, rule in enumerate(op.rules[: op.arity])
    ]
    rest = range(op.arity, len(node.args))
    return named + [op.rules[-1] and partial(answer, op.arity, position) for position in rest]


def _by_position(returned: Any, op: Op, served: tuple[int, ...], count: int) -> dict[int, Array]:
    """Each gradient that a rule returned, where a call has `count` arrays as its *arrays."""
    parts = by_argument(returned, op.name, [op.arguments[n] for n in served])
    gradients = dict(zip(served, parts, strict=True))
    if op.arity in gradients:
        rest = gradients[op.arity]
        if not isinstance(rest, list | tuple) or len(rest) != count:
            raise ValueError(
                f"The rule of {op.name} for {op.arguments[-1]!r} must return a list of "
                f"{count} gradients, one for each array."
            )
        gradients.update(enumerate(rest, op.arity))
    return gradients


def by_argument(returned: Any, op_name: str, names: list[str]) -> Sequence[Any]:
    """What a rule returned, as a gradient for each of the arguments that it serves."""
    if len(names) == 1:
        return [returned]
    if len(set(names)) < len(names):
        raise ValueError(f"The rule of {op_name} for {names} must name each argument once.")
    if not isinstance(returned, list | tuple) or len(returned) != len(names):
        raise ValueError(
            f"The rule of {op_name} for {', '.join(map(repr, names))} must return a tuple of "
            f"{len(names)} gradients in that order, but got {described(returned)}."
        )
    return returned


def described(item: Any) -> str:
    if isinstance(item, dict):
        return f"a dict with keys {list(item)}"
    if isinstance(item, list | tuple):
        return f"a {type(item).__name__} of {len(item)}"
    return f"an array of shape {item.shape}" if hasattr(item, "shape") else type(item).__name__


def stacked(gradient: Any, shape: Shape) -> Any:
    """A tuple of gradients as one array, if that has the shape. A tuple argument was stacked so."""
    if not isinstance(gradient, list | tuple) or (len(gradient),) != shape[:1]:
        return gradient
    parts = [stacked(part, shape[1:]) for part in gradient]
    shapes = {() if isinstance(x, int | float) else getattr(x, "shape", None) for x in parts}
    return np.stack(parts) if shapes == {shape[1:]} else gradient


def as_declared(argument: str) -> str:
    """The name in the forward's signature, which for an entry such as `params['k']` is `params`."""
    return re.split(r"[.\[]", argument)[0]


def checked_gradient(gradient: Any, node: Node, position: int) -> Array:
    """What a rule returned, if it is real and broadcasting can account for its shape.

    The engine sums away broadcast axes. Where its plain sum would lose digits, that is done here.
    """
    out = node.value
    is_elementwise = node.op.elementwise and type(gradient) is type(out) is np.ndarray
    is_usual = is_elementwise and gradient.shape == out.shape and gradient.dtype is out.dtype
    if is_usual and out.itemsize > 2 and out.size <= SHORT * node.args[position].size:
        return gradient
    gradient = stacked(gradient, getattr(node.args[position], "shape", ()))
    if isinstance(gradient, int | float) and not hasattr(gradient, "dtype"):
        gradient = np.asarray(gradient)
    if not hasattr(gradient, "dtype") or gradient.dtype.kind not in "fiub":
        found = getattr(gradient, "dtype", type(gradient).__name__)
        raise TypeError(f"Got {found} from {describe_rule(node, position)}. Return a real array.")
    shape, wanted = gradient.shape, node.args[position].shape
    if shape != wanted and not is_usual and not _was_broadcast_to(shape, node, position):
        raise ValueError(
            f"Got a gradient of shape {shape} from {describe_rule(node, position)}, but the "
            f"argument has shape {wanted}. Return that shape, or the one it was broadcast to."
        )
    return gradient if shape == wanted else summed_to(wanted, gradient)


def _was_broadcast_to(shape: Shape, node: Node, position: int) -> bool:
    """Whether the forward pass can account for a gradient of this shape."""
    out = max(node.value, key=np.size) if isinstance(node.value, tuple) else node.value
    others = [getattr(arg, "shape", ()) for arg in node.args]
    own = others.pop(position)
    if (sizes := stretched_sizes(own, shape)) is None:
        return False
    if node.op.elementwise:
        return stretched_sizes(shape, out.shape) is not None
    return all(
        out.shape.count(size) > own.count(size) or any(size in other for other in others)
        for size in sizes
    )


def stretched_sizes(small: Shape, large: Shape) -> list[int] | None:
    """The sizes to which broadcasting stretches axes of one shape to give the other, if it can."""
    if len(small) > len(large):
        return None
    padded = (1,) * (len(large) - len(small)) + small
    changes = [(old, new) for old, new in zip(padded, large, strict=True) if old != new]
    return [new for _, new in changes] if all(old == 1 for old, _ in changes) else None


def blame(error: Exception, node: Node, position: int) -> None:
    """Say which rule an error came from."""
    op, argument = node.op, node.op.argument(position)
    if op.rules[op.arguments.index(argument)] is None:
        argument = as_declared(argument)
        raise NotImplementedError(
            f"{op.name}, called at {location(node.call_site)}, has no backward rule for "
            f"{argument!r}. Add one with @{op.name}.backward({argument!r}), or pass .detach() of "
            "that argument."
        ) from None
    error.add_note(f"In {describe_rule(node, position)}.")


def describe_rule(node: Node, position: int) -> str:
    return (
        f"the backward rule of {node.op.name} for {node.op.argument(position)!r} "
        f"({node.op.name} was called at {location(node.call_site)})"
    )
