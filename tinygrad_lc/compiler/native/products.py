"""A matrix product as an LLVM function, which keeps a tile of the result in registers."""

import math
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc.compiler.native.assembler import Assembler, Value, constant, vector
from tinygrad_lc.compiler.native.loops import BOOL, Product, View
from tinygrad_lc.compiler.native.machine import host
from tinygrad_lc.compiler.native.printer import arithmetic

BLOCK = 128  # terms in one running sum
MAX_ROWS = 12  # each needs a register for its address


class Tiled(NamedTuple):
    """A product without its buffers. The rows of `b` have no gaps."""

    a: View
    b: View
    out: View

    def write(self, code: Assembler) -> None:
        self._each_matrix(code, 0, [code.operand(n) for n in range(3)])

    def _each_matrix(self, code: Assembler, axis: int, pointers: list[str]) -> None:
        def turn(index: Any) -> None:
            pairs = zip(pointers, self, strict=True)
            moved = [code.moved(p, view.dtype, (index, view.strides[axis])) for p, view in pairs]
            self._each_matrix(code, axis + 1, moved)

        if axis < len(self.out.shape) - 2:
            code.loop(self.out.shape[axis], turn)
        else:
            self._multiply(code, *pointers)

    def _multiply(self, code: Assembler, a: str, b: str, out: str) -> None:
        (rows, inner), columns, dtype = self.a.shape[-2:], self.b.shape[-1], self.a.dtype
        (a_down, a_across), b_down = self.a.strides[-2:], self.b.strides[-2]
        out_down, out_across = self.out.strides[-2:]
        lanes = min(
            host().vector_bytes // dtype.itemsize, max(4, 2 ** math.ceil(math.log2(columns)))
        )
        vectors, height = _tile(rows, -(-columns // lanes))
        width = min(vectors * lanes, columns)
        starts = [max(0, min(n * lanes, width - lanes)) for n in range(vectors)]
        suffix, kind = f"v{lanes}f{8 * dtype.itemsize}", vector(dtype, lanes)
        zeros = constant([0] * lanes, dtype)

        def load_row(pointer: str) -> Value:
            if columns >= lanes:
                return code.load(pointer, dtype, lanes, 1)
            mask = constant(np.arange(lanes) < columns, BOOL)  # type: ignore[arg-type]
            name = f"masked.load.{suffix}.p0"
            return zeros._replace(
                name=code.intrinsic(name, kind, f"ptr {pointer}", "i32 1", mask, zeros)
            )

        def compute_tile(row: Any, column: Any) -> None:
            left, right = code.moved(a, dtype, (row, a_down)), code.moved(b, dtype, (column, 1))

            def step(k: Any, *totals: Value) -> list[Value]:
                from_b = [load_row(code.moved(right, dtype, (k, b_down), (n, 1))) for n in starts]
                updated: list[Value] = []
                for n in range(height):
                    entry = code.load(
                        code.moved(left, dtype, (k, a_across), (n, a_down)), dtype, 1, 1
                    )
                    entry = code.splat(entry, lanes)
                    for factor in from_b:
                        name = code.intrinsic(
                            f"fmuladd.{suffix}", kind, entry, factor, totals[len(updated)]
                        )
                        updated.append(zeros._replace(name=name))
                return updated

            def add(x: Value, y: Value) -> Value:
                return arithmetic(code, "add", x, y)

            totals = iter(code.fold(inner, step, add, [zeros] * (height * vectors), BLOCK))
            corner = code.moved(out, dtype, (row, out_down), (column, out_across))
            for n in range(height):
                for start in starts:
                    place = code.moved(corner, dtype, (n, out_down), (start, out_across))
                    code.store(
                        code.shuffle(next(totals), range(min(lanes, columns))), place, out_across
                    )

        def compute_panel(panel: Any) -> None:
            column = code.tiles(columns, width, panel)
            code.loop(
                -(-rows // height), lambda n: compute_tile(code.tiles(rows, height, n), column)
            )

        code.loop(-(-columns // width), compute_panel)


def tiled(product: Product) -> Tiled:
    return Tiled(*[view._replace(buffer=None, offset=0) for view in product.views()])


def _tile(rows: int, vectors: int) -> tuple[int, int]:
    """The vectors across and the rows down of the tile that takes the fewest cycles."""

    def cycles(tile: tuple[int, int]) -> float:
        across, down = tile
        count = -(-vectors // across) * -(-rows // down)
        return count * (max(across * down, across + down, 8) + 1)  # products, loads or latency

    fitting = [
        (across, down)
        for across in range(1, min(vectors, 4) + 1)
        for down in range(1, min(rows, MAX_ROWS) + 1)
        if across * down + across + 2 <= host().registers
    ]
    return min(fitting, key=cycles)
