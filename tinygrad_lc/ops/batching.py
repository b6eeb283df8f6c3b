"""How an op runs on many samples at once, for `vmap`. An op that has no rule runs in a loop.

A batching rule is called as `rule(op, *arguments, **settings)`, with a `Stack` for each argument
that differs between samples. It returns all the samples' results along a new first axis, or
NotImplemented to ask for the loop. It is made of ops, so its result can be differentiated.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import Op, Rule

RULES: dict[Any, Rule] = {}
is_mapping = ContextVar("is_mapping", default=False)  # True while `vmap` runs its function


class Stack:
    """One argument for each sample, along the first axis of `data`. Its shape is a sample's."""

    __slots__ = ("data", "ndim", "shape")

    def __init__(self, data: Array) -> None:
        self.data, self.shape, self.ndim = data, data.shape[1:], data.ndim - 1


def batches(*ops: Any) -> Callable[[Rule], Rule]:
    """Decorate the batching rule of these ops."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def rule_for(op: Op) -> Rule | None:
    return RULES.get(op, elementwise if op.elementwise and op.is_built_in else None)


def count_samples(*args: Any) -> int:
    return next(len(arg.data) for arg in args if type(arg) is Stack)


def stacked(x: Any, samples: int) -> Array:
    """The data of a stack. Anything else is repeated, without a copy."""
    return x.data if type(x) is Stack else np.broadcast_to(x, (samples, *np.shape(x)))


def aligned(x: Any, ndim: int) -> Array:
    """An argument that broadcasts against a stack of samples with `ndim` axes."""
    if type(x) is not Stack:
        return x
    return x.data[(slice(None), *[None] * (ndim - x.ndim))] if x.ndim < ndim else x.data


def shifted(axis: Any, ndim: int) -> Any:
    """Where a sample's axis, or tuple of axes, lies in the stack. None stands for all."""
    if axis is None or isinstance(axis, tuple | list):
        axes = range(ndim) if axis is None else normalize_axis_tuple(axis, ndim)
        return tuple(index + 1 for index in axes)
    return normalize_axis_index(axis, ndim) + 1


# ---- the rules that serve whole families


def elementwise(op: Any, *args: Any, **settings: Any) -> Array:
    ndim = max(getattr(arg, "ndim", 0) for arg in args)
    return op(*[aligned(arg, ndim) for arg in args], **settings)


def reduction(op: Any, x: Stack, axis: Any = None, **settings: Any) -> Array:
    return op(x.data, axis=shifted(axis, x.ndim), **settings)


def over_last_axis(op: Any, x: Stack, axis: Any = -1, **settings: Any) -> Array:
    """As `reduction`, for an op whose default axis is the last."""
    return reduction(op, x, axis, **settings)


def along_one_axis(op: Any, x: Stack, axis: int | None = None, **settings: Any) -> Array:
    """For an op to which no axis means the flattened array."""
    if axis is not None:
        return reduction(op, x, axis, **settings)
    if settings.get("keepdims"):
        return NotImplemented
    return op(x.data.reshape(len(x.data), int(np.prod(x.shape))), axis=1, **settings)


def sorting(op: Any, x: Stack, axis: int | None = -1, **settings: Any) -> Array:
    return along_one_axis(op, x, axis, **settings)


def over_matrices(op: Any, a: Stack, **settings: Any) -> Array:
    """For an op that takes a stack of matrices as it is."""
    return op(a.data, **settings) if a.ndim >= 2 else NotImplemented
