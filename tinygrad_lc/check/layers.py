"""A hand-written layer: an object with `forward` and `backward`, that keeps its own gradients."""

import copy
import inspect
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tinygrad_lc.check.arguments import Arguments
from tinygrad_lc.check.handwritten import HandWritten
from tinygrad_lc.check.subject import (
    Pullback,
    Traced,
    Variable,
    Vector,
    float_outputs,
    is_float,
)
from tinygrad_lc.transforms.argnums import ArgNums
from tinygrad_lc.transforms.vectors import split
from tinygrad_lc.trees import Children, Path, children, dotted, walk

GRADIENT_NAMES = ("d{}", "d_{}", "grad_{}", "grad{}", "{}_grad", "g{}", "{}_gradient")
PARAMETER_NAME = re.compile(r"(?i)(w|b|weights?|bias(es)?|kernel|gamma|beta|alpha|slope)_?\d*")
MAX_DEPTH = 9


class Layer(HandWritten):
    """Each evaluation runs on a fresh copy of the layer, so caches and sums start the same."""

    def __init__(
        self,
        layer: Any,
        inputs: Sequence[Any],
        argnums: ArgNums | None,
        named: Mapping[str, str] | None,
    ) -> None:
        self.layer = layer
        self.takes_upstream = bool(inspect.signature(layer.backward).parameters)
        self.arguments = Arguments(layer.forward, inputs, argnums, on_tensors=False)
        super().__init__(self.arguments.variables, self.arguments.given)

        # One trial shows which arrays the layer only reads, and what backward leaves behind.
        trial = copy.deepcopy(layer)
        before = _contents(trial)
        result = self.arguments.call(trial.forward, self.arrays(self.start))
        between = _contents(trial)
        size = sum(out.size for out in self._differentiated(result))
        returned = self._backward(trial, result, np.ones(size))
        after = _contents(trial)
        held = [
            path
            for path, item in before.items()
            if _is_trainable(item) and between.get(path) is item
        ]
        # For each parameter, where its gradient is.
        self.parameters = (
            _paired(held, between, after) if named is None else _named(named, before, after)
        )

        known = {id(after.get(path)) for pair in self.parameters.items() for path in pair}
        others = [
            path
            for path in held
            if named is None and is_float(item := before[path]) and after.get(path) is item
            if id(item) not in known
        ]
        spare_shapes = {
            item.shape
            for path, item in after.items()
            if is_float(item) and item is not between.get(path) and item is not returned
            if id(item) not in known
        }
        self.unchecked = list(map(dotted, others))
        self.may_be_parameters = any(
            PARAMETER_NAME.fullmatch(str(path[-1])) or after[path].shape in spare_shapes
            for path in others
        )

        if argnums is None and self.arguments.variables:
            if returned is None and self.parameters:  # a whole network, say
                argnums = ()
            elif not isinstance(returned, tuple | list):  # a loss has none for its targets
                argnums = self.arguments.positions[0]
            elif len(returned) == len(inputs):
                argnums = [n for n in self.arguments.positions if returned[n] is not None]
            self.arguments = Arguments(layer.forward, inputs, argnums, on_tensors=False)
        own = [Variable(dotted(path), np.asarray(before[path])[()]) for path in self.parameters]
        super().__init__([*self.arguments.variables, *own], self.arguments.given)

    def outputs(self, arrays: list[Any]) -> list[Any]:
        return self._differentiated(self._forward(arrays)[1])

    def pullback(self, point: Vector) -> Pullback:
        def backward(upstream: Vector) -> Vector:
            layer, result = self._forward(self.arrays(point))
            returned = self._backward(layer, result, upstream)
            gradients = self.arguments.matching(returned) if self.arguments.variables else []
            after = _contents(layer)
            return self.flattened([*gradients, *map(after.get, self.parameters.values())])

        return backward

    def reference(self, function: Callable[..., Any]) -> Traced:
        """`function(*inputs, *parameters)`, with the parameters by name if it knows their names."""
        count = len(self.arguments.variables)
        names = [str(path[-1]) for path in self.parameters]
        by_name = len(set(names)) == len(names) and set(names) <= set(
            inspect.signature(function).parameters
        )

        def of_tensors(*tensors: Any) -> Any:
            def call(*inputs: Any) -> Any:
                if by_name:
                    return function(*inputs, **dict(zip(names, tensors[count:], strict=True)))
                return function(*inputs, *tensors[count:])

            return self._differentiated(self.arguments.call(call, tensors))

        return Traced(of_tensors, self.variables)

    def _forward(self, arrays: list[Any]) -> tuple[Any, Any]:
        # deepcopy takes what it finds in its memo as already copied, which swaps in our arrays.
        originals = _contents(self.layer)
        own = dict(zip(self.parameters, arrays[len(self.arguments.variables) :], strict=True))
        layer = copy.deepcopy(self.layer, {id(originals[p]): own[p] for p in own if own[p].ndim})
        contents = _contents(layer)
        for path, item in contents.items():
            if path in own and not own[path].ndim:  # equal numbers may be one object
                owner = contents[path[:-1]]
                put: Any = operator.setitem if isinstance(owner, dict | list) else setattr
                put(owner, path[-1], own[path])
            if isinstance(item, np.ndarray) and path in self.parameters.values():
                item[...] = 0  # backward may add to what an earlier call left
        return layer, self.arguments.call(layer.forward, arrays)

    def _differentiated(self, result: Any) -> list[Any]:
        """A backward that takes no upstream starts from the loss, whatever else forward returns."""
        outputs = float_outputs(result)
        losses = [out for out in outputs if out.size == 1]
        return outputs if self.takes_upstream or not losses else losses[-1:]

    def _backward(self, layer: Any, result: Any, upstream: Vector) -> Any:
        if not self.takes_upstream:
            return layer.backward()
        parts = [part[()] for part in split(upstream.copy(), float_outputs(result))]
        if len(parts) > 1 and len(inspect.signature(layer.backward).parameters) == 1:
            return layer.backward(tuple(parts))
        return layer.backward(*parts)


def _contents(layer: Any) -> dict[Path, Any]:
    """All that an object holds in attributes, dicts and lists, and so in the layers inside it."""
    return dict(walk(layer, _inside, max_depth=MAX_DEPTH, every_path=True))


def _inside(item: Any) -> Children:
    if inspect.isroutine(item) or inspect.ismodule(item) or inspect.isclass(item):
        return ()
    slots = [name for name in getattr(item, "__slots__", ()) if hasattr(item, name)]
    attributes = getattr(item, "__dict__", {}) | {name: getattr(item, name) for name in slots}
    return children(item if isinstance(item, dict | list | tuple) else attributes)


def _is_trainable(item: Any) -> bool:
    return is_float(item) or type(item) is float


def _paired(held: list[Path], before: dict[Path, Any], after: dict[Path, Any]) -> dict[Path, Path]:
    """Find each array's gradient by its name: `dw` for `w`, or `grads["w"]` for `params["w"]`."""
    lowered = {dotted(path).lower(): path for path in after}
    exact = {dotted(path): path for path in after}
    pairs: dict[Path, Path] = {}
    for path in held:
        for name in _gradient_names(path):
            found = exact.get(name) or lowered.get(name.lower(), path)
            # Two plain numbers that backward leaves alone are settings, such as t and dt.
            is_setting = type(before[path]) is float and after.get(found) is before.get(found)
            if found != path and not is_setting:
                pairs[path] = found
                break
    first = {id(before[path]): path for path in reversed(pairs)}  # a shared array counts once
    return {p: pairs[p] for p in pairs if first[id(before[p])] == p or not np.ndim(before[p])}


def _gradient_names(path: Path) -> Iterator[str]:
    for depth in reversed(range(len(path))):
        key = path[depth]
        spellings = [pattern.format(key) for pattern in GRADIENT_NAMES]
        if depth < len(path) - 1:
            spellings += (
                ["grads", "gradients"] if key in ("params", "parameters", "weights") else []
            )
        elif key in ("data", "value"):
            spellings.append("grad")
        for spelling in spellings:
            yield dotted((*path[:depth], spelling, *path[depth + 1 :]))
    yield dotted((*path[:-1], "grads", path[-1]))


def _named(
    named: Mapping[str, str], before: dict[Path, Any], after: dict[Path, Any]
) -> dict[Path, Path]:
    arrays = {dotted(path): path for path, item in before.items() if _is_trainable(item)}
    gradients = {dotted(path): path for path in after}
    for name, gradient in named.items():
        if name not in arrays:
            raise ValueError(f"The layer has no array of floats {name!r}, only {list(arrays)}.")
        if gradient not in gradients:
            raise ValueError(f"After backward, the layer has no {gradient!r}.")
    return {arrays[name]: gradients[gradient] for name, gradient in named.items()}
