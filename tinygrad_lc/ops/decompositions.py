"""Matrix decompositions, of one matrix or a stack. repeated.py says where they have no gradient."""

from typing import Any, Literal

import numpy as np

from tinygrad_lc.arrays.dispatch import UnsupportedError, implements, op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.batching import batches, over_matrices
from tinygrad_lc.ops.repeated import (
    REPEATED,
    differences,
    inverse_gap,
    is_blurred,
    is_repeated,
    refuse,
    refuse_if_used,
    refuse_unequal_shares,
    smallest_gap,
)
from tinygrad_lc.ops.triangular import lower_of_product, solve_triangular

Results = tuple[Array, ...]
Triangle = Literal["L", "U"]

EXTRA = (
    "The vectors that only complete a basis are arbitrary, so they have no gradient. Pass {fix}. "
    "The projection onto them is the identity less the projection onto the others."
)


def mirrored(a: Array) -> Array:
    """The symmetric matrix with the lower triangle of `a`."""
    return np.where(np.tri(a.shape[-1], dtype=bool), a, a.mT)


def onto_triangle(g: Array, upper: bool) -> Array:
    """NumPy reads one triangle of a symmetric matrix, so each entry there counts for two."""
    lower = np.tril(g) + np.tril(g.mT, -1)
    return lower.mT if upper else lower


def on_diagonal(entries: Array, elsewhere: Array) -> Array:
    return np.where(np.eye(entries.shape[-1], dtype=bool), entries[..., None, :], elsewhere)


def skew(a: Array) -> Array:
    return (a - a.mT) / 2


@op(implements="numpy.linalg.cholesky")
def cholesky(a: Array, *, upper: bool = False) -> Array:
    return np.linalg.cholesky(a, upper=upper)


@cholesky.backward("a")
def _(g: Array, out: Array, a: Array, *, upper: bool = False) -> Array:
    g, factor = (g.mT, out.mT) if upper else (g, out)
    from_the_left = solve_triangular(factor.mT, mirrored(lower_of_product(factor.mT, np.tril(g))))
    return onto_triangle(solve_triangular(factor.mT, from_the_left.mT) / 2, upper)


@op(implements="numpy.linalg.eigvalsh")
def eigvalsh(a: Array, *, UPLO: Triangle = "L") -> Array:
    return np.linalg.eigvalsh(a, UPLO)


@eigvalsh.backward("a")
def _(g: Array, out: Array, a: Array, *, UPLO: Triangle = "L") -> Array:
    g = refuse_unequal_shares(g, out, what="a repeated eigenvalue")
    v = np.linalg.eigh(a, UPLO)[1]
    return onto_triangle((v * g[..., None, :]) @ v.mT, UPLO.upper() == "U")


@op(implements="numpy.linalg.eigh")
def eigh(a: Array, *, UPLO: Triangle = "L") -> Results:
    return np.linalg.eigh(a, UPLO)


@eigh.backward("a")
def _(g: Results, out: Results, a: Array, *, UPLO: Triangle = "L") -> Array:
    (g_w, g_v), (w, v) = g, out
    why = REPEATED.format(what="eigenvalue", dtype=w.dtype)
    arbitrary = is_repeated(w) | is_blurred(w, v.mT @ g_v)
    g_v = refuse_if_used(g_v, v, arbitrary[..., None, :], why=why)
    g_w = refuse_unequal_shares(g_w, w, what="a repeated eigenvalue")
    turning = skew(v.mT @ g_v) * inverse_gap(differences(w), w)  # close values turn vectors fast
    return onto_triangle(v @ on_diagonal(g_w, turning) @ v.mT, UPLO.upper() == "U")


def _checked_for_singular_values(g: Array, s: Array) -> Array:
    """Singular values are sizes: a 0 among them is a tie between s and -s."""
    g_of_both, both = np.concatenate([g, -g], axis=-1), np.concatenate([s, -s], axis=-1)
    checked = refuse_unequal_shares(g_of_both, both, what="a repeated or zero singular value")
    return checked[..., : s.shape[-1]]


@op(implements="numpy.linalg.svdvals")
def svdvals(a: Array) -> Array:
    return np.linalg.svdvals(a)


@svdvals.backward("a")
def _(g: Array, out: Array, a: Array) -> Array:
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return (u * _checked_for_singular_values(g, out)[..., None, :]) @ vh


@op
def svd(a: Array, *, full_matrices: bool = True) -> Results:
    return np.linalg.svd(a, full_matrices)


@svd.backward("a")
def _(g: Results, out: Results, a: Array, *, full_matrices: bool = True) -> Array:
    (g_u, g_s, g_vh), (u, s, vh) = g, out
    g_s = _checked_for_singular_values(g_s, s)
    g_u = _checked_for_singular_vectors(g_u, u, s, axis=-1)
    g_vh = _checked_for_singular_vectors(g_vh, vh, s, axis=-2)
    g_u, u = _without_extra_columns(g_u, u, s.shape[-1])
    g_v, v = _without_extra_columns(g_vh.mT, vh.mT, s.shape[-1])

    left, right = skew(u.mT @ g_u), skew(v.mT @ g_v)
    sums = on_diagonal(np.full(s.shape, np.inf, s.dtype), s[..., None, :] + s[..., :, None])
    turning = (left + right) * inverse_gap(differences(s), s)
    turning = turning + (left - right) * inverse_gap(sums, s)
    gradient = u @ on_diagonal(g_s, turning) @ v.mT
    if a.shape[-2] > a.shape[-1]:  # the longer vectors can also leave the space that they span
        return gradient + ((g_u - u @ (u.mT @ g_u)) * inverse_gap(s[..., None, :], s)) @ v.mT
    if a.shape[-2] < a.shape[-1]:
        return gradient + u @ ((g_v - v @ (v.mT @ g_v)) * inverse_gap(s[..., None, :], s)).mT
    return gradient


def _checked_for_singular_vectors(g: Array, vectors: Array, s: Array, axis: int) -> Array:
    """Refuse the use of arbitrary vectors. `axis` counts the vectors: U's columns, or Vh's rows."""
    across = -2 if axis == -1 else -1
    count, length, size = vectors.shape[axis], vectors.shape[across], s.shape[-1]
    arbitrary = is_repeated(s)
    if length > size:  # the directions left over have singular value 0 too
        is_zero = s <= smallest_gap(s)
        extra = np.repeat(is_zero.any(axis=-1, keepdims=True), count - size, axis=-1)
        arbitrary = np.concatenate([arbitrary | is_zero, extra], axis=-1)
    if count > size + 1:
        is_extra = np.expand_dims(np.arange(count) >= size, across)
        g = refuse_if_used(g, vectors, is_extra, why=EXTRA.format(fix="full_matrices=False"))
    why = REPEATED.format(what="or zero singular value", dtype=s.dtype)
    return refuse_if_used(g, vectors, np.expand_dims(arbitrary, across), why=why)


def _without_extra_columns(g: Array, basis: Array, size: int) -> tuple[Array, Array]:
    """The first columns of a basis, and their upstream. A lone extra column follows the others."""
    g_first, first = g[..., :size], basis[..., :size]
    if basis.shape[-1] == size + 1:
        g_first = g_first - basis[..., size:] @ (g[..., size:].mT @ first)
    return g_first, first


@implements("numpy.linalg.svd")
def _svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if not compute_uv:
        return svdvals(mirrored(a) if hermitian else a)
    if hermitian:
        raise UnsupportedError("np.linalg.svd with hermitian=True (use np.linalg.eigh)")
    return svd(a, full_matrices=bool(full_matrices))


@op
def qr(a: Array, *, complete: bool = False) -> Results:
    return np.linalg.qr(a, "complete" if complete else "reduced")


@qr.backward("a")
def _(g: Results, out: Results, a: Array, *, complete: bool = False) -> Array:
    (g_q, g_r), (q, r), size = g, out, min(a.shape[-2:])
    if q.shape[-1] > size + 1:
        is_extra = np.arange(q.shape[-1]) >= size
        g_q = refuse_if_used(g_q, q, is_extra, why=EXTRA.format(fix="mode='reduced'"))
    g_q, q = _without_extra_columns(g_q, q, size)
    g_r = np.triu(g_r[..., :size, :])

    # A wide matrix is [Q @ square, rest], where the rest of R is Q.T @ rest.
    square, g_square, g_rest = r[..., :size, :size], g_r[..., :size], g_r[..., size:]
    g_q = g_q + a[..., size:] @ g_rest.mT
    is_dependent = np.abs(np.linalg.diagonal(square)) <= smallest_gap(square.mT)[..., 0]
    why = (
        "np.linalg.qr has no gradient when a leading column depends on those before it. Drop or "
        "reorder such columns, or use np.linalg.lstsq or np.linalg.pinv."
    )
    square = refuse(square, is_dependent, why=why)
    scaled = g_q + q @ mirrored(square @ g_square.mT - g_q.mT @ q)
    return np.concatenate([np.linalg.solve(square, scaled.mT).mT, q @ g_rest], axis=-1)


@implements("numpy.linalg.qr")
def _qr(a: Array, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise UnsupportedError(f"np.linalg.qr with mode={mode!r}")
    factors = qr(a, complete=mode == "complete")
    return factors.R if mode == "r" else factors


batches(cholesky)(over_matrices)
