"""From data to a tensor and back, without losing a gradient on the way."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc.arrays.standins import as_array
from tinygrad_lc.engine.graph import Node, is_recording
from tinygrad_lc.engine.tensor import Tensor, node_of, value_of, wrap

Function = TypeVar("Function", bound=Callable[..., Any])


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


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


# ---- its place in the graph


def is_tracked(item: Any) -> bool:
    """Whether plain numbers taken from this would lose a gradient."""
    node = node_of(item)
    return node is not None and not node.freed and is_recording.get()


def is_leaf(self: Tensor) -> bool:
    node = node_of(self)
    return node is None or (type(node) is Node and node.op is None)


# ---- leaving the graph on purpose


@method
def numpy(self: Tensor) -> np.ndarray:
    """The value, read-only and without a gradient."""
    return read_only(as_array(value_of(self)))


@method
def to_numpy(self: Tensor) -> np.ndarray:
    """Matplotlib looks for this. Without it, `hist` would read a matrix by rows."""
    return np.asarray(self)


@method
def item(self: Tensor, *index: Any) -> Any:
    return value_of(self).item(*index)


@method
def detach(self: Tensor) -> Tensor:
    """The same value as a constant. Later writes to either one leave the other alone."""
    return wrap(value_of(self))


@method
def __bool__(self: Tensor) -> bool:
    return bool(value_of(self))


@method
def __index__(self: Tensor) -> int:
    return operator.index(value_of(self))


@method
def __format__(self: Tensor, spec: str) -> str:
    if not spec:
        return str(self if self.ndim else self.numpy())
    return format(self.item() if self.size == 1 else self.numpy(), spec)


@method
def __repr__(self: Tensor) -> str:
    parts = [np.array2string(self.numpy(), separator=", ", prefix="tensor(")]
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
    if is_tracked(self):
        raise LostGradientError(
            f"{how} would drop this tensor's gradient. Use NumPy's functions (np.exp, not "
            "math.exp). To fill an array with tensors, make it with np.zeros_like(t), or with "
            "np.zeros after `import tinygrad_lc.numpy as np`. For the value alone, use .item() "
            "or .numpy()."
        )
    return value_of(self)


@method
def __float__(self: Tensor) -> float:
    return float(_untracked_value(self, "float(t), a math function or `array[i] = t`"))


@method
def __int__(self: Tensor) -> int:
    return int(_untracked_value(self, "int(t) or `integer_array[i] = t`"))


@method
def tolist(self: Tensor) -> Any:
    return _untracked_value(self, "t.tolist(), unlike list(t),").tolist()


@method
def __array__(self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
    if is_tracked(self):
        raise LostGradientError(
            "Turning this tensor into a plain array would drop its gradient. For np.array, "
            "np.asarray, a list of tensors or `array[i] = t`, use `import tinygrad_lc.numpy "
            "as np` (or np.stack). For X.dot(W), write X @ W. For a function from SciPy or "
            "another library, give it a backward rule with @tg.op. For the value alone, use "
            ".numpy() or .detach()."
        )
    return np.array(self.numpy(), dtype=dtype, copy=copy)
