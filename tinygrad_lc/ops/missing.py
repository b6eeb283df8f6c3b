"""The reductions that skip NaN. A skipped entry gets a gradient of 0."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import implements
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.ops.reductions import Axis, count, maximum_of, mean_of, minimum_of, prod_of, sum_of
from tinygrad_lc.ops.statistics import std, var


def _filled(a: Any, value: float) -> Array:
    a = as_array(a)
    return np.where(np.isnan(a), value, a) if a.dtype.kind == "f" else a


def _present(a: Array, where: Any) -> Array:
    return ~np.isnan(a) & as_array(where)


def _skipping_nan(reduce: Callable[..., Array], neutral: float) -> Callable[..., Array]:
    @wraps(reduce, assigned=())  # for its signature
    def call(a: Any, *args: Any, **kwargs: Any) -> Array:
        return reduce(_filled(a, neutral), *args, **kwargs)

    return call


def _extreme_skipping_nan(reduce: Callable[..., Array], loser: float) -> Callable[..., Array]:
    def call(
        a: Any, axis: Axis = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Array:
        a = as_array(a)
        start = None if initial is None else _filled(initial, loser)
        best = reduce(_filled(a, loser), axis, keepdims=keepdims, initial=start, where=where)
        if a.dtype.kind != "f" or (initial is not None and not holds(np.isnan(initial))):
            return best
        return np.where(_present(a, where).any(axis=axis, keepdims=keepdims), best, np.nan)

    return call


implements("numpy.nansum")(_skipping_nan(sum_of, 0))
implements("numpy.nanprod")(_skipping_nan(prod_of, 1))
nanmax = implements("numpy.nanmax")(_extreme_skipping_nan(maximum_of, -np.inf))
nanmin = implements("numpy.nanmin")(_extreme_skipping_nan(minimum_of, np.inf))


@implements("numpy.nancumsum")
def _nancumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Array:
    return np.cumsum(_filled(a, 0), axis, dtype)


@implements("numpy.nancumprod")
def _nancumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Array:
    return np.cumprod(_filled(a, 1), axis, dtype)


@implements("numpy.nanmean")
def _nanmean(
    a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    a = as_array(a)
    return mean_of(a, axis, dtype, keepdims=keepdims, where=_present(a, where))


def _spread_skipping_nan(spread: Callable[..., Array]) -> Callable[..., Array]:
    @wraps(spread, assigned=())
    def call(
        a: Any, axis: Axis = None, dtype: Any = None, *, where: Any = True, **rest: Any
    ) -> Array:
        a = as_array(a)
        where = _present(a, where)
        found = spread(a, axis, dtype, where=where, **rest)
        ddof = rest.get("correction") or rest.get("ddof", 0)
        return np.where(count(a, axis, rest.get("keepdims", False), where) > ddof, found, np.nan)

    return call


implements("numpy.nanvar")(_spread_skipping_nan(var))
implements("numpy.nanstd")(_spread_skipping_nan(std))
