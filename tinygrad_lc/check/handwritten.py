"""Gradients that were written by hand. A form only says how to get value and gradient."""

import re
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
    is_float,
    rounding_of,
)
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.transforms.vectors import joined, split
from tinygrad_lc.trees import leaves, map_leaves, with_leaves

Function = Callable[..., Any]
PARAMETER_NAME = re.compile(r"(?i)(w|b|weights?|bias(es)?|kernel|gamma|beta|alpha|slope)_?\d*")


class HandWritten(Subject):
    """What all the forms share: their gradients may come in any shape or precision."""

    is_by_hand = True
    unchecked: Sequence[str] = ()  # arrays for which the code gives no gradient
    advice = ""  # if some of those look like parameters: how to settle it

    def __init__(self, arguments: Arguments, variables: Sequence[Variable] | None = None) -> None:
        super().__init__(arguments.variables if variables is None else variables)
        self.arguments, self.context = arguments, arguments.given
        # Code that was written for float32 may hold float32 data that we cannot see.
        if rounding_of([variable.value for variable in self.variables]) > EPSILON:
            self.gradient_rounding = float(np.finfo(np.float32).eps)

    def result(self, arrays: list[Any]) -> Any:
        raise NotImplementedError

    def gradients(self, arrays: list[Any], upstream: Vector) -> list[Any]:
        """One for each variable, just as the code gave it."""
        raise NotImplementedError

    def outputs(self, arrays: list[Any]) -> list[Any]:
        return list(map(value_of, float_outputs(self.result(arrays))))

    def pullback(self, point: Vector) -> Pullback:
        def flattened(upstream: Vector) -> Vector:
            gradients = self.gradients(self.arrays(point), upstream)
            arrays = list(map(_shaped, gradients, self.variables))
            self.gradient_rounding = max(self.gradient_rounding, rounding_of(arrays))
            return joined(arrays)

        return flattened

    def alone(self, n: int) -> Subject:
        return _Alone(self, n)

    def keep_answered(self, returned: Any) -> None:
        """Check just the arguments that the code returns gradients for."""
        before = [variable.name for variable in self.variables]
        self.arguments = self.arguments.answered_by(returned)
        self.lay_out(self.arguments.variables)
        kept = {variable.name for variable in self.variables}
        self.unchecked = [name for name in before if name not in kept]


class _Alone(HandWritten):
    def __init__(self, whole: HandWritten, n: int) -> None:
        super().__init__(whole.arguments, [whole.variables[n]])
        self.whole, self.n = whole, n
        self.takes_upstream, self.is_by_hand = whole.takes_upstream, False
        self.value_rounding, self.gradient_rounding = whole.value_rounding, whole.gradient_rounding

    def outputs(self, arrays: list[Any]) -> list[Any]:
        return self.whole.outputs(self.whole.arrays_with(self.n, *arrays))

    def gradients(self, arrays: list[Any], upstream: Vector) -> list[Any]:
        return [self.whole.gradients(self.whole.arrays_with(self.n, *arrays), upstream)[self.n]]


class WithDerivative(HandWritten):
    """`f` and a function for its derivative, or True if `f` returns both."""

    keyword: str

    def __init__(self, f: Function, derivative: Any, arguments: Arguments) -> None:
        super().__init__(arguments)
        self.f, self.derivative = f, derivative

    def result(self, arrays: list[Any]) -> Any:
        result = self.arguments.call(self.f, arrays)
        return map_leaves(_plain, self._pair(result)[0] if self.derivative is True else result)

    def claimed(self, arrays: list[Any]) -> Any:
        if self.derivative is True:
            return self._pair(self.arguments.call(self.f, arrays))[1]
        return self.arguments.call(self.derivative, arrays)

    def _pair(self, result: Any) -> Any:
        if not (isinstance(result, tuple | list) and len(result) >= 2):
            raise TypeError(
                f"With {self.keyword}=True, the function must return a pair (value, derivative)."
            )
        return result if len(result) == 2 else (result[0], result[1:])


class WithGradient(WithDerivative):
    """The gradient of the sum of the results."""

    keyword, takes_upstream = "grad", False

    def gradients(self, arrays: list[Any], upstream: Vector) -> list[Any]:
        return self.arguments.matching(self.claimed(arrays))


class WithJacobian(WithDerivative):
    """The result's axes come first and the argument's last, as in SciPy and scikit-learn."""

    keyword = "jacobian"

    def result(self, arrays: list[Any]) -> Any:
        result = super().result(arrays)
        return np.array(result) if isinstance(result, list | tuple) else result

    def gradients(self, arrays: list[Any], upstream: Vector) -> list[Any]:
        shape = np.shape(self.result([array.copy() for array in arrays]))
        claimed = self.claimed(arrays)
        is_nested = isinstance(claimed, list | tuple) and len(arrays) == 1
        is_rows = is_nested and sum(map(np.size, leaves(claimed))) == upstream.size * arrays[0].size
        found = [claimed] if is_rows else self.arguments.matching(claimed)
        pairs = zip(found, self.variables, strict=True)
        return [self._product(upstream, shape, *pair) for pair in pairs]

    def _product(self, upstream: Vector, shape: Any, jacobian: Any, variable: Variable) -> Any:
        name, value = variable
        if hasattr(jacobian, "toarray") or hasattr(jacobian, "matvec"):  # sparse, or an operator
            jacobian = jacobian @ np.eye(jacobian.shape[-1], dtype=jacobian.dtype)
        jacobian = _real(jacobian, name)
        layouts = [(*shape, *value.shape), (upstream.size, value.size)]
        layouts += [(*shape, value.size), (upstream.size, *value.shape)]
        if _squeezed(jacobian.shape) not in map(_squeezed, layouts):
            hint = " For an elementwise derivative, use grad=." * (jacobian.shape == value.shape)
            raise NoGradient(
                f"The Jacobian for {name} has shape {jacobian.shape}, but should have the result's "
                f"axes and then those of {name}: {layouts[0]}.{hint}"
            )
        self.gradient_rounding = max(self.gradient_rounding, rounding_of([jacobian]))
        return (upstream @ jacobian.reshape(layouts[1])).reshape(value.shape)


class WithVjp(WithDerivative):
    """`vjp(g, *args)`, where `g` is nested as the result is."""

    keyword = "vjp"

    def returned(self, arrays: list[Any], upstream: Vector | None = None) -> Any:
        g = self.arguments.native(like_result(upstream, self.result([a.copy() for a in arrays])))
        return self.arguments.call(lambda *a, **k: self.derivative(g, *a, **k), arrays)

    def gradients(self, arrays: list[Any], upstream: Vector) -> list[Any]:
        return self.arguments.matching(self.returned(arrays, upstream))


class Pair(WithVjp):
    """`*outs, cache = forward(*args)` and `backward(*upstreams, cache)`."""

    def result(self, arrays: list[Any]) -> Any:
        return self._forward(arrays)[:-1]

    def returned(self, arrays: list[Any], upstream: Vector | None = None) -> Any:
        *outs, cache = self._forward(arrays)
        return self.derivative(*like_result(upstream, outs), cache)

    def keep_answered(self, returned: Any) -> None:
        super().keep_answered(returned)
        if any(map(PARAMETER_NAME.fullmatch, self.unchecked)):
            self.advice = "Return one from backward, or choose the arguments with argnums=."

    def _forward(self, arrays: list[Any]) -> Any:
        result = self.arguments.call(self.f, arrays)
        if not (isinstance(result, tuple) and len(result) >= 2):
            raise TypeError("In a pair (forward, backward), forward must return (out, cache).")
        return result


def like_result(upstream: Vector | None, result: Any) -> Any:
    """A flat upstream, or one of ones, nested as the result is. Counts and labels get None."""
    outputs = float_outputs(result)
    upstream = np.ones(sum(out.size for out in outputs)) if upstream is None else upstream.copy()
    parts = iter(split(upstream, outputs))
    has_gradient = (is_float(leaf) or type(leaf) in (float, int) for leaf in leaves(result))
    return with_leaves(result, [next(parts)[()] if has else None for has in has_gradient])


def _plain(item: Any) -> Any:
    """NumPy's array for one of pandas or JAX, say."""
    item = value_of(item)
    return np.asarray(item) if hasattr(item, "__array__") else item


def _real(gradient: Any, name: str) -> np.ndarray:
    if gradient is None:
        raise NoGradient(f"The gradient has no part for {name}: it is None, not real numbers.")
    array = np.asarray(value_of(gradient))
    if array.dtype.kind not in "fiub":
        raise NoGradient(f"The gradient for {name} is {gradient!r:.60}, not real numbers.")
    return array


def _shaped(gradient: Any, variable: Variable) -> np.ndarray:
    name, value = variable
    array = _real(gradient, name)
    if array.shape != value.shape and not array.size == value.size == 1:
        hint = " Is it transposed?" if array.shape[::-1] == value.shape else ""
        if array.size > value.size:
            hint = " If it was broadcast, sum its gradient over the axes that were added."
            hint += " If it is a Jacobian, pass it as jacobian=." * (array.ndim > value.ndim)
        raise NoGradient(
            f"The gradient for {name} has shape {array.shape}, but {name} has shape "
            f"{value.shape}.{hint}"
        )
    return array


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]
