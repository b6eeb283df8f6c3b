"""Functions whose answer is a truth value, a position or a shape. They return plain NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.engine.dispatch import implements
from tinygrad_lc.engine.operands import operand
from tinygrad_lc.engine.tensor import Tensor

__all__: list[str] = []

QUERIES: list[Callable[..., Any]] = [
    np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal,
    np.isnan, np.isinf, np.isfinite, np.isclose, np.allclose, np.array_equal,
    np.logical_and, np.logical_or, np.logical_not, np.logical_xor,
    np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert,
    np.any, np.all, np.argmax, np.argmin, np.argsort, np.nonzero, np.count_nonzero,
    np.shape, np.ndim, np.size, np.iscomplexobj, np.result_type,
]  # fmt: skip


def _values(argument: Any) -> Any:
    if isinstance(argument, list):
        argument = operand(argument)
    return argument._current()._value if isinstance(argument, Tensor) else argument


def _on_values(query: Callable[..., Any]) -> Callable[..., Any]:
    def answer(*args: Any, **kwargs: Any) -> Any:
        return query(*map(_values, args), **{name: _values(v) for name, v in kwargs.items()})

    return answer


for _query in QUERIES:
    implements(_query)(_on_values(_query))
