"""Reading a state that comes from PyTorch, whose `Linear.weight` is the transpose of ours."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np


def in_our_layout(state: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> Any:
    """`state`, with each weight named in `shapes` transposed if it is still as PyTorch has it."""
    foreign = {key: value for key, value in state.items() if _is_from_pytorch(value)}
    # Asked first, since our arrays share their memory too.
    own = {k for k, v in foreign.items() if _is_tensor(v) and _is_a_layers_own(v)}
    arrays = {key: _as_array(value) for key, value in foreign.items()}
    weights = [key for key in shapes if key in arrays and arrays[key].ndim == 2]
    oblong = [key for key in weights if shapes[key][0] != shapes[key][1]]
    turned = [key for key in oblong if arrays[key].shape == shapes[key][::-1]]
    # Only a state_dict() has _metadata. Weights that are not square show what was done to a state.
    is_state_dict = hasattr(state, "_metadata")
    looks_untouched = turned == oblong and bool(oblong or is_state_dict)

    for key in weights:
        array, value = arrays[key], foreign[key]
        if key in oblong or np.array_equal(array, array.T, equal_nan=True):
            continue
        is_view = not _is_tensor(value) or getattr(value, "_base", None) is not None
        if not array.flags.c_contiguous and (is_view or not is_state_dict):
            continue  # a .T of theirs
        is_original = key in own if _is_tensor(value) else bool(oblong)
        if not (looks_untouched and array.flags.c_contiguous and is_original):
            raise ValueError(
                f"The saved {key!r} is square and comes from PyTorch, whose Linear.weight is the "
                "transpose of ours, and nothing shows whether it has been transposed. Give each "
                "Linear weight as (in, out) in an array of its own: `w.numpy().T.copy()`, for "
                "PyTorch's w. If you changed PyTorch's state_dict(), try it unchanged."
            )
        turned.append(key)
    return {**state, **arrays, **{key: arrays[key].T for key in turned}}


def _is_a_layers_own(tensor: Any) -> bool:
    """Unlike the result of `.T.contiguous()`, it has been written to or shares its memory."""
    try:
        storage = tensor.untyped_storage()  # one user of the memory, and the tensor another
        return tensor._version > 0 or sys.modules["torch"]._C._storage_Use_Count(storage._cdata) > 2
    except (AttributeError, TypeError, RuntimeError):  # these are private, and may change or go
        return False


def _is_tensor(value: Any) -> bool:
    return any(kind.__module__ == "torch" for kind in type(value).__mro__)


def _is_from_pytorch(value: Any) -> bool:
    """One of its tensors, or what `.numpy()` gives for one."""
    while isinstance(value, np.ndarray):
        value = value.base
    return _is_tensor(value)


def _as_array(value: Any) -> np.ndarray:
    return np.asarray(value.detach() if _is_tensor(value) else value)
