"""The stand-in that `vmap` gives its function. It acts as one sample, and holds them all."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from tinygrad_lc.arrays.dispatch import UnsupportedError, numpy_functions, resolve
from tinygrad_lc.arrays.methods import ArrayMethods
from tinygrad_lc.arrays.standins import StandIn, holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor, value_of, wrap
from tinygrad_lc.ops.batching import RULES, elementwise
from tinygrad_lc.ops.indexing import getitem, index_part, setitem
from tinygrad_lc.ops.queries import QUERIES
from tinygrad_lc.ops.shaping import cast, copy
from tinygrad_lc.trees import map_nested

# Their answers follow from shapes and dtypes, so they are the same for each sample.
STATIC = numpy_functions("shape ndim size result_type can_cast common_type iscomplexobj isrealobj")
BLANKS = numpy_functions("zeros_like ones_like empty_like")
_QUERIES = frozenset(QUERIES)


class NeedsLoop(Exception):
    """The samples part ways here, so the function has to run on each of them in turn."""


class Batched(StandIn, ArrayMethods):
    """Stands in for an array or a NumPy scalar. `data` is never written: a write replaces it."""

    base: Any = None  # not None for what would be a view in the loop

    def __init__(self, batcher: Any, data: Array) -> None:
        self.batcher, self._data = batcher, data
        self.shape, self.dtype, self.ndim = data.shape[1:], data.dtype, data.ndim - 1
        self.size, self.itemsize = math.prod(self.shape), self.dtype.itemsize
        self.nbytes = self.size * self.itemsize
        self.aliases: list[weakref.ref[Any]] = []  # one list for all that share a sample's memory
        if self.dtype.kind not in "fiub":  # ops take real numbers
            self._needs_values()

    @property
    def data(self) -> Array:
        self._check_open()
        return self._data

    def _check_open(self) -> None:
        if not self.batcher.is_open:
            raise RuntimeError(
                "This value was made inside tg.vmap, where it stood for every sample, and was kept "
                "or written to something outside. Return it from the function instead."
            )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that isinstance() takes the branch that it does in the loop."""
        return np.ndarray if self.ndim else self.dtype.type

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(math.prod(self.shape[n + 1 :]) * self.itemsize for n in range(self.ndim))

    @cached_property
    def flags(self) -> SimpleNamespace:
        steps = zip(self.shape, self.strides, self._data.strides[1:], strict=True)
        is_packed = all(size == 1 or packed == real for size, packed, real in steps)
        return SimpleNamespace(writeable=self._data.flags.writeable, c_contiguous=is_packed)

    def view_of(self, source: Any) -> None:
        if type(source) is Batched and source.batcher is self.batcher:
            self.aliases = source.aliases
        self.base = True
        self.aliases += [weakref.ref(source), weakref.ref(self)]

    # ---- NumPy's functions

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(issubclass(kind, Tensor) for kind in types):
            return NotImplemented  # the tensor's turn comes next
        if function in STATIC:
            return function(*map_nested(_like_a_sample, args), **kwargs)
        if function is np.may_share_memory:
            return any(a is b or _is_view(a, b) for a, b in (args, args[::-1]))
        if function is np.asarray:  # from `as_array`
            return self if args[1] is None else self.astype(args[1], copy=False)
        if function in BLANKS:
            blank = function(_like_a_sample(self), *args[1:], **kwargs)
            return self.batcher.repeated(blank)
        if "out" in kwargs or function.__name__ == "at":
            self._needs_values()
        batcher = self._innermost()
        if type(function) is np.ufunc and not (function.signature or kwargs):
            if not any(type(arg) in (list, tuple) for arg in args):
                return batcher.call(function, elementwise, args, kwargs)
        elif function in _QUERIES:
            return batcher.call(function, RULES.get(function), args, kwargs)
        if function not in batcher.running:  # else our version is asking NumPy's own
            batcher.running.add(function)
            try:
                with suppress(UnsupportedError):
                    return _as_on_tensors(function, args, kwargs)
            finally:
                batcher.running.remove(function)
        return batcher.call(function, None, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, map(type, args), args, kwargs)

    def _innermost(self) -> Any:
        if not (batcher := interpreter.get()):  # after the call, or in another thread
            self._needs_values()
        return batcher

    def __len__(self) -> int:
        return len(_like_a_sample(self))

    def __getitem__(self, index: Any) -> Any:
        self._innermost()
        return picked(self, index)

    def astype(self, dtype: Any, *args: Any, copy: bool = True, **kwargs: Any) -> Any:
        np.empty(0, self.dtype).astype(dtype, *args, **kwargs)  # NumPy's own checks
        self._innermost()
        return self if self.dtype == dtype and not copy else cast(self, dtype=dtype)

    def copy(self, order: Any = "C") -> Any:
        self._innermost()
        return copy(self, order=order)

    def view(self, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            self._needs_values()
        view = Batched(self.batcher, self.data)
        view.view_of(self)
        return view

    # ---- writes

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(value, Tensor):
            value = value.numpy() if not value.requires_grad else self._needs_values()
        self._write(setitem(self, value, *_plain_parts(index)))

    def _update(self, result: Any) -> Any:
        """Finish `self += x`."""
        if not self.ndim:
            return result  # scalars are immutable
        if type(result) is not Batched or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            self._needs_values()
        self._write(result.astype(self.dtype, copy=False))
        return self

    def _write(self, result: Batched) -> None:
        self.aliases[:] = [alias for alias in self.aliases if alias() is not None]
        is_shared = any(alias() is not self for alias in self.aliases)
        is_alike = result.batcher is self.batcher and result.shape == self.shape
        if is_shared or not (is_alike and self.ndim and self.flags.writeable):
            self._needs_values()
        self._data = result.data

    # ---- each way of reading a value

    def _needs_values(self, *_: Any, **__: Any) -> NoReturn:
        self._check_open()
        self.batcher.must_loop = True  # even if the function catches the error
        raise NeedsLoop

    __array__ = __float__ = __int__ = __complex__ = __str__ = __format__ = _needs_values
    __hash__ = __reduce_ex__ = item = tolist = tobytes = _needs_values

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":  # NumPy tries this first, and expects that
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        self._needs_values()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        self._needs_values()

    def _agreed(self, truth: Callable[[Any], bool]) -> bool:
        if self.size == 1:
            if not truth(self.data.any()):
                return False
            if truth(self.data.all()):
                return True
        self._needs_values()

    def __bool__(self) -> bool:
        return self._agreed(bool)

    def assumed(self) -> bool:
        return self._agreed(holds)

    def __repr__(self) -> str:
        return f"<each sample's {self.dtype} array of shape {self.shape}, inside tg.vmap>"


def _checked(operator: Callable[..., Any]) -> Callable[..., Any]:
    """An operator goes straight to its op, whose forward would call it again outside `vmap`."""

    def checked(self: Batched, *other: Any) -> Any:
        self._innermost()
        return operator(self, *other)

    return checked


for _name in ("add", "sub", "mul", "truediv", "pow", "matmul"):
    for _method in (f"__{_name}__", f"__r{_name}__", f"__i{_name}__"):
        setattr(Batched, _method, _checked(getattr(ArrayMethods, _method)))


def picked(array: Array, index: Any) -> Any:
    """`array[index]`, where either differs between samples."""
    return getitem(array, *_plain_parts(index))


def _is_view(a: Any, b: Any) -> bool:
    return type(a) is Batched and any(alias() is b for alias in a.aliases)


def _like_a_sample(x: Any) -> Any:
    return np.broadcast_to(x.dtype.type(0), x.shape) if type(x) is Batched else x


def _plain_parts(index: Any) -> list[Any]:
    return [value_of(index_part(part)) for part in (index if type(index) is tuple else [index])]


def _as_on_tensors(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run our version of a NumPy function, which is made of ops and expects tensors."""
    given: list[tuple[Batched, Tensor]] = []

    def as_tensor(item: Any) -> Any:
        if type(item) is not Batched:
            return item
        given.append((item, wrap(item)))
        return given[-1][1]

    def as_array(item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        if item.requires_grad:  # it came from a callback
            return item
        value = value_of(item)
        return value if type(value) is Batched else value.copy()

    apply, args, kwargs = resolve(function, *map_nested(as_tensor, (tuple(args), dict(kwargs))))
    result = map_nested(as_array, apply(args, kwargs))
    for array, tensor in given:
        if value_of(tensor) is not array:  # as after np.fill_diagonal
            array._write(value_of(tensor))
    return result
