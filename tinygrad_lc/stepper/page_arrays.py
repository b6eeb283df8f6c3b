"""The arrays of a page. Of a large one it shows a window, and holds more to choose from."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.sparse import Sparse
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.stepper.excerpts import Focus, Window, flat_places, focus_on, statistics
from tinygrad_lc.stepper.layout import holds_numbers
from tinygrad_lc.stepper.scattered import compact, entries_of

# The more arrays a graph has, the less is held of each, and then the less is shown.
MOST_HELD, ALL_HELD = 4096, 32_000
WINDOWS, ALL_SHOWN = ((10, 4), (6, 3), (4, 3), (2, 2), (1, 1)), 50_000

Row = dict[str, Any]
Reference = int | Row | list[Any] | None  # a row's number; that with a window; several; no array


class Table:
    """Rows, each made when its key is first asked for."""

    def __init__(self) -> None:
        self.rows: list[Any] = []
        self._numbers: dict[Hashable, int] = {}

    def number(self, key: Hashable, make_row: Callable[[], Any]) -> int:
        if key not in self._numbers:
            row = make_row()
            self._numbers[key] = len(self.rows)
            self.rows.append(row)
        return self._numbers[key]


class Arrays(Table):
    def __init__(self, shapes: list[tuple[int, ...]], limit: int | None) -> None:
        """`shapes` are those of the gradients, and `limit` is the most to hold of one array."""
        super().__init__()
        self._alive: list[Array] = []  # an address tells arrays apart only while they live
        self._statistics: dict[Hashable, str] = {}
        for self._sides in WINDOWS:
            if sum(math.prod(self.window(shape).shown) for shape in shapes) <= ALL_SHOWN:
                break
        sizes = np.array([math.prod(shape) for shape in shapes])
        self.limit = MOST_HELD if limit is None else limit
        while limit is None and np.minimum(sizes, self.limit).sum() > ALL_HELD:
            self.limit //= 2

    def window(self, shape: tuple[int, ...], focus: Focus | None = None) -> Window:
        return Window.onto(shape, *self._sides, focus)

    def held(self, window: Window, focus: Focus | None) -> list[np.ndarray]:
        """The indices to hold along each axis: whole windows, around the one that is shown."""
        held = []
        for axis, count in enumerate(self._held_shape(window)):
            size, shown, start = window.shape[axis], window.shown[axis], window.start[axis]
            if count == size:
                held.append(np.arange(size))
                continue
            if not axis and focus and focus.rows is not None:
                starts = np.unique(np.minimum(focus.rows // shown * shown, size - shown))
            else:
                near = range(max(start // shown * shown - count, 0), start + count, shown)
                starts = np.unique(np.minimum(near, size - shown))
            nearest = starts[np.argsort(np.abs(starts - start), kind="stable")[: count // shown]]
            held.append(np.unique(np.append(nearest, start)[:, None] + np.arange(shown)))
        return held

    def _held_shape(self, window: Window) -> list[int]:
        """All the rows of a matrix if they fit, as they are its samples. Then each axis in turn."""
        shape, counts = window.shape, list(window.shown)
        if math.prod(shape) <= self.limit:
            return list(shape)
        if len(shape) == 2 and shape[0] * counts[1] <= self.limit:
            counts[0] = shape[0]
        for axis in list(range(len(shape))) * self.limit.bit_length():
            longer = min(2 * counts[axis], shape[axis])
            if math.prod(counts) // counts[axis] * longer <= self.limit:
                counts[axis] = longer
        return counts

    def value(self, value: Array, focus: Focus | None = None) -> Reference:
        if not holds_numbers(value):
            return None
        if isinstance(value, tuple):
            return [self.value(part, focus and focus_on(np.asarray(part))) for part in value]
        array = np.asarray(value)
        self._alive.append(array)
        content = array.tobytes() if array.size <= 16 else (array.ctypes.data, array.strides)
        return self._reference((content, array.shape, array.dtype), array, focus)

    def gradient(self, gradient: Array, like: Array, focus: Focus | None) -> Reference:
        """A sparse one is not kept written out."""
        if type(gradient) is Sparse and not isinstance(like, tuple):
            return self._reference(gradient, compact(gradient, like), focus)
        return self.value(compact(gradient, like), focus)

    def _reference(self, key: Hashable, array: Array, focus: Focus | None) -> Reference:
        shape, window = array.shape, self.window(array.shape, focus)
        if window.is_whole:
            everything = np.arange(array.size)
            return self.number(
                key, lambda: {"shape": shape, "cells": cells(entries_of(array, everything))}
            )
        held = self.held(window, focus)

        def row() -> Row:
            if key not in self._statistics:
                self._statistics[key] = statistics(array)
            return {
                "shape": shape,
                "held": [i.tolist() if len(i) < n else 0 for i, n in zip(held, shape, strict=True)],
                "cells": cells(entries_of(array, flat_places(held, shape))),
                "statistics": self._statistics[key],
            }

        number = self.number((key, *(indices.tobytes() for indices in held)), row)
        return {"array": number, "shown": window.shown, "start": window.start, "down": window.down}


def cells(array: Any) -> list[float | str]:
    """JSON has no NaN or infinity, so those are spelled as JavaScript's Number() reads them."""
    return [
        float(f"{x:.6g}") if math.isfinite(x) else str(x).replace("inf", "Infinity")
        for x in np.ravel(array).tolist()
    ]
