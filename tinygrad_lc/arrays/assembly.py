"""The op that stands for many writes by index: it says which value each entry came from."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.op import Op


@Op
def assemble(*sources: Array, origins: np.ndarray, dtype: Any) -> Array:
    """Number the entries of all the sources in turn, and pick those that `origins` lists."""
    out = np.empty(origins.size, dtype, like=np.reshape(sources[0], -1))
    for source, (places, picks) in zip(sources, _shares(sources, origins), strict=True):
        out[places] = source[np.unravel_index(picks, source.shape)] if source.ndim else source
    return out.reshape(origins.shape).copy()


@assemble.backward("sources")
def _(g: Array, out: Array, *sources: Array, origins: np.ndarray, dtype: Any) -> list[Array]:
    g, gradients = g.reshape(-1), []
    for source, (places, picks) in zip(sources, _shares(sources, origins), strict=True):
        if not source.ndim:
            gradients.append(g[places[0]] if len(places) == 1 else g[places].sum())
        elif len(picks) == source.size and (picks[1:] > picks[:-1]).all():  # each entry, once
            gradients.append(g[places].reshape(source.shape))
        else:
            gradients.append(Sparse(np.unravel_index(picks, source.shape), g[places]))
    return gradients


def _shares(sources: Sequence[Array], origins: np.ndarray) -> Iterator[tuple[Any, Any]]:
    """For each source, the places that it fills and its entries that go there, in row order."""
    places = np.argsort(origins, axis=None, stable=True)
    ordered = origins.ravel()[places]
    starts = [0, *itertools.accumulate(source.size for source in sources)]
    bounds = itertools.pairwise(np.searchsorted(ordered, starts).tolist())
    for start, (low, high) in zip(starts, bounds, strict=False):
        yield places[low:high], ordered[low:high] - start
