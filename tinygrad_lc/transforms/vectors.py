"""Nested arrays as one vector, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tracing import as_array
from tinygrad_lc.trees import leaves, with_leaves


def flatten(tree: Any) -> tuple[Array, Callable[[Array], Any]]:
    """All the leaves as one float64 vector, as SciPy's optimisers want, and the way back.

    The way back is differentiable, and restores shapes and floating-point dtypes.
    """
    arrays = [leaf if hasattr(leaf, "dtype") else as_array(leaf) for leaf in leaves(tree)]
    layouts = [(a.shape, a.dtype if a.dtype.kind == "f" else np.float64) for a in arrays]
    ends = np.cumsum([0, *[array.size for array in arrays]]).tolist()

    def unflatten(vector: Array) -> Any:
        vector = operand(vector)
        if np.shape(vector) != (ends[-1],):
            raise ValueError(f"Expected {ends[-1]} numbers, but got shape {np.shape(vector)}.")
        pieces = zip(ends, ends[1:], layouts, strict=False)
        return with_leaves(
            tree, [vector[a:b].reshape(shape).astype(dtype) for a, b, (shape, dtype) in pieces]
        )

    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)]).astype(np.float64), unflatten
