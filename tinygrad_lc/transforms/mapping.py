"""`vmap`: a function of one sample, applied to many."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc import randomness
from tinygrad_lc.arrays.advice import refuse_keywords
from tinygrad_lc.arrays.conversion import is_integer, is_tracked, real_array
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor, value_of
from tinygrad_lc.ops.batching import Stack, is_mapping, stacked
from tinygrad_lc.transforms.batcher import at_once
from tinygrad_lc.transforms.draws import Draws
from tinygrad_lc.trees import leaves, map_leaves, same_kind

Function = Callable[..., Any]


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0, **unknown: Any) -> Function:
    """A function that applies `f` to each sample of its arguments, and stacks the results.

    `in_axes` says along which axis of each argument the samples lie, with None for an argument
    that they share. `out_axes` says where that axis goes in the results. Both may be nested as far
    as the arguments and results are. Keyword arguments are mapped along their first axis.
    """
    if not callable(f):
        raise TypeError(f"tg.vmap takes a function, not a {type(f).__name__}: write tg.vmap(f)(x).")
    refuse_keywords("tg.vmap()", unknown)
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if not all(map(is_integer, leaves(axes))):
            raise TypeError(
                f"{name} must be made of whole numbers and None. To give the samples, write "
                "tg.vmap(f)(x)."
            )

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        def with_mapped(change: Function) -> Any:
            return _by_axis(change, in_axes, args, "in_axes"), _by_axis(change, 0, kwargs, "")

        def of_one_sample(*parts: Array) -> Any:
            supply = iter(parts)
            own_args, own_kwargs = with_mapped(lambda x, axis: x if axis is None else next(supply))
            return f(*own_args, **own_kwargs)

        stacks = leaves(
            with_mapped(lambda x, axis: None if axis is None else _samples_first(x, axis))
        )
        _check_sizes(stacks)
        token = is_mapping.set(True)
        try:
            out = _at_once_unless_random(of_one_sample, stacks, (f, args, kwargs))
            if out is NotImplemented:
                out = in_a_loop(of_one_sample, stacks, out_axes)
        finally:
            is_mapping.reset(token)
        return _by_axis(functools.partial(_placed, len(stacks[0])), out_axes, out, "out_axes")

    return mapped


def _at_once_unless_random(f: Function, stacks: list[Array], reachable: Any) -> Any:
    if interpreter.get():  # an outer vmap is watching, or the compiler, which refuses a draw
        return at_once(f, stacks)
    draws, masks = Draws(reachable), randomness.training.bit_generator.state
    if draws.has_own_source and len(stacks[0]):
        return NotImplemented
    out = at_once(f, stacks)
    if draws.undo() or out is NotImplemented:
        randomness.training.bit_generator.state = masks
        return NotImplemented
    return out


def in_a_loop(f: Function, stacks: list[Array], out_axes: Any = 0) -> Any:
    """What `at_once` stands for."""
    if not len(stacks[0]):
        raise ValueError("tg.vmap got no samples, and needs one to find this function's shapes.")
    results = [f(*[stack[n].copy() for stack in stacks]) for n in range(len(stacks[0]))]
    axes: list[int | None] = []
    _by_axis(lambda x, axis: axes.extend([axis] * len(leaves(x))), out_axes, results[0], "out_axes")
    supply = iter(axes)

    def joined(*parts: Any) -> Any:
        if next(supply) is None and all(holds(np.array_equal(x, parts[0])) for x in parts[1:]):
            return parts[0]
        if len(shapes := {np.shape(part) for part in parts}) > 1:
            raise ValueError(
                f"tg.vmap cannot stack results of shapes {sorted(shapes)[:2]}. Give each sample's "
                "result the same shape, as np.where(mask, x, 0) does and x[mask] does not."
            )
        return Stack(np.stack([_as_array(part) for part in parts]))

    return map_leaves(joined, *results)


def _by_axis(function: Function, axes: Any, tree: Any, name: str) -> Any:
    """A tree of `function(leaf, its axis)`. A whole branch whose axis is None counts as a leaf."""
    if axes is None:
        return function(tree, None)
    if not isinstance(axes, list | tuple | dict):
        return map_leaves(lambda leaf: function(leaf, axes), tree)
    if isinstance(axes, dict):
        if isinstance(tree, dict) and tree.keys() == axes.keys():
            return {key: _by_axis(function, axes[key], part, name) for key, part in tree.items()}
    elif isinstance(tree, list | tuple) and len(tree) == len(axes):
        pairs = zip(axes, tree, strict=True)
        return same_kind(tree, [_by_axis(function, *pair, name) for pair in pairs])
    found = f"{len(tree)} items" if isinstance(tree, list | tuple) else "a single array"
    raise ValueError(
        f"{name} has {axes!r} for {f'the keys {[*tree]}' if isinstance(tree, dict) else found}. "
        "Give one axis for all, or one for each, nested in the same way."
    )


def _as_array(item: Any) -> Array:
    return item if isinstance(item, Tensor) or np.iscomplexobj(item) else real_array(item)


def _samples_first(leaf: Any, axis: int) -> Array:
    if not hasattr(leaf, "shape") or not -len(leaf.shape) <= axis < len(leaf.shape):
        found = f"shape {leaf.shape}" if hasattr(leaf, "shape") else f"type {type(leaf).__name__}"
        raise ValueError(
            f"tg.vmap cannot map over axis {axis} of an argument of {found}. Give it None in "
            "in_axes if the samples share it. A list counts as separate arguments: pass np.array "
            "of it."
        )
    array = _as_array(leaf)
    return np.moveaxis(array, axis, 0).copy() if axis else array


def _check_sizes(stacks: list[Array]) -> None:
    if not stacks:
        raise ValueError("tg.vmap has no array to map over. Give one an axis in in_axes.")
    if len(set(sizes := [len(stack) for stack in stacks])) > 1:
        raise ValueError(
            f"tg.vmap needs equally many samples in each mapped argument, but got {sizes}. Give "
            "None in in_axes to an argument that the samples share."
        )


def _placed(samples: int, result: Any, axis: int | None) -> Any:
    """A result with its samples along this axis: a new array, or a tensor if it is tracked."""
    if axis is None:
        if Stack in map(type, leaves(result)):
            raise ValueError("out_axes has None for a result that differs between samples.")
        return result
    stack = stacked(result if type(result) is Stack else _as_array(result), samples)
    if not -stack.ndim <= axis < stack.ndim:
        raise ValueError(f"out_axes has {axis} for a result of only {stack.ndim} axes, stacked.")
    stack = stack if is_tracked(stack) else value_of(stack)
    return (np.moveaxis(stack, 0, axis) if axis else stack).copy()
