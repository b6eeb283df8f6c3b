"""`scipy.signal`, for tensors."""

from typing import Any

import numpy as np
import scipy.signal

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.scipy._forwarding import in_place_of, names_of

__all__, __getattr__, __dir__ = names_of(scipy.signal)


@op(needs_values=True)
def convolve_nd(in1: Array, in2: Array, *, mode: str = "full", method: str = "auto") -> Array:
    return scipy.signal.convolve(in1, in2, mode, method)


@convolve_nd.backward("in1")
def _(g: Array, out: Array, in1: Array, in2: Array, *, mode: str, method: str) -> Array:
    return _correlated(g, in2, in1.size, mode, method, cut_by=in2.shape)


@convolve_nd.backward("in2")
def _(g: Array, out: Array, in1: Array, in2: Array, *, mode: str, method: str) -> Array:
    return _correlated(g, in1, in2.size, mode, method, cut_by=in2.shape)


def _correlated(
    g: Array, other: Array, size: int, mode: str, method: str, cut_by: tuple[int, ...]
) -> Array:
    """The gradient of the factor with `size` entries: the upstream, slid over the other factor."""
    if mode == "same" and g.ndim:  # which is the middle of "full"
        g = np.pad(g, [((length - 1) // 2, length // 2) for length in cut_by])
    is_larger = mode == "valid" and size > other.size
    return convolve_nd(g, np.flip(other), mode="full" if is_larger else "valid", method=method)


@in_place_of(scipy.signal)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    return convolve_nd(as_array(in1), as_array(in2), mode=mode, method=method)
