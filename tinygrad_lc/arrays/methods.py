"""ndarray's operators and methods. Each is another spelling of a NumPy function."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tinygrad_lc.arrays.advice import refuse_keywords
from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.arrays.dispatch import IMPLEMENTATIONS, UnsupportedError
from tinygrad_lc.arrays.operands import has_own_arithmetic

Method = Callable[..., Any]


def _operator(ufunc: np.ufunc) -> Method:
    def forward(self: Any, other: Any) -> Any:
        try:
            return IMPLEMENTATIONS[ufunc].apply((self, other), {})
        except TypeError:  # asking first would slow every operator
            if getattr(other, "__array_ufunc__", True) is None:  # NEP 13: it opts out
                return NotImplemented
            if not defers((self, other)):
                raise
        return ufunc(self.numpy(), other)

    return forward


def defers(args: Any) -> bool:
    """Whether a call is for another library's array to answer, as no gradient can be lost."""
    return any(map(has_own_arithmetic, args)) and not any(map(is_tracked, args))


def _equality(ufunc: np.ufunc, plainly: Method) -> Method:
    """Code often asks `t == "auto"` or `t == pytest.approx(x)`, which the ufunc would refuse."""
    compare = _operator(ufunc)

    def equality(self: Any, other: Any) -> Any:
        if isinstance(other, str):
            return NotImplemented
        answer = compare(self, other)
        return (
            plainly(self.detach(), other)
            if answer is NotImplemented and is_tracked(self)
            else answer
        )

    return equality


def _operators(ufunc: np.ufunc) -> tuple[Method, Method, Method]:
    """For `t + x`, `x + t` and `t += x`."""

    def reflected(self: Any, other: Any) -> Any:
        try:
            return IMPLEMENTATIONS[ufunc].apply((other, self), {})
        except TypeError:
            if not defers((other, self)):
                raise
        return ufunc(other, self.numpy())

    def in_place(self: Any, other: Any) -> Any:
        try:
            result = IMPLEMENTATIONS[ufunc].apply((self, other), {})
        except TypeError:
            if not defers((self, other)):
                raise
            result = np.array(ufunc(self.numpy(), other))
        return self._update(result)

    return _operator(ufunc), reflected, in_place


def _method(function: Any) -> Method:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self.__array_function__(function, (), (self, *args), kwargs)

    return method


def _as_one(sizes: tuple[Any, ...]) -> Any:
    """ndarray takes both `reshape(2, 3)` and `reshape((2, 3))`."""
    return sizes[0] if len(sizes) == 1 else sizes


class ArrayMethods:
    __slots__ = ()

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __divmod__, __rdivmod__ = _operators(np.divmod)[:2]
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _equality(np.equal, operator.eq), _equality(np.not_equal, operator.ne)
    __neg__, __pos__ = _method(np.negative), _method(np.positive)
    __abs__, __invert__ = _method(np.absolute), _method(np.invert)

    sum, mean, prod, std, var = map(_method, (np.sum, np.mean, np.prod, np.std, np.var))
    max, min, argmax, argmin = map(_method, (np.max, np.min, np.argmax, np.argmin))
    cumsum, cumprod, any, all = map(_method, (np.cumsum, np.cumprod, np.any, np.all))
    dot, trace, diagonal, round = map(_method, (np.dot, np.trace, np.diagonal, np.round))
    ravel, squeeze, swapaxes = map(_method, (np.ravel, np.squeeze, np.swapaxes))
    take, repeat, choose, nonzero = map(_method, (np.take, np.repeat, np.choose, np.nonzero))
    argsort, argpartition = map(_method, (np.argsort, np.argpartition))
    searchsorted, put = map(_method, (np.searchsorted, np.put))
    conj = conjugate = _method(np.conjugate)
    T, mT = property(_method(np.transpose)), property(lambda self: np.matrix_transpose(self))
    real, imag = property(_method(np.real)), property(_method(np.imag))

    def __getitem__(self, index: Any) -> Any:
        return IMPLEMENTATIONS[operator.getitem].call(self, index)

    def __setitem__(self: Any, index: Any, value: Any) -> None:
        IMPLEMENTATIONS[operator.setitem].call(self, index, value)

    def __iter__(self: Any) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self: Any, item: Any) -> bool:
        return bool(np.any(self == item))

    def __round__(self: Any, digits: int | None = None) -> Any:
        return round(self.item()) if digits is None else np.round(self, digits)

    def reshape(self: Any, *shape: Any, **kwargs: Any) -> Any:
        return self.__array_function__(np.reshape, (), (self, _as_one(shape)), kwargs)

    def transpose(self: Any, *axes: Any) -> Any:
        if len(axes) == 2 < self.ndim:
            raise ValueError(
                f"transpose takes all {self.ndim} axes, as in NumPy. To swap two, as PyTorch's "
                f"does, write t.swapaxes{axes}."
            )
        return np.transpose(self, _as_one(axes) if axes else None)

    def astype(
        self: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: bool = True
    ) -> Any:
        np.empty(0, self.dtype).astype(dtype, order, casting)  # NumPy's own checks
        converted = np.astype(self, dtype, copy=copy)
        return converted if order == "K" else converted.copy(order)

    def copy(self: Any, order: Any = "C") -> Any:
        return np.copy(self, order=order)

    def flatten(self: Any, order: Any = "C", *end: Any, **others: Any) -> Any:
        refuse_keywords("flatten()", others)
        if end or isinstance(order, int):
            raise TypeError(
                "flatten() takes an order, as in NumPy, and not PyTorch's axes. For flatten(1), "
                "write t.reshape(len(t), -1)."
            )
        return np.copy(np.ravel(self, order=order))

    def clip(self: Any, min: Any = None, max: Any = None, **kwargs: Any) -> Any:
        return np.clip(self, min, max, **kwargs)

    def compress(self: Any, condition: Any, axis: int | None = None) -> Any:
        return np.compress(condition, self, axis=axis)

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        self._write(np.sort(self, *args, **kwargs))

    def partition(self: Any, *args: Any, **kwargs: Any) -> None:
        self._write(np.partition(self, *args, **kwargs))

    @property
    def flat(self) -> Flat:
        return Flat(self)

    def view(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(
            "t.view", "For a shape, as in PyTorch, use t.reshape; for a dtype, t.astype."
        )


class Flat:
    """`t.flat`: reads and writes entries by their place in row order."""

    def __init__(self, tensor: Any) -> None:
        self.base = tensor

    def __len__(self) -> int:
        return self.base.size

    def __getitem__(self, index: Any) -> Any:
        return self.base.ravel()[index].copy()

    def __setitem__(self, index: Any, value: Any) -> None:
        np.put(self.base, np.arange(len(self))[index], value)
