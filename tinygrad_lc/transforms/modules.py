"""Modules as arguments. Each counts as a dict of the parameters that it trains, by name."""

from collections.abc import Callable, Sequence
from typing import Any

from tinygrad_lc.engine.graph import Node
from tinygrad_lc.engine.tensor import Tensor, node_of, value_of
from tinygrad_lc.transforms.replacing import as_seen_here, call_with, is_trained, turns
from tinygrad_lc.trees import leaves, map_leaves

Function = Callable[..., Any]


def is_module(item: Any) -> bool:
    """`nn.Module` is above this layer. It sets this mark, and has `named_parameters`."""
    return hasattr(item.__class__, "_opens_as_dict")


def opened(tree: Any, convert: Function = lambda parameter: parameter) -> Any:
    """The tree with a dict in the place of each module."""

    def open_one(leaf: Any) -> Any:
        if not is_module(leaf):
            return leaf
        with turns:
            trained = [(name, p) for name, p in leaf.named_parameters() if is_trained(p)]
        found = [(name, convert(p)) for name, p in trained]
        if len(dict(found)) < len(found):
            raise ValueError("Two parameters have the same name. Change a key that leads to one.")
        return dict(found)

    return map_leaves(open_one, tree)


def as_argument(parameter: Tensor) -> Any:
    """Its array, unless it stands for a value that an outer call follows."""
    seen, is_replaced = as_seen_here(parameter)
    return seen if is_replaced and seen.requires_grad else value_of(seen)


def tree_map(f: Function, tree: Any, *others: Any) -> Any:
    """A tree of `f(leaf, *the same leaf of the others)`, through lists, tuples and dicts.

    A module counts as a dict of its parameters that are not frozen, as its gradient is.
    """
    if not callable(f):
        raise TypeError("tg.tree_map takes the function first: write tg.tree_map(f, tree).")
    return map_leaves(f, opened(tree), *map(opened, others))


class OnArrays:
    """A function of modules, as a function of their parameters, with the `primals` to give it."""

    def __init__(self, f: Function, primals: Sequence[Any], others: Any = ()) -> None:
        self.f, self.given = f, tuple(primals)
        self.parameters: list[Tensor] = []
        self.opened = opened(self.given, self._note)
        self.primals = map_leaves(
            lambda leaf, own: map_leaves(as_argument, own) if is_module(leaf) else leaf,
            self.given,
            self.opened,
        )
        ours = set(self.parameters)
        elsewhere = [leaf for leaf in leaves(opened(others)) if isinstance(leaf, Tensor)]
        if len(ours) < len(self.parameters) or not ours.isdisjoint(elsewhere):
            raise ValueError(
                "A module's parameter is also in another argument, and the two uses could not be "
                "told apart. Put modules that share weights in one Module. For a constant, pass "
                "a copy.deepcopy(model).requires_grad_(False), or the parameter's .detach()."
            )

    def _note(self, parameter: Tensor) -> Tensor:
        self.parameters.append(parameter)
        return parameter

    def __call__(self, *entered: Any) -> Any:
        values: list[Tensor] = []

        def closed(given: Any, argument: Any) -> Any:
            if not is_module(given):
                return argument
            values.extend(argument.values())
            return given

        args = map_leaves(closed, self.given, entered)
        return call_with(dict(zip(self.parameters, values, strict=True)), self.f, *args)

    def tie(self, inputs: list[Node]) -> None:
        """Lead the inputs back to the parameters, so that backward() from a result misses none."""
        ours = set(self.parameters)
        for node, leaf in zip(inputs, leaves(self.opened), strict=True):
            if isinstance(leaf, Tensor) and leaf in ours and not node.parents:
                copy = node_of(as_seen_here(leaf)[0].copy("K"))
                for part in ("op", "args", "settings", "parents") if copy else ():
                    setattr(node, part, getattr(copy, part))
