"""Inverses and linear systems, of one matrix or a stack."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import implements, op
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.arithmetic import stop_gradient
from tinygrad_lc.ops.batching import batches, over_matrices
from tinygrad_lc.ops.decompositions import Results, mirrored
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.ops.repeated import refuse, refuse_to_differentiate, rounding_error

NOT_GIVEN: Any = object()


@op(implements="numpy.linalg.inv")
def inv(a: Array) -> Array:
    return np.linalg.inv(a)


@inv.backward("a")
def _(g: Array, out: Array, a: Array) -> Array:
    return -out.mT @ g @ out.mT


@op(implements="numpy.linalg.solve")
def solve(a: Array, b: Array) -> Array:
    return np.linalg.solve(a, b)


@solve.backward("a", "b")
def _(g: Array, out: Array, a: Array, b: Array) -> tuple[Array, Array]:
    if b.ndim == 1:
        g, out = g[..., None], out[..., None]
    adjoint = np.linalg.solve(a.mT, g)
    return -adjoint @ out.mT, adjoint[..., 0] if b.ndim == 1 else adjoint


def identity_where(condition: Array, a: Array) -> Array:
    """A stack with some matrices replaced, so that inverting it cannot fail on them."""
    return np.where(condition[..., None, None], np.eye(a.shape[-1], dtype=a.dtype), a)


@op
def pinv(a: Array, rcond: Array = 1e-15) -> Array:
    return np.linalg.pinv(a, rcond)


@pinv.backward("a")
def _(g: Array, out: Array, a: Array, rcond: Array = 1e-15) -> Array:
    s = np.linalg.svdvals(a)
    is_kept = s > as_array(rcond)[..., None] * s[..., :1]
    a, rank = _at_fixed_rank(a, s, is_kept, rcond), is_kept.sum(axis=-1)[..., None, None]
    unit = _unit(s)[..., None, None]
    a, out, g = a / unit, out * unit, g / unit
    p = out.mT
    outside_columns = _outside(a, g.mT, out, rank)
    outside_rows = _outside(a.mT, g, p, rank).mT
    if a.shape[-2] < a.shape[-1]:  # the same sum, without a square of the longer side
        gradient = -(p @ g) @ p + (outside_columns @ out) @ p + (p @ out) @ outside_rows
    else:
        gradient = -p @ (g @ p) + outside_columns @ (out @ p) + p @ (out @ outside_rows)
    return gradient / unit


@pinv.backward("rcond")
def _(g: Array, out: Array, a: Array, rcond: Array = 1e-15) -> Array:
    return np.zeros(rcond.shape, rcond.dtype)


def _unit(s: Array) -> Array:
    """A power of 2 near a matrix's size. In such units, its inverse's square stays in range."""
    mantissa, exponent = np.frexp(np.max(stop_gradient(s), axis=-1, initial=0))
    return np.ldexp(np.ones(mantissa.shape, s.dtype), exponent - 1)


@op
def _outside(a: Array, y: Array, inverse: Array, rank: Array) -> Array:
    """The part of `y` outside the span of the columns of `a`, given the pseudo-inverse of `a`.

    The rules that use it multiply it by the inverse twice, and any rounding error with it. So it
    comes from an orthonormal basis, and has rules of its own in which nothing large cancels.
    """
    is_spanned = rank == a.shape[-2]
    if holds(np.all(is_spanned)):
        return np.zeros(y.shape, np.result_type(inverse, y))
    u = np.linalg.svd(a, full_matrices=False)[0]
    basis = np.where(np.arange(u.shape[-1]) < rank, u, 0)
    return np.where(is_spanned, 0, y - basis @ (basis.mT @ y))


@_outside.backward("a")
def _(g: Array, out: Array, a: Array, y: Array, inverse: Array, rank: Array) -> Array:
    return -_outside(a, g, inverse, rank) @ (inverse @ y).mT - out @ (inverse @ g).mT


@_outside.backward("y")
def _(g: Array, out: Array, a: Array, y: Array, inverse: Array, rank: Array) -> Array:
    return _outside(a, g, inverse, rank)


@_outside.backward("inverse")
def _(g: Array, out: Array, a: Array, y: Array, inverse: Array, rank: Array) -> Array:
    return np.zeros(inverse.shape, inverse.dtype)  # it follows `a`, whose rule allows for that


def _at_fixed_rank(a: Array, s: Array, is_kept: Array, rcond: Array) -> Array:
    """`a`, if what `rcond` cut from its singular values is as good as 0, which the rules assume."""
    why = (
        "The gradient of pinv or lstsq needs the singular values that rcond cuts off to be 0 and "
        "to stay 0. Lower rcond, add a ridge term instead, or truncate np.linalg.svd yourself."
    )
    smallest_kept = np.min(np.where(is_kept, s, np.inf), axis=-1, keepdims=True, initial=np.inf)
    is_cut = ~is_kept & is_kept.any(axis=-1, keepdims=True)
    a = refuse(a, is_cut & (s > np.maximum(rounding_error(s), 1e-7 * smallest_kept)), why=why)
    return refuse_to_differentiate(a, is_cut & (as_array(rcond)[..., None] > 1e-9), why=why)


@implements("numpy.linalg.pinv")
def _pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Any = NOT_GIVEN) -> Array:
    if rtol is not NOT_GIVEN:
        if rcond is not None:
            raise ValueError("Give np.linalg.pinv either rcond or rtol, not both.")
        rcond = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    return pinv(mirrored(a) if hermitian else a, 1e-15 if rcond is None else rcond)


@op
def least_squares(a: Array, b: Array, *, rcond: float | None = None) -> Results:
    """The shortest x that brings `a @ x` closest to the matrix `b`, and the rank of `a`."""
    x, _, rank, _ = np.linalg.lstsq(a, b, rcond)
    return x, rank


def _inverse_of_rank(a: Array, rank: Array) -> Array:
    """The pseudo-inverse with the very rank that the forward pass found."""
    s = np.linalg.svdvals(stop_gradient(a))
    last_kept, first_cut = np.concatenate([2 * s[:1], s, [0, 0]])[rank + np.arange(2)]
    return pinv(a, (last_kept + first_cut) / (2 * np.max(s, initial=np.finfo(s.dtype).tiny)))


@least_squares.backward("a")
def _(g: Results, out: Results, a: Array, b: Array, *, rcond: float | None = None) -> Array:
    g_x, (x, rank) = g[0], out
    s = np.linalg.svdvals(a)
    a = _at_fixed_rank(a, s, np.arange(len(s)) < rank, rcond or 0)
    unit = _unit(s)
    a, b = a / unit, b / unit
    inverse = _inverse_of_rank(a, rank)
    g_b = inverse.mT @ g_x
    residual, unreachable = _outside(a, b, inverse, rank), _outside(a.mT, g_x, inverse.mT, rank)
    return (residual @ (inverse @ g_b).mT - g_b @ x.mT + (inverse.mT @ x) @ unreachable.mT) / unit


@least_squares.backward("b")
def _(g: Results, out: Results, a: Array, b: Array, *, rcond: float | None = None) -> Array:
    return _inverse_of_rank(a, out[1]).mT @ g[0]


@implements("numpy.linalg.lstsq")
def _lstsq(a: Any, b: Any, rcond: float | None = None) -> Results:
    a, b = as_array(a), as_array(b)
    columns = b[:, None] if b.ndim == 1 else b
    x, rank = least_squares(a, columns, rcond=rcond)
    rank = np.int32(rank.item())
    residuals = np.zeros(0, x.dtype)
    if rank == a.shape[1] < a.shape[0]:
        residuals = np.sum((columns - a @ x) ** 2, axis=0, dtype=x.dtype)
    s = np.linalg.svdvals(as_array(a, x.dtype))
    return x[:, 0] if b.ndim == 1 else x, residuals, rank, s


@implements("numpy.linalg.matrix_rank")
def _matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    A, tol, rtol = (x if x is None else np.asarray(stop_gradient(x)) for x in (A, tol, rtol))
    return np.linalg.matrix_rank(A, tol, hermitian, rtol=rtol)


@implements("numpy.linalg.matrix_power")
def _matrix_power(a: Array, n: int) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"matrix_power needs square matrices, not shape {a.shape}.")
    n = operator.index(n)
    if n == 0:
        return identity_where(np.True_, a)
    result = a = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result


@implements("numpy.linalg.tensorinv")
def _tensorinv(a: Array, ind: int = 2) -> Array:
    if ind <= 0:
        raise ValueError(f"tensorinv needs a positive ind, not {ind}.")
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements("numpy.linalg.tensorsolve")
def _tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None) -> Array:
    a, b = as_array(a), as_array(b)
    if axes:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    return solve(a.reshape(b.size, -1), b.ravel()).reshape(a.shape[b.ndim :])


batches(inv)(over_matrices)
