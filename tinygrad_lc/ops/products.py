"""The matrix product, and the products made of it."""

import numpy as np

from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import op

__all__ = ["matmul"]


@op(implements=np.matmul)
def matmul(a: Array, b: Array) -> Array:
    try:
        return np.matmul(a, b)
    except ValueError:
        raise ValueError(
            f"matmul cannot multiply shapes {np.shape(a)} and {np.shape(b)}. It needs "
            "(..., n, k) and (..., k, m), with the same k and leading axes that broadcast."
        ) from None


@matmul.backward("a")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g[..., None] * b
    if a.ndim == 1:
        return (b @ g[..., None])[..., 0]
    return g @ b.mT


@matmul.backward("b")
def _(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g * a if a.ndim == 1 else (g[..., None, :] @ a)[..., 0, :]
    if a.ndim == 1:
        return a[:, None] * g[..., None, :]
    return a.mT @ g
