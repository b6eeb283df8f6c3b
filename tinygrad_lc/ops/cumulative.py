"""Running sums and products. Each entry reaches all later results, so the rules run backwards."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.arrays.sums import accumulator
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import Op
from tinygrad_lc.ops.batching import along_one_axis, batches
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.ops.reductions import products_before, spans_too_much


@op
def cumsum(x: Array, *, axis: int | None = None) -> Array:
    x = as_array(x)
    dtype = accumulator(x.dtype, x.size if axis is None or not x.ndim else np.size(x, axis))
    if dtype == x.dtype:
        return np.cumsum(x, axis=axis)
    return np.cumsum(x, axis=axis, dtype=dtype).astype(x.dtype)


@cumsum.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: int | None = None) -> Array:
    return np.flip(cumsum(np.flip(g, axis), axis=axis), axis).reshape(x.shape)


@op
def cumprod(x: Array, *, axis: int | None = None) -> Array:
    return np.cumprod(x, axis=axis)


@cumprod.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: int | None = None) -> Array:
    # Dividing out by x would fail at a zero, so multiply what comes before by what comes after.
    rows, upstream = x.reshape(g.shape).swapaxes(axis or 0, -1), g.swapaxes(axis or 0, -1)
    gradient = products_before(rows) * _discounted_sums(upstream, rows[..., 1:])
    if holds(np.any(is_wide := spans_too_much(running := out.swapaxes(axis or 0, -1)))):
        later = cumsum((upstream * running)[..., ::-1], axis=-1)[..., ::-1]
        gradient = np.where(is_wide, later / np.where(is_wide, rows, 1), gradient)
    return gradient.swapaxes(axis or 0, -1).reshape(x.shape)


def _discounted_sums(terms: Array, links: Array) -> Array:
    """Solve sums[i] = terms[i] + links[i] * sums[i + 1], doubling each entry's reach a round."""
    sums, reach = terms, 1
    while reach < terms.shape[-1]:
        extended = sums[..., :-reach] + links * sums[..., reach:]
        sums = np.concatenate([extended, sums[..., -reach:]], axis=-1)
        links = links[..., :-reach] * links[..., reach:]
        reach *= 2
    return sums


def _with_dtype(running: Op) -> Callable[..., Array]:
    def call(a: Any, axis: int | None = None, dtype: Any = None) -> Array:
        return as_array(running(as_array(a, dtype), axis=axis), dtype)

    return call


def _with_initial(running: Op, identity: int) -> Callable[..., Array]:
    def call(
        x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Array:
        if axis is None and np.ndim(x) > 1:
            raise ValueError("Give axis=, as this array has more than one.")
        result = _with_dtype(running)(x, axis, dtype)
        return np.insert(result, 0, identity, axis=axis) if include_initial else result

    return call


implements(np.cumsum)(_with_dtype(cumsum))
implements(np.cumprod)(_with_dtype(cumprod))
implements("numpy.cumulative_sum")(_with_initial(cumsum, 0))  # by name, as NumPy 2.0 lacks them
implements("numpy.cumulative_prod")(_with_initial(cumprod, 1))


batches(cumsum, cumprod)(along_one_axis)
