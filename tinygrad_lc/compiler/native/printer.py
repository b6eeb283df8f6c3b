"""A loop nest as an LLVM function, with explicit vectors along one axis."""

import math
from collections.abc import Callable, Container
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc.compiler.native.assembler import Assembler, Value, constant, scalar, vector
from tinygrad_lc.compiler.native.loops import (
    BOOL,
    INDEX,
    Expr,
    Loop,
    Number,
    Shape,
    Store,
    View,
    fetches_in,
    merged_axes,
    parts,
    views_in,
    with_views,
)
from tinygrad_lc.compiler.native.machine import host

BLOCK = 16  # terms in one running sum, as in NumPy's pairwise order

# For floats, signed and unsigned integers. Truth values are unsigned.
INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv",),
    "sqrt": ("sqrt",),
    "bitwise_and": (None, "and", "and"),
    "bitwise_or": (None, "or", "or"),
    "bitwise_xor": (None, "xor", "xor"),
}
COMPARISONS = {
    "less": ("olt", "slt", "ult"),
    "less_equal": ("ole", "sle", "ule"),
    "equal": ("oeq", "eq", "eq"),
    "not_equal": ("une", "ne", "ne"),
}
# With these, LLVM raises the floating-point flags that NumPy would, and no others.
STRICT, NEAREST = 'metadata !"fpexcept.strict"', 'metadata !"round.tonearest"'


class Nest(NamedTuple):
    """A loop without its buffers, so that equal loops share one function.

    Vectors run along the last axis. A view's buffer is the number of an operand, or a string for a
    value that never has to leave its register.
    """

    shape: Shape
    stores: tuple[Store, ...]

    def write(self, code: Assembler) -> None:
        _Printer(code, self).write()


def nest_of(loop: Loop, unneeded: Container[Any]) -> tuple[Nest, list[View]]:
    """The nest, and its operands."""
    first, views = loop.stores[0], list(dict.fromkeys(loop.views()))
    shape = first.value.shape
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if first.at is None and axes:  # with `at`, the order decides which write is the last
        axes.sort(key=lambda axis: -sum(abs(view.strides[axis]) for view in views))
        best = min(axes[::-1], key=lambda a: sum(v.strides[a] not in (0, 1) for v in views))
        axes.sort(key=lambda axis: axis == best)

    merged = dict(zip(views, merged_axes(views, axes), strict=True)) if views else {}
    new_shape = merged[views[0]].shape if views else (1,)
    operands = [view for view in views if view.buffer not in unneeded]

    def renamed(view: View) -> View:
        place = str(views.index(view)) if view.buffer in unneeded else operands.index(view)
        return merged[view]._replace(buffer=place, offset=0)

    def change(expr: Any) -> Any:
        return with_views(expr, renamed, new_shape)

    stores = (
        Store(change(s.target), change(s.value), s.reduce, change(s.at), s.adds)
        for s in loop.stores
    )
    return Nest(new_shape, tuple(stores)), operands


def arithmetic(code: Assembler, operation: str, *args: Value) -> Value:
    """An operation on vectors. One with a single lane stands for that value in every lane."""
    lanes = max(arg.lanes for arg in args)
    args = tuple(code.splat(arg, lanes) for arg in args)
    a, last = args[0], args[-1]
    column = {"f": 0, "i": 1}.get(a.dtype.kind, 2)
    if operation == "where":
        return last._replace(name=code.emit(f"select {', '.join(map(str, args))}"))
    if operation in ("maximum", "minimum"):
        wins = arithmetic(code, "less_equal", *(args[::-1] if operation == "maximum" else args))
        if not column:  # NaN wins
            wins = arithmetic(code, "bitwise_or", wins, arithmetic(code, "not_equal", a, a))
        return arithmetic(code, "where", wins, *args)
    if operation == "negative":
        return a._replace(
            name=code.emit(f"sub {a.type} zeroinitializer, {a.name}" if column else f"fneg {a}")
        )
    if operation == "absolute":
        return a._replace(name=code.intrinsic(f"fabs.{a.suffix}", a.type, a))
    if operation in COMPARISONS:
        relation, kind = COMPARISONS[operation][column], vector(BOOL, lanes)
        if column:
            return Value(BOOL, lanes, code.emit(f"icmp {relation} {a}, {last.name}"))
        name = f"experimental.constrained.fcmp.{a.suffix}"
        return Value(
            BOOL, lanes, code.intrinsic(name, kind, *args, f'metadata !"{relation}"', STRICT)
        )
    instruction = INSTRUCTIONS[operation][column]
    if column:
        return a._replace(name=code.emit(f"{instruction} {a}, {last.name}"))
    name = f"experimental.constrained.{instruction}.{a.suffix}"
    return a._replace(name=code.intrinsic(name, a.type, *args, NEAREST, STRICT))


def across_lanes(code: Assembler, operation: str, value: Value) -> Value:
    while value.lanes > 4:
        half = value.lanes // 2
        halves = (code.shuffle(value, range(start, start + half)) for start in (0, half))
        value = arithmetic(code, operation, *halves)
    if value.lanes == 1:
        return value
    lanes = [code.shuffle(value, [lane]) for lane in range(value.lanes)]
    return reduce(lambda a, b: arithmetic(code, operation, a, b), lanes)


def _cast(code: Assembler, value: Value, dtype: np.dtype) -> Value:
    old = value.dtype
    if dtype == BOOL:
        return arithmetic(code, "not_equal", value, constant([0], old))
    if old == BOOL:
        return arithmetic(code, "where", value, constant([1], dtype), constant([0], dtype))
    if scalar(old) == scalar(dtype):
        return value._replace(dtype=dtype)
    if old.kind == "f":
        instruction = "fpext" if dtype.itemsize > old.itemsize else "fptrunc"
    elif dtype.kind == "f":
        instruction = "sitofp" if old.kind == "i" else "uitofp"
    else:
        widening = "sext" if old.kind == "i" else "zext"
        instruction = widening if dtype.itemsize > old.itemsize else "trunc"
    name = code.emit(f"{instruction} {value} to {vector(dtype, value.lanes)}")
    return Value(dtype, value.lanes, name)


def _neutral(operation: str, dtype: np.dtype) -> Any:
    if operation in ("maximum", "minimum"):
        limits = (
            (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        return limits[operation == "minimum"]
    return int(operation in ("multiply", "bitwise_and"))


class _Printer:
    def __init__(self, code: Assembler, nest: Nest) -> None:
        self.code, self.shape, self.stores = code, nest.shape, nest.stores
        numbers = {view.buffer for store in nest.stores for view in store.views()}
        self.pointers = {n: code.operand(n) for n in sorted(n for n in numbers if type(n) is int)}
        self.lanes = self._lanes()
        self.indices: list[Any] = [0] * len(nest.shape)
        self.tile: Any = 0  # along the last axis
        self.known: dict[Expr, Value] = {}

    def _lanes(self) -> int:
        found = [part for store in self.stores for part in parts(store.value)]
        offsets = [fetch.args[1] for store in self.stores for fetch in fetches_in(store.value)]
        offsets += [store.at for store in self.stores if store.at]
        if any(view.strides[-1] for view in views_in(*offsets)):
            return 1  # each entry lies somewhere else
        if any(store.at and not store.target.strides[-1] for store in self.stores):  # type: ignore[union-attr]
            return 1  # or all in one place
        floats = [part.dtype.itemsize for part in found if part.dtype.kind == "f"]
        lanes = host().vector_bytes // max(floats or [found[-1].dtype.itemsize, 4])
        if self.stores[0].reduce and self.shape[-1] >= 16 * lanes:
            lanes *= 4  # several running totals at once
        lanes = min(lanes, 2 ** int(math.log2(self.shape[-1])))
        return lanes if lanes >= 4 else 1

    def write(self) -> None:
        store, axes = self.stores[0], range(len(self.shape))
        if store.reduce and store.target:
            kept = [axis for axis in axes if store.target.strides[axis]]
            self._each(kept, lambda: self._reduce(store, [a for a in axes if a not in kept]))
        else:
            self._each(list(axes), self._store_all)

    def _count(self, axis: int) -> int:
        return -(-self.shape[axis] // (self.lanes if axis == len(self.shape) - 1 else 1))

    def _go_to(self, axis: int, index: Any) -> None:
        if axis == len(self.shape) - 1:
            self.tile, index = index, self.code.tiles(self.shape[axis], self.lanes, index)
        self.indices[axis], self.known = index, {}

    def _each(self, axes: list[int], body: Callable[[], None]) -> None:
        def turn(index: Any) -> None:
            self._go_to(axes[0], index)
            self._each(axes[1:], body)

        self.code.loop(self._count(axes[0]), turn) if axes else body()

    def _once(self, value: Value, neutral: Any) -> Value:
        """The last tile overlaps the one before. A sum must not count those lanes again."""
        if not self.shape[-1] % self.lanes:
            return self.code.splat(value, self.lanes)
        repeated = self.code.emit(f"mul i64 {self.tile}, {self.lanes}")
        repeated = self.code.emit(f"sub i64 {repeated}, {self.indices[-1]}")
        first = Value(np.dtype(np.int32), 1, self.code.emit(f"trunc i64 {repeated} to i32"))
        is_new = arithmetic(self.code, "less_equal", first, constant(range(self.lanes), np.int32))
        return arithmetic(self.code, "where", is_new, value, constant([neutral], value.dtype))

    def _address(self, view: View, at: Expr | None = None) -> str:
        steps = list(zip(self.indices, view.strides, strict=True))
        if at is not None:
            offset = self._computed(at)
            assert (offset.dtype, offset.lanes) == (INDEX, 1)
            steps.append((offset.name, 1))
        return self.code.moved(self.pointers[view.buffer], view.dtype, *steps)

    def _load(self, view: View, at: Expr | None = None) -> Value:
        return self.code.load(self._address(view, at), view.dtype, self.lanes, view.strides[-1])

    def _computed(self, expr: Any) -> Value:
        if expr not in self.known:
            if type(expr) is Number:
                value = constant(np.frombuffer(expr.bits, expr.dtype), expr.dtype)  # type: ignore[arg-type]
            elif type(expr) is View or expr.operation == "fetch":
                value = self._load(expr) if type(expr) is View else self._load(*expr.args)
            elif expr.operation == "cast":
                value = _cast(self.code, self._computed(expr.args[0]), expr.dtype)
            else:
                value = arithmetic(self.code, expr.operation, *map(self._computed, expr.args))
            self.known[expr] = value
        return self.known[expr]

    def _store_all(self) -> None:
        for target, expr, _, at, adds in self.stores:
            value = self._computed(expr)
            if target is None:
                self.code.require(value)
                continue
            if adds:
                value = self._once(value, -0.0 if value.dtype.kind == "f" else 0)
                value = arithmetic(self.code, "add", self._load(target, at), value)
            self.known = {x: v for x, v in self.known.items() if type(x) is View}  # now out of date
            self.known[target] = value
            if target.buffer in self.pointers:
                address = self._address(target, at)
                self.code.store(self.code.splat(value, self.lanes), address, target.strides[-1])

    def _reduce(self, store: Store, axes: list[int]) -> None:
        operation, target, last = store.reduce, store.target, len(self.shape) - 1
        assert operation and target
        neutral = _neutral(operation, target.dtype)
        start = constant([neutral] * self.lanes, target.dtype)

        def join(a: Value, b: Value) -> Value:
            return arithmetic(self.code, operation, a, b)

        def total_over(axis: int, *inner: int) -> Value:
            def step(index: Any, total: Value) -> list[Value]:
                self._go_to(axis, index)
                value = total_over(*inner) if inner else self._computed(store.value)
                return [join(total, self._once(value, neutral) if axis == last else value)]

            return self.code.fold(self._count(axis), step, join, [start], start, BLOCK)[0]

        total = total_over(*axes)
        if last in axes:
            total = across_lanes(self.code, operation, total)
        self.indices = [0 if axis in axes else index for axis, index in enumerate(self.indices)]
        self.code.store(total, self._address(target), target.strides[-1])
