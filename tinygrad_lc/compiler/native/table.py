"""A kernel's statements as a table of steps for runtime.py, with a place for each buffer."""

import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_lc.compiler.native import machine, runtime
from tinygrad_lc.compiler.native.assembler import Assembler
from tinygrad_lc.compiler.native.loops import Buffer, Call, Loop, Product, Repeated, Statement, View
from tinygrad_lc.compiler.native.printer import nest_of
from tinygrad_lc.compiler.native.products import tiled

LONG = 2**17  # entries of work, from which other threads may run meanwhile
UNINTERRUPTED = 2**22  # and between two looks for Ctrl-C in a repeated loop
LINE = 64  # bytes
Place = tuple[int, int]  # a slot, and an offset in bytes


@dataclass
class _Code:
    address: int
    engine: Any  # which owns the memory


# The function for each loop that some kernel still uses.
_functions: weakref.WeakValueDictionary[Any, _Code] = weakref.WeakValueDictionary()


def link(
    statements: list[Statement],
    inputs: list[tuple[Any, View]],
    results: list[tuple[type, View]],
    refit: Callable[..., Any],
) -> Callable[..., tuple[Any, ...]]:
    """A function of arguments like those in `inputs`, which hands any others to `refit`."""
    table = _Table()
    for position, (example, view) in enumerate(inputs):
        table.take(position, example, view)
    scalars = {n: view for n, (kind, view) in enumerate(results) if kind is not np.ndarray}
    for position, (_, view) in enumerate(results):
        if position not in scalars:
            table.allocate(position, view)
    is_long = sum(statement.work() for statement in statements) > LONG
    if is_long:
        table.add("release_lock")
    table.compute(statements, {view.buffer for _, view in results})
    table.watch(0)
    if is_long:
        table.add("take_lock")
    for position, view in scalars.items():
        table.add("new_scalar", position, table.place(view)[1], id(view.dtype))

    start = 8 * table.slots + LINE
    words = [start + table.scratch_bytes, start, len(results), id(refit)]
    codes = _compiled(table.loops)

    def encoded(steps: list[Any]) -> Iterator[int]:
        for what, operands, body in steps:
            operands = [*operands, *(encoded(body) if body is not None else ())]
            yield runtime.step(what) if type(what) is str else codes[what].address
            yield from (len(operands), *operands)
        yield 0

    kept = refit, codes, table.constants, results
    return runtime.function_of([*words, *encoded(table.steps)], kept)


def _compiled(loops: list[Any]) -> dict[Any, _Code]:
    cpu = machine.host()
    codes = {loop: _functions.get((cpu, loop)) for loop in dict.fromkeys(loops)}
    new = {f"loop{n}": loop for n, loop in enumerate(codes) if codes[loop] is None}
    if new:
        bits = 8 * cpu.vector_bytes
        widths = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        texts = {
            f"attributes #0 = {{ nounwind strictfp {widths} }}",
            "attributes #1 = { strictfp }",
        }
        for name, loop in new.items():
            loop.write(code := Assembler())
            texts |= {code.text(name), *code.declarations}
        engine = machine.compiled("\n".join(sorted(texts)))
        for name, loop in new.items():
            codes[loop] = _functions[cpu, loop] = _Code(engine.get_function_address(name), engine)
    return codes  # type: ignore[return-value]


class _Table:
    def __init__(self) -> None:
        self.steps: list[Any] = []  # a runtime's name or a loop, its operands, and steps to repeat
        self.loops: list[Any] = []
        self.watched = 0  # the flags that matter to what ran since they were last cleared
        self.places: dict[Buffer, Place] = {}
        self.slots, self.scratch_bytes = runtime.FIRST_FREE, 0
        self.constants: list[np.ndarray] = []
        self._free: defaultdict[int, list[Place]] = defaultdict(list)  # scratch space, by its size

    def add(self, what: Any, *operands: int, body: list[Any] | None = None) -> None:
        self.steps.append((what, operands, body))
        self.loops += [] if type(what) is str else [what]

    def watch(self, flags: int | None, may_be_cleared: bool = False) -> None:
        """Check the flags so far, before a statement to which others matter or that clears them."""
        if flags not in (None, self.watched) or (may_be_cleared and self.watched):
            self.add("check_flags", self.watched)
            self.watched = flags or 0

    def _slot_for(self, view: View) -> int:
        self.places[view.buffer] = (self.slots, -view.offset * view.dtype.itemsize)
        self.slots += 1
        return self.slots - 1

    def take(self, position: int, example: Any, view: View) -> None:
        slot = self._slot_for(view)
        self.add("take_object", position, slot, id(type(example)))
        if type(example) is np.ndarray:
            dtype = runtime.dtype_word(example.dtype)
            self.add("take_data", slot, dtype, example.ndim, *example.shape, *example.strides)

    def allocate(self, position: int, view: View) -> None:
        strides = [stride * view.dtype.itemsize for stride in view.strides]
        for axis in reversed(range(len(strides))):  # an axis of one entry, as NumPy has it
            inner = [strides[axis + 1] * view.shape[axis + 1]] if strides[axis + 1 :] else []
            strides[axis] = strides[axis] or (*inner, view.dtype.itemsize)[0]
        slot = self._slot_for(view)
        self.add("new_array", position, slot, id(view.dtype), len(strides), *view.shape, *strides)

    def place(self, view: View) -> Place:
        buffer = view.buffer
        if buffer.constant is not None and buffer not in self.places:
            self.constants.append(buffer.constant)
            self.places[buffer] = (runtime.ABSOLUTE, buffer.constant.ctypes.data)
        elif buffer not in self.places:
            if not (free := self._free[_bytes(view)]):
                free.append((runtime.SCRATCH, self.scratch_bytes))
                self.scratch_bytes += _bytes(view)
            self.places[buffer] = free.pop()
        slot, offset = self.places[buffer]
        return slot, offset + view.offset * view.dtype.itemsize

    def compute(self, statements: list[Statement], kept: set[Buffer]) -> None:
        last_use = {v.buffer: n for n, step in enumerate(statements) for v in step.views()}
        for n, statement in enumerate(statements):
            views = {view.buffer: view for view in statement.views() if view.buffer not in kept}
            spent = [view for view in views.values() if last_use[view.buffer] == n]
            if type(statement) is Repeated:
                self._repeat(statement)
            elif not (
                type(statement) is Loop
                and statement.is_spare_copy
                and self._moved(statement, spent)
            ):
                self._add_statement(statement, spent)
            for view in spent:
                if (place := self.places.pop(view.buffer, None)) and place[0] == runtime.SCRATCH:
                    self._free[_bytes(view)].append(place)

    def _repeat(self, loop: Repeated) -> None:
        moves = []
        for view, start, step in loop.moving:
            moves += [self._slot_for(view), *self.place(start), step * view.dtype.itemsize]
        flags = (getattr(statement, "watched", None) for statement in loop.statements)
        self.watch(
            first := next((watched for watched in flags if watched is not None), self.watched)
        )
        outer, self.steps = self.steps, []
        self.compute(loop.statements, {v.buffer for v in loop.views() if v.buffer in self.places})
        self.watch(first)
        body, self.steps = self.steps, outer
        period = max(1, UNINTERRUPTED * loop.count // loop.work())
        self.add("repeat", loop.count, period, len(loop.moving), *moves, body=body)

    def _moved(self, copy: Loop, spent: list[View]) -> bool:
        """Give a copy its original's place, if that is scratch space that nothing needs again."""
        source, target = copy.views()
        is_scratch = self.places.get(source.buffer, [None])[0] == runtime.SCRATCH
        if is_free := is_scratch and source in spent and target.buffer not in self.places:
            self.places[target.buffer] = self.places.pop(source.buffer)
        return is_free

    def _add_statement(self, statement: Any, spent: list[View]) -> None:
        self.watch(statement.watched, may_be_cleared=type(statement) is Call)
        what: Any
        settings: list[int] = []
        if type(statement) is Loop:
            plain = [s.target for s in statement.stores if not (s.reduce or s.at or s.adds)]
            written = {target.buffer for target in plain if target}
            unneeded = {
                v.buffer for v in spent if v.buffer in written and v.buffer not in self.places
            }
            what, views = nest_of(statement, unneeded)
        elif type(statement) is Product:
            what, views = tiled(statement), statement.views()
        else:
            assert type(statement) is Call
            dtypes = tuple(view.dtype for view in statement.operands)
            loop = machine.inner_loop(statement.ufunc, dtypes)
            assert loop
            count = math.prod(statement.operands[-1].shape)
            what, views = "call_numpy", (statement.operands * 2)[:3]
            steps = [view.dtype.itemsize * (count == 1 or any(view.strides)) for view in views]
            settings = [*loop, count, *steps]
        self.add(what, *settings, *[word for view in views for word in self.place(view)])


def _bytes(view: View) -> int:
    return -(-view.buffer.size * view.dtype.itemsize // LINE) * LINE
