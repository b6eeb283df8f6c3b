"""A user's op that is given a dict or a tuple of parameters.

Such a call is recorded as one of another op, which has an argument for each entry, as in
`params['k']`, and puts the structure together again for the user's forward and rules. So the graph
holds arrays alone, and nothing that reads it has to know.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.arrays.operands import IMMUTABLE, holds_tensor
from tinygrad_lc.arrays.sums import summed_to
from tinygrad_lc.engine.op import Op, Rule
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.safety.gradients import by_argument, described, stretched_sizes
from tinygrad_lc.safety.guard import guarded_version
from tinygrad_lc.trees import CONTAINERS, children, is_named_tuple, leaves, walk


class Layout(NamedTuple):
    """A container without its contents. None in place of a layout stands for one entry."""

    kind: Any
    keys: tuple[Any, ...]
    parts: tuple["Layout | None", ...]
    stacked: Any = None  # for a tuple that is stacked into one entry: which items are tracked


Layouts = tuple[Layout | None, ...]


def detour_of(op: Op) -> "Structured | None":
    return None if op.is_built_in else Structured(op)


class Structured:
    """The detour that an op takes when an argument is a container."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.flattened = functools.lru_cache(maxsize=64)(_flattened)

    def __call__(self, *values: Any) -> "Structured | None":
        for value in values:
            if isinstance(value, CONTAINERS) and (
                _is_structure(value) or _fields(value) or _holds_tracked(value)
            ):
                return self
        return None

    def apply(self, args: Sequence[Any], settings: dict[str, Any]) -> Any:
        try:
            return self._apply(args, settings, _is_structure)
        except AttributeError as error:
            # A named tuple of like arrays is stacked as any tuple is, unless a field is asked for.
            if not any(error.name in _fields(arg) and not _is_structure(arg) for arg in args):
                raise
        return self._apply(args, settings, lambda arg: _is_structure(arg) or bool(_fields(arg)))

    def _apply(self, args: Sequence[Any], settings: Any, keeps: Callable[[Any], bool]) -> Any:
        op = self.op
        layouts = [_layout_of(arg) if keeps(arg) else _as_stacked(arg) for arg in args]
        if op.arity < len(op.arguments):  # *arrays are one more tuple
            rest = tuple(layouts[op.arity :])
            layouts[op.arity :] = [Layout(tuple, tuple(range(len(rest))), rest)]
            args = (*args[: op.arity], args[op.arity :])
        entries = [x for pair in zip(layouts, args, strict=True) for x in _entries(*pair, "")]
        return self.flattened(op, tuple(layouts), *op.rules).apply(entries, settings)


def _fields(item: Any) -> tuple[str, ...]:
    return item._fields if is_named_tuple(type(item)) else ()


def _is_structure(item: Any) -> bool:
    """Whether it stays as it is. A list or tuple that can be stacked into one array does not."""
    if isinstance(item, dict):
        return any(isinstance(part, Tensor) for _, part in walk(item))
    return isinstance(item, list | tuple) and _stacked_shape(item) is None


def _stacked_shape(item: Any) -> tuple[int, ...] | None:
    if isinstance(item, dict):
        return None
    if not isinstance(item, list | tuple):
        return tuple(item.shape) if hasattr(item, "shape") else np.shape(item)
    if IMMUTABLE.issuperset(map(type, item)):
        return (len(item),)
    is_mixed = any(isinstance(part, Tensor) for part in item) and any(
        part is None or isinstance(part, str) or callable(part) for part in item
    )
    shape, *others = set(map(_stacked_shape, item))
    return None if is_mixed or others or shape is None else (len(item), *shape)


def _layout_of(item: Any) -> Layout | None:
    if not isinstance(item, CONTAINERS):
        return None
    held = dict(children(item))
    return Layout(type(item), tuple(held), tuple(map(_layout_of, held.values())))


def _holds_tracked(item: Any) -> bool:
    return holds_tensor(item) and any(map(is_tracked, leaves(item)))


def _as_stacked(item: Any) -> Layout | None:
    def marks(item: Any) -> Any:
        return tuple(map(marks, item)) if isinstance(item, list | tuple) else is_tracked(item)

    is_stacked = isinstance(item, list | tuple) and _holds_tracked(item)
    return Layout(None, (), (), marks(item)) if is_stacked else None


def _restacked(gradient: Any, marks: Any, like: Any, name: str) -> Any:
    """One array from the gradients of the items that were stacked, each fitted to its item."""
    if isinstance(gradient, list | tuple) and isinstance(marks, tuple):
        _check_gradient(Layout(tuple, tuple(range(len(marks))), ()), gradient, name)
        items = enumerate(zip(gradient, marks, strict=True))
        return np.stack([_restacked(g, mark, like[n], f"{name}[{n}]") for n, (g, mark) in items])
    if not any(leaves(marks)):
        return np.zeros(like.shape, like.dtype)
    if isinstance(gradient, int | float):
        gradient = np.asarray(gradient)
    if not hasattr(gradient, "shape") or stretched_sizes(like.shape, gradient.shape) is None:
        raise ValueError(
            f"The gradient of {name} must have shape {like.shape}, or the one that it was "
            f"broadcast to, but got {described(gradient)}."
        )
    return summed_to(like.shape, gradient)


def _names(layout: Layout | None, name: str) -> Iterator[str]:
    if layout is None or layout.stacked:
        yield name
        return
    for key, part in zip(layout.keys, layout.parts, strict=True):
        yield from _names(part, name + _step(layout, key))


def _step(layout: Layout, key: Any) -> str:
    return f".{layout.kind._fields[key]}" if is_named_tuple(layout.kind) else f"[{key!r}]"


def _entries(layout: Layout | None, tree: Any, name: str) -> Iterator[Any]:
    """The entries of an argument or of its gradient, with None for any that is left out."""
    if layout is None or layout.stacked:
        yield tree
        return
    if tree is not None:
        _check_gradient(layout, tree, name)
    held = dict(children(tree))
    for key, part in zip(layout.keys, layout.parts, strict=True):
        yield from _entries(part, held.get(key), name + _step(layout, key))


def _check_gradient(layout: Layout, tree: Any, name: str) -> None:
    if issubclass(layout.kind, dict):
        if isinstance(tree, dict) and tree.keys() <= set(layout.keys):
            return
        wanted = f"a dict with keys {list(layout.keys)}"
    elif isinstance(tree, list | tuple) and len(tree) == len(layout.keys):
        return
    else:
        wanted = f"a tuple of {len(layout.keys)}"
    raise ValueError(f"The gradient of {name} must be {wanted}, but got {described(tree)}.")


def _built(layout: Layout | None, entries: Iterator[Any]) -> Any:
    if layout is None or layout.stacked:
        return next(entries)
    kind, parts = layout.kind, [_built(part, entries) for part in layout.parts]
    if not issubclass(kind, dict):
        return getattr(kind, "_make", kind)(parts)
    built = kind.__new__(kind)  # the arguments of a subclass's __init__ are not known
    built.update(zip(layout.keys, parts, strict=True))
    return built


def _flattened(op: Op, layouts: Layouts, *rules: Rule | None) -> Op:
    """The op that takes each entry as an argument. The rules are given to key the cache."""
    names = [list(_names(*pair)) for pair in zip(layouts, op.arguments, strict=True)]
    flat = Op(lambda: None)
    flat.__name__ = flat.name = op.name
    flat.is_built_in, flat.elementwise, flat.needs_values = False, op.elementwise, op.needs_values
    flat.forward, flat.note_call = _on_entries(op, layouts, op.forward), op.note_call
    flat.arguments = [name for of_argument in names for name in of_argument]
    flat.arity, flat.has_shared_rule, flat.rules, flat.served = len(flat.arguments), True, [], []
    owners = [position for position, of_argument in enumerate(names) for _ in of_argument]
    made: dict[tuple[int, ...], tuple[Rule | None, tuple[int, ...]]] = {}
    for owner in owners:
        if (served := op.served[owner]) not in made:
            rule = rules[owner]
            positions = tuple(n for one in served for n, its in enumerate(owners) if its == one)
            made[served] = rule and _on_entries(op, layouts, rule, served), positions
        flat.rules.append(made[served][0])
        flat.served.append(made[served][1])
    return flat


def _on_entries(op: Op, layouts: Layouts, guarded: Rule, served: tuple[int, ...] = ()) -> Rule:
    """The forward, or the rule that serves these arguments, as a function of the entries."""
    function = getattr(guarded, "__wrapped__", guarded)
    op_name, names, arity = op.name, [op.arguments[n] for n in served], op.arity
    leading = 2 if served else 0  # g and out

    @functools.wraps(function)
    def on_entries(*args: Any, **settings: Any) -> Any:
        entries = iter(args[leading:])
        built = [_built(layout, entries) for layout in layouts]
        rest = built.pop() if len(built) > arity else ()
        returned = function(*args[:leading], *built, *rest, **settings)
        if not served:
            return returned
        gradients: list[Any] = []
        for n, part, name in zip(served, by_argument(returned, op_name, names), names, strict=True):
            if (layout := layouts[n]) and layout.stacked and isinstance(part, list | tuple):
                part = _restacked(part, layout.stacked, built[n], name)
            gradients += _entries(layout, part, name)
        return tuple(gradients) if len(gradients) > 1 else gradients[0]

    return guarded_version(on_entries)
