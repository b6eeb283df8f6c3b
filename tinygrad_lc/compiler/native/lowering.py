"""Building statements. A value stays an expression, and so is fused, until it has to be stored."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tinygrad_lc.compiler.native.loops import (
    ARITHMETIC,
    Apply,
    Buffer,
    Expr,
    Loop,
    Number,
    Shape,
    Statement,
    Store,
    View,
    apply,
    broadcast,
    cast,
    dense_strides,
    fetches_in,
    is_rows,
    number,
    order_of,
    parts,
    viewed,
    views_in,
    with_views,
)
from tinygrad_lc.compiler.program import CONSTANT, Term

MAX_PARTS = 48  # of what one loop computes, so that compiling takes time in proportion
# In the body of a loop, a few entries are quicker as scalars that stay in registers.
FEW_ENTRIES, MAX_SCALAR_PARTS = 9, 600
FLAGS = {"divide": 1, "over": 2, "invalid": 8}  # as NumPy numbers them


class Lowering:
    def __init__(self, inputs: dict[Term, Any], is_repeated: bool = False) -> None:
        self.values: dict[Term, Any] = dict(inputs)
        self.is_repeated = is_repeated
        self.statements: list[Statement] = []
        self.watched = 0  # the floating-point flags that matter to the term at hand
        self.checked_indices: dict[tuple[Term, int], Expr] = {}
        self._taken = {v.buffer for v in inputs.values() if type(v) is View}  # so not for a result

    def lower_all(
        self, rules: dict[Term, Any], results: Container[Term] = (), returned: Term | None = None
    ) -> None:
        users = defaultdict(list)
        for term in [*rules, *filter(None, [returned])]:
            for operand in term.operands:
                users[operand].append(term)
        for term, rule in rules.items():
            self.watched = sum(flag for error, flag in FLAGS.items() if error not in term.silenced)
            value = rule(self)
            if term in results:
                value = self._as_result(value, term)
            elif type(value) is Apply and not is_rows(value):
                # What is returned is stored after the last term, with that one's flags.
                readers = [next(reversed(rules)) if t is returned else t for t in users[term]]
                is_for_one = [reader.silenced for reader in readers] == [term.silenced]
                if not is_for_one or _size(value) > MAX_PARTS // 2:
                    value = self.stored(value, self.order(term, value))
            self.values[term] = value

    def _as_result(self, value: Expr, term: Term) -> View:
        """The value in a buffer of its own, laid out as NumPy would have it."""
        order = self.order(term, value)
        if not (
            type(value) is View
            and value.buffer not in self._taken
            and value.buffer.size == math.prod(value.shape)
            and value.strides == dense_strides(value.shape, order)
        ):
            value = self.stored(value, order)
        self._taken.add(value.buffer)
        return value

    # ---- operands

    def value(self, item: Any, dtype: np.dtype | None = None) -> Expr:
        """A term or a number."""
        if type(item) is Term and item not in self.values:
            assert item.function is CONSTANT
            self.values[item] = self.constant(np.asarray(item.args[0]))
        if type(item) is not Term:
            return number(item, np.result_type(item) if dtype is None else dtype, ())
        return self.values[item] if dtype is None else cast(self.values[item], dtype)

    def stretched(self, item: Any, dtype: np.dtype, shape: Shape) -> Expr:
        """A term or a number, broadcast. What is computed is not computed again for each copy."""
        value = self.value(item) if type(item) is Term else self.value(item, dtype)
        if type(value) is Apply and math.prod(value.shape) < math.prod(shape):
            value = self.stored(value)
        return cast(broadcast(value, shape), dtype)

    def constant(self, array: np.ndarray) -> Expr:
        bits = array.view(f"u{array.itemsize}")
        if bits.min() == bits.max():
            return Number(array.shape, array.dtype, array.flat[0].tobytes())
        buffer = Buffer(array.size, np.array(array, order="C"))
        self._taken.add(buffer)
        return View(array.shape, array.dtype, buffer, dense_strides(array.shape, range(array.ndim)))

    def rearranged(self, value: Expr, function: Callable[..., np.ndarray], shape: Shape) -> Expr:
        """A NumPy function that makes a view. Of a computed value, it is made of each operand."""
        if type(value) is not Apply or math.prod(shape) <= math.prod(value.shape):
            views = {view: viewed(view, function) for view in views_in(value)}
            if None not in views.values():
                return with_views(value, views.__getitem__, shape)
        return self.rearranged(self.stored(value, range(len(value.shape))), function, shape)

    # ---- memory

    def order(self, term: Term, like: Expr) -> Sequence[int]:
        axes = range(len(term.shape))
        return {"C": axes, "F": axes[::-1]}.get(term.form.order) or order_of(like)

    def new(self, shape: Shape, dtype: np.dtype, order: Sequence[int] | None = None) -> View:
        strides = dense_strides(shape, range(len(shape)) if order is None else order)
        return View(shape, dtype, Buffer(math.prod(shape)), strides)

    def stored(self, value: Expr, order: Sequence[int] | None = None) -> View:
        target = self.new(value.shape, value.dtype, order_of(value) if order is None else order)
        self.store(Store(target, value))
        return target

    def in_memory(self, value: Expr) -> View:
        return value if type(value) is View else self.stored(value)

    def dense(self, value: Expr, order: Sequence[int]) -> View:
        is_so = type(value) is View and value.strides == dense_strides(value.shape, order)
        return value if is_so else self.stored(value, order)  # type: ignore[return-value]

    def reduced(self, operation: str, value: Expr, axes: Any, shape: Shape) -> Expr:
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(value.shape))
        if kept != value.shape:
            out = self.new(kept, value.dtype, order_of(value))
            self.store(Store(broadcast(out, value.shape), value, reduce=operation))
            value = out
        return self.rearranged(value, lambda x: x.reshape(shape), shape)

    def copy_to_change(self, value: Expr) -> View:
        target = self.new(value.shape, value.dtype, order_of(value))
        if self._is_few(Store(target, value)):
            return self.stored(value)
        is_whole = type(value) is View and value.strides == target.strides
        is_spare = is_whole and value.buffer.size == target.buffer.size  # type: ignore[union-attr]
        self.statements.append(self._loop(Store(target, value), is_spare))
        return target

    def store(self, store: Store) -> None:
        for piece in _entry_by_entry(store) if self._is_few(store) else [store]:
            loop, last = self._loop(piece), self.statements[-1] if self.statements else None
            if type(last) is Loop and _can_join(last, loop, self.is_repeated):
                last.stores.append(piece)
                last.size += loop.size
                last.watched = loop.watched if last.watched is None else last.watched
            else:
                self.statements.append(loop)

    def _is_few(self, store: Store) -> bool:
        return self.is_repeated and math.prod(store.value.shape) <= FEW_ENTRIES and not store.at

    def require(self, condition: Expr) -> None:
        self.store(Store(None, condition))

    def _loop(self, store: Store, is_spare_copy: bool = False) -> Loop:
        sets_flags = any(
            type(part) is Apply and part.operation in ARITHMETIC and part.dtype.kind == "f"
            for part in parts(store.value)
        ) or (store.value.dtype.kind == "f" and (store.adds or store.reduce in ARITHMETIC))
        return Loop(
            [store], self.watched if sets_flags else None, _size(store.value), is_spare_copy
        )


Lower = Callable[[Lowering], Any]  # adds one term's statements, and gives its value


def _size(expr: Expr) -> int:
    return sum(1 for _ in parts(expr))


def _entry_by_entry(store: Store) -> Iterator[Store]:
    def entry(index: tuple[int, ...], view: View) -> View:
        offset = view.offset + sum(map(operator.mul, index, view.strides))
        return View((), view.dtype, view.buffer, (), offset)

    terms = defaultdict(list)
    for index in np.ndindex(store.value.shape):
        target, value = (with_views(x, partial(entry, index), ()) for x in store[:2])
        if store.reduce:
            terms[target].append(value)
        else:
            yield Store(target, apply("add", target, value) if store.adds else value)
    for target, values in terms.items():
        yield Store(target, reduce(partial(apply, str(store.reduce)), values))


def _can_join(first: Loop, second: Loop, is_repeated: bool) -> bool:
    """Whether one pass can do both: each entry of the second needs only that entry of the first."""
    old, (new,) = first.stores[0], second.stores
    if (
        first.is_spare_copy
        or old.value.shape != new.value.shape
        or any(store.reduce or store.at or store.adds for store in (old, new))
        or not (first.watched == second.watched or None in (first.watched, second.watched))
    ):
        return False
    targets = {store.target.buffer: store.target for store in first.stores if store.target}
    if any(fetch.args[0].buffer in targets for fetch in fetches_in(new.value)):
        return False
    if is_repeated and not new.value.shape:  # single entries are stored in order
        return first.size + second.size <= MAX_SCALAR_PARTS
    return (
        first.size + second.size <= MAX_PARTS
        and len({view.strides for view in (*targets.values(), new.target) if view}) <= 1
        and all(targets.get(view.buffer, view) == view for view in new.views())
        and not (new.target and any(view.buffer is new.target.buffer for view in first.views()))
    )
