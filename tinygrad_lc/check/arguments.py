"""Find the variables among a call's arguments, and repeat the call without touching them."""

from __future__ import annotations

import copy
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_lc.arrays.operands import SMALL_BYTES
from tinygrad_lc.check.subject import NoGradient, Variable, is_float, plain
from tinygrad_lc.engine.tensor import Tensor, wrap
from tinygrad_lc.nn import Module, Parameter
from tinygrad_lc.transforms.run import Input
from tinygrad_lc.trees import leaves, map_leaves

ArgNums = int | Sequence[int] | None
Builder = Callable[[Sequence[Any]], Any]  # from the variables' values to one argument


class Arguments:
    """The arguments of `f`. With `on_tensors` false, it gets arrays in place of any tensors."""

    def __init__(
        self, f: Callable[..., Any], args: Sequence[Any], argnums: ArgNums, on_tensors: bool
    ) -> None:
        self.variables: list[Variable] = []
        self.given = [plain(leaf) for leaf in leaves(args)]  # which also refuses endless nesting
        self._on_tensors = on_tensors
        self._modules: list[Module] = []
        self._parameters: dict[int, tuple[Tensor, int]] = {}  # by id, with the variable's number

        owner = getattr(f, "__self__", f)
        if isinstance(owner, Module):
            self._add_module(owner, "", chosen=argnums is None or not np.size(argnums))
        is_named, self._is_tuple = argnums is not None, np.ndim(argnums) > 0  # type: ignore[arg-type]
        chosen = _positions(argnums, len(args)) if is_named else range(len(args))
        if not self.variables and not any(is_float(x) or isinstance(x, Module) for x in self.given):
            self._numbers_count = True  # as in gradcheck(f, 2.0)
        else:
            self._numbers_count = is_named
        names = _names(f, len(args))
        self._builders: dict[int, Builder] = {}
        self._paths: list[tuple[Any, ...]] = []  # to each variable: a position, then keys
        for n in dict.fromkeys([*chosen, *range(len(args))]):
            arg = args[n]
            if is_named and n in chosen and _holds_only(arg, "iu"):
                arg = np.array(plain(arg), np.float64)[()]
            self._builders[n] = self._builder(arg, names[n], (n,), n in chosen)

    def call(self, f: Callable[..., Any], values: Sequence[Any]) -> Any:
        """`f` of the arguments, with these values for the variables."""
        args = [self._builders[n](values) for n in range(len(self._builders))]
        if not self._modules and not self._parameters:
            return f(*args)
        # The function may reach a parameter through a model or a closure, so each stays the same
        # object, and holds our value for the length of the call.
        tensors: list[Any] = [
            (t, type(t), t._value, t._node, t._grad) for t, _ in self._parameters.values()
        ]
        attributes = [(vars(module), dict(vars(module))) for module in self._modules]
        try:
            for module in self._modules:
                for name in module._buffers:
                    vars(module)[name] = _widened(vars(module)[name])
            for tensor, n in self._parameters.values():
                tensor._value, tensor._node = (
                    values[n]._value,
                    values[n]._node or _stand_in(values[n]),
                )
                tensor._grad = None
                if type(tensor) is Tensor:  # a module knows a plain tensor only while it is a leaf
                    tensor.__class__ = Parameter
            return map_leaves(_as_it_is_now, f(*args))
        finally:
            for tensor, *state in tensors:
                tensor.__class__, tensor._value, tensor._node, tensor._grad = state
            for current, before in attributes:
                current.clear()
                current.update(before)

    @property
    def positions(self) -> list[int]:
        """Those of the arguments that hold variables."""
        return list(dict.fromkeys(path[0] for path in self._paths))

    def matching(self, gradients: Any) -> list[Any]:
        """Each variable's part of a hand-written gradient, which is nested as its argument is.

        Several come in a tuple: one for each argument that is checked, or one for every argument.
        """
        positions = self.positions
        count = len(gradients) if isinstance(gradients, tuple | list) else None
        if len(positions) == 1 and not (count and self._is_wrapped(gradients)):
            gradients = {positions[0]: gradients}
        elif count == len(positions):
            gradients = dict(zip(positions, gradients, strict=True))
        elif not count or count <= max(positions):
            names = ", ".join(variable.name for variable in self.variables)
            raise NoGradient(
                f"Expected a tuple of gradients for {names}, but got {count or 1}. To check fewer "
                "arguments, choose them with argnums=."
            )
        found = []
        for variable, path in zip(self.variables, self._paths, strict=True):
            try:
                found.append(functools.reduce(operator.getitem, path, gradients))
            except (LookupError, TypeError):
                raise NoGradient(f"The gradient has no part for {variable.name}.") from None
        return found

    def _is_wrapped(self, items: Sequence[Any]) -> bool:
        """Whether a sequence holds the one argument's gradient, and is not that gradient itself."""
        _, *keys = self._paths[0]
        if not keys:
            return items[0] is None or np.ndim(items[0]) >= self.variables[0].value.ndim
        return not isinstance(keys[0], int) or (self._is_tuple and len(items) == 1)

    def _builder(self, arg: Any, name: str, path: tuple[Any, ...], chosen: bool) -> Builder:
        if isinstance(arg, Module):
            self._add_module(arg, f"{name}.", chosen)
            return lambda _: arg
        if chosen and self._numbers_count and not is_float(arg) and _holds_only(arg, "f"):
            arg = np.array(arg)[()]
        if chosen and is_float(arg):
            if self._on_tensors and isinstance(arg, Tensor) and arg.requires_grad and arg.is_leaf:
                self._add_parameter(arg, arg.name or name)
                return lambda _: arg
            self.variables.append(Variable(name, plain(arg)))
            self._paths.append(path)
            return operator.itemgetter(len(self.variables) - 1)
        if isinstance(arg, dict):
            named = {
                k: self._builder(v, f"{name}[{k!r}]", (*path, k), chosen) for k, v in arg.items()
            }
            return lambda values: _dict_like(arg, {k: build(values) for k, build in named.items()})
        if isinstance(arg, list | tuple):
            items = [
                self._builder(item, f"{name}[{n}]", (*path, n), chosen)
                for n, item in enumerate(arg)
            ]
            make = getattr(arg, "_make", type(arg))
            return lambda values: make([build(values) for build in items])
        if isinstance(arg, Tensor) and self._on_tensors:
            constant = _widened(plain(arg))
            return lambda _: wrap(constant)
        if isinstance(plain(arg), np.ndarray):
            return _Constant(plain(arg))
        return lambda _: arg

    def _add_module(self, module: Module, prefix: str, chosen: bool) -> None:
        self._modules += module.modules()
        for name, parameter in module.named_parameters():
            if chosen and parameter.requires_grad:
                if not self._on_tensors:
                    raise TypeError("A Module's gradient is the engine's: check it without grad=.")
                self._add_parameter(parameter, prefix + name)

    def _add_parameter(self, tensor: Tensor, name: str) -> None:
        if id(tensor) not in self._parameters:
            self._parameters[id(tensor)] = tensor, len(self.variables)
            self.variables.append(Variable(name, plain(tensor)))


class _Constant:
    """Copies of an array that is not checked. A large one is reused, unless `f` writes to it."""

    def __init__(self, array: np.ndarray) -> None:
        self.original, self.copy, self.uses = array, _widened(array), 0
        self.is_written = array.nbytes <= 64 * SMALL_BYTES

    def __call__(self, _: Any) -> np.ndarray:
        self.uses += 1
        if not self.is_written and self.uses in (2, 4):  # after the first value and gradient
            self.is_written = not np.array_equal(self.copy, self.original)
        return _widened(self.original) if self.is_written else self.copy


def _widened(array: Any) -> Any:
    """A copy, in float64 if it holds floats."""
    return array.astype(np.float64) if is_float(array) else copy.copy(array)


def _stand_in(tensor: Tensor) -> Input:
    """A node that nobody differentiates, so that `requires_grad` is the same in every call."""
    node = Input(tensor._value)
    node.is_open = False
    return node


def _as_it_is_now(item: Any) -> Any:
    return wrap(plain(item), item._node) if isinstance(item, Tensor) else item


def _dict_like(original: dict[Any, Any], items: dict[Any, Any]) -> dict[Any, Any]:
    result = copy.copy(original)
    result.update(items)
    return result


def _holds_only(arg: Any, kinds: str) -> bool:
    """Whether this is a number, an array or a rectangular list of numbers, of these dtype kinds."""
    if not isinstance(arg, list | float | int):
        return isinstance(arg, np.ndarray | np.generic | Tensor) and arg.dtype.kind in kinds
    if not all(isinstance(leaf, float | int) for leaf in leaves(arg)):
        return False
    try:
        return np.array(arg).dtype.kind in kinds
    except ValueError:  # ragged
        return False


def _positions(argnums: Any, count: int) -> list[int]:
    chosen = [operator.index(n) for n in np.atleast_1d(argnums)]
    if not all(-count <= n < count for n in chosen):
        raise TypeError(f"argnums={argnums}, but the call has {count} positional arguments.")
    if len({n % count for n in chosen}) < len(chosen):
        raise ValueError(f"argnums={argnums} names one argument twice.")
    return [n % count for n in chosen]


def _names(f: Callable[..., Any], count: int) -> list[str]:
    """What the function calls its positional arguments."""
    try:
        parameters = list(
            inspect.signature(f.forward if isinstance(f, Module) else f).parameters.values()
        )
    except (TypeError, ValueError):  # some of NumPy's functions have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
    return names + [f"{rest}[{n}]" for n in range(count - len(names))]
