"""Spread, weighted averages and covariance, composed of the reductions."""

from typing import Any

import numpy as np

from tinygrad_lc.engine.dispatch import implements
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import as_array, floating
from tinygrad_lc.ops.reductions import Axis, count, divided, masked
from tinygrad_lc.ops.selection import relu

__all__ = ["std", "var"]


@implements(np.var)
def var(
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Array:
    if correction is not None:
        if ddof != 0:
            raise ValueError("ddof and correction are two names for one thing: give only one.")
        ddof = correction
    a = floating(as_array(a, dtype))
    if mean is None:
        mean = np.mean(a, axis=axis, keepdims=True, where=where)
    squares = np.square(masked(a - as_array(mean), where, 0))
    freedom = np.maximum(count(a, axis, keepdims, where) - ddof, 0)
    return divided(np.sum(squares, axis=axis, keepdims=keepdims), freedom)


@implements(np.std)
def std(
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Array:
    """Where all the entries are equal, the gradient is 0."""
    variance = var(
        a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where, mean=mean, correction=correction
    )
    return root(variance)


def root(variance: Array) -> Array:
    """A square root with gradient 0 at 0, as a norm has: relu stops the infinite slope."""
    return np.sqrt(relu(variance))
