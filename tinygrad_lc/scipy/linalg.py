"""`scipy.linalg`, for tensors. `overwrite_a` and its kin only permit a write, and we make none."""

from contextlib import suppress
from typing import Any

import numpy as np
import scipy.linalg

from tinygrad_lc import ops
from tinygrad_lc.arrays.dispatch import UnsupportedError, op
from tinygrad_lc.arrays.standins import StandIn, holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.ops.decompositions import mirrored
from tinygrad_lc.ops.dtypes import as_array, floating, widened
from tinygrad_lc.ops.repeated import refuse, rounding_error
from tinygrad_lc.scipy._forwarding import in_place_of, names_of

__all__, __getattr__, __dir__ = names_of(scipy.linalg)


def _checked(x: Any, check_finite: bool) -> Array:
    x = widened(floating(as_array(x)))
    if check_finite and not holds(np.all(np.isfinite(x))):
        raise ValueError("array must not contain infs or NaNs")
    return x


def _square(a: Any, check_finite: bool) -> Array:
    a = np.atleast_2d(_checked(a, check_finite))
    if a.shape[-2] != a.shape[-1]:
        raise ValueError(f"Expected a square matrix, or a stack of them, not shape {a.shape}.")
    return a


# ---- linear systems


@in_place_of(scipy.linalg)
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")
    a, b = _square(a, check_finite), _checked(b, check_finite)
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = a.mT, not lower
    x = ops.solve_triangular(a, b[:, None] if b.ndim == 1 else b, lower=bool(lower))
    return x[..., 0] if b.ndim == 1 else x


@in_place_of(scipy.linalg)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    return ops.cholesky(_square(a, check_finite), upper=not lower)


@in_place_of(scipy.linalg)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    factor = cholesky(a, lower, check_finite=check_finite)
    unused = np.triu(np.ones(factor.shape[-2:], bool), 1)  # where LAPACK leaves `a` as it was
    return np.where(unused if lower else unused.T, a, factor), lower


@in_place_of(scipy.linalg)
def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    c, lower = c_and_lower
    c, b = _square(c, check_finite), _checked(b, check_finite)
    factor = c if np.all(lower) else c.mT  # for a stack, SciPy's cho_factor repeats `lower`
    halfway = ops.solve_triangular(factor, b[:, None] if b.ndim == 1 else b, lower=True)
    x = ops.solve_triangular(factor.mT, halfway)
    return x[..., 0] if b.ndim == 1 else x


@in_place_of(scipy.linalg)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a, b = _square(a, check_finite), np.atleast_1d(_checked(b, check_finite))
    if not isinstance(values := value_of(a), StandIn):
        with suppress(ValueError):  # only for SciPy's warning of a poorly conditioned matrix
            scipy.linalg.solve(
                values, values[..., :1], lower, assume_a=assume_a or "gen", transposed=transposed
            )
    match assume_a:
        case "pos" | "positive definite":
            factor = ops.cholesky(a, upper=not lower)
            return cho_solve((factor, lower), b, check_finite=False)
        case "lower triangular" | "upper triangular":
            is_lower = assume_a == "lower triangular"
            return solve_triangular(a, b, int(transposed), is_lower, check_finite=False)
        case "sym" | "symmetric" | "her" | "hermitian":
            a = mirrored(a if lower else a.mT)
        case "diagonal":
            a = np.tril(np.triu(a))
        case "tridiagonal":
            a = np.tril(np.triu(a, -1), 1)
        case None | "gen" | "general" | "banded":
            pass
        case _:
            raise ValueError(f"{assume_a} is not a recognized matrix structure")
    return ops.solve(a.mT if transposed else a, b)


@in_place_of(scipy.linalg)
def block_diag(*arrs: Any) -> Array:
    blocks = [np.atleast_2d(as_array(block)) for block in arrs]
    stack = np.broadcast_shapes(*[block.shape[:-2] for block in blocks])
    before, width, rows = 0, sum(block.shape[-1] for block in blocks), []
    for block in blocks:
        margins = [(0, 0)] * (block.ndim - 1) + [(before, width - before - block.shape[-1])]
        rows.append(np.broadcast_to(np.pad(block, margins), (*stack, block.shape[-2], width)))
        before += block.shape[-1]
    return np.concatenate(rows, axis=-2)


# ---- the square root, and the equation that its gradient solves


@op(needs_values=True)
def sylvester(a: Array, b: Array, q: Array) -> Array:
    """The x with `a @ x + x @ b == q`."""
    return scipy.linalg.solve_sylvester(a, b, q)


@sylvester.backward("a", "b", "q")
def _(g: Array, out: Array, a: Array, b: Array, q: Array) -> tuple[Array, Array, Array]:
    adjoint = sylvester(a.mT, b.mT, g)
    return -adjoint @ out.mT, -out.mT @ adjoint, adjoint


@in_place_of(scipy.linalg)
def solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    return sylvester(_square(a, True), _square(b, True), _checked(q, True))


@op(needs_values=True)
def matrix_sqrt(a: Array) -> Array:
    root = scipy.linalg.sqrtm(a)
    if np.iscomplexobj(root):
        raise np.linalg.LinAlgError(
            "sqrtm of this matrix is complex, as it has a negative eigenvalue, and tensors hold "
            "real numbers. If that comes of rounding, add a small multiple of the identity."
        )
    return root


@matrix_sqrt.backward("a")
def _(g: Array, out: Array, a: Array) -> Array:
    s = np.linalg.svdvals(ops.stop_gradient(a))
    why = "sqrtm has an infinite slope at a singular matrix. Add a small multiple of the identity."
    return sylvester(out.mT, out.mT, refuse(g, s <= rounding_error(s), why=why))


@in_place_of(scipy.linalg)
def sqrtm(A: Any, *others: Any, **keywords: Any) -> Array:
    if others or keywords:
        raise UnsupportedError("scipy.linalg.sqrtm with disp= or blocksize=", "Pass A alone.")
    return matrix_sqrt(_square(A, check_finite=False))
