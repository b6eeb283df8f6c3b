"""Writing one LLVM function, with vectors and counted loops."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Value(NamedTuple):
    """A register or a constant: a vector, or with one lane a scalar."""

    dtype: np.dtype
    lanes: int
    name: str

    @property
    def type(self) -> str:
        return vector(self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        """How the names of LLVM's intrinsics spell a type of floats."""
        return f"v{self.lanes}" * (self.lanes > 1) + f"f{8 * self.dtype.itemsize}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def scalar(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def vector(dtype: np.dtype, lanes: int) -> str:
    return f"<{lanes} x {scalar(dtype)}>" if lanes > 1 else scalar(dtype)


def constant(values: Sequence[Any], dtype: Any) -> Value:
    array = np.array(values, dtype)
    if array.dtype.kind == "f":  # LLVM spells every float as the bits of a double
        texts = [f"0x{bits:016X}" for bits in array.astype(float).view(np.uint64).tolist()]
    else:
        texts = [str(int(entry)) for entry in array]
    entries = ", ".join(f"{scalar(array.dtype)} {text}" for text in texts)
    return Value(array.dtype, len(texts), f"<{entries}>" if len(texts) > 1 else texts[0])


class Assembler:
    """A step of a kernel's table: it finds its operands in the slots, and returns 0 or 1."""

    def __init__(self) -> None:
        self.lines = ["start:"]
        self.block = "start"
        self.declarations: set[str] = set()

    def text(self, name: str) -> str:
        body = "\n".join([*self.lines, "ret i32 0", "deviate:", "ret i32 1"])
        return f"define i32 @{name}(ptr %slots, ptr %operands) #0 {{\n{body}\n}}"

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def intrinsic(self, name: str, result: str, *args: Any) -> str:
        """Each argument is a type, a space and a name."""
        types = [arg.type if type(arg) is Value else arg.rsplit(" ", 1)[0] for arg in args]
        self.declarations.add(f"declare {result} @llvm.{name}({', '.join(types)})")
        call = f"call {result} @llvm.{name}({', '.join(map(str, args))}) #1"
        if result != "void":
            return self.emit(call)
        self.lines.append(call)
        return ""

    def operand(self, position: int) -> str:
        """The address of an operand, which the table gives as a slot and an offset."""
        slot, offset = (
            self.emit(f"load i64, ptr {self.emit(f'getelementptr i64, ptr %operands, i64 {n}')}")
            for n in (2 * position, 2 * position + 1)
        )
        base = self.emit(f"load ptr, ptr {self.emit(f'getelementptr ptr, ptr %slots, i64 {slot}')}")
        return self.emit(f"getelementptr i8, ptr {base}, i64 {offset}")

    def moved(self, pointer: str, dtype: np.dtype, *steps: tuple[Any, int]) -> str:
        """A pointer, further on by each index times its stride."""
        for index, stride in steps:
            if stride and index != 0:
                offset = self.emit(f"mul i64 {index}, {stride * dtype.itemsize}")
                pointer = self.emit(f"getelementptr i8, ptr {pointer}, i64 {offset}")
        return pointer

    # ---- vectors

    def shuffle(self, value: Value, lanes: Sequence[int]) -> Value:
        if len(lanes) == 1:
            name = self.emit(f"extractelement {value}, i32 {lanes[0]}")
        else:
            name = self.emit(f"shufflevector {value}, {value.type} poison, {constant(lanes, 'i4')}")
        return Value(value.dtype, len(lanes), name)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        first = self.emit(f"insertelement {vector(value.dtype, lanes)} poison, {value}, i32 0")
        return self.shuffle(Value(value.dtype, lanes, first), [0] * lanes)

    def load(self, pointer: str, dtype: np.dtype, lanes: int, stride: int) -> Value:
        if dtype.kind == "b":
            flags = self.load(pointer, np.dtype(np.uint8), lanes, stride)
            return Value(dtype, flags.lanes, self.emit(f"icmp ne {flags}, zeroinitializer"))
        lanes = lanes if stride else 1
        if stride == 1 or lanes == 1:
            name = self.emit(f"load {vector(dtype, lanes)}, ptr {pointer}, align 1")
            return Value(dtype, lanes, name)
        name = "poison"
        for lane in range(lanes):
            place = self.emit(f"getelementptr {scalar(dtype)}, ptr {pointer}, i64 {lane * stride}")
            entry = self.emit(f"load {scalar(dtype)}, ptr {place}, align 1")
            name = self.emit(
                f"insertelement {vector(dtype, lanes)} {name}, {scalar(dtype)} {entry}, i32 {lane}"
            )
        return Value(dtype, lanes, name)

    def store(self, value: Value, pointer: str, stride: int) -> None:
        if value.dtype.kind == "b":
            byte = np.dtype(np.uint8)
            value = Value(
                byte, value.lanes, self.emit(f"zext {value} to {vector(byte, value.lanes)}")
            )
        if stride == 1 or value.lanes == 1:
            self.lines.append(f"store {value}, ptr {pointer}, align 1")
            return
        kind = scalar(value.dtype)
        for lane in range(value.lanes):
            place = self.emit(f"getelementptr {kind}, ptr {pointer}, i64 {lane * stride}")
            entry = self.emit(f"extractelement {value}, i32 {lane}")
            self.lines.append(f"store {kind} {entry}, ptr {place}, align 1")

    def prefetch(self, pointer: str) -> None:
        """A hint for the second-level cache. It reads nothing, so any address is safe."""
        self.intrinsic("prefetch.p0", "void", f"ptr {pointer}", "i32 0", "i32 2", "i32 1")

    # ---- control

    def _branch(self, condition: str, otherwise: str) -> None:
        self.block = f"b{len(self.lines)}"
        self.lines += [
            f"br i1 {condition}, label %{self.block}, label %{otherwise}",
            f"{self.block}:",
        ]

    def require(self, condition: Value) -> None:
        bits = self.emit(f"bitcast {condition} to i{condition.lanes}")
        self._branch(self.emit(f"icmp eq i{condition.lanes} {bits}, -1"), "deviate")

    def loop(self, count: Any, body: Callable[..., Any], carried: Sequence[Value] = ()) -> Any:
        """`carried = body(index, *carried)` for each index below a count of at least 1."""
        if count == 1:
            return body(0, *carried)
        before, head = self.block, f"b{len(self.lines)}"
        self.block = head
        self.lines += [f"br label %{head}", f"{head}:"]
        first = len(self.lines)
        index = self.emit("")  # each phi is filled in below
        inside = [value._replace(name=self.emit("")) for value in carried]
        results = body(index, *inside) or ()
        following = self.emit(f"add i64 {index}, 1")
        pairs = [("i64", "0", following)]
        pairs += [(a.type, a.name, b.name) for a, b in zip(carried, results, strict=True)]
        for line, (kind, start, then) in enumerate(pairs, first):
            self.lines[line] += f"phi {kind} [{start}, %{before}], [{then}, %{self.block}]"
        self._branch(self.emit(f"icmp eq i64 {following}, {count}"), head)
        return results

    def tiles(self, size: int, width: int, tile: Any) -> Any:
        """Where a tile starts. The last steps back to fit, so none is partial or out of bounds."""
        if tile == 0:
            return 0
        start = self.emit(f"mul i64 {tile}, {width}")
        if not size % width:
            return start
        return self.intrinsic("smin.i64", "i64", f"i64 {start}", f"i64 {size - width}")

    def fold(
        self,
        count: int,
        step: Callable[..., Any],
        join: Any,
        starts: list[Value],
        neutral: Value,
        block: int,
    ) -> list[Value]:
        """`totals = step(index, *totals)` for each index. For accuracy, no run is over a block."""
        if count <= 2 * block:
            return self.loop(count, step, starts)

        def add_block(number: Any, *totals: Value) -> list[Value]:
            first = self.emit(f"mul i64 {number}, {block}")
            left = self.emit(f"sub i64 {count}, {first}")
            length = self.intrinsic("smin.i64", "i64", f"i64 {left}", f"i64 {block}")

            def shifted(index: Any, *totals: Value) -> Any:
                return step(self.emit(f"add i64 {first}, {index}"), *totals)

            return list(map(join, totals, self.loop(length, shifted, [neutral] * len(starts))))

        return self.fold(-(-count // block), add_block, join, starts, neutral, block)
