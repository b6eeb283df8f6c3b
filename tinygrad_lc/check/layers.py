"""A hand-written layer: an object with `forward` and `backward`, that keeps its own gradients."""

import copy
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tinygrad_lc.check.arguments import Arguments
from tinygrad_lc.check.handwritten import PARAMETER_NAME, HandWritten, like_result
from tinygrad_lc.check.subject import (
    Traced,
    Variable,
    Vector,
    describe,
    float_outputs,
    is_float,
)
from tinygrad_lc.transforms.vectors import joined
from tinygrad_lc.trees import Children, Path, children, dotted, walk

GRADIENT_NAMES = ("d{}", "d_{}", "grad_{}", "grad{}", "{}_grad", "g{}", "{}_gradient")
MAX_DEPTH = 9


class Layer(HandWritten):
    """Each evaluation runs on a fresh copy of the layer, so caches and sums start the same."""

    def __init__(
        self, layer: Any, arguments: Arguments, is_chosen: bool, named: Mapping[str, str] | None
    ) -> None:
        super().__init__(arguments)
        self.takes_upstream = bool(inspect.signature(layer.backward).parameters)
        self.shared = _uncopyable(layer)
        self.layer = self._built(layer)
        held = self._held(self.layer)

        # One trial shows what backward leaves behind.
        trial = self._copy(self.layer)
        before = _contents(trial)
        result = self._run(trial)
        between = _contents(trial)
        returned = self._backward(trial, result, None)
        after = _contents(trial)
        # For each parameter, where its gradient is.
        self.parameters = (
            _paired(held, between, after) if named is None else _named(named, before, after)
        )

        known = {id(after.get(path)) for pair in self.parameters.items() for path in pair}
        others = [
            path
            for path in held
            if named is None and is_float(before[path]) and after.get(path) is between[path]
            if id(between[path]) not in known
        ]
        spare_shapes = {
            item.shape
            for path, item in after.items()
            if is_float(item) and item is not between.get(path) and item is not returned
            if id(item) not in known
        }
        if any(
            PARAMETER_NAME.fullmatch(str(path[-1])) or after[path].shape in spare_shapes
            for path in others
        ):
            self.advice = (
                f"Say where each is, as in parameters={{{dotted(others[0])!r}: 'its_gradient'}}. "
                "Arrays left out of that dict count as constants."
            )
        self.unchecked = list(map(dotted, others))

        is_network = returned is None and bool(self.parameters)
        if not is_chosen:
            arguments = arguments.only(()) if is_network else arguments.answered_by(returned)
        own = [Variable(dotted(path), np.asarray(before[path])[()]) for path in self.parameters]
        super().__init__(arguments, [*arguments.variables, *own])

    def result(self, arrays: list[Any]) -> Any:
        return self._differentiated(self._forward(arrays)[1])

    def gradients(self, arrays: list[Any], upstream: Vector) -> list[Any]:
        layer, result = self._forward(arrays)
        returned = self._backward(layer, result, upstream)
        gradients = self.arguments.matching(returned) if self.arguments.variables else []
        return [*gradients, *map(_contents(layer).get, self.parameters.values())]

    def reference(self, function: Callable[..., Any]) -> Traced:
        """`function(*inputs, *parameters)`, with the parameters by name if it knows their names."""
        count = len(self.arguments.variables)
        names = [str(path[-1]) for path in self.parameters]
        by_name = len(set(names)) == len(names) and set(names) <= set(
            inspect.signature(function).parameters
        )

        def of_tensors(*tensors: Any) -> Any:
            def call(*inputs: Any, **kwargs: Any) -> Any:
                if by_name:
                    kwargs |= zip(names, tensors[count:], strict=True)
                return function(*inputs, *(() if by_name else tensors[count:]), **kwargs)

            return self._differentiated(self.arguments.call(call, tensors))

        return Traced(of_tensors, self.variables)

    def _copy(self, layer: Any, swaps: Mapping[int, Any] | None = None) -> Any:
        # deepcopy takes what it finds in its memo as already copied, which swaps in our arrays.
        return copy.deepcopy(layer, {**self.shared, **(swaps or {})})

    def _run(self, layer: Any) -> Any:
        return self.arguments.call(layer.forward, self.arrays(self.start))

    def _built(self, layer: Any) -> Any:
        """The layer as it is, or after one forward if that is where it makes its weights."""
        stages = [layer]
        for _ in range(2):
            stages.append(self._copy(stages[-1]))
            self._run(stages[-1])
            self.shared |= _uncopyable(stages[-1])
        before, once, twice = (set(self._held(stage)) for stage in stages)
        made, is_history = once - before, twice != once  # a list of caches grows in every call
        has_weights = any(PARAMETER_NAME.fullmatch(str(path[-1])) for path in made)
        return stages[1] if has_weights or (made and not is_history) else layer

    def _held(self, layer: Any) -> list[Path]:
        """The floats that forward leaves as they are, unlike its caches and running sums."""
        trial = self._copy(layer)
        before, value = _contents(trial), joined(float_outputs(self._run(trial)))
        after = _contents(trial)

        def is_read(path: Path) -> bool:
            original = _contents(layer)[path]
            changed = self._copy(layer, {id(original): original * 0.9 + 0.01})
            return not np.array_equal(joined(float_outputs(self._run(changed))), value)

        # An equal array in its place is a cache of the same input, or a weight that was cast.
        return [
            path
            for path, item in before.items()
            if _is_trainable(item) and _is_trainable(now := after.get(path))
            if now is item or (np.ndim(item) and _is_cast(now, item) and is_read(path))
        ]

    def _forward(self, arrays: list[Any]) -> tuple[Any, Any]:
        originals = _contents(self.layer)
        own = dict(zip(self.parameters, arrays[len(self.arguments.variables) :], strict=True))
        layer = self._copy(self.layer, {id(originals[p]): own[p] for p in own if own[p].ndim})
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

    def _backward(self, layer: Any, result: Any, upstream: Vector | None) -> Any:
        if not self.takes_upstream:
            return layer.backward()
        parts = like_result(upstream, float_outputs(result))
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


def _uncopyable(layer: Any) -> dict[int, Any]:
    """The innermost objects that refuse to be copied, such as a file or a lock, by their ids."""
    shared: dict[int, Any] = {}
    for item in reversed(_contents(layer).values()):
        try:
            copy.deepcopy(item, dict(shared))
        except Exception as error:
            if item is layer:
                raise TypeError(f"check_layer works on copies, but: {describe(error)}") from error
            shared[id(item)] = item
    return shared


def _is_cast(array: Any, original: Any) -> bool:
    return is_float(array) and np.array_equal(array, original.astype(array.dtype))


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
