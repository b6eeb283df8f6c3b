"""Gradients that were written by hand, for code that uses no tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_lc.check.arguments import Arguments
from tinygrad_lc.check.subject import (
    EPSILON,
    NoGradient,
    Pullback,
    Subject,
    Variable,
    Vector,
    float_outputs,
    rounding_of,
)
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.transforms.vectors import joined


class HandWritten(Subject):
    """What all hand-written gradients share: they may come in any shape or precision."""

    def __init__(self, variables: Sequence[Variable], context: Sequence[Any]) -> None:
        super().__init__(variables)
        self.context = context
        # Code that was written for float32 may hold float32 data that we cannot see.
        if rounding_of([variable.value for variable in variables]) > EPSILON:
            self.gradient_rounding = float(np.finfo(np.float32).eps)

    def flattened(self, gradients: Sequence[Any]) -> Vector:
        arrays = []
        for (name, value), gradient in zip(self.variables, gradients, strict=True):
            array = np.asarray(value_of(gradient))
            if array.dtype.kind not in "fiub":
                raise NoGradient(f"The gradient for {name} is {gradient!r:.60}, not real numbers.")
            if array.shape != value.shape and not array.size == value.size == 1:
                hint = " Is it transposed?" if array.shape[::-1] == value.shape else ""
                if array.size > value.size:
                    hint = " If it was broadcast, sum its gradient over the axes that were added."
                raise NoGradient(
                    f"The gradient for {name} has shape {array.shape}, but {name} has shape "
                    f"{value.shape}.{hint}"
                )
            arrays.append(array)
        self.gradient_rounding = max(self.gradient_rounding, rounding_of(arrays))
        return joined(arrays)


class WithGradient(HandWritten):
    """`f` with `grad=df`, or with `grad=True` if it returns `(value, gradient)`."""

    takes_upstream = False

    def __init__(self, f: Callable[..., Any], grad: Any, arguments: Arguments) -> None:
        super().__init__(arguments.variables, arguments.given)
        self.f, self.grad, self.arguments = f, grad, arguments

    def outputs(self, arrays: list[Any]) -> list[Any]:
        result = self.arguments.call(self.f, arrays)
        return list(map(value_of, float_outputs(_pair(result)[0] if self.grad is True else result)))

    def pullback(self, point: Vector) -> Pullback:
        result = self.arguments.call(self.f if self.grad is True else self.grad, self.arrays(point))
        if self.grad is True:
            result = _pair(result)[1]
        gradient = self.flattened(self.arguments.matching(result))
        return lambda _: gradient


def _pair(result: Any) -> Any:
    if not (isinstance(result, tuple | list) and len(result) >= 2):
        raise TypeError("With grad=True, the function must return a pair (value, gradient).")
    return result if len(result) == 2 else (result[0], result[1:])
