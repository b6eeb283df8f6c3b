"""What becomes of a result that is not simply new floats: a view, a tuple, whole numbers."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import real_array
from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.arrays.views import View
from tinygrad_lc.engine.graph import Array, Node
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor, become, unwrap, wrap
from tinygrad_lc.trees import same_kind


def finish(op: Op, args: Sequence[Any], values: list[Array], settings: Any, result: Tensor) -> Any:
    out, node = unwrap(result)
    if not hasattr(out, "dtype") or out.dtype.kind != "f":
        out = _as_arrays(out, op.name)
        if node:
            node.value = out
        if isinstance(out, tuple):
            return results_of(out, node)
        result = _tensor_of(out, node)
    if (out.base is not None or out is values[0]) and np.may_share_memory(out, values[0]):
        if isinstance(args[0], Tensor):
            result.link = View(args[0], op, values[1:], settings)
        elif node is None:  # else the array is the graph's own copy
            become(result, out.copy(), None)
    return result


def _as_arrays(out: Any, op_name: str) -> Any:
    if out is None:
        raise TypeError(f"The forward of {op_name} returned None. Return an array.")
    if isinstance(out, tuple):
        return same_kind(out, [x if hasattr(x, "dtype") else real_array(x) for x in out])
    return out if hasattr(out, "dtype") else real_array(out)[()]


def _tensor_of(value: Array, node: Node | None) -> Tensor:
    if value.dtype.kind != "f":
        real_array(np.empty(0, value.dtype))
        node = None  # whole numbers have no gradient
    result = wrap(value, node)
    if node:
        node.tensor = weakref.ref(result)
    return result


def results_of(results: tuple[Array, ...], node: Node | None) -> Any:
    """One tensor for each result of an op that has several."""
    tensors = []
    for index, value in enumerate(results):
        picked = None
        if node:
            picked = Node(value, pick, [results], {"index": index}, [node])
            picked.call_site = node.call_site
        tensors.append(_tensor_of(value, picked))
    return same_kind(results, tensors)


@Op
def pick(results: tuple[Array, ...], *, index: int) -> Array:
    """One result of an op that has several."""
    return results[index]


@pick.backward("results")
def _(g: Array, out: Array, results: Any, *, index: int) -> Sparse:
    return Sparse(index, g)
