"""Sums of products, such as a matrix product or a convolution, with a tile kept in registers."""

import math
from typing import Any, NamedTuple

from tinygrad_lc.compiler.native.assembler import Assembler, Value, constant
from tinygrad_lc.compiler.native.loops import (
    BOOL,
    INDEX,
    Expr,
    Product,
    Shape,
    View,
    apply,
    broadcast,
    merged_axes,
    views_in,
    with_views,
)
from tinygrad_lc.compiler.native.lowering import Lowering
from tinygrad_lc.compiler.native.machine import host
from tinygrad_lc.compiler.native.printer import across_lanes, arithmetic

BLOCK = 128  # terms in one running sum
AHEAD = 512  # bytes along a fetched row, which the cache is asked for early
MAX_SIDE = 12  # of a tile, since each row needs a register for its address


def sum_of_products(low: Lowering, a: Expr, b: Expr, summed: Any, shape: Shape) -> Expr:
    """`(a * b).sum(summed).reshape(shape)`, where each has a stride of 0 for the other's axes.

    A factor is a view, or a fetch of rows, which are then read where they lie.
    """
    kept = tuple(1 if axis in summed else size for axis, size in enumerate(a.shape))
    # Along an axis where both factors only repeat, so does the result. A tile must not lie on it.
    distinct = tuple(size if _moves(a, n) or _moves(b, n) else 1 for n, size in enumerate(kept))
    own = [[n for n, size in enumerate(distinct) if size > 1 and not _moves(x, n)] for x in (a, b)]
    if kept == a.shape or not all(own):  # nothing is used twice, so a tile would gain nothing
        return low.reduced("add", apply("multiply", a, b), summed, shape)
    out = low.new(distinct, a.dtype)
    needed = tuple(size if n in summed else distinct[n] for n, size in enumerate(a.shape))
    a, b, target = _cut(a, needed), _cut(b, needed), broadcast(out, needed)
    views = views_in(target, a, b)
    merged = dict(zip(views, merged_axes(views), strict=True))
    target = merged[target]
    a, b = (with_views(x, merged.__getitem__, target.shape) for x in (a, b))
    along = min(range(len(a.shape)), key=lambda axis: _cycles(a, b, target, axis))
    factors = (b, a) if target.strides[along] and not _moves(b, along) else (a, b)
    (a, at_a), (b, at_b) = (_packed(low, x, along) for x in factors)
    low.statements.append(Product(a, b, target, along, (at_a, at_b), low.watched))
    return low.rearranged(broadcast(out, kept), lambda x: x.reshape(shape), shape)


def _cut(x: Expr, shape: Shape) -> Expr:
    return with_views(x, lambda view: view._replace(shape=shape), shape)


def _moves(x: Expr | None, axis: int) -> bool:
    return any(view.strides[axis] for view in views_in(x))


def _own_shape(x: Expr) -> Shape:
    """Its shape before it was broadcast."""
    return tuple(size if _moves(x, axis) else 1 for axis, size in enumerate(x.shape))


def _has_gaps(x: Any, axis: int) -> bool:
    if type(x) is View:
        return x.strides[axis] not in (0, 1)
    return _has_gaps(x.args[0], axis) or _moves(x.args[1], axis)


def _cycles(a: Expr, b: Expr, out: View, along: int) -> float:
    """Roughly what it costs if vectors run along this axis."""
    if (_moves(a, along) and _moves(b, along)) == bool(out.strides[along]):
        return math.inf  # an axis of a stack, or one that is summed in one factor alone
    lanes, size = host().vector_bytes // a.dtype.itemsize, a.shape[along]
    products = math.prod(a.shape) / size * -(-size // lanes) / 2
    packing = sum(math.prod(_own_shape(x)) for x in (a, b) if _has_gaps(x, along))
    storing = math.prod(_own_shape(out)) * {0: 6, 1: 0}.get(out.strides[along], 2)
    return products + packing + storing


def _packed(low: Lowering, x: Any, along: int) -> tuple[View, View | None]:
    """A factor with no gaps along the axis of the vectors, and its rows' offsets if it has any."""

    def stored(value: Expr) -> View:
        order = sorted(range(len(value.shape)), key=lambda axis: axis == along)
        return broadcast(low.stored(_cut(value, _own_shape(value)), order), value.shape)

    if _has_gaps(x, along):
        return stored(x), None
    return (x, None) if type(x) is View else (x.args[0], stored(x.args[1]))


class Tiled(NamedTuple):
    """A product without its buffers. A tile takes some entries of `a` by some of `b`."""

    a: View
    b: View
    out: View
    along: int  # an axis of `b` alone, or one that is summed
    at: tuple[View | None, ...]

    def write(self, code: Assembler) -> None:
        _Printer(code, self).write()


def tiled(product: Product) -> Tiled:
    a, b, out, *at = (
        view and view._replace(buffer=None, offset=0)
        for view in (product.a, product.b, product.out, *product.at)
    )
    return Tiled(a, b, out, product.along, tuple(at))  # type: ignore[arg-type]


class _Printer:
    def __init__(self, code: Assembler, product: Tiled) -> None:
        self.code, (self.a, self.b, self.out, self.along, self.at) = code, product
        self.shape, self.dtype = self.a.shape, self.a.dtype
        self.views = (self.a, self.b, self.out, *self.at)
        present = [n for n, view in enumerate(self.views) if view]
        self.pointers = {n: code.operand(place) for place, n in enumerate(present)}
        self.indices: list[Any] = [0] * len(self.shape)
        axes = range(len(self.shape))
        self.summed = sorted((n for n in axes if not self.out.strides[n]), key=self.along.__eq__)
        self.is_dot = self.along in self.summed
        size = self.shape[self.along]
        self.lanes = min(
            host().vector_bytes // self.dtype.itemsize, max(4, 2 ** (size - 1).bit_length())
        )
        self.zeros = constant([0] * self.lanes, self.dtype)

        def longest(*other: Any) -> int:
            own = [n for n in axes if n not in self.summed and not any(_moves(x, n) for x in other)]
            return max(own, key=self.shape.__getitem__)

        self.down = longest(self.b, self.at[1])
        self.across = longest(self.a, self.at[0]) if self.is_dot else self.along
        step = 1 if self.is_dot else self.lanes
        height, count = _tile(self.shape[self.down], -(-self.shape[self.across] // step))
        width = min(count * step, self.shape[self.across])
        self.rows, self.columns = (
            range(height),
            [max(0, min(n * step, width - step)) for n in range(count)],
        )
        self.extents = {self.across: width, self.down: height}

    def write(self) -> None:
        others = [n for n in range(len(self.shape)) if n not in (*self.summed, *self.extents)]
        self._each([*others, *self.extents])

    def _each(self, axes: list[int]) -> None:
        if not axes:
            self._find_rows()
            return self._store(
                self._totals(self.summed, [self.zeros] * (len(self.rows) * len(self.columns)))
            )
        size, extent = self.shape[axes[0]], self.extents.get(axes[0], 1)

        def turn(tile: Any) -> None:
            self.indices[axes[0]] = self.code.tiles(size, extent, tile)
            self._each(axes[1:])

        self.code.loop(-(-size // extent), turn)

    def _address(self, operand: int) -> str:
        view: Any = self.views[operand]
        steps = zip(self.indices, view.strides, strict=True)
        return self.code.moved(self.pointers[operand], view.dtype, *steps)

    def _totals(self, axes: list[int], totals: list[Value]) -> list[Value]:
        """The tile, after adding the products for every index along these axes."""
        if not axes:
            return self._multiply(totals, min(self.lanes, self.shape[self.along]))
        axis, step = axes[0], self.lanes if axes[0] == self.along else 1
        count, rest = divmod(self.shape[axis], step)

        def turn(index: Any, *totals: Value) -> list[Value]:
            self.indices[axis] = self.code.tiles(count * step, step, index)
            return self._totals(axes[1:], list(totals))

        def add(x: Value, y: Value) -> Value:
            return arithmetic(self.code, "add", x, y)

        # A run along this axis holds all the terms along the inner ones.
        inner = math.prod(self.shape[n] for n in axes[1:]) // (self.lanes if self.is_dot else 1)
        if count:
            totals = self.code.fold(
                count, turn, add, totals, self.zeros, max(2, BLOCK // max(inner, 1))
            )
        if rest:
            self.indices[axis] = count * step
            totals = self._multiply(totals, rest)
        return totals

    def _multiply(self, totals: list[Value], used_lanes: int) -> list[Value]:
        code, kind, suffix = self.code, self.zeros.type, self.zeros.suffix

        def load(factor: int, axis: int, index: int) -> Value:
            view, at = (self.a, self.b)[factor], self.at[factor]
            pointer = code.moved(corners[factor], self.dtype, (index, view.strides[axis]))
            if at:
                offset = self.offsets.get((factor, index)) or self._offset(factor, axis, index)
                pointer = code.moved(pointer, self.dtype, (offset, 1))
                if view.strides[self.along] and not at.strides[axis]:
                    code.prefetch(code.moved(pointer, BOOL, (AHEAD, 1)))
            if used_lanes == self.lanes or not view.strides[self.along]:
                value = code.load(pointer, self.dtype, self.lanes, view.strides[self.along])
                return code.splat(value, self.lanes)
            mask = constant([lane < used_lanes for lane in range(self.lanes)], BOOL)
            args = f"ptr {pointer}", "i32 1", mask, self.zeros
            return self.zeros._replace(name=code.intrinsic(f"masked.load.{suffix}.p0", kind, *args))

        corners, running = (self._address(0), self._address(1)), iter(totals)
        for steps in self.next_rows:
            code.prefetch(code.moved(corners[1], self.dtype, *steps))
        from_b = [load(1, self.across, column) for column in self.columns]
        return [
            x._replace(name=code.intrinsic(f"fmuladd.{suffix}", kind, x, y, next(running)))
            for x in (load(0, self.down, row) for row in self.rows)
            for y in from_b
        ]

    def _offset(self, factor: int, axis: int, index: Any) -> str:
        """How much further on a fetched row lies, which is so far from the tile's corner."""
        at: Any = self.at[factor]
        place = self.code.moved(self._address(3 + factor), INDEX, (index, at.strides[axis]))
        return self.code.load(place, INDEX, 1, 0).name

    def _find_rows(self) -> None:
        """Look up, once for the tile, the offsets that stay the same throughout its sum."""
        code, sides = self.code, [(self.down, self.rows), (self.across, self.columns)]
        fixed = [at and not any(at.strides[n] for n in self.summed) for at in self.at]
        self.offsets = {
            (factor, index): self._offset(factor, axis, index)
            for factor, (axis, indices) in enumerate(sides)
            for index in (indices if fixed[factor] else ())
        }
        self.next_rows: list[Any] = []
        if not (fixed[1] and _moves(self.at[1], self.across)):
            return
        # The cache is asked for the next tile's rows meanwhile, so that memory is never idle.
        axis, width = self.across, self.extents[self.across]
        last = code.emit(f"sub i64 {self.shape[axis] - 1}, {self.indices[axis]}")
        for n in range(width, 2 * width):
            row = code.intrinsic("smin.i64", "i64", f"i64 {n}", f"i64 {last}")
            self.next_rows.append([(row, self.b.strides[axis]), (self._offset(1, axis, row), 1)])

    def _store(self, totals: list[Value]) -> None:
        strides, corner = self.out.strides, self._address(2)
        places = [(row, column) for row in self.rows for column in self.columns]
        for (row, column), total in zip(places, totals, strict=True):
            steps = (row, strides[self.down]), (column, strides[self.across])
            if self.is_dot:
                total = across_lanes(self.code, "add", total)
            else:
                total = self.code.shuffle(total, range(min(self.lanes, self.shape[self.along])))
            self.code.store(total, self.code.moved(corner, self.dtype, *steps), strides[self.along])


def _tile(rows: int, columns: int) -> tuple[int, int]:
    """The tile that takes the fewest cycles, among those that fit in the registers."""

    def cycles(tile: tuple[int, int]) -> float:
        down, across = tile
        count = -(-rows // down) * -(-columns // across)
        return count * (max(down * across, 8) + (down + across) / 4)  # under 8, latency decides

    fitting = [
        (down, across)
        for down in range(1, min(rows, MAX_SIDE) + 1)
        for across in range(1, min(columns, MAX_SIDE // 2) + 1)
        if down * across + across + 2 <= host().registers
    ]
    return min(fitting, key=cycles)
