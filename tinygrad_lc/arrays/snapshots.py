"""Copies of the plain arrays that a graph refers to."""

import weakref
from typing import Any

import numpy as np

from tinygrad_lc.arrays.standins import StandIn

# Below this size a copy costs no more than the node that keeps it.
SMALL_BYTES = 1024
_snapshots: weakref.WeakValueDictionary[Any, np.ndarray] = weakref.WeakValueDictionary()


def snapshot(array: np.ndarray) -> np.ndarray:
    """A copy that its owner cannot change. Uses of an unchanged array share one copy."""
    if array.nbytes <= SMALL_BYTES or isinstance(array, StandIn):
        return array.copy("K")
    if array.dtype.kind not in "fiub" or array.itemsize > 8:
        return array.copy("K")
    # `A.T` is a new object each time, so a view is known by its address.
    place = id(array) if array.base is None else array.__array_interface__["data"][0]
    key = (place, array.shape, array.strides, array.dtype)
    kept = _snapshots.get(key)
    bits = f"u{array.itemsize}"  # compared as bits, NaN equals itself
    if kept is None or not (kept.view(bits) == array.view(bits)).all():
        kept = _snapshots[key] = array.copy("K")
    return kept
