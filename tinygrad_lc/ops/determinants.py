"""Determinants, of one matrix or a stack."""

import math

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.batching import batches, over_matrices
from tinygrad_lc.ops.decompositions import Results
from tinygrad_lc.ops.inverses import identity_where


@op(implements="numpy.linalg.slogdet")
def slogdet(a: Array) -> Results:
    return np.linalg.slogdet(a)


@slogdet.backward("a")
def _(g: Results, out: Results, a: Array) -> Array:
    is_singular = out[0] == 0  # log 0 has no gradient: NaN lets the engine say so
    g_log = np.where(is_singular, np.nan, g[1])
    return g_log[..., None, None] * np.linalg.inv(identity_where(is_singular, a)).mT


@op(implements="numpy.linalg.det")
def det(a: Array) -> Array:
    return np.linalg.det(a)


@det.backward("a")
def _(g: Array, out: Array, a: Array) -> Array:
    return g[..., None, None] * cofactors(a)


@op(needs_values=True)
def cofactors(a: Array) -> Array:
    """`det(a) * inv(a).T`, which exists for a singular matrix too."""
    # Pivots and singular values would lose a small row beside a large one. Powers of 2 bring
    # all rows and columns to one size, and come off again without rounding.
    wide = a.astype(np.float64)
    rows = np.frexp(np.max(np.abs(wide), axis=-1, keepdims=True, initial=0))[1]
    wide = np.ldexp(wide, -rows)
    columns = np.frexp(np.max(np.abs(wide), axis=-2, keepdims=True, initial=0))[1]
    scales = rows.sum(axis=-2, keepdims=True) - rows + columns.sum(axis=-1, keepdims=True) - columns
    with np.errstate(all="ignore"):
        factors, logs = _cofactors_and_logs(np.ldexp(wide, -columns))
        exponents = np.rint(np.nan_to_num(logs / math.log(2), neginf=0)).astype(int)
        found = np.ldexp(factors * np.exp(logs - exponents * math.log(2)), exponents + scales)
    return found.astype(np.result_type(a, 1.0))


def _cofactors_and_logs(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cofactors as `factors * exp(logs)`, since they may be out of range themselves."""
    sign, log = np.linalg.slogdet(a)
    inverse = np.linalg.inv(identity_where(sign == 0, a)).mT
    factors, logs = sign[..., None, None] * inverse, log[..., None, None] + np.zeros(a.shape)
    sensitivity = np.sum(np.abs(a * inverse), axis=(-2, -1))  # of det, to rounding in a
    redo = ~((sensitivity < 1e6) & (sign != 0)) & np.isfinite(a).all(axis=(-2, -1))
    if redo.any():
        factors[redo], logs[redo] = _by_elimination(a[redo])
    return factors, logs


def _by_elimination(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for a stack that may be singular, from `left @ a @ right.mT = diag(pivots)`.

    Each pivot is the largest entry that remains, so those that are 0 come last.
    """
    size, each = a.shape[-1], np.arange(len(a))
    left, right = (np.tile(np.eye(size), (len(a), 1, 1)) for _ in range(2))
    sign = np.ones(len(a))
    for k in range(size - 1):
        largest = np.abs(a[:, k:, k:]).reshape(len(a), -1).argmax(axis=-1)
        sides = (a, left), (a.mT, right)
        for (matrix, steps), offset in zip(sides, np.divmod(largest, size - k), strict=True):
            for rows in (matrix, steps):
                rows[each, k], rows[each, k + offset] = rows[each, k + offset], rows[each, k]
            sign[offset > 0] *= -1
        pivot = np.where(a[:, k, k] == 0, 1, a[:, k, k])[:, None, None]
        below, beside = a[:, k + 1 :, k, None] / pivot, a.mT[:, k + 1 :, k, None] / pivot
        left[:, k + 1 :] -= below * left[:, None, k]
        right[:, k + 1 :] -= beside * right[:, None, k]
        a[:, k + 1 :, k + 1 :] -= below * a[:, None, k, k + 1 :]
    pivots = np.linalg.diagonal(a)
    first, last = pivots[:, :-1], pivots[:, -1:]
    shares = np.where(pivots == last, 1, last / np.where(pivots == 0, 1, pivots))
    shares *= (sign * np.sign(first).prod(axis=-1))[:, None]  # `logs` has the sizes
    return (left.mT * shares[:, None]) @ right, np.log(np.abs(first)).sum(axis=-1)[:, None, None]


@cofactors.backward("a")
def _(g: Array, out: Array, a: Array) -> Array:
    # A cofactor is linear in each row but its own, so put each row of g into a in turn.
    is_replaced = np.eye(a.shape[-1], dtype=bool)[:, :, None]
    variants = np.where(is_replaced, g[..., None, :, :], a[..., None, :, :])
    return np.sum(np.where(is_replaced, 0, cofactors(variants)), axis=-3)


batches(det, slogdet, cofactors)(over_matrices)
