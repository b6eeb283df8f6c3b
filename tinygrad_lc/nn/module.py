"""`Module`: an object that computes something, and finds the parameters that it holds."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc._checks import check_keys, saved_array
from tinygrad_lc.arrays.conversion import LostGradientError, real_array
from tinygrad_lc.engine.graph import Node
from tinygrad_lc.engine.tensor import Tensor, become, set_gradient, value_of
from tinygrad_lc.nn.contents import (
    Holder,
    contents,
    forget,
    parameters_in,
    remember,
    saved_contents,
    stand_ins,
)
from tinygrad_lc.nn.modes import Mode
from tinygrad_lc.nn.parameter import (
    carry_out,
    float_dtype,
    is_differentiated,
    is_parameter,
    overwrite,
)
from tinygrad_lc.nn.pytorch import in_our_layout
from tinygrad_lc.nn.rosters import enrol
from tinygrad_lc.scopes import stage
from tinygrad_lc.transforms.replacing import is_replaced
from tinygrad_lc.trees import dotted

_switching: set[tuple[int, int]] = set()  # the threads and modules whose train() is under way
borrowers: dict[int, int] = {}  # for each module whose buffers are replaced, the thread that did it


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Holder):
    """Subclass it, put layers and parameters in attributes, lists or dicts, write `forward`."""

    training = Mode()
    _opens_as_dict = True  # how the transforms know a module
    _buffers: Mapping[str, bool] = {}  # each name, and whether it is saved
    _shown: tuple[str, ...] = ()  # the settings that the summary prints
    _transposed: tuple[str, ...] = ()  # the parameters that PyTorch keeps the other way round

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        if isinstance(mode := vars(cls).get("training"), bool):
            cls.training = Mode(mode)

    def __init__(self) -> None:
        """Nothing needs setting up, so a subclass may leave out `super().__init__()`."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a method forward(self, x).")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if borrowers and borrowers.get(id(self)) not in (None, threading.get_ident()):
            raise RuntimeError(
                "Another thread's functional_call has replaced this module's buffers. Give each "
                "thread a copy.deepcopy of the model."
            )
        with stage(type(self).__name__):
            return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._buffers and value is not None:
            value = np.array(real_array(value))
        elif isinstance(old := vars(self).get(name), Module | Tensor) and old is not value:
            self._before_replacing(name, old, value)
        super().__setattr__(name, value)
        if isinstance(value, Module | Tensor | dict | list | tuple):
            for path, parameter, is_nested in parameters_in(name, value):
                # "weight" grows to "hidden.weight" as a layer is put in place, for messages.
                if parameter.name is None or dotted(path).endswith(f".{parameter.name}"):
                    parameter.name = dotted(path)
                if not is_nested:
                    remember(self, path, parameter)

    def _before_replacing(self, name: str, old: Module | Tensor, value: Any) -> None:
        if is_parameter(old):
            # A computed tensor may stand in, as when `tg.grad` differentiates through a module.
            if not (value is None or is_parameter(value) or getattr(value, "requires_grad", False)):
                raise TypeError(
                    f"{type(self).__name__}.{name} is a parameter, and this value would not be "
                    f"trained. Assign tg.nn.Parameter(value), or write `layer.{name}[...] = value` "
                    "under `with tg.no_grad():`."
                )
            remember(self, (name,), old)
        if value is None:
            forget(self, name)
        if isinstance(old, Module) or (is_parameter(old) and is_parameter(value)):
            Module.named_parameters(
                self
            )  # which enrols them, so an optimiser can tell of the change

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        forget(self, name)

    # ---- what a module holds

    def _contents(self, enter_modules: bool = True) -> Iterable[tuple[str, Any]]:
        """The one search behind the methods below. The compiler puts in its own."""
        return contents(self, enter_modules)

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module, named "", and all those inside it."""
        return iter([(name, item) for name, item in self._contents() if isinstance(item, Module)])

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that this one holds directly."""
        found = self._contents(enter_modules=False)
        return iter([(name, x) for name, x in found if isinstance(x, Module) and x is not self])

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Every parameter once, under the first dotted name that leads to it."""
        found = [(name, item) for name, item in self._contents() if isinstance(item, Tensor)]
        enrol(self, [parameter for _, parameter in found])
        return iter(found)

    def named_buffers(self) -> Iterator[tuple[str, np.ndarray]]:
        return ((key, getattr(*place)) for key, place in self._buffer_places().items())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def parameters(self) -> Iterator[Tensor]:
        return (parameter for _, parameter in self.named_parameters())

    def buffers(self) -> Iterator[np.ndarray]:
        return (buffer for _, buffer in self.named_buffers())

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Keep an array that is saved with the model but not trained."""
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    def _buffer_places(self, only_saved: bool = False) -> dict[str, tuple[Module, str]]:
        return {
            _joined(path, name): (module, name)
            for path, module in (saved_contents(self) if only_saved else self._contents())
            if isinstance(module, Module)
            for name, is_saved in module._buffers.items()
            if getattr(module, name, None) is not None and (is_saved or not only_saved)
        }

    # ---- changing all of it

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on, as they are at first."""
        if not isinstance(mode, bool):
            raise TypeError("train() only switches dropout and batch statistics. To learn, tg.fit.")
        visit = threading.get_ident(), id(self)
        if visit not in _switching:  # a child may hold a link back to its owner
            try:
                _switching.add(visit)
                self.training = mode
                for child in self.children():
                    child.train(mode)  # which a subclass may override, to keep a part frozen
            finally:
                _switching.discard(visit)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            clear_gradient(parameter, set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
            if not requires_grad:
                parameter.grad = None  # or an optimiser would go on applying it
        return self

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every module: in order, and each after those inside it."""
        seen = {id(self)}

        def inner_first(module: Module) -> Iterator[Module]:
            for child in module.children():
                if id(child) not in seen:
                    seen.add(id(child))
                    yield from inner_first(child)
            yield module

        for module in list(inner_first(self)):
            fn(module)
        return self

    def to(self, dtype: DTypeLike) -> Self:
        """Convert the parameters and the floating-point buffers."""
        dtype = float_dtype(dtype)
        for parameter in self.parameters():
            overwrite(parameter, parameter.numpy().astype(dtype))
        for owner, name in self._buffer_places().values():
            if getattr(owner, name).dtype.kind == "f":
                setattr(owner, name, getattr(owner, name).astype(dtype))
        return self

    # ---- saving

    def _weights(self) -> dict[str, Any]:
        """The parameters, and what has taken the place of one, such as a pruned weight."""
        found: list[tuple[str, Any]] = list(self.named_parameters())
        own = {id(item) for _, item in contents(self)}
        found += [
            (k, x) for k, x in saved_contents(self) if isinstance(x, Tensor) and id(x) not in own
        ]
        kept = {id(parameter) for _, parameter in found}
        for path, module in self.named_modules():
            for place, item, parameter in stand_ins(module):
                base = getattr(item.link, "base", item) if isinstance(item, Tensor) else item
                if kept.isdisjoint((id(parameter), id(base))):  # else it is saved under that name
                    found.append((_joined(path, dotted(place)), item))
                    kept.add(id(item))
        weights = dict(found)
        if len(weights) < len(found):
            name = next(name for name, item in found if weights[name] is not item)
            raise ValueError(f"Two parameters are named {name!r}. Change a key that leads to one.")
        return weights

    def state_dict(self) -> dict[str, np.ndarray]:
        """Copies of the parameters and buffers, by name."""
        weights = self._weights()
        if any(is_replaced(item) and is_differentiated(item) for item in weights.values()):
            raise LostGradientError(
                "state_dict() copies values, which would drop their gradient inside tg.grad. Use "
                "dict(model.named_parameters()). For a copy, call it under tg.no_grad()."
            )
        state = {name: np.array(value_of(item), order="C") for name, item in weights.items()}
        places = self._buffer_places(only_saved=True)
        return state | {key: getattr(*place).copy() for key, place in places.items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy in all of a saved state, or raise and change nothing.

        The model keeps its dtypes, unless `assign` asks for those of the saved floats. Without
        `strict`, names that are on one side only are skipped and returned.
        """
        weights, places = self._weights(), self._buffer_places(only_saved=True)
        current = weights | {key: getattr(*place) for key, place in places.items()}
        if strict or not isinstance(state_dict, Mapping):
            check_keys(state_dict, current, type(self).__name__)
        transposed = [
            _joined(path, name) for path, part in self.named_modules() for name in part._transposed
        ]
        state_dict = in_our_layout(
            state_dict, {key: weights[key].shape for key in transposed if key in weights}
        )
        writes: list[Callable[[], None]] = []
        for key, old in current.items():
            if key in state_dict:
                if is_differentiated(state_dict[key]):
                    raise LostGradientError(
                        f"load_state_dict copies values, which would drop the gradient of {key!r}. "
                        "Inside tg.grad, write nn.functional_call(model, state, x), or pass the "
                        "model itself: tg.grad(loss)(model, x)."
                    )
                if is_replaced(old):
                    raise RuntimeError(
                        f"{key!r} cannot be loaded inside a transform or a functional_call of its "
                        "module. Load it outside, or write nn.functional_call(model, state, x)."
                    )
                array = saved_array(repr(key), state_dict[key], old.shape, None)
                if not (assign and array.dtype.kind == "f"):
                    array = saved_array(repr(key), array, old.shape, old.dtype)
                if key in weights:
                    writes.append(partial(_load, old, array))
                else:
                    writes.append(partial(setattr, *places[key], array))
        carry_out(lambda: [write() for write in writes])
        return IncompatibleKeys(
            [key for key in current if key not in state_dict],
            [key for key in state_dict if key not in current],
        )

    # ---- printing

    def extra_repr(self) -> str:
        """What stands in the brackets after the class's name."""
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)

    @property
    def _title(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"

    def __repr__(self) -> str:
        """A line for each module, with the parameters that it is the first to hold."""
        lines: list[list[Any]] = []
        open_lines: list[tuple[str, list[Any]]] = []  # the modules around the current item
        total = frozen = 0
        for name, item in contents(self):
            while len(open_lines) > 1 and not name.startswith(open_lines[-1][0] + "."):
                open_lines.pop()
            if isinstance(item, Module):
                label = f"{name}: " if name else ""
                lines.append(["  " * len(open_lines) + label + item._title, 0])
                open_lines.append((name, lines[-1]))
            else:
                open_lines[-1][1][1] += item.size
                total += item.size
                frozen += 0 if item.requires_grad else item.size
        if len(lines) == 1 and not total:
            return self._title
        width = max(len(text) for text, _ in lines) + 2
        digits = len(f"{total:,}")
        rows = [f"{text:{width}}{count:{digits},}" if count else text for text, count in lines]
        footer = f"{total:,} parameters" + (f", of which {frozen:,} frozen" if frozen else "")
        return "\n".join([*rows, footer])


def clear_gradient(parameter: Tensor, set_to_none: bool) -> None:
    keep = not set_to_none and parameter.grad is not None
    set_gradient(parameter, np.zeros(parameter.shape, parameter.dtype) if keep else None)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _load(weight: Tensor | np.ndarray, array: np.ndarray) -> None:
    if isinstance(weight, np.ndarray):
        weight[...] = array
    elif not weight.link and (weight.is_leaf or is_parameter(weight)):
        overwrite(weight, array)
    else:  # it was computed, and is now a parameter again
        weight.link = None
        become(weight, array, Node(array))
