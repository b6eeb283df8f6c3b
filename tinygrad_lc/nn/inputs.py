"""What every layer does with its input before it computes."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc.arrays.conversion import real_array
from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.nn.module import Module


def floats(x: Any, dtype: DTypeLike = np.float32, may_be_sparse: bool = False) -> Array:
    """Floats as they are, and whole numbers as `dtype`, so that uint8 pixels cannot wrap around."""
    if type(x) is not np.ndarray and not isinstance(x, Tensor):
        if may_be_sparse and is_sparse(x):
            return x.astype(dtype) if x.dtype.kind in "iub" else x
        x = operand(x)  # a list of tensors becomes one tensor
        x = x if isinstance(x, Tensor) else real_array(x)
    if x.dtype.kind == "f":
        return x
    return (x if isinstance(x, Tensor) else real_array(x)).astype(dtype)


def unmasked(data: Any) -> Any:
    """The data, unless `np.asarray` would lay bare values that a mask hides."""
    rows = data if isinstance(data, list | tuple) else [data]
    if any(isinstance(row, np.ma.MaskedArray) and np.ma.is_masked(row) for row in rows):
        raise TypeError(
            "This is a masked array, and the values under its mask would be used. Replace them "
            "with .filled(value), or drop those rows."
        )
    return data


def shape_error(layer: Module, expected: str, x: Array, hint: str = "") -> ValueError:
    message = f"{layer._title} expects an input of shape {expected}, but got {x.shape}. {hint}"
    return ValueError(message.strip())
