"""A tensor: an array that is never written, and the node that made it."""

import threading
import weakref
from operator import attrgetter
from typing import Any

import numpy as np

from tinygrad_lc.engine import hooks
from tinygrad_lc.engine.graph import Array, Node, ancestors, free
from tinygrad_lc.engine.walk import walk

_grad_lock = threading.Lock()  # threads that share a parameter must not lose each other's sums


class Tensor(hooks.ArrayLike):
    """An array that remembers how it was computed. Make one with `tg.tensor`."""

    __slots__ = ("__weakref__", "_grad", "_name", "_node", "_value", "link")

    def __init__(
        self, data: Any, requires_grad: bool = False, dtype: Any = None, name: str | None = None
    ) -> None:
        value = hooks.checked_data(data, dtype)
        if requires_grad and value.dtype.kind != "f":
            value = value.astype(np.float64)
        self._name, self._grad = name, None
        self.link: Any = None  # for a view: keeps it in step with its base
        become(self, value, Node(value) if requires_grad else None)

    def backward(self, upstream: Any = None, retain_graph: bool = False, **unknown: Any) -> None:
        """Add this tensor's gradient to `.grad` of the tensors that it was computed from."""
        upstream = hooks.checked_upstream(upstream, self, **unknown)
        order = ancestors([self._node])
        held = {}  # the tensors that are still in use, and so can be asked for their .grad
        for node in order:
            if node.tensor and (tensor := node.tensor()) is not None and tensor._node is node:
                held[node] = tensor
        gradients = hooks.supervise(walk, order, {self._node: upstream}, held)
        with _grad_lock:  # nothing is changed before this point, so an error leaves no trace
            for node, tensor in held.items():
                total = np.copy(gradients[node], order="C")  # rules may share their arrays
                if tensor._grad is not None:
                    total += tensor._grad
                tensor._grad = total
        if not retain_graph:
            free(order)

    @property
    def name(self) -> str | None:
        return self._name

    @name.setter
    def name(self, name: str | None) -> None:
        self._name = name
        if self._node:
            self._node.name = name

    grad: Any = property(attrgetter("_grad"))  # an ndarray, or None before any backward()
    requires_grad: Any = property(lambda self: node_of(self) is not None)
    shape: Any = property(attrgetter("_value.shape"))
    dtype: Any = property(attrgetter("_value.dtype"))
    ndim: Any = property(attrgetter("_value.ndim"))
    size: Any = property(attrgetter("_value.size"))


def wrap(value: Array, node: Node | None = None) -> Tensor:
    """A tensor around an array that nobody will write, without a copy."""
    tensor = object.__new__(Tensor)
    tensor._value, tensor._node = value, node
    tensor.link = tensor._grad = tensor._name = None
    return tensor


def hold(tensor: Tensor, value: Array, node: Node | None) -> None:
    """The only way that a tensor changes. What was recorded earlier keeps the old array."""
    tensor._value, tensor._node = value, node


def become(tensor: Tensor, value: Array, node: Node | None) -> None:
    """`hold`, and take the node for the tensor's own, so that backward() fills its `.grad`."""
    hold(tensor, value, node)
    if node:
        node.name, node.tensor = tensor._name, weakref.ref(tensor)


def unwrap(item: Any) -> tuple[Array, Node | None]:
    """A tensor's array and node. Anything else is its own value, and a constant."""
    if not isinstance(item, Tensor):
        return item, None
    if item.link:
        item.link.catch_up(item)
    return item._value, item._node


def peek(tensor: Tensor) -> tuple[Array, Node | None]:
    """`unwrap` for onlookers: a view that is behind its base stays so, and no op runs."""
    return tensor._value, tensor._node


def value_of(item: Any) -> Array:
    return unwrap(item)[0]


def node_of(item: Any) -> Any:
    return unwrap(item)[1]


def set_gradient(tensor: Tensor, gradient: Array) -> None:
    tensor._grad = gradient
