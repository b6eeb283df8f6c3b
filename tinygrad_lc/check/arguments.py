"""Find the variables among a call's arguments, and repeat the call without touching them."""

import copy
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tinygrad_lc._variables import parameters_of
from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.arrays.snapshots import SMALL_BYTES
from tinygrad_lc.check.subject import NoGradient, Variable, is_float
from tinygrad_lc.engine.tensor import Tensor, value_of, wrap
from tinygrad_lc.nn import Module
from tinygrad_lc.transforms.argnums import ArgNums, positions
from tinygrad_lc.transforms.replacing import call_with
from tinygrad_lc.transforms.run import Input
from tinygrad_lc.trees import Path, children, leaves, same_kind

Builder = Callable[[Sequence[Any]], Any]  # from the variables' values to one argument


class Arguments:
    """The arguments of a call. Unless it is `on_tensors`, it gets arrays in place of tensors."""

    widens = True  # the floats that are not checked, to float64

    def __init__(
        self,
        names: list[str],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        argnums: ArgNums | None,
        on_tensors: bool = False,
        owner: Any = None,  # the function, or the object whose method it is
    ) -> None:
        self.variables: list[Variable] = []
        self.given = list(map(value_of, leaves([args, kwargs])))  # which refuses endless nesting
        self._names, self._args, self._kwargs = names, args, kwargs
        self._on_tensors = on_tensors
        self._modules: list[Module] = []
        self._parameters: dict[Tensor, int] = {}  # each with its variable's number
        self._paths: list[Path] = []  # to each variable: a position, then keys

        if isinstance(owner, Module):
            self._add_module(owner, "", chosen=argnums is None or not np.size(argnums))
        has_arrays = any(is_float(x) or isinstance(x, Module) for x in leaves(args))
        self._has_arrays = has_arrays or bool(self.variables)
        self._choose(argnums)

    def _choose(self, argnums: ArgNums | None) -> None:
        args, is_named = self._args, argnums is not None
        self._is_tuple = np.ndim(argnums) > 0  # type: ignore[arg-type]
        self._numbers_count = is_named or not self._has_arrays  # as in gradcheck(f, 2.0)
        chosen = range(len(args)) if argnums is None else positions(argnums, len(args))
        self._builders: dict[int, Builder] = {}
        for n in dict.fromkeys([*chosen, *range(len(args))]):
            arg = args[n]
            if is_named and n in chosen and _holds_only(arg, "iu"):
                arg = np.array(value_of(arg), np.float64)[()]
            self._builders[n] = self._builder(arg, self._names[n], (n,), n in chosen)
        self._keywords = self._builder(self._kwargs, "", (), chosen=False)

    def answered_by(self, returned: Any) -> "Arguments":
        """These arguments, with only those chosen that a backward function has gradients for."""
        found = self.positions
        if not found:
            return self
        first = self._args[found[0]]
        is_mirrored = isinstance(first, list | tuple) and len(leaves(first)) == len(
            leaves(returned)
        )
        if is_mirrored or not isinstance(returned, tuple | list):  # a loss has none for its targets
            return self.only(found[0])
        if len(returned) != len(self._args):
            return self.only(found[: len(returned)])
        floats = [n for n, arg in enumerate(self._args) if n in found or type(arg) is float]
        return self.only([n for n in floats if returned[n] is not None] or found)

    def only(self, argnums: ArgNums) -> "Arguments":
        fewer = copy.copy(self)
        fewer.variables, fewer._paths = [], []
        fewer._choose(argnums)
        return fewer

    def native(self, arrays: Any) -> Any:
        """Arrays of the kind that the function takes."""
        return arrays

    def call(self, f: Callable[..., Any], values: Sequence[Any]) -> Any:
        """`f` of the arguments, with these values for the variables."""
        args = [self._builders[n](values) for n in range(len(self._builders))]
        if self._kwargs:
            f = functools.partial(f, **self._keywords(values))
        if not self._modules and not self._parameters:
            return f(*args)
        attributes = [(vars(module), dict(vars(module))) for module in self._modules]
        try:
            for module in self._modules:
                for name in module._buffers:
                    vars(module)[name] = self._copied(vars(module)[name])
            replacements = {tensor: _tracked(values[n]) for tensor, n in self._parameters.items()}
            return call_with(replacements, f, *args)
        finally:
            for current, before in attributes:
                current.clear()
                current.update(before)

    def call_on_tensors(self, f: Callable[..., Any], tensors: Sequence[Any]) -> Any:
        """The same, for a function that the engine differentiates."""
        return self.call(f, tensors)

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
        for path in self._paths:
            try:
                found.append(functools.reduce(operator.getitem, path, gradients))
            except (LookupError, TypeError):
                found.append(None)
        return found

    def _is_wrapped(self, items: Sequence[Any]) -> bool:
        """Whether a sequence holds the one argument's gradient, and is not that gradient itself."""
        _, *keys = self._paths[0]
        if not keys:
            return items[0] is None or np.ndim(items[0]) >= self.variables[0].value.ndim
        return not isinstance(keys[0], int) or (self._is_tuple and len(items) == 1)

    def _builder(self, arg: Any, name: str, path: Path, chosen: bool) -> Builder:
        if isinstance(arg, Module):
            self._add_module(arg, f"{name}.", chosen)
            return lambda _: arg
        if chosen and self._numbers_count and not is_float(arg) and _holds_only(arg, "f"):
            arg = np.array(arg)[()]
        if chosen and is_float(arg):
            if self._on_tensors and isinstance(arg, Tensor) and arg.requires_grad and arg.is_leaf:
                self._add_parameter(arg, arg.name or name)
                return lambda _: arg
            self.variables.append(Variable(name, value_of(arg)))
            self._paths.append(path)
            return operator.itemgetter(len(self.variables) - 1)
        if isinstance(arg, dict | list | tuple) and not is_sparse(arg):  # a DOK matrix is a dict
            parts = {
                key: self._builder(part, f"{name}[{key!r}]", (*path, key), chosen)
                for key, part in children(arg)
            }
            return lambda values: _like(arg, {key: build(values) for key, build in parts.items()})
        if isinstance(arg, Tensor) and self._on_tensors:
            wide = _widened(value_of(arg))
            return lambda _: wrap(wide if self.widens else value_of(arg))
        if isinstance(value_of(arg), np.ndarray):
            constant = _Constant(value_of(arg))
            return lambda _: constant() if self.widens else constant.original.copy()
        return lambda _: arg

    def _copied(self, array: Any) -> Any:
        return _widened(array) if self.widens else copy.copy(array)

    def _add_module(self, module: Module, prefix: str, chosen: bool) -> None:
        self._modules += module.modules()
        for name, parameter in module.named_parameters():
            if chosen and parameter.requires_grad:
                if not self._on_tensors:
                    raise TypeError("A Module's gradient is the engine's: check it without grad=.")
                self._add_parameter(parameter, prefix + name)

    def _add_parameter(self, tensor: Tensor, name: str) -> None:
        if tensor not in self._parameters:
            self._parameters[tensor] = len(self.variables)
            self.variables.append(Variable(name, value_of(tensor)))


class _Constant:
    """Copies of an array that is not checked. A large one is reused, unless `f` writes to it."""

    def __init__(self, array: np.ndarray) -> None:
        self.original, self.copy, self.uses = array, _widened(array), 0
        self.is_written = array.nbytes <= 64 * SMALL_BYTES

    def __call__(self) -> np.ndarray:
        self.uses += 1
        if not self.is_written and self.uses in (2, 4):  # after the first value and gradient
            self.is_written = not np.array_equal(self.copy, self.original)
        return _widened(self.original) if self.is_written else self.copy


def _widened(array: Any) -> Any:
    """A copy, in float64 if it holds floats."""
    return array.astype(np.float64) if is_float(array) else copy.copy(array)


def _tracked(tensor: Tensor) -> Tensor:
    """With a node even if nobody differentiates it, so that `requires_grad` never varies."""
    if tensor.requires_grad:
        return tensor
    node = Input(value_of(tensor), is_open=False)
    return wrap(node.value, node)


def _like(original: Any, items: dict[Any, Any]) -> Any:
    if not isinstance(original, dict):
        return same_kind(original, items.values())
    result = copy.copy(original)  # of the same class, with the same default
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


def argument_names(f: Callable[..., Any], count: int) -> list[str]:
    """What the function calls its positional arguments."""
    parameters = parameters_of(f.forward if isinstance(f, Module) else f)
    names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
    return names[:count] + [f"{rest}[{n}]" for n in range(count - len(names))]
