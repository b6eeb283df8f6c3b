"""What a scan's function changes outside itself. It is traced once, and must hold for each step.

A module's buffer, such as a running mean, becomes one more carry. Any other change is refused.
"""

import functools
import operator
from collections.abc import Iterator
from types import CellType, FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np

from tinygrad_lc.compiler.bodies import frozen
from tinygrad_lc.compiler.program import CompileError
from tinygrad_lc.compiler.tracers import ArrayTracer, version_of
from tinygrad_lc.engine.tensor import Tensor, value_of
from tinygrad_lc.transforms.batched import Batched
from tinygrad_lc.transforms.scan import Arrays, Step
from tinygrad_lc.trees import Children, is_filled, walk

Buffer = tuple[Any, str]  # what stands behind a module's twin, and the attribute


class Effects:
    def __init__(self, state: Any, f: Any, step: Step, count: int) -> None:
        self.state, self.f, self._step, self.count = state, f, step, count
        self.carried: list[Buffer] = []
        self._found: Arrays = []

    def step(self, carries: Arrays, slices: Arrays) -> tuple[Arrays, Arrays]:
        """The step, with the buffers that it is known to change after its own carries."""
        self.assign(carries[self.count :])
        reached = [(path, item, _marks(item)) for path, item in walk(self.f, _inside)]
        tensors = {part: _marks(part.twin) for part in self.state.tensors.values()}
        buffers = {(part, name): frozen(part.known[name]) for part, name in self._buffers()}
        new, ys = self._step(carries[: self.count], slices)

        for path, item, before in reached:
            if not _are_same(before, _marks(item)):
                _refuse(next((key for key in reversed(path) if type(key) is str), "a variable"))
        for part in self.state.tensors.values():  # which a module may have handed out just now
            if not _are_same(tensors.get(part, [part.version, None]), _marks(part.twin)):
                _refuse(part.name)
        for part, name in self._buffers():
            self._note(part, name, buffers)
        return [*new, *[part.known[name] for part, name in self.carried]][: len(carries)], ys

    def _buffers(self) -> list[Buffer]:
        """Those that have been read or set so far, and the modes that have been set."""
        return [(part, name) for part in self.state.parts for name in getattr(part, "versions", ())]

    def _note(self, part: Any, name: str, buffers: dict[Buffer, Any]) -> None:
        now, is_known = part.known[name], (part, name) in buffers
        if _version(now) is (_version(buffers[part, name]) if is_known else part.versions[name]):
            return
        if not is_known:  # read it again, as it was
            del part.known[name]
        before = buffers[part, name] if is_known else part.get(name)
        if type(before) is not ArrayTracer or before.shape != getattr(now, "shape", None):
            if before is not now:
                _refuse(f"{part.name}.{name}")
        elif (part, name) not in self.carried:
            self.carried.append((part, name))
            self._found.append(before)

    def more_carries(self) -> Arrays:
        """The first values of the buffers that the last step was the first to be seen changing."""
        found, self._found = self._found, []
        return found

    def assign(self, values: Arrays) -> None:
        for (part, name), value in zip(self.carried, values, strict=True):
            part.set(name, value)


def _refuse(name: str) -> NoReturn:
    raise CompileError(
        f"The function of a tg.scan changes `{name}` outside itself, which a compiled loop would "
        "not repeat on each step. Put the value in the carry, or return it in y."
    )


def _inside(item: Any) -> Children:
    kind = type(item)
    if kind is FunctionType:
        cells = zip(item.__code__.co_freevars, item.__closure__ or (), strict=True)
        scope = item.__globals__.items() if "__twin__" in item.__globals__ else ()
        defaults = enumerate([item.__defaults__, item.__kwdefaults__])
        return [*cells, *defaults, *[pair for pair in scope if not pair[0].startswith(("__", "@"))]]
    if kind is CellType:
        return [(0, item.cell_contents)] if is_filled(item) else []
    if kind is MethodType:
        return enumerate([item.__func__, item.__self__])
    if kind is functools.partial:
        return enumerate([item.func, item.args, item.keywords])
    if issubclass(kind, dict):
        return enumerate(item.values())
    return enumerate(item) if issubclass(kind, list | tuple | set) else ()


def _marks(item: Any) -> list[Any]:
    """Objects that differ once this one has changed."""
    kind = type(item)
    if issubclass(kind, Tensor):
        if part := getattr(item, "part", None):  # a twin's gradient is fetched only if it is read
            gradient = _version(part.new_gradient)
            return [_version(value_of(item)), None if gradient is part.old_gradient else gradient]
        return [_version(value_of(item)), _version(item.grad)]
    if kind in (ArrayTracer, Batched):
        return [_version(item)]
    if kind is np.ndarray:
        return [item.tobytes()]
    if issubclass(kind, Iterator):
        return [object()]  # there is no telling
    return [child for _, child in _inside(item)] if kind in (CellType, list, dict, set) else []


def _version(item: Any) -> Any:
    """`version_of`, which under `vmap` is that of the stack of all the samples."""
    while type(item) is Batched and item.batcher.is_open:
        item = item.data
    return version_of(item)


def _are_same(before: list[Any], after: list[Any]) -> bool:
    is_same = operator.eq if before and type(before[0]) is bytes else operator.is_
    return len(before) == len(after) and all(map(is_same, before, after))
