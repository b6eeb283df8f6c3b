"""`Module`: an object that computes something, and finds the parameters that it holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc._checks import check_keys, saved_array
from tinygrad_lc.arrays.conversion import real_array
from tinygrad_lc.engine.tensor import Tensor, set_gradient
from tinygrad_lc.nn.parameter import float_dtype, is_parameter, overwrite
from tinygrad_lc.scopes import stage
from tinygrad_lc.trees import Children, children, dotted, walk

_switching: set[int] = set()  # the modules whose train() is under way


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """Subclass it, put layers and parameters in attributes, lists or dicts, write `forward`."""

    training = True
    _buffers: Mapping[str, bool] = MappingProxyType({})  # each name, and whether it is saved
    _shown: tuple[str, ...] = ()  # the settings that the summary prints

    def __init__(self) -> None:
        """Nothing needs setting up, so a subclass may leave out `super().__init__()`."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a method forward(self, x).")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with stage(type(self).__name__):
            return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._buffers and value is not None:
            value = np.array(real_array(value))
        elif is_parameter(vars(self).get(name)) and not _may_replace_parameter(value):
            raise TypeError(
                f"{type(self).__name__}.{name} is a parameter, and this value would not be "
                f"trained. Assign tg.nn.Parameter(value), or write `layer.{name}[...] = value` "
                "under `with tg.no_grad():`."
            )
        super().__setattr__(name, value)
        if isinstance(value, Module | Tensor):
            _name_parameters(name, value)

    # ---- what a module holds

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module, named "", and all those inside it."""
        return iter([(name, item) for name, item in _contents(self) if isinstance(item, Module)])

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that this one holds directly."""
        found = _contents(self, enter_modules=False)
        return iter([(name, x) for name, x in found if isinstance(x, Module) and x is not self])

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Every parameter once, under the first dotted name that leads to it."""
        return iter([(name, item) for name, item in _contents(self) if is_parameter(item)])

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
            f"{path}.{name}" if path else name: (module, name)
            for path, module in self.named_modules()
            for name, is_saved in module._buffers.items()
            if getattr(module, name, None) is not None and (is_saved or not only_saved)
        }

    # ---- changing all of it

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on, as they are at first."""
        if not isinstance(mode, bool):
            raise TypeError("train() only switches dropout and batch statistics. To learn, tg.fit.")
        if id(self) not in _switching:  # a child may hold a link back to its owner
            _switching.add(id(self))
            try:
                self.training = mode
                for child in self.children():
                    child.train(mode)  # which a subclass may override, to keep a part frozen
            finally:
                _switching.discard(id(self))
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
        """Call `fn` on every module, inner ones first."""
        for module in reversed(list(self.modules())):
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

    def state_dict(self) -> dict[str, np.ndarray]:
        """Copies of the parameters and buffers, by name."""
        state = {name: parameter.numpy().copy() for name, parameter in self.named_parameters()}
        places = self._buffer_places(only_saved=True)
        return state | {key: getattr(*place).copy() for key, place in places.items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy in all of a saved state, or raise and change nothing.

        The model keeps its dtypes, unless `assign` asks for those of the saved floats. Without
        `strict`, names that are on one side only are skipped and returned.
        """
        parameters, places = dict(self.named_parameters()), self._buffer_places(only_saved=True)
        current = parameters | {key: getattr(*place) for key, place in places.items()}
        if strict or not isinstance(state_dict, Mapping):
            check_keys(state_dict, current, type(self).__name__)
        arrays = {}
        for key, old in current.items():
            if key in state_dict:
                array = saved_array(repr(key), state_dict[key], old.shape, None)
                if not (assign and array.dtype.kind == "f"):
                    array = saved_array(repr(key), array, old.shape, old.dtype)
                arrays[key] = array

        for key, array in arrays.items():
            if key in parameters:
                overwrite(parameters[key], array)
            else:
                setattr(*places[key], array)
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
        for name, item in _contents(self):
            while len(open_lines) > 1 and not name.startswith(open_lines[-1][0] + "."):
                open_lines.pop()
            if isinstance(item, Module):
                label = f"{name}: " if name else ""
                lines.append(["  " * len(open_lines) + label + item._title, 0])
                open_lines.append((name, lines[-1]))
            elif is_parameter(item):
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


@contextmanager
def in_mode(model: Module, training: bool) -> Iterator[None]:
    """Switch a model for the length of a block. Then each part has its own mode again."""
    before = [(module, module.training) for module in model.modules()]
    model.train(training)
    try:
        yield
    finally:
        for module, was_training in before:
            module.training = was_training


def clear_gradient(parameter: Tensor, set_to_none: bool) -> None:
    keep = not set_to_none and parameter.grad is not None
    set_gradient(parameter, np.zeros(parameter.shape, parameter.dtype) if keep else None)


def _contents(root: Any, enter_modules: bool = True) -> Iterator[tuple[str, Module | Tensor]]:
    """Each module and tensor in `root` once, in the order of assignment, with its dotted name."""

    def inside(item: Any) -> Children:
        if isinstance(item, Tensor):
            return ()
        if isinstance(item, Module) and (enter_modules or item is root):
            item = vars(item)
        return [pair for pair in children(item) if isinstance(pair[1], _SEARCHED)]

    for path, item in walk(root, inside):
        if isinstance(item, _FOUND):
            yield dotted(path), item
        elif isinstance(item, set | frozenset) and any(isinstance(x, _FOUND) for x in item):
            raise TypeError(
                f"{dotted(path)!r} is a set, whose order changes between runs. Use a list."
            )


_FOUND = (Module, Tensor)
_SEARCHED = (*_FOUND, dict, list, tuple, set, frozenset)


def _may_replace_parameter(value: Any) -> bool:
    """A computed tensor may stand in, as when `tg.grad` differentiates through a module."""
    return value is None or is_parameter(value) or getattr(value, "requires_grad", False)


def _name_parameters(name: str, value: Module | Tensor) -> None:
    """Lengthen "weight" to "hidden.weight" as a layer is put in place, for messages."""
    for path, item in _contents({name: value}):
        if is_parameter(item) and (item.name is None or path.endswith(f".{item.name}")):
            item.name = path
