"""Functions whose answer is a truth value, a position, a shape or text. They return plain NumPy.

Only a function that can never return floats belongs here: those would have lost their gradient.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import read_only
from tinygrad_lc.arrays.dispatch import implements, numpy_functions
from tinygrad_lc.engine.tensor import Tensor, value_of
from tinygrad_lc.ops.batching import along_one_axis, batches, reduction, sorting
from tinygrad_lc.scopes import note_reading

COMPARISONS = [np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal]
CONNECTIVES = [np.logical_and, np.logical_or, np.logical_xor]
QUERIES: list[Callable[..., Any]] = [
    *COMPARISONS, *CONNECTIVES, np.logical_not, np.any, np.all,
    *[ufunc.outer for ufunc in COMPARISONS + CONNECTIVES],
    *[ufunc.reduce for ufunc in CONNECTIVES], *[ufunc.accumulate for ufunc in CONNECTIVES],
    np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift,
    np.isnan, np.isinf, np.isfinite, np.signbit,
    *numpy_functions("""
        isneginf isposinf isreal iscomplex isclose allclose array_equal array_equiv isin
        argmax argmin nanargmax nanargmin argsort argpartition lexsort
        nonzero flatnonzero argwhere count_nonzero searchsorted digitize
        shape ndim size shares_memory may_share_memory
        iscomplexobj isrealobj result_type can_cast common_type min_scalar_type
        array2string array_str array_repr
    """),
]  # fmt: skip


def values_of(argument: Any) -> Any:
    """An argument with each tensor replaced by its array, read-only in case it is an out=."""
    if isinstance(argument, Tensor):
        note_reading(argument)
        value = value_of(argument)
        return read_only(value) if type(value) is np.ndarray else value
    if type(argument) in (list, tuple):
        return type(argument)(map(values_of, argument))
    return argument


def _on_values(query: Callable[..., Any]) -> Callable[..., Any]:
    def answer(*args: Any, **kwargs: Any) -> Any:
        return query(*map(values_of, args), **{name: values_of(v) for name, v in kwargs.items()})

    return answer


for _query in QUERIES:
    implements(_query)(_on_values(_query))


batches(np.any, np.all, *numpy_functions("count_nonzero"))(reduction)
batches(np.argmax, np.argmin)(along_one_axis)
batches(np.argsort)(sorting)
