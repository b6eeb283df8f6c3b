"""Splitting an array into views. Each piece is an index, so no rule is needed."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinygrad_lc.arrays.dispatch import implements
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.indexing import along


def _pieces(name: str, ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Split the positions along the axis with NumPy's function, and slice the array alike."""
    axis = normalize_axis_index(axis, ary.ndim)
    runs = getattr(np, name)(np.arange(ary.shape[axis]), np.asarray(indices_or_sections))
    slices = [slice(run[0], run[-1] + 1) if run.size else slice(0) for run in runs]
    return [ary[along(axis, piece)] for piece in slices]


_split = implements("numpy.split")(partial(_pieces, "split"))
implements("numpy.array_split")(partial(_pieces, "array_split"))
implements("numpy.dsplit")(partial(_split, axis=2))


@implements("numpy.hsplit")
def _hsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return _split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@implements("numpy.vsplit")
def _vsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    if ary.ndim < 2:
        raise ValueError("np.vsplit needs two or more dimensions. For a vector, use np.split.")
    return _split(ary, indices_or_sections, 0)


@implements("numpy.unstack")  # by name, since NumPy 2.0 lacks it
def _unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(np.moveaxis(x, axis, 0))


@implements("numpy.trim_zeros")
def _trim_zeros(filt: Array, trim: Any = "fb") -> Array:
    if filt.ndim != 1:
        raise ValueError("On tensors, np.trim_zeros takes one dimension. Slice the others.")
    nonzero = filt != 0
    start = len(filt) - len(np.trim_zeros(nonzero, "f")) if "f" in trim.lower() else 0
    return filt[start : start + len(np.trim_zeros(nonzero, trim))]
