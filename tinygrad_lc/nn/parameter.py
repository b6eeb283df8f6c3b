"""The tensors that a model learns."""

from collections.abc import Callable, Mapping
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc import randomness
from tinygrad_lc.arrays.conversion import LostGradientError, is_tracked
from tinygrad_lc.engine.graph import Array, Node, ancestors
from tinygrad_lc.engine.tensor import Tensor, hold, node_of, set_gradient, unwrap, wrap
from tinygrad_lc.transforms.run import open_runs
from tinygrad_lc.trees import map_leaves

_replaced: set[int] = set()  # the parameters that hold another tensor's value, in `call_with`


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
                "tg.grad, assign w itself, as in `layer.weight = w`. For a copy, pass w.detach()."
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
    return isinstance(item, Parameter) or (
        isinstance(item, Tensor)
        and (id(item) in _replaced or (item.requires_grad and item.is_leaf))
    )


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


def call_with(replacements: Mapping[Tensor, Any], f: Callable[..., Any], *args: Any) -> Any:
    """`f(*args)`, while each parameter stands for its replacement, which gets its gradient.

    `f` may reach a parameter through a model, a closure or two tied layers. So each stays the same
    object, and only holds the other's value and node until the call is over.
    """
    new = [(p, *unwrap(other), None) for p, other in replacements.items()]
    old = [(p, *unwrap(p), p.grad) for p in replacements]
    ours = set(map(id, replacements)) - _replaced  # the rest are an outer call's
    try:
        _replaced.update(ours)
        for state in new:
            _hold(*state)
        return map_leaves(_as_it_is_now, f(*args))
    finally:
        for state in old:
            _hold(*state)
        _replaced.difference_update(ours)


def _hold(parameter: Tensor, value: Array, node: Node | None, gradient: Any) -> None:
    hold(parameter, value, node)
    set_gradient(parameter, gradient)


def _as_it_is_now(item: Any) -> Any:
    """A result may be a parameter, or a view of one, which is about to change back."""
    return wrap(*unwrap(item)) if isinstance(item, Tensor) else item
