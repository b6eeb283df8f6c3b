"""Changing a tensor. It gets a new array, and the graph keeps the old one."""

import weakref
from typing import Any

import numpy as np

from tinygrad_lc.arrays import drafts
from tinygrad_lc.arrays.conversion import method, shaped_like
from tinygrad_lc.arrays.standins import as_array
from tinygrad_lc.arrays.views import View
from tinygrad_lc.engine.graph import Node, is_recording
from tinygrad_lc.engine.tensor import (
    Tensor,
    become,
    hold,
    node_of,
    set_gradient,
    unwrap,
    value_of,
    wrap,
)


@method
def _update(self: Tensor, result: Any) -> Tensor:
    """Finish `self += x`, as NumPy would."""
    if not isinstance(result, Tensor):
        result = wrap(result)
    if isinstance(value_of(self), np.generic):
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
    _write(self, result)
    return self


@method
def _write(self: Tensor, result: Tensor) -> None:
    (old, node), (value, new_node) = unwrap(self), unwrap(result)
    if type(view := self.link) is View:
        if not old.flags.writeable:
            raise ValueError("This view is read-only, as in NumPy. Write to a .copy() of it.")
        if is_recording.get() and not view.recorded and not view.base.is_leaf:
            raise RuntimeError(
                "This view was made under no_grad, so writing to it would drop part of its "
                "base's gradient. Make the view outside no_grad, or write to a .copy()."
            )
        base = view.base
        drafts.write(self, ..., result, lambda: base.__setitem__(view.index_in(base.shape), result))
        return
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
    if isinstance(value, np.generic) or value.strides != old.strides:
        laid_out = np.empty_like(old)  # the layout decides which reshapes are views
        laid_out[...] = value
        value = laid_out
    if node and is_parameter:
        node.value, new_node = value, node
    elif not self.link:  # else it is a replaced parameter, whose .grad outlasts the write
        set_gradient(self, None)
    (hold if self.link else become)(self, value, new_node)


# ---- setters


def _set_grad(self: Tensor, gradient: Any) -> None:
    set_gradient(self, None if gradient is None else shaped_like(self, gradient, "The new .grad"))


# The node of each frozen leaf, by its id. Graphs from before still lead there once it is thawed.
_frozen: dict[int, Node] = {}


def _set_requires_grad(self: Tensor, wanted: bool) -> None:
    if bool(wanted) == self.requires_grad:
        return
    if not self.is_leaf:
        raise RuntimeError("Only a leaf can stop requiring a gradient. Use .detach().")
    value = value_of(self)
    if wanted:
        value = as_array(value, None if self.dtype.kind == "f" else np.float64)
    if type(self.link) is View:
        self.link = None
    if not wanted:
        key, node = id(self), node_of(self)
        node.tensor, _frozen[key] = weakref.ref(self, lambda _: _frozen.pop(key, None)), node
        return become(self, value, None)
    node = _frozen.pop(id(self), None) or Node(value)
    node.value = value
    return become(self, value, node)


Tensor.grad = Tensor.grad.setter(_set_grad)
Tensor.requires_grad = Tensor.requires_grad.setter(_set_requires_grad)
