"""What an op does with arguments that are not tensors: make them arrays, and keep them safe."""

from __future__ import annotations

import copy
import weakref
from collections.abc import MutableSequence, Sequence
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import real_array
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.engine.tracing import StandIn
from tinygrad_lc.trees import same_kind

IMMUTABLE = frozenset(
    {bool, int, float, str, slice, type(None), type(...)}
    | {np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}
)
_TENSOR_LIKE = (Tensor, StandIn)

# Below this size a copy costs no more than the node that keeps it.
SMALL_BYTES = 1024
_snapshots: weakref.WeakValueDictionary[Any, np.ndarray] = weakref.WeakValueDictionary()


def operand(data: Any) -> Any:
    """Lists and other array-likes as an array, or as one tensor if they hold any.

    Python numbers stay as they are, so that they do not turn float32 into float64.
    """
    if type(data) in IMMUTABLE or type(data) is np.ndarray or isinstance(data, _TENSOR_LIKE):
        return data
    if isinstance(data, list | tuple):
        return np.stack([operand(item) for item in data]) if holds_tensor(data) else np.array(data)
    if isinstance(data, range | complex) or hasattr(data, "__array__"):
        return real_array(data)
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):  # such as a deque
        return operand(list(data))
    return data


def holds_tensor(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return not IMMUTABLE.issuperset(map(type, data)) and any(map(holds_tensor, data))
    return isinstance(data, _TENSOR_LIKE)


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


def freeze_settings(settings: dict[str, Any], op_name: str) -> None:
    for name, value in settings.items():
        if type(value) not in IMMUTABLE:
            settings[name] = frozen_setting(value, name, op_name)


def frozen_setting(value: Any, name: str, op_name: str) -> Any:
    """A keyword argument as it is now, whatever happens to it before the backward pass."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if (kind is tuple or kind is list) and IMMUTABLE.issuperset(map(type, value)):
        return kind(value)
    if isinstance(value, tuple | list):
        return same_kind(value, [frozen_setting(item, name, op_name) for item in value])
    if isinstance(value, Tensor):
        if value._is_tracked:
            raise TypeError(
                f"{op_name} takes {name}= as a setting, which gets no gradient. Pass .detach() of "
                "it, or write an @tg.op that takes it as a positional argument with a rule."
            )
        return value.numpy()
    if isinstance(value, np.ndarray):
        return snapshot(value)
    if isinstance(value, dict):
        twin = copy.copy(value)
        twin.update({key: frozen_setting(item, name, op_name) for key, item in value.items()})
        return twin
    if (kind is SimpleNamespace or is_dataclass(kind)) and hasattr(value, "__dict__"):
        twin = copy.copy(value)
        vars(twin).update(frozen_setting(vars(value), name, op_name))
        return twin
    is_table = hasattr(value, "to_numpy") or hasattr(value, "toarray")  # from pandas or SciPy
    return copy.deepcopy(value) if is_table or isinstance(value, MutableSequence | set) else value
