"""Where a decomposition has no derivative, and how its rule refuses to invent one.

The vectors of a repeated eigenvalue or singular value are an arbitrary basis, and jump when the
matrix moves. A result such as `V @ diag(f(w)) @ V.T` may still be smooth, but its gradient needs
f', which the chain rule has lost by the time it arrives here. So using such a vector is an error,
while leaving it unused, as PCA does with a null space, is not.
"""

from contextvars import ContextVar
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array, Node
from tinygrad_lc.engine.walk import walk
from tinygrad_lc.safety.kinks import running_walk

REPEATED = (
    "There is no gradient through a repeated {what}, or one too close to its neighbour for "
    "{dtype}. Use only the vectors of distinct values (as in V[:, -k:]), separate the values with "
    "a small diagonal of unequal entries, work in float64, or write the function with solve, "
    "cholesky or slogdet."
)

_is_probing: ContextVar[bool] = ContextVar("is_probing", default=False)


def _size(values: Array) -> Array:
    return np.max(np.abs(values), axis=-1, keepdims=True, initial=0)


def rounding_error(values: Array) -> Array:
    """How far apart rounding alone may put two equal values of a spectrum."""
    return 32 * np.finfo(values.dtype).eps * _size(values)


def smallest_gap(values: Array, order: int = 1) -> Array:
    """The least gap between values for a derivative of this order to keep a third of its digits."""
    return float(np.finfo(values.dtype).eps) ** (2 / (3 * order)) * _size(values)


def differences(values: Array) -> Array:
    """`values[j] - values[i]` at (i, j), with inf on the diagonal: no value is its own rival."""
    gaps = values[..., None, :] - values[..., :, None]
    return np.where(np.eye(values.shape[-1], dtype=bool), np.inf, gaps)


def is_repeated(values: Array) -> Array:
    return np.any(np.abs(differences(values)) <= smallest_gap(values)[..., None], axis=-1)


def is_blurred(values: Array, overlaps: Array) -> Array:
    """Which values of a tiny matrix the result cannot tell apart, as `exp` cannot 1e-17 and 2e-17.

    The rule takes the difference of `overlaps` and its transpose, which is then rounding noise.
    """
    limit = float(np.finfo(values.dtype).eps) ** (2 / 3)
    cancels = np.abs(overlaps - overlaps.mT) <= limit * np.abs(overlaps)
    return np.any(cancels & (np.abs(differences(values)) <= limit), axis=-1)


@op
def inverse_gap(gaps: Array, values: Array, *, order: int = 1) -> Array:
    """`1 / gaps`, and 0 for gaps too small to trust, whose vectors must then be unused."""
    too_small = np.abs(gaps) <= smallest_gap(values, order)[..., None]
    if order > 1 and holds(too_small.any()) and not _is_probing.get():
        raise np.linalg.LinAlgError(
            f"A derivative of order {order} cannot be computed at eigenvalues or singular values "
            f"that are repeated, or as close as these in {values.dtype}. Separate them with a "
            "small diagonal of unequal entries, or write the function without a decomposition."
        )
    return 1 / np.where(too_small, np.inf, gaps)


@inverse_gap.backward("gaps")
def _(g: Array, out: Array, gaps: Array, values: Array, *, order: int = 1) -> Array:
    return -g * out * inverse_gap(gaps, values, order=order + 1)  # each order loses more digits


@op
def refuse(g: Array, undefined: Array, *, why: str) -> Array:
    """`g` itself, or an error if anything is `undefined`."""
    if holds(np.any(undefined)) and not _is_probing.get():
        raise np.linalg.LinAlgError(why)
    return np.copy(g)


@op
def refuse_if_used(g: Array, result: Array, undefined: Array, *, why: str) -> Array:
    """The upstream `g` of a result, or an error if an `undefined` entry of that result is used."""
    if (
        holds(np.any(undefined))
        and not _is_probing.get()
        and holds(np.any(undefined & _used_entries(result)))
    ):
        raise np.linalg.LinAlgError(why)
    return np.copy(g)


@op
def refuse_to_differentiate(x: Array, undefined: Array, *, why: str) -> Array:
    """`x` itself, for a rule that is right but whose own derivative is not."""
    return np.copy(x)


@refuse_to_differentiate.backward("x")
def _(g: Array, out: Array, x: Array, undefined: Array, *, why: str) -> Array:
    return refuse(g, undefined, why=why)


@refuse.backward("g")
@refuse_if_used.backward("g")
def _(g: Array, *_: Any, **__: Any) -> Array:
    return g


@inverse_gap.backward("values")
@refuse_if_used.backward("result")
def _(g: Array, out: Array, first: Array, only_inspected: Array, *_: Any, **__: Any) -> Array:
    return np.zeros(only_inspected.shape, only_inspected.dtype)


def refuse_unequal_shares(g: Array, values: Array, *, what: str) -> Array:
    """The upstream of a spectrum, or an error if it tells equal values apart, as `w[-1]` does."""
    gaps = np.abs(differences(values))
    tied = gaps <= rounding_error(values)[..., None]
    # At a minimum the upstream is itself rounding noise, unless the tie is exact.
    slack = float(np.finfo(values.dtype).eps) ** 0.5 * (_size(g)[..., None] + (gaps > 0))
    unequal = np.abs(g[..., None, :] - g[..., :, None]) > slack
    why = (
        f"There is no gradient through {what}, unless the result treats the equal values alike, "
        "as their sum does. Separate them with a small diagonal of unequal entries, or use "
        "np.linalg.norm with ord=2 or 'nuc', which shares the gradient out."
    )
    return refuse(g, tied & unequal, why=why)


def _used_entries(result: np.ndarray) -> Any:
    """Which entries of one of an op's results the running backward pass depends on.

    An upstream of 0 does not say: `V * log(w)` sends 0 to V at w = 1, yet uses it. So walk again
    with NaN as the seed, since NaN survives a product with 0 but not being left out by an index.
    """
    running = running_walk.get()
    if running is None:  # compiled code has no graph to ask
        return True
    order, seeds, found = running
    if "used" not in found:
        found["used"] = _probe(order, seeds)
    return found["used"].get(id(result), True)


def _probe(order: list[Node], seeds: dict[Node, Array]) -> dict[int, Array]:
    with_several_results = {node for node in order if isinstance(node.value, tuple)}
    poison = {node: np.full(node.value.shape, np.nan, node.value.dtype) for node in seeds}
    token = _is_probing.set(True)
    try:
        upstreams = walk(order, poison, with_several_results)
    finally:
        _is_probing.reset(token)
    return {
        id(result): g != 0
        for node, upstream in upstreams.items()
        for result, g in zip(node.value, upstream, strict=True)
    }
