"""Nested arrays as one vector, and back."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.arrays.standins import as_array
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.transforms.modules import as_argument, opened
from tinygrad_lc.trees import leaves, with_leaves


def joined(arrays: Sequence[Array], dtype: DTypeLike = np.float64) -> Array:
    """Arrays or tensors laid end to end, in a new vector."""
    return np.concatenate(arrays, axis=None, dtype=dtype) if arrays else np.zeros(0, dtype)


def places(arrays: Sequence[Array]) -> list[slice]:
    """Where each of the arrays lies in `joined(arrays)`."""
    ends = accumulate([array.size for array in arrays], initial=0)
    return [slice(start, end) for start, end in pairwise(ends)]


def split(vector: Array, likes: Sequence[Array]) -> list[Array]:
    """The way back from `joined(likes)`: views of the vector, in their shapes."""
    pairs = zip(places(likes), likes, strict=True)
    return [vector[place].reshape(like.shape) for place, like in pairs]


def flatten(tree: Any) -> tuple[Array, Callable[[Array], Any]]:
    """All the leaves as one float64 vector, as SciPy's optimisers want, and the way back.

    Dicts go in their own order, not sorted as in JAX. A module goes as its gradient does.
    The way back is differentiable, and restores shapes and floating-point dtypes.
    """
    tree = opened(tree, as_argument)
    arrays = [leaf if hasattr(leaf, "dtype") else as_array(leaf) for leaf in leaves(tree)]
    for array in arrays:
        if array.dtype.kind == "c":
            raise TypeError("flatten takes real numbers. Give z.real and z.imag as two leaves.")
    dtypes = [array.dtype if array.dtype.kind == "f" else np.float64 for array in arrays]
    size = sum(array.size for array in arrays)

    def unflatten(vector: Array) -> Any:
        vector = operand(vector)
        if np.shape(vector) != (size,):
            raise ValueError(f"Expected {size} numbers, but got shape {np.shape(vector)}.")
        pairs = zip(split(vector, arrays), dtypes, strict=True)
        return with_leaves(tree, [piece.astype(dtype) for piece, dtype in pairs])

    return joined(arrays), unflatten
