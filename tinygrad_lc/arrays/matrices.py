"""SciPy's sparse matrices, recognised and kept safe without an import of SciPy."""

import copy
from typing import Any

import numpy as np

from tinygrad_lc.arrays.snapshots import snapshot


def is_sparse(item: Any) -> bool:
    """Whether this is one of SciPy's sparse matrices or arrays, or the compiler's twin of one."""
    return hasattr(type(item), "tocsr")


def ready_to_multiply(matrix: Any) -> Any:
    """The matrix in a format that keeps its entries in arrays of numbers."""
    return matrix.tocsr() if matrix.format in ("lil", "dok") else matrix


def matrix_snapshot(matrix: Any) -> Any:
    """A copy that its owner cannot change. Uses of an unchanged matrix share its arrays."""

    def kept(part: Any) -> Any:
        if type(part) is tuple:  # the coordinates of the COO format
            return tuple(map(kept, part))
        return snapshot(part) if isinstance(part, np.ndarray) else part

    twin = copy.copy(matrix)
    vars(twin).update({name: kept(part) for name, part in vars(matrix).items()})
    return twin
