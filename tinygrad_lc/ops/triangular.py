"""Triangular systems, for which NumPy has no solver of its own."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.batching import aligned, batches

SMALL = 48  # rows. Above that, halving a system turns most of the work into a matrix product


@op(needs_values=True)
def solve_triangular(a: Array, b: Array, *, lower: bool = False) -> Array:
    """The x with `a @ x == b`, for matrices or stacks of them. It reads one triangle of `a`."""
    if min(a.ndim, b.ndim) < 2 or not a.shape[-2] == a.shape[-1] == b.shape[-2]:
        raise ValueError(
            "A triangular system needs a square matrix, and a right-hand side with as many rows. "
            f"Got shapes {a.shape} and {b.shape}."
        )
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    x = np.empty((*stack, *b.shape[-2:]), np.result_type(a, b, np.float32))
    x[...] = b
    _substitute(a, x, lower)
    return x


def _substitute(a: Array, x: Array, lower: bool) -> None:
    """Turn the right-hand side `x` into the solution, in place."""
    if a.shape[-1] <= SMALL:
        # NumPy swaps no rows of an upper triangle, so this is plain back substitution.
        order = slice(None, None, -1 if lower else 1)
        x[..., order, :] = np.linalg.solve(np.triu(a[..., order, order]), x[..., order, :])
        return
    top, bottom = slice(a.shape[-1] // 2), slice(a.shape[-1] // 2, None)
    first, second = (top, bottom) if lower else (bottom, top)
    _substitute(a[..., first, first], x[..., first, :], lower)
    x[..., second, :] -= a[..., second, first] @ x[..., first, :]
    _substitute(a[..., second, second], x[..., second, :], lower)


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


def lower_of_product(upper: Array, b: Array) -> Array:
    """The lower triangle of `upper @ b`, for half the work. What lies above it means nothing."""
    size = upper.shape[-1]
    if size <= 4 * SMALL:
        return upper @ b
    half = size // 2
    corner = upper[..., :half, :] @ b[..., :half]
    top = np.pad(corner, [(0, 0)] * (corner.ndim - 1) + [(0, size - half)])
    return np.concatenate([top, upper[..., half:, half:] @ b[..., half:, :]], axis=-2)
