"""A tensor: an array that is never written, and the node that made it."""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc.arrays.dispatch import IMPLEMENTATIONS, UnsupportedError, name_of, resolve
from tinygrad_lc.arrays.methods import ArrayMethods
from tinygrad_lc.arrays.views import View
from tinygrad_lc.engine.graph import Array, Node, ancestors, free, is_recording, recording
from tinygrad_lc.engine.tracing import as_array
from tinygrad_lc.engine.walk import backpropagate

_allocate = object.__new__
_grad_lock = threading.Lock()  # threads that share a parameter must not lose each other's sums


class LostGradientError(TypeError):
    """Something tried to turn a tracked tensor into plain numbers."""


def _of_value(name: str) -> Any:
    return property(operator.attrgetter(f"_value.{name}"))


class Tensor(ArrayMethods):
    """An array that remembers how it was computed. Make one with `tg.tensor`."""

    __slots__ = ("__weakref__", "_grad", "_name", "_node", "_value", "_view")
    __pandas_priority__ = 5000  # so that `series * t` comes to us

    _value: Array
    _node: Node | None  # None for a constant
    _view: View | None
    _grad: np.ndarray | None
    _name: str | None

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        value = real_array(data)
        self._value = real_array(value.astype(value.dtype if dtype is None else dtype))  # a copy
        self._node = self._view = self._grad = None
        self._name = name
        self.requires_grad = requires_grad

    # ---- gradients

    def backward(self, upstream: Any = None, retain_graph: bool = False) -> None:
        """Add this tensor's gradient to `.grad` of the tensors that it was computed from."""
        root, seed = self._seed(upstream)
        order = ancestors([root])
        held = {
            node: tensor
            for node in order
            if (tensor := node.tensor()) is not None and tensor._node is node
        }
        gradients = backpropagate(order, {root: seed}, held)
        with _grad_lock:  # nothing is changed before this point, so an error leaves no trace
            for node, tensor in held.items():
                total = as_array(gradients[node]).copy()  # rules may share their arrays
                if tensor._grad is not None:
                    total += tensor._grad
                tensor._grad = total
        if not retain_graph:
            free(order)

    def _seed(self, upstream: Any) -> tuple[Node, Array]:
        """Where a backward walk from this tensor starts, and with which gradient."""
        value, node = self._current()._value, self._node
        if node is None:
            raise RuntimeError(
                "This tensor is not tracked, so it has no gradient to send back. Compute it "
                "outside tg.no_grad(), from a tg.tensor(..., requires_grad=True). Under no_grad, "
                "`W = W - lr * W.grad` makes an untracked W: write `W -= lr * W.grad` there."
            )
        if upstream is None:
            if value.size != 1:
                raise ValueError(
                    f"backward() needs a scalar, but this tensor has shape {value.shape}. Reduce "
                    "it with .sum() or .mean(), or pass an upstream gradient of that shape."
                )
            return node, np.ones_like(value) if value.ndim else value.dtype.type(1)
        return node, self._like_me(upstream, "The upstream gradient")

    def _like_me(self, data: Any, what: str) -> np.ndarray:
        array = real_array(data.numpy() if isinstance(data, Tensor) else data)
        if array.shape != self.shape:
            raise ValueError(f"{what} has shape {array.shape}, but must have shape {self.shape}.")
        return array.astype(self.dtype)

    @property
    def grad(self) -> Any:
        """An ndarray, or None before any backward(). Set it to None to start a new sum."""
        return self._grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        self._grad = None if gradient is None else self._like_me(gradient, "The new .grad")

    @property
    def requires_grad(self) -> bool:
        return self._current()._node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        if not self.is_leaf:
            raise RuntimeError("Only a leaf can stop requiring a gradient. Use .detach().")
        self._node = self._view = None
        if wanted:
            self._value = as_array(self._value, None if self.dtype.kind == "f" else np.float64)
            self._node = Node(self._value)
            self._node.name, self._node.tensor = self._name, weakref.ref(self)

    @property
    def is_leaf(self) -> bool:
        node = self._current()._node
        return node is None or (type(node) is Node and node.op is None)

    @property
    def name(self) -> str | None:
        return self._name

    @name.setter
    def name(self, name: str | None) -> None:
        self._name = name
        if self._node:
            self._node.name = name

    # ---- writing: the tensor gets a new array, and the graph keeps the old one

    def _update(self, result: Any) -> Tensor:
        """Finish `self += x`, as NumPy would."""
        if not isinstance(result, Tensor):
            result = wrap(result)
        if isinstance(self._value, np.generic):
            return result  # NumPy's scalars are immutable: other names for this one keep it
        if result.shape != self.shape:
            raise ValueError(
                f"An in-place operator cannot change shape {self.shape} to {result.shape}. "
                "Write `t = t + x`, or give both the same shape."
            )
        if result.dtype != self.dtype:
            if not np.can_cast(result.dtype, self.dtype, "same_kind"):
                raise TypeError(
                    f"An in-place operator cannot store {result.dtype} in a tensor of "
                    f"{self.dtype}. Make the tensor from floats, or write `t = t + x`."
                )
            result = result.astype(self.dtype)
        self._write(result)
        return self

    def _write(self, result: Tensor) -> None:
        if view := self._view:
            if not self._value.flags.writeable:
                raise ValueError("This view is read-only, as in NumPy. Write to a .copy() of it.")
            if is_recording.get() and not view.recorded and not view.base.is_leaf:
                raise RuntimeError(
                    "This view was made under no_grad, so writing to it would drop part of its "
                    "base's gradient. Make the view outside no_grad, or write to a .copy()."
                )
            view.base[view.index_in_base()] = result
            return
        node, value = self._node, result._value
        is_parameter = node is not None and self.is_leaf
        if is_parameter and is_recording.get():
            raise RuntimeError(
                "A leaf that requires a gradient can be changed only under `with tg.no_grad():`. "
                "To differentiate through the change, make it on a .copy()."
            )
        if node and not is_parameter and not node.freed and not is_recording.get():
            raise RuntimeError(
                "Changing a computed tensor under no_grad would cut it off from its gradient. "
                "Change it outside no_grad, or change a .detach() of it."
            )
        if isinstance(value, np.generic) or value.strides != self._value.strides:
            value = np.empty_like(self._value)  # the layout decides which reshapes are views
            value[...] = result._value
        self._value = value
        if node and is_parameter:
            node.value = value
        else:
            self._adopt(result._node)

    def _adopt(self, node: Node | None) -> None:
        self._node, self._grad = node, None
        if node:
            node.name, node.tensor = self._name, weakref.ref(self)

    def _current(self) -> Tensor:
        """This tensor, after catching up with any write to its base."""
        view = self._view
        if view and view.base_value is not view.base._value:
            with recording(view.recorded):
                fresh = view.of(view.base)
            self._value, view.base_value = fresh._value, view.base._value
            self._adopt(fresh._node)
        return self

    # ---- leaving the graph on purpose

    def numpy(self) -> np.ndarray:
        """The value, read-only and without a gradient."""
        return read_only(as_array(self._current()._value))

    def to_numpy(self) -> np.ndarray:
        """Matplotlib looks for this. Without it, `hist` would read a matrix by rows."""
        return np.asarray(self)

    def item(self, *index: Any) -> Any:
        return self._current()._value.item(*index)

    def detach(self) -> Tensor:
        """The same value as a constant. Later writes to either one leave the other alone."""
        return wrap(self._current()._value)

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self if self.ndim else self.numpy())
        return format(self.item() if self.size == 1 else self.numpy(), spec)

    def __repr__(self) -> str:
        node = self._current()._node
        parts = [np.array2string(self.numpy(), separator=", ", prefix="tensor(")]
        if not self.size:
            parts.append(f"shape={self.shape}")
        if self.dtype not in (np.float64, np.int64, np.bool_):
            parts.append(f"dtype={self.dtype}")
        if self._name is not None:
            parts.append(f"name={self._name!r}")
        if node:
            parts.append(f"op={node.op.name}" if node.op else "requires_grad=True")
        return f"tensor({', '.join(parts)})"

    # ---- leaving it by accident

    @property
    def _is_tracked(self) -> bool:
        """Whether plain numbers taken from this tensor would lose a gradient."""
        node = self._current()._node
        return node is not None and not node.freed and is_recording.get()

    def _as_number(self, convert: Callable[[Any], Any], how: str) -> Any:
        if self._is_tracked:
            raise LostGradientError(
                f"{how} would drop this tensor's gradient. Use NumPy's functions (np.exp, not "
                "math.exp). To fill an array with tensors, make it with np.zeros_like(t), or with "
                "np.zeros after `import tinygrad_lc.numpy as np`. For the value alone, use .item() "
                "or .numpy()."
            )
        return convert(self._value)

    def __float__(self) -> float:
        return self._as_number(float, "float(t), a math function or `array[i] = t`")

    def __int__(self) -> int:
        return self._as_number(int, "int(t) or `integer_array[i] = t`")

    def tolist(self) -> Any:
        return self._as_number(lambda value: value.tolist(), "t.tolist(), unlike list(t),")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if self._is_tracked:
            raise LostGradientError(
                "Turning this tensor into a plain array would drop its gradient. For np.array, "
                "np.asarray, a list of tensors or `array[i] = t`, use `import tinygrad_lc.numpy "
                "as np` (or np.stack). For X.dot(W), write X @ W. For a function from SciPy or "
                "another library, give it a backward rule with @tg.op. For the value alone, use "
                ".numpy() or .detach()."
            )
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    # ---- NumPy's hooks

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        try:
            apply, our_args, our_kwargs = resolve(function, args, kwargs)
        except UnsupportedError as unsupported:
            if isinstance(kwargs.get("out"), Tensor):
                return IMPLEMENTATIONS["out="].call(function, args, **kwargs)
            if isinstance(function, np.ufunc) and np.dtype(kwargs.get("dtype") or int).kind == "f":
                return IMPLEMENTATIONS["dtype="].call(function, args, **kwargs)
            return _without_gradient(function, args, kwargs, unsupported)
        return apply(our_args, our_kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if not kwargs and function in IMPLEMENTATIONS:
            return IMPLEMENTATIONS[function].apply(args, kwargs)
        if "out" in kwargs:
            error = LostGradientError(
                f"{name_of(function)} with out=, which is also how `array += t` runs, would drop "
                "the gradient. Write `array = array + t`, or make the array with "
                "np.zeros_like(t), or with np.zeros after `import tinygrad_lc.numpy as np`."
            )
            if any(isinstance(target, Tensor) for target in kwargs["out"]):
                return IMPLEMENTATIONS["out="].call(function, args, **kwargs)
            return _without_gradient(function, args, kwargs, error)
        return self.__array_function__(function, (), args, kwargs)

    # ---- the rest of being an array

    shape, ndim, size = map(_of_value, ("shape", "ndim", "size"))
    dtype, itemsize, nbytes, strides = map(_of_value, ("dtype", "itemsize", "nbytes", "strides"))

    def __hash__(self) -> int:
        """An entry of a constant hashes as its number, so that `set(labels)` counts classes."""
        is_number = self._node is None and isinstance(self._value, np.generic)
        return hash(self._value) if is_number else object.__hash__(self)

    def __len__(self) -> int:
        return len(self._value)

    def __bool__(self) -> bool:
        return bool(self._current()._value)

    def __index__(self) -> int:
        return operator.index(self._current()._value)

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Tensor:
        """A leaf becomes a new leaf. A computed tensor stays in its graph, like `.copy()`."""
        if self._is_tracked and not self.is_leaf:
            return self.copy()
        rebuild, state = self.__reduce__()
        return rebuild(*state)

    def __reduce__(self) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
        if self._is_tracked and not self.is_leaf:
            return _without_graph, (self._value, self._name, self._grad)
        is_parameter = self.is_leaf and self.requires_grad
        return _rebuild, (type(self), self._value, is_parameter, self._name, self._grad)


def tensor(
    data: Any, requires_grad: bool = False, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """A tensor that holds a copy of `data`. With `requires_grad`, backward() fills its `.grad`."""
    return Tensor(data, requires_grad, dtype, name)


def wrap(value: Array, node: Node | None = None) -> Tensor:
    """A tensor around an array that nobody will write, without a copy."""
    result = _allocate(Tensor)
    result._value, result._node = value, node
    result._view = result._grad = result._name = None
    return result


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


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _rebuild(cls: type[Tensor], value: Array, requires_grad: bool, name: Any, grad: Any) -> Tensor:
    result = _allocate(cls)
    Tensor.__init__(result, value, requires_grad, name=name)
    result.grad = grad
    return result


@recording(True)
def _without_graph(value: Array, name: Any, grad: Any) -> Tensor:
    """An unpickled result. It counts as freed, since as a constant it would drop a gradient."""
    result = Tensor(value, requires_grad=True).copy("K")
    free([result._node])
    result.name, result.grad = name, grad
    return result


def _without_gradient(function: Any, args: Any, kwargs: Any, refusal: Exception) -> Any:
    """Let NumPy do what we cannot, provided that there is no gradient to lose."""

    def plain(item: Any) -> Any:
        if type(item) in (list, tuple):
            return type(item)(map(plain, item))
        if isinstance(item, Tensor) and item._is_tracked:
            raise refusal from None
        return item.numpy() if isinstance(item, Tensor) else item

    if name_of(function).endswith(".at") and isinstance(args[0], Tensor):
        raise refusal from None  # ufunc.at writes even to a read-only array
    return function(*plain(args), **{name: plain(value) for name, value in kwargs.items()})


def value_of(item: Any) -> Array:
    """A tensor's own array, which nobody may write. Anything else is returned as it is."""
    return item._current()._value if isinstance(item, Tensor) else item


def node_of(item: Any) -> Node | None:
    """The node that made a tensor, or None for a constant."""
    return item._current()._node if isinstance(item, Tensor) else None


def is_tracked(item: Any) -> bool:
    """Whether plain numbers taken from this would lose a gradient."""
    return isinstance(item, Tensor) and item._is_tracked


def start_of(result: Tensor, upstream: Any = None) -> tuple[Node, Array]:
    """Where a backward walk from this tensor starts, and with which gradient."""
    return result._seed(upstream)
