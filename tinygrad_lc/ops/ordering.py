"""Sorting, and the statistics that are read off sorted entries."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.arrays.dispatch import UnsupportedError, implements, op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.ops.batching import batches, sorting
from tinygrad_lc.ops.dtypes import as_array, floating
from tinygrad_lc.ops.queries import values_of
from tinygrad_lc.ops.reductions import Axis, as_rows, keep_axes, reduced_axes
from tinygrad_lc.ops.shortcuts import ranks


@op(implements=np.sort)
def sort(x: Array, *, axis: int | None = -1, kind: Any = None, stable: Any = None) -> Array:
    """Equal entries keep their order, so each takes the gradient of one place."""
    return np.sort(x, axis=axis, kind=kind, stable=stable)


@sort.backward("x")
def _(g: Array, out: Array, x: Array, *, axis: int | None = -1, **_: Any) -> Array:
    return np.take_along_axis(g, ranks(x, axis), axis).reshape(x.shape)


@op(implements=np.partition)
def partition(x: Array, *, kth: Any, axis: int | None = -1) -> Array:
    return np.partition(x, kth, axis=axis)


@partition.backward("x")
def _(g: Array, out: Array, x: Array, *, kth: Any, axis: int | None = -1) -> Array:
    by_rank = np.take_along_axis(g, np.argsort(out, axis=axis, stable=True), axis)
    return np.take_along_axis(by_rank, ranks(x, axis), axis).reshape(x.shape)


@implements("numpy.unique")
def _unique(
    ar: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """Of equal entries, the first takes the gradient."""
    _, first, *extras = np.unique(
        values_of(ar), True, return_inverse, return_counts, axis, equal_nan=equal_nan
    )  # type: ignore[call-overload]
    results = (np.take(ar, first, axis=axis), *([first] if return_index else []), *extras)
    return results if len(results) > 1 else results[0]


# ---- medians and quantiles. Sorting puts NaN last, so the nan forms only count fewer entries


def _sorted_rows(a: Array, axis: Axis, skip_nan: bool) -> tuple[Array, Array]:
    """Sorted rows, and for each how many of its entries count."""
    rows = sort(as_rows(a, axis))
    if not rows.shape[-1]:  # as in NumPy, the median of nothing is NaN
        rows = np.full((*rows.shape[:-1], 1), np.nan, floating(rows).dtype)
    if skip_nan:
        return rows, np.maximum((~np.isnan(rows)).sum(axis=-1, keepdims=True), 1)
    last = rows[..., -1:]
    return np.where(np.isnan(last), last, rows), np.full(last.shape, rows.shape[-1])


def _median(skip_nan: bool) -> Callable[..., Array]:
    # overwrite_input only permits a change to the input, and we need none.
    def median(
        a: Any, axis: Axis = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        a = floating(as_array(a))
        rows, counts = _sorted_rows(a, axis, skip_nan)
        middle = np.concatenate([(counts - 1) // 2, counts // 2], axis=-1)
        result = np.take_along_axis(rows, middle, -1).mean(axis=-1)
        return keep_axes(result, a, axis) if keepdims else result

    return median


def _quantile(name: str, whole: int, skip_nan: bool) -> Callable[..., Array]:
    """Our version of one of NumPy's four. `whole` is the q of the largest entry."""

    def quantile(
        a: Any,
        q: Any,
        axis: Axis = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        a, numpys = as_array(a), getattr(np, name)
        # On one entry, NumPy checks q and the method, and shows the dtype of its answer.
        dtype = numpys(np.zeros(1, a.dtype), values_of(q), method=method).dtype
        q = floating(as_array(q))
        rows, counts = _sorted_rows(floating(a), axis, skip_nan)
        if method == "linear":
            places = q.ravel() / whole * (counts - 1).astype(q.dtype)
        else:
            places = _places(numpys, q.ravel(), counts, method)
        result = np.moveaxis(_interpolate(rows, places, counts), -1, 0)
        shape = result.shape[1:]
        if keepdims:
            shape = [1 if i in reduced_axes(a, axis) else size for i, size in enumerate(a.shape)]
        return as_array(result.reshape((*q.shape, *shape)), dtype)

    return quantile


def _places(numpys: Callable[..., Any], q: Array, counts: Array, method: str) -> Array:
    """Where each quantile lies in each sorted row: it is that quantile of 0, 1, 2, ..."""
    if is_tracked(q):
        raise UnsupportedError(f"A gradient for q with method={method!r}")
    lengths, which = np.unique(counts, return_inverse=True)
    places = [numpys(np.arange(float(n)), values_of(q), method=method) for n in lengths]
    return np.reshape(places, (len(lengths), len(q)))[which.reshape(counts.shape[:-1])]


def _interpolate(rows: Array, places: Array, counts: Array) -> Array:
    """Sorted rows at fractional places. Starting from the nearer entry keeps whole places exact."""
    lower = np.minimum(values_of(places).astype(np.intp), np.maximum(counts - 2, 0))
    below = np.take_along_axis(rows, lower, -1)
    above = np.take_along_axis(rows, np.minimum(lower + 1, counts - 1), -1)
    is_above_nearer = places - lower >= 0.5
    offset = places - lower - is_above_nearer
    gap = above - below
    gap = np.where((offset == 0) & ~np.isfinite(gap), 0, gap)
    return np.where(is_above_nearer, above, below) + offset * gap


implements("numpy.median")(_median(skip_nan=False))
implements("numpy.nanmedian")(_median(skip_nan=True))
implements("numpy.quantile")(_quantile("quantile", 1, skip_nan=False))
implements("numpy.nanquantile")(_quantile("nanquantile", 1, skip_nan=True))
implements("numpy.percentile")(_quantile("percentile", 100, skip_nan=False))
implements("numpy.nanpercentile")(_quantile("nanpercentile", 100, skip_nan=True))


batches(sort)(sorting)
