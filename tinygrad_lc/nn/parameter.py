"""The tensors that a model learns."""

from collections.abc import Callable
from typing import Any, TypeGuard
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc import randomness
from tinygrad_lc.arrays.conversion import LostGradientError, is_tracked
from tinygrad_lc.arrays.views import View
from tinygrad_lc.engine.graph import ancestors
from tinygrad_lc.engine.tensor import Tensor, hold, node_of, set_gradient, unwrap
from tinygrad_lc.transforms.replacing import is_replaced
from tinygrad_lc.transforms.run import open_runs

# By id, the weights that are (in, out). `nn.init` gets a weight without its layer, and must know.
linear_weights: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


class Parameter(Tensor):
    """A tensor that stays part of its module even while it is frozen.

    An array of floats keeps its dtype. Anything else becomes float32.
    """

    __slots__ = ()
    __hash__ = object.__hash__  # no Python call: a compiled step looks each one up many times

    def __init__(
        self,
        data: Any,
        requires_grad: bool = True,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        if is_differentiated(data) and requires_grad:
            raise LostGradientError(
                "nn.Parameter(w) copies the values of w, which would drop its gradient. Inside "
                "tg.grad, write nn.functional_call(layer, {'weight': w}, x), or pass the model "
                "itself: tg.grad(loss)(model, x). For a copy, pass w.detach()."
            )
        if isinstance(data, Tensor):
            data = data.numpy()
        if dtype is None and getattr(getattr(data, "dtype", None), "kind", None) == "f":
            dtype = data.dtype
        super().__init__(data, requires_grad, float_dtype(dtype), name)

    def requires_grad_(self, requires_grad: bool = True) -> "Parameter":
        self.requires_grad = requires_grad
        return self


def is_parameter(item: Any) -> TypeGuard[Tensor]:
    if isinstance(item, Parameter) or is_replaced(item):
        return True
    is_own_tensor = isinstance(item, Tensor) and type(item.link) is not View
    return is_own_tensor and item.requires_grad and item.is_leaf


def is_differentiated(item: Any) -> bool:
    """Whether this comes from an argument of a transform, such as `tg.grad`, that is under way."""
    if not (runs := open_runs.get()) or not is_tracked(item):
        return False
    inputs = {node for run in runs for node in run.inputs}
    return not inputs.isdisjoint(ancestors([node_of(item)], runs[0].start))


def float_dtype(dtype: DTypeLike | None) -> np.dtype:
    if isinstance(dtype, str) and dtype.startswith(("cpu", "cuda", "mps")):
        raise TypeError("There are no devices: all runs on the CPU. Leave this call out.")
    chosen = np.dtype(np.float32 if dtype is None else dtype)
    if chosen.kind != "f":
        raise TypeError(f"Parameters hold floats, not {chosen}. Use np.float32 or np.float64.")
    return chosen


def uniform(shape: tuple[int, ...], fan_in: int, dtype: DTypeLike | None) -> Parameter:
    """PyTorch's usual start: the more inputs a unit sums, the smaller each weight."""
    bound = fan_in**-0.5
    values = randomness.initialisation.uniform(-bound, bound, shape)
    return Parameter(values, dtype=float_dtype(dtype))


def overwrite(parameter: Tensor, value: np.ndarray) -> None:
    """Give a parameter an array that nobody else holds, of any float dtype.

    It stays the same object, so optimisers follow it. Graphs recorded earlier keep the old array.
    """
    old, node = unwrap(parameter)
    hold(parameter, value, node)
    if node:
        node.value = value
    if old.dtype is not value.dtype and parameter.grad is not None:
        set_gradient(parameter, parameter.grad.astype(value.dtype, copy=False))


def carry_out(assignments: Callable[[], object]) -> None:
    """Make assignments that cannot fail and can be repeated. Ctrl-C takes effect after the last."""
    try:
        assignments()
    except BaseException:
        assignments()
        raise
