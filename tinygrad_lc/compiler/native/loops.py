"""The loop language. Every shape and stride is known, and strides count entries."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)
LONG_ROW = 64  # entries
ARITHMETIC = {"add", "subtract", "multiply", "divide", "sqrt", "cast"}  # can overflow, or the like


@dataclass(eq=False)
class Buffer:
    size: int
    constant: np.ndarray | None = None


# ---- expressions. All the parts of one have the same shape: broadcasting is a stride of 0.


class View(NamedTuple):
    shape: Shape
    dtype: np.dtype
    buffer: Any
    strides: Shape
    offset: int = 0


class Number(NamedTuple):
    shape: Shape
    dtype: np.dtype
    bits: bytes  # which tell 0.0 from -0.0


class Apply(NamedTuple):
    """An operation on each entry. "fetch" reads a view, as far further on as `args[1]` says."""

    shape: Shape
    dtype: np.dtype
    operation: str
    args: tuple[Any, ...]


Expr = View | Number | Apply


def parts(expr: Expr | None) -> Iterator[Expr]:
    if expr is not None:
        yield expr
        for arg in expr.args if type(expr) is Apply else ():
            yield from parts(arg)


def views_in(*exprs: Expr | None) -> list[View]:
    return [part for expr in exprs for part in parts(expr) if type(part) is View]


def fetches_in(expr: Expr) -> list[Apply]:
    return [part for part in parts(expr) if type(part) is Apply and part.operation == "fetch"]


def extent(shape: Shape, strides: Shape) -> tuple[int, int]:
    """How many entries of a buffer a view spans, and how many of those lie before its first."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(map(abs, reaches)) + 1, -sum(reach for reach in reaches if reach < 0)


def is_rows(expr: Expr) -> bool:
    """Whether it fetches long runs of entries, which are as quick to read as a copy would be."""
    if type(expr) is not Apply or expr.operation != "fetch":
        return False
    view, at = expr.args
    offsets = views_in(at)
    return any(
        size >= LONG_ROW and view.strides[axis] == 1 and not any(x.strides[axis] for x in offsets)
        for axis, size in enumerate(expr.shape)
    )


def with_views(expr: Any, change: Callable[[View], View], shape: Shape) -> Any:
    """The same arithmetic on other views, which have this shape."""
    if type(expr) is Apply:
        args = tuple(with_views(arg, change, shape) for arg in expr.args)
        return Apply(shape, expr.dtype, expr.operation, args)
    return change(expr) if type(expr) is View else expr and expr._replace(shape=shape)


def number(value: Any, dtype: np.dtype, shape: Shape) -> Number:
    return Number(shape, dtype, np.array(value, dtype).tobytes())


def apply(operation: str, *args: Expr, dtype: np.dtype | None = None) -> Apply:
    return Apply(args[0].shape, args[-1].dtype if dtype is None else dtype, operation, args)


def cast(expr: Expr, dtype: np.dtype) -> Expr:
    return expr if expr.dtype == dtype else apply("cast", expr, dtype=dtype)


def broadcast(expr: Any, shape: Shape) -> Any:
    def stretched(view: View) -> View:
        own = zip(view.shape[::-1], view.strides[::-1], strict=True)
        strides = [stride if size > 1 else 0 for size, stride in own] + [0] * len(shape)
        return view._replace(shape=shape, strides=tuple(strides[: len(shape)][::-1]))

    return expr if expr.shape == shape else with_views(expr, stretched, shape)


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    """The strides of an array without gaps, whose axes lie in memory in this order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step if shape[axis] > 1 else 0, step * shape[axis]
    return tuple(strides)


def order_of(expr: Expr) -> list[int]:
    """The axes from outermost to innermost, as the largest array that is read has them."""
    strides = max((view.strides for view in views_in(expr)), key=np.count_nonzero, default=())
    order = list(range(len(expr.shape)))
    moving = [axis for axis, stride in enumerate(strides) if stride]
    for place, axis in zip(moving, sorted(moving, key=lambda a: -abs(strides[a])), strict=True):
        order[place] = axis
    return order


def merged_axes(views: list[View], axes: Sequence[int] | None = None) -> list[View]:
    """Views of one shape, with one axis for each run of these axes that a single loop can cover."""
    shape = views[0].shape
    if axes is None:
        axes = sorted(range(len(shape)), key=lambda a: -sum(abs(v.strides[a]) for v in views))
    sizes: list[int] = []
    inner: list[int] = []  # the last axis of each run
    for axis in (axis for axis in axes if shape[axis] > 1):
        if inner and all(v.strides[inner[-1]] == v.strides[axis] * shape[axis] for v in views):
            sizes[-1], inner[-1] = sizes[-1] * shape[axis], axis
        else:
            sizes, inner = [*sizes, shape[axis]], [*inner, axis]
    return [
        view._replace(
            shape=tuple(sizes or [1]), strides=tuple([view.strides[a] for a in inner] or [0])
        )
        for view in views
    ]


def viewed(view: View, function: Callable[[np.ndarray], np.ndarray]) -> Any:
    """What a NumPy function makes of a view, or None if it has to copy.

    NumPy itself works it out, on untouched bytes that stand for the view's part of the buffer.
    """
    span, before = extent(view.shape, view.strides)
    first, memory = view.offset - before, np.empty(span, np.uint8)
    assert 0 <= first <= view.buffer.size - memory.size
    result = function(np.ndarray(view.shape, np.uint8, memory, before, view.strides))
    if not np.may_share_memory(result, memory):
        return None
    strides = (
        stride * (size > 1) for size, stride in zip(result.shape, result.strides, strict=True)
    )
    offset = result.__array_interface__["data"][0] - memory.__array_interface__["data"][0]
    return View(result.shape, view.dtype, view.buffer, tuple(strides), first + offset)


# ---- statements


class Store(NamedTuple):
    """`target = value`, and with no target a check that the value is true throughout.

    With `reduce`, the entries that a stride of 0 sends to one place are combined by that operation.
    With `at`, each entry goes that much further on. With `adds`, it is added to what is there.
    """

    target: View | None
    value: Expr
    reduce: str | None = None
    at: Expr | None = None
    adds: bool = False

    def views(self) -> list[View]:
        return views_in(self.value, self.at, self.target)


@dataclass
class Loop:
    """A nest of loops, which makes some stores for each entry of a shape."""

    stores: list[Store]
    watched: int | None  # the floating-point flags that matter, or None if it sets none
    size: int  # the parts of its expressions
    is_spare_copy: bool = False  # it may be left out if nothing needs the original again

    def views(self) -> list[View]:
        return [view for store in self.stores for view in store.views()]

    def work(self) -> int:
        return math.prod(self.stores[0].value.shape) * len(self.stores)


@dataclass
class Product:
    """`out = (a * b).sum(the axes where out has a stride of 0)`, with vectors along one axis.

    Each entry of a factor lies as much further on as its part of `at` says, if it has one.
    """

    a: View
    b: View
    out: View
    along: int
    at: tuple[View | None, ...]
    watched: int

    def views(self) -> list[View]:
        return [self.a, self.b, self.out, *filter(None, self.at)]

    def work(self) -> int:
        return math.prod(self.out.shape) // 8


@dataclass
class Call:
    """One of NumPy's own inner loops, on arrays that are laid out alike or are one number."""

    ufunc: np.ufunc
    operands: list[View]  # the last is the result
    watched: int

    def views(self) -> list[View]:
        return self.operands

    def work(self) -> int:
        return 4 * math.prod(self.operands[-1].shape)


@dataclass
class Repeated:
    """Statements that run many times. Each of `moving` is a view, where it starts, and its step."""

    count: int
    statements: list["Statement"]
    moving: list[tuple[View, View, int]]

    def views(self) -> list[View]:
        inner = [view for statement in self.statements for view in statement.views()]
        return [*inner, *[start for _, start, _ in self.moving]]

    def work(self) -> int:
        return self.count * (1 + sum(statement.work() for statement in self.statements))


Statement = Loop | Product | Call | Repeated
