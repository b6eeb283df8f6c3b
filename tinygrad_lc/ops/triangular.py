"""Triangular systems, for which NumPy has no solver of its own."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.batching import aligned, batches

SMALL = 64  # rows. Above that, halving a system turns most of the work into a matrix product


@op(needs_values=True)
def solve_triangular(a: Array, b: Array, *, lower: bool = False) -> Array:
    """The x with `a @ x == b`, for matrices or stacks of them. It reads one triangle of `a`."""
    if min(a.ndim, b.ndim) < 2 or not a.shape[-2] == a.shape[-1] == b.shape[-2]:
        raise ValueError(
            "A triangular system needs a square matrix, and a right-hand side with as many rows. "
            f"Got shapes {a.shape} and {b.shape}."
        )
    return _substitute(a, b, lower)


def _substitute(a: Array, b: Array, lower: bool) -> Array:
    if a.shape[-1] <= SMALL:
        # NumPy swaps no rows of an upper triangle, so this is plain back substitution.
        order = slice(None, None, -1 if lower else 1)
        x = np.linalg.solve(np.triu(a[..., order, order]), b[..., order, :])
        return np.ascontiguousarray(x[..., order, :])
    top, bottom = slice(a.shape[-1] // 2), slice(a.shape[-1] // 2, None)
    first, second = (top, bottom) if lower else (bottom, top)
    known = _substitute(a[..., first, first], b[..., first, :], lower)
    remainder = b[..., second, :] - a[..., second, first] @ known
    rest = _substitute(a[..., second, second], remainder, lower)
    return np.concatenate([known, rest] if lower else [rest, known], axis=-2)


@solve_triangular.backward("a", "b")
def _(g: Array, out: Array, a: Array, b: Array, *, lower: bool = False) -> tuple[Array, Array]:
    adjoint = solve_triangular(a.mT, g, lower=not lower)
    return (np.tril if lower else np.triu)(-adjoint @ out.mT), adjoint


@batches(solve_triangular)
def _(op: Any, a: Any, b: Any, **settings: Any) -> Array:
    if min(a.ndim, b.ndim) < 2:
        return NotImplemented
    ndim = max(a.ndim, b.ndim)
    return op(aligned(a, ndim), aligned(b, ndim), **settings)
