"""NumPy, for the few calls that never ask a tensor what to do: `import tinygrad_lc.numpy as np`.

Those are the constructors, and functions given a list of tensors. All the rest is NumPy's own.
"""

import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as _np

from tinygrad_lc.arrays.dispatch import IMPLEMENTATIONS, UnsupportedError
from tinygrad_lc.arrays.operands import holds_tensor, operand
from tinygrad_lc.engine.tensor import Tensor, value_of, wrap
from tinygrad_lc.ops.dtypes import as_array
from tinygrad_lc.ops.indexing import stored_as

__all__ = list(_np.__all__)
__version__ = _np.__version__

# ---- lists of tensors

# To these a list is several arrays, of which each may be a list of tensors.
_TAKE_SEVERAL = {
    _np.choose, _np.column_stack, _np.concatenate, _np.dstack, _np.hstack, _np.linalg.multi_dot,
    _np.select, _np.stack, _np.vstack,
}  # fmt: skip
# To these a list is not an array at all.
_KEEP_LISTS = {_np.block, _np.piecewise}


def _stacked(data: Any) -> Any:
    return operand(data) if isinstance(data, list | tuple) and holds_tensor(data) else data


def _each_stacked(data: Any) -> Any:
    return type(data)(map(_stacked, data)) if type(data) in (list, tuple) else data


class _Function:
    """One of NumPy's functions, which first stacks any list of tensors. It equals the original."""

    def __init__(self, function: Any) -> None:
        self.__wrapped__, self.__doc__ = function, function.__doc__
        self._prepared = _each_stacked if function in _TAKE_SEVERAL else _stacked

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        kwargs = {k: v if k == "out" else self._prepared(v) for k, v in kwargs.items()}
        return self.__wrapped__(*map(self._prepared, args), **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        is_ufunc_method = name in ("accumulate", "at", "outer", "reduce", "reduceat")
        return _Function(found) if is_ufunc_method else found

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ is (other.__wrapped__ if type(other) is _Function else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return _Function, (self.__wrapped__,)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _forwarded(module: types.ModuleType, name: str) -> Any:
    if name.startswith("__") and name not in module.__all__:  # such as __path__
        raise AttributeError(name)
    found = getattr(module, name)
    looks_for_tensors = isinstance(found, _np.ufunc | type(_np.sum))
    return _Function(found) if looks_for_tensors and found not in _KEEP_LISTS else found


# Not kept in this module's globals, where `sum` and `bool` would hide Python's own.
__getattr__ = functools.cache(functools.partial(_forwarded, _np))


def __dir__() -> list[str]:
    return __all__


# ---- arrays to be filled


def _fillable(array: Any) -> Any:
    """Floats as an untracked tensor. Masks and counts can hold no gradient, so they stay."""
    return wrap(array) if type(array) is _np.ndarray and array.dtype.kind == "f" else array


def _to_be_filled(make: Any) -> Callable[..., Any]:
    @functools.wraps(make, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def constructor(*args: Any, **kwargs: Any) -> Any:
        return _fillable(make(*map(_stacked, args), **kwargs))

    return constructor


zeros, ones, empty = map(_to_be_filled, (_np.zeros, _np.ones, _np.empty))
eye, identity = map(_to_be_filled, (_np.eye, _np.identity))
zeros_like, ones_like = map(_to_be_filled, (_np.zeros_like, _np.ones_like))
empty_like = _to_be_filled(_np.empty_like)


def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", **kwargs: Any) -> Any:
    """`numpy.full`, where the value may be a tensor."""
    if not holds_tensor(fill_value):
        return _fillable(_np.full(shape, fill_value, dtype, order, **kwargs))
    return _np.full_like(operand(fill_value), fill_value, dtype, order, shape=shape, **kwargs)


def full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    """`numpy.full_like`, where the value may be a tensor."""
    result = zeros_like(a, *args, **kwargs)
    _np.copyto(result, _stacked(fill_value), casting="unsafe")
    return result


# ---- arrays from data


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    ndmin: int = 0,
    **kwargs: Any,
) -> Any:
    """`numpy.array`, for tensors and nested lists of them too."""
    if not holds_tensor(object) or _np.dtype(dtype).kind != "f":
        return _np.array(object, dtype, copy=copy, order=order, ndmin=ndmin, **kwargs)
    _np.array(0, order=order, **kwargs)  # for NumPy's check of the keywords
    result = operand(object)
    if dtype is not None:
        result = stored_as(result, dtype)
    is_laid_out = (
        order not in ("C", "F") or getattr(value_of(result), "flags", {order: True})[order]
    )
    if (copy and result is object) or not is_laid_out:
        result = result.copy(order or "K")
    if copy is False and result is not object:
        raise ValueError("This conversion needs a copy. Use np.asarray, or leave out copy=False.")
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None, **kwargs: Any
) -> Any:
    """`numpy.asarray`. A tensor stays as it is."""
    return array(a, dtype, copy=copy, order=order, **kwargs)


def asanyarray(a: Any, *args: Any, **kwargs: Any) -> Any:
    """`numpy.asanyarray`. A tensor stays as it is."""
    return (asarray if holds_tensor(a) else _np.asanyarray)(a, *args, **kwargs)


def ascontiguousarray(a: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """`numpy.ascontiguousarray`, for tensors too."""
    return array(a, dtype, copy=None, order="C", ndmin=1, **kwargs)


def asfortranarray(a: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """`numpy.asfortranarray`, for tensors too."""
    return array(a, dtype, copy=None, order="F", ndmin=1, **kwargs)


def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1, **kwargs: Any) -> Any:
    """`numpy.fromiter`, where the items may be tensors."""
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if holds_tensor(items) and len(items) >= count:
        return array(items, dtype, **kwargs)
    return _np.fromiter(items, dtype, count, **kwargs)


def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """`numpy.apply_along_axis`, where the function may turn plain lines into tensors."""
    ours = IMPLEMENTATIONS[_np.apply_along_axis].call
    return ours(func1d, axis, as_array(arr), *args, **kwargs)


class _Concatenator:
    """`np.r_` or `np.c_`. NumPy arranges the positions of the entries, and we fetch them."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getitem__(self, key: Any) -> Any:
        if not holds_tensor(key):
            return self.original[key]
        items = key if isinstance(key, tuple) else (key,)
        directive = items[:1] if isinstance(items[0], str) else ()
        parts = [
            _np.r_[item] if isinstance(item, slice) else item for item in items[len(directive) :]
        ]
        positions, start = [], 0
        for part in map(as_array, parts):
            positions.append(start + _np.arange(part.size).reshape(part.shape))
            start += part.size
        entries = _np.concatenate(_each_stacked(parts), axis=None)
        return entries[self.original[(*directive, *positions)]]


r_, c_ = _Concatenator(_np.r_), _Concatenator(_np.c_)


class vectorize(_np.vectorize):
    """`numpy.vectorize`. Given tensors, it calls the function on each entry, and stacks."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not holds_tensor(args):
            return super().__call__(*args, **kwargs)
        if kwargs or self.excluded or self.signature or self.otypes not in (None, "d"):
            raise UnsupportedError("np.vectorize with keywords, excluded=, signature= or otypes=")
        arrays = _np.broadcast_arrays(*map(as_array, args))
        results = [self.pyfunc(*entries) for entries in zip(*map(_np.ravel, arrays), strict=True)]
        shape, dtype = arrays[0].shape, self.otypes and float
        if results and isinstance(results[0], tuple):
            return tuple(array(part).reshape(shape) for part in zip(*results, strict=True))
        return array(results, dtype).reshape(shape)


# ---- asking what something is: a tensor counts as what NumPy would have in its place


def isscalar(element: Any) -> bool:
    """`numpy.isscalar`, which is true of a tensor such as `x[0]` or `x.sum()`."""
    return _np.isscalar(value_of(element))


class _CountsTensors(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        if cls is ndarray:
            return isinstance(value_of(instance), _np.ndarray)
        return super().__instancecheck__(instance)  # a user's subclass


class ndarray(_np.ndarray, metaclass=_CountsTensors):
    """`numpy.ndarray`, so that `isinstance(np.zeros(3), np.ndarray)` is still true."""


# ---- submodules


def _submodule(original: types.ModuleType, **own: Any) -> types.ModuleType:
    """NumPy's submodule, registered so that `from tinygrad_lc.numpy.linalg import norm` works."""
    name = f"tinygrad_lc.{original.__name__}"
    module = sys.modules[name] = types.ModuleType(name)
    forwarded = functools.cache(functools.partial(_forwarded, original))
    vars(module).update(own, __all__=original.__all__, __getattr__=forwarded)
    return module


def _shuffle(shuffle: Callable[..., None], x: Any, **axis: int) -> None:
    """NumPy shuffles what is not an ndarray by swapping items, which on views repeats rows."""
    if isinstance(x, Tensor):
        order = _np.arange(x.shape[axis.get("axis", 0)])
        shuffle(order)
        x[...] = x.take(order, axis.get("axis", 0))
    else:
        shuffle(x, **axis)


class _Generator(_np.random.Generator):
    def shuffle(self, x: Any, axis: int = 0) -> None:
        _shuffle(super().shuffle, x, axis=axis)


class _RandomState(_np.random.RandomState):
    def shuffle(self, x: Any) -> None:
        _shuffle(super().shuffle, x)


def _default_rng(seed: Any = None) -> _np.random.Generator:
    if isinstance(seed, _Generator):
        return seed
    return _Generator(_np.random.default_rng(seed).bit_generator)


linalg = _submodule(_np.linalg)
random = _submodule(
    _np.random,
    default_rng=_default_rng,
    RandomState=_RandomState,
    shuffle=functools.partial(_shuffle, _np.random.shuffle),
)
