"""From data to a tensor and back, without losing a gradient on the way."""

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc.arrays.advice import lost_gradient
from tinygrad_lc.arrays.standins import as_array
from tinygrad_lc.engine.graph import Node, is_recording
from tinygrad_lc.engine.tensor import Tensor, node_of, unwrap, value_of, wrap
from tinygrad_lc.scopes import note_reading

Function = TypeVar("Function", bound=Callable[..., Any])
STEP_OPS = {"floor", "ceil", "trunc", "rint", "round", "sign", "floor_divide"}  # of gradient 0
# In place of the op, on a tensor that a transform's function sent through pickle.
SENT_AWAY = SimpleNamespace(name="pickle")


class LostGradientError(TypeError):
    """Something tried to turn a tracked tensor into plain numbers."""


def method(function: Function) -> Function:
    """Make a function a method of every tensor."""
    setattr(Tensor, function.__name__, function)
    return function


# ---- making a tensor


def tensor(
    data: Any, requires_grad: bool = False, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """A tensor that holds a copy of `data`. With `requires_grad`, backward() fills its `.grad`."""
    return Tensor(data, requires_grad, dtype, name)


def checked_data(data: Any, dtype: DTypeLike | None) -> np.ndarray:
    array = real_array(data)
    return real_array(array.astype(array.dtype if dtype is None else dtype))  # a copy


def real_array(data: Any) -> np.ndarray:
    if type(data).__name__ == "MaskedArray":
        raise TypeError("A masked array would lose its mask. Use .filled(), and np.where to mask.")
    if isinstance(data, np.matrix):
        raise TypeError("For an np.matrix, * means @. Convert it with np.asarray, and write @.")
    array = as_array(data)
    if array.dtype.kind not in "fiub":
        found = "complex numbers" if array.dtype.kind == "c" else f"dtype {array.dtype}"
        if array.dtype == object and not array.ndim and array is not data:
            found = f"a {type(data).__name__}"
        fix = "Use .toarray()." if hasattr(data, "toarray") else "Convert the data to floats."
        raise TypeError(f"Tensors hold real numbers, not {found}. {fix}")
    return array


def shaped_like(like: Tensor, data: Any, what: str) -> np.ndarray:
    """A copy of a gradient that the user gave for this tensor."""
    array = real_array(value_of(data))
    if array.shape != like.shape:
        raise ValueError(f"{what} has shape {array.shape}, but must have shape {like.shape}.")
    return array.astype(like.dtype)


def is_integer(item: Any) -> bool:
    """Whether it can be an index or an axis. True cannot: as an index, it is a mask."""
    return type(item) is int or isinstance(item, np.integer)


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


# ---- its place in the graph


def as_it_is_now(item: Any) -> Any:
    """A tensor with the same value and node, which no later write reaches. Anything else stays."""
    return wrap(*unwrap(item)) if isinstance(item, Tensor) else item


def is_tracked(item: Any) -> bool:
    """Whether plain numbers taken from this would lose a gradient."""
    node = node_of(item)
    if node is None or (node.freed and node.op is not SENT_AWAY):
        return False
    return bool(is_recording.get())


def has_slope(item: Any) -> bool:
    """Whether it is tracked, and not only by way of steps such as np.floor, whose gradient is 0."""
    pending = [node_of(item)] if is_tracked(item) else []
    seen = {None, *pending}
    for node in pending:  # grows as we go
        if not node.parents:
            if getattr(node, "is_open", True):  # else the argument of a transform that has returned
                return True
        elif not (node.op.is_built_in and node.op.name in STEP_OPS):
            pending += (fresh := set(node.parents) - seen)
            seen |= fresh
    note_reading(item)
    return False


def is_leaf(self: Tensor) -> bool:
    node = node_of(self)
    return node is None or (type(node) is Node and node.op is None)


# ---- leaving the graph on purpose


@method
def numpy(self: Tensor) -> np.ndarray:
    """The value, read-only and without a gradient."""
    array = _array_of(self)
    note_reading(self, ".numpy()", array)
    return array


def _array_of(self: Tensor) -> np.ndarray:
    return read_only(as_array(value_of(self)))


@method
def to_numpy(self: Tensor) -> np.ndarray:
    """Matplotlib looks for this. Without it, `hist` would read a matrix by rows."""
    return np.asarray(self)


@method
def item(self: Tensor, *index: Any) -> Any:
    number = value_of(self).item(*index)
    note_reading(self, ".item()", number)
    return number


@method
def detach(self: Tensor) -> Tensor:
    """The same value as a constant. Later writes to either one leave the other alone."""
    note_reading(self)
    return wrap(value_of(self))


@method
def __bool__(self: Tensor) -> bool:
    note_reading(self)
    return bool(value_of(self))


@method
def __floor__(self: Tensor) -> int:
    return math.floor(self.detach().item())


@method
def __ceil__(self: Tensor) -> int:
    return math.ceil(self.detach().item())


@method
def __trunc__(self: Tensor) -> int:
    return math.trunc(self.detach().item())


@method
def __index__(self: Tensor) -> int:
    return operator.index(value_of(self))


@method
def __format__(self: Tensor, spec: str) -> str:
    if not spec:
        return str(self if self.ndim else _array_of(self))
    return format(value_of(self).item() if self.size == 1 else _array_of(self), spec)


@method
def __repr__(self: Tensor) -> str:
    parts = [np.array2string(_array_of(self), separator=", ", prefix="tensor(")]
    if not self.size:
        parts.append(f"shape={self.shape}")
    if self.dtype not in (np.float64, np.int64, np.bool_):
        parts.append(f"dtype={self.dtype}")
    if self.name is not None:
        parts.append(f"name={self.name!r}")
    if node := node_of(self):
        parts.append(f"op={node.op.name}" if node.op else "requires_grad=True")
    return f"tensor({', '.join(parts)})"


# ---- leaving it by accident


def _untracked_value(self: Tensor, how: str) -> Any:
    if has_slope(self):
        raise LostGradientError(lost_gradient(how))
    return value_of(self)


@method
def __float__(self: Tensor) -> float:
    return float(_untracked_value(self, "float(t)"))


@method
def __int__(self: Tensor) -> int:
    return int(_untracked_value(self, "int(t)"))


@method
def tolist(self: Tensor) -> Any:
    return _untracked_value(self, "t.tolist()").tolist()


@method
def __array__(self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
    _untracked_value(self, "Making a plain array")
    return np.array(_array_of(self), dtype=dtype, copy=copy)
