"""Sums of products, such as a matrix product or a convolution, with a tile kept in registers."""

import math
from typing import Any, NamedTuple

from tinygrad_lc.compiler.native.assembler import Assembler, Value, constant
from tinygrad_lc.compiler.native.loops import (
    BOOL,
    Expr,
    Product,
    Shape,
    View,
    apply,
    broadcast,
    merged_axes,
)
from tinygrad_lc.compiler.native.lowering import Lowering
from tinygrad_lc.compiler.native.machine import host
from tinygrad_lc.compiler.native.printer import across_lanes, arithmetic

BLOCK = 128  # terms in one running sum
MAX_SIDE = 12  # of a tile, since each row needs a register for its address


def sum_of_products(low: Lowering, a: View, b: View, summed: Any, shape: Shape) -> Expr:
    """`(a * b).sum(summed).reshape(shape)`, where each has a stride of 0 for the other's axes."""
    kept = tuple(1 if axis in summed else size for axis, size in enumerate(a.shape))
    own = [[n for n, size in enumerate(kept) if size > 1 and not x.strides[n]] for x in (a, b)]
    if kept == a.shape or not all(own):  # nothing is used twice, so a tile would gain nothing
        return low.reduced("add", apply("multiply", a, b), summed, shape)
    out = low.new(kept, a.dtype)
    a, b, target = merged_axes([a, b, broadcast(out, a.shape)])
    along = min(range(len(a.shape)), key=lambda axis: _cycles(a, b, target, axis))
    a, b = (
        _packed(low, x, along)
        for x in ((b, a) if target.strides[along] and not b.strides[along] else (a, b))
    )
    low.statements.append(Product(a, b, target, along, low.watched))
    return low.rearranged(out, lambda x: x.reshape(shape), shape)


def _entries(view: View) -> int:
    return math.prod(size for size, stride in zip(view.shape, view.strides, strict=True) if stride)


def _cycles(a: View, b: View, out: View, along: int) -> float:
    """Roughly what it costs if vectors run along this axis."""
    if bool(a.strides[along] and b.strides[along]) == bool(out.strides[along]):
        return math.inf  # an axis of a stack, or one that is summed in one factor alone
    lanes, size = host().vector_bytes // a.dtype.itemsize, a.shape[along]
    products = math.prod(a.shape) / size * -(-size // lanes) / 2
    packing = sum(_entries(x) for x in (a, b) if x.strides[along] not in (0, 1))
    return products + packing + _entries(out) * {0: 6, 1: 0}.get(out.strides[along], 2)


def _packed(low: Lowering, view: View, along: int) -> View:
    """A factor with no gaps along the axis of the vectors."""
    if view.strides[along] in (0, 1):
        return view
    shape = tuple(
        size if stride else 1 for size, stride in zip(view.shape, view.strides, strict=True)
    )
    order = sorted(range(len(shape)), key=lambda axis: axis == along)
    return broadcast(low.stored(view._replace(shape=shape), order), view.shape)


class Tiled(NamedTuple):
    """A product without its buffers. A tile takes some entries of `a` by some of `b`."""

    a: View
    b: View
    out: View
    along: int  # an axis of `b` alone, or one that is summed

    def write(self, code: Assembler) -> None:
        _Printer(code, self).write()


def tiled(product: Product) -> Tiled:
    a, b, out = (view._replace(buffer=None, offset=0) for view in product.views())
    return Tiled(a, b, out, product.along)


class _Printer:
    def __init__(self, code: Assembler, product: Tiled) -> None:
        self.code, (self.a, self.b, self.out, self.along) = code, product
        self.shape, self.dtype = self.a.shape, self.a.dtype
        self.pointers = [code.operand(n) for n in range(3)]
        self.indices: list[Any] = [0] * len(self.shape)
        axes = range(len(self.shape))
        self.summed = sorted((n for n in axes if not self.out.strides[n]), key=self.along.__eq__)
        self.is_dot = self.along in self.summed
        size = self.shape[self.along]
        self.lanes = min(
            host().vector_bytes // self.dtype.itemsize, max(4, 2 ** (size - 1).bit_length())
        )
        self.zeros = constant([0] * self.lanes, self.dtype)

        def longest(other: View) -> int:
            own = [n for n in axes if n not in self.summed and not other.strides[n]]
            return max(own, key=self.shape.__getitem__)

        self.down, self.across = longest(self.b), longest(self.a) if self.is_dot else self.along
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
            return self._store(
                self._totals(self.summed, [self.zeros] * (len(self.rows) * len(self.columns)))
            )
        size, extent = self.shape[axes[0]], self.extents.get(axes[0], 1)

        def turn(tile: Any) -> None:
            self.indices[axes[0]] = self.code.tiles(size, extent, tile)
            self._each(axes[1:])

        self.code.loop(-(-size // extent), turn)

    def _address(self, operand: int) -> str:
        view = (self.a, self.b, self.out)[operand]
        steps = zip(self.indices, view.strides, strict=True)
        return self.code.moved(self.pointers[operand], self.dtype, *steps)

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

        def load(view: View, corner: str, axis: int, index: int) -> Value:
            pointer = code.moved(corner, self.dtype, (index, view.strides[axis]))
            if used_lanes == self.lanes or not view.strides[self.along]:
                value = code.load(pointer, self.dtype, self.lanes, view.strides[self.along])
                return code.splat(value, self.lanes)
            mask = constant([lane < used_lanes for lane in range(self.lanes)], BOOL)
            args = f"ptr {pointer}", "i32 1", mask, self.zeros
            return self.zeros._replace(name=code.intrinsic(f"masked.load.{suffix}.p0", kind, *args))

        a, b, running = self._address(0), self._address(1), iter(totals)
        from_b = [load(self.b, b, self.across, column) for column in self.columns]
        return [
            x._replace(name=code.intrinsic(f"fmuladd.{suffix}", kind, x, y, next(running)))
            for x in (load(self.a, a, self.down, row) for row in self.rows)
            for y in from_b
        ]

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
