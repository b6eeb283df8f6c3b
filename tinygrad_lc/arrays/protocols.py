"""How NumPy, Python's operators, `copy` and `pickle` reach a tensor."""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from tinygrad_lc.arrays import advice
from tinygrad_lc.arrays.conversion import SENT_AWAY, LostGradientError, is_leaf, is_tracked, method
from tinygrad_lc.arrays.dispatch import IMPLEMENTATIONS, UnsupportedError, name_of, resolve
from tinygrad_lc.arrays.methods import ArrayMethods, defers
from tinygrad_lc.arrays.standins import StandIn
from tinygrad_lc.engine.graph import Array, Node
from tinygrad_lc.engine.hooks import ArrayLike
from tinygrad_lc.engine.tensor import Tensor, node_of, unwrap, value_of, wrap
from tinygrad_lc.scopes import note_reading, readings
from tinygrad_lc.trees import leaves, map_leaves

_OUR_ARRAYS = (Tensor, np.ndarray, StandIn)
_LEFT_BEHIND = SimpleNamespace(name="unpickling")  # in place of the op that made a pickled tensor


def _of_value(name: str) -> property:
    return property(lambda self: getattr(value_of(self), name))


for _name, _member in vars(ArrayMethods).items():
    if callable(_member) or isinstance(_member, property):
        setattr(ArrayLike, _name, _member)
for _name in ("itemsize", "nbytes", "strides"):
    setattr(ArrayLike, _name, _of_value(_name))
for _name in advice.ATTRIBUTES:
    setattr(ArrayLike, _name, advice.missing_attribute(_name))
ArrayLike.is_leaf = property(is_leaf)
ArrayLike.__pandas_priority__ = 5000  # so that `series * t` comes to us


@method
def __len__(self: Tensor) -> int:
    return self.shape[0] if self.ndim else len(value_of(self))  # NumPy's error for a scalar


@method
def __hash__(self: Tensor) -> int:
    """An entry of a constant hashes as its number, so that `set(labels)` counts classes."""
    value, node = unwrap(self) if not self.ndim else (None, None)
    return hash(value) if node is None and isinstance(value, np.generic) else object.__hash__(self)


# ---- NumPy


@method
def __array_function__(self: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if len(types) > 1 and not all(issubclass(kind, _OUR_ARRAYS) for kind in types):
        if any(map(is_tracked, leaves((args, kwargs)))):
            return NotImplemented  # NEP 18: the other type may know what to do with a tensor
        return without_gradient(function, args, kwargs, UnsupportedError(name_of(function)))
    try:
        apply, our_args, our_kwargs = resolve(function, args, kwargs)
    except UnsupportedError as unsupported:
        advice.refuse_pytorch_keywords(f"{function.__name__}()", kwargs.keys() - {"device"})
        if isinstance(kwargs.get("out"), Tensor):
            return IMPLEMENTATIONS["out="].call(function, args, **kwargs)
        if isinstance(function, np.ufunc) and np.dtype(kwargs.get("dtype") or int).kind == "f":
            return IMPLEMENTATIONS["dtype="].call(function, args, **kwargs)
        return without_gradient(function, args, kwargs, unsupported)
    try:
        return apply(our_args, our_kwargs)
    except TypeError:
        advice.refuse_pytorch_keywords(f"{function.__name__}()", kwargs.keys() - {"device"})
        raise


@method
def __array_ufunc__(self: Tensor, ufunc: np.ufunc, how: str, *args: Any, **kwargs: Any) -> Any:
    function = ufunc if how == "__call__" else getattr(ufunc, how)
    if not kwargs and function in IMPLEMENTATIONS:
        try:
            return IMPLEMENTATIONS[function].apply(args, kwargs)
        except TypeError:  # asking first would slow every call
            if not defers(args):
                raise
    if defers(args) and not any(isinstance(target, Tensor) for target in kwargs.get("out", ())):
        return without_gradient(function, args, kwargs, UnsupportedError(name_of(function)))
    if "out" in kwargs:
        error = LostGradientError(
            f"{name_of(function)} with out=, which is also how `array += t` runs, would drop "
            f"the gradient. Write `array = array + t`, or make the array with np.zeros_like(t), "
            f"or with np.zeros after {advice.IMPORT}."
        )
        if any(isinstance(target, Tensor) for target in kwargs["out"]):
            return IMPLEMENTATIONS["out="].call(function, args, **kwargs)
        return without_gradient(function, args, kwargs, error)
    return self.__array_function__(function, (), args, kwargs)


def without_gradient(function: Any, args: Any, kwargs: Any, refusal: Exception) -> Any:
    """Let NumPy do what we cannot, provided that there is no gradient to lose."""

    def plain(item: Any) -> Any:
        if is_tracked(item):
            raise refusal from None
        return item.numpy() if isinstance(item, Tensor) else item

    if function.__name__ == "at" and isinstance(args[0], Tensor):
        raise refusal from None  # ufunc.at writes even to a read-only array
    return function(*map_leaves(plain, args), **map_leaves(plain, kwargs))


# ---- copy and pickle


@method
def __copy__(self: Tensor) -> Tensor:
    return self.copy()


@method
def __deepcopy__(self: Tensor, memo: Any) -> Tensor:
    """A leaf becomes a new leaf. A computed tensor stays in its graph, like `.copy()`."""
    if is_tracked(self) and not self.is_leaf:
        return self.copy()
    rebuild, state = __reduce__(self)
    return rebuild(*state)


@method
def __reduce__(self: Tensor) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    op = getattr(node_of(self), "op", None)
    if (is_tracked(self) and not self.is_leaf) or op in (SENT_AWAY, _LEFT_BEHIND):
        note_reading(self, "pickle")
        is_awaited = op is SENT_AWAY or readings.get() is not None
        return _without_graph, (value_of(self), self.name, self.grad, is_awaited)
    is_parameter = self.is_leaf and self.requires_grad
    return _rebuild, (type(self), value_of(self), is_parameter, self.name, self.grad)


def _rebuild(cls: type[Tensor], value: Array, requires_grad: bool, name: Any, grad: Any) -> Tensor:
    result = object.__new__(cls)
    Tensor.__init__(result, value, requires_grad, name=name)
    result.grad = grad
    return result


def _without_graph(value: Array, name: Any, grad: Any, is_awaited: bool = False) -> Tensor:
    """An unpickled result. It counts as freed, since as a constant it would drop a gradient.

    If a transform awaits that gradient, it counts as tracked too, so it cannot become a number.
    """
    node = Node(None, SENT_AWAY if is_awaited else _LEFT_BEHIND, None, None, None)
    result = wrap(value.copy("K"), node)
    result.name, result.grad = name, grad
    return result


# Pickles from version 0.1.0 look for these two beside the class.
vars(sys.modules[Tensor.__module__]).update(_rebuild=_rebuild, _without_graph=_without_graph)
