"""New arrays modelled on a tensor, and evenly spaced numbers between tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import implements
from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor, value_of, wrap
from tinygrad_lc.ops.indexing import stored_as


def _like(name: str) -> Callable[..., Array]:
    def like(
        a: Tensor, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
    ) -> Array:
        """Floats come as an untracked tensor, to be filled. Masks and counts are plain NumPy."""
        layout = value_of(a) if type(value_of(a)) is np.ndarray else np.empty(a.shape, a.dtype)
        array = getattr(np, name)(layout, dtype, order, subok, shape)
        return wrap(array) if array.dtype.kind == "f" else array

    return like


implements("numpy.zeros_like", "numpy.empty_like")(_like("zeros_like"))  # leftovers could hold NaN
implements("numpy.ones_like")(_like("ones_like"))


@implements("numpy.full_like")
def _full_like(
    a: Tensor,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
) -> Array:
    array = np.zeros_like(a, dtype, order, subok, shape)
    np.copyto(array, operand(fill_value), casting="unsafe")
    return array


def _float_ends(start: Any, stop: Any) -> tuple[Array, ...]:
    """Both ends with one shape and one float dtype."""
    ends = [operand(start), operand(stop)]
    dtype = np.result_type(*[getattr(end, "dtype", end) for end in ends], 1.0)
    return np.broadcast_arrays(*[stored_as(end, dtype) for end in ends])


def _finished(samples: Array, dtype: Any, axis: int) -> Array:
    if axis:
        samples = np.moveaxis(samples, 0, axis)
    return samples if dtype is None else stored_as(samples, dtype)


def _with_exact_ends(samples: Array, start: Array, stop: Array, endpoint: bool) -> Array:
    """Rounding must not move the first sample or the last."""
    if not len(samples):
        return samples
    last = [stop[None]] if endpoint and len(samples) > 1 else []
    return np.concatenate([start[None], samples[1 : len(samples) - len(last)], *last])


@implements("numpy.linspace")
def _linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if num < 0:
        raise ValueError(f"The number of samples must not be negative, but it is {num}.")
    start, stop = _float_ends(start, stop)
    gaps = int(num) - 1 if endpoint else int(num)
    step = (stop - start) / max(gaps, 1)
    counts = np.arange(num, dtype=start.dtype).reshape((num,) + (1,) * start.ndim)
    samples = _with_exact_ends(counts * step + start, start, stop, endpoint)
    if dtype is not None and np.issubdtype(dtype, np.integer):
        samples = np.floor(stored_as(samples, float))
    samples = _finished(samples, dtype, axis)
    return (samples, step if gaps > 0 else np.nan) if retstep else samples


@implements("numpy.logspace")
def _logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    base = operand(base)
    start, stop, _ = np.broadcast_arrays(*_float_ends(start, stop), base)
    return _finished(base ** _linspace(start, stop, num, endpoint), dtype, axis)


@implements("numpy.geomspace")
def _geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    start, stop = _float_ends(stored_as(start, float), stored_as(stop, float))
    if holds(np.any((start == 0) | (stop == 0))):
        raise ValueError("A geometric sequence cannot start or end at 0.")
    samples = start * (stop / start) ** _linspace(np.zeros(start.shape), 1, num, endpoint)
    return _finished(_with_exact_ends(samples, start, stop, endpoint), dtype, axis)
