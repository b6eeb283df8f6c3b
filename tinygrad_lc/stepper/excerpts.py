"""How much of an array a view shows, and what it says about the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinygrad_lc.engine.graph import Array
from tinygrad_lc.stepper.scattered import Scattered


class Focus(NamedTuple):
    """What is worth seeing of an array."""

    peak: tuple[int, ...]  # an entry
    down: int | None = None  # the axis to run down the grid, if not the last but one
    rows: np.ndarray | None = None  # those that are not all 0, if some are


def focus_on(gradient: Array, down: int | None = None) -> Focus:
    """Where a gradient is: its largest entry, or its first NaN."""
    if isinstance(gradient, tuple) or not gradient.ndim or not gradient.size:
        return Focus(())
    shape = gradient.shape
    if isinstance(gradient, Scattered):
        place = gradient.places[np.abs(gradient.values).argmax()] if gradient.places.size else 0
        rows = np.unique(gradient.places // math.prod(shape[1:]))
    else:
        place = np.abs(gradient).argmax()
        rows = np.flatnonzero(gradient.any(axis=tuple(range(1, len(shape)))))
    peak = tuple(map(int, np.unravel_index(place, shape)))
    return Focus(peak, down, rows if len(rows) < shape[0] else None)


class Window(NamedTuple):
    """The block of an array that is shown."""

    shape: tuple[int, ...]
    shown: tuple[int, ...]
    start: tuple[int, ...]
    down: int

    @classmethod
    def onto(cls, shape: tuple[int, ...], whole: int, cut: int, focus: Focus | None) -> "Window":
        """An axis of the grid with up to `whole` entries is kept, and a longer one is `cut`."""
        down = len(shape) - 2 if not focus or focus.down is None else focus.down
        is_grid = [axis in (down, len(shape) - 1) for axis in range(len(shape))]
        grid = [size for size, is_in in zip(shape, is_grid, strict=True) if is_in]
        size = math.prod(shape)
        has_few_slices = down == len(shape) - 2 and size <= cut * math.prod(grid)
        if not size or (has_few_slices and max(grid, default=0) <= whole):
            return cls(shape, shape, (0,) * len(shape), len(shape) - 2)
        shown = tuple(
            (n if n <= whole else cut) if is_in else 1
            for n, is_in in zip(shape, is_grid, strict=True)
        )
        # Aligned from the right, as in broadcasting.
        peak = ((0,) * len(shape) + (focus.peak if focus else ()))[-len(shape) :]
        start = (min(i // k * k, n - k) for i, k, n in zip(peak, shown, shape, strict=True))
        return cls(shape, shown, tuple(start), down)

    @property
    def is_whole(self) -> bool:
        return self.shown == self.shape

    @property
    def places(self) -> np.ndarray:
        """The flat index of each entry in it."""
        ranges = [np.arange(i, i + k) for i, k in zip(self.start, self.shown, strict=True)]
        return flat_places(ranges, self.shape)

    def __str__(self) -> str:
        """Such as "[3, 8:12, :]"."""
        axes = zip(self.start, self.shown, self.shape, strict=True)
        return subscript([":" if k == n else i if k == 1 else f"{i}:{i + k}" for i, k, n in axes])


def flat_places(indices: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Of all the entries that have one of these indices along each axis."""
    return np.asarray(np.ravel_multi_index(np.ix_(*indices), shape) if shape else 0)


def number(value: float) -> str:
    return f"{value + 0:.4g}"  # adding 0 turns -0.0 into 0.0


def subscript(index: Sequence[object]) -> str:
    return f"[{', '.join(map(str, index))}]" if index else ""


def statistics(array: Array) -> str:
    """Such as "min -1, mean 0.2, max 3, 40% zeros, 2 NaN", over the whole array."""
    size = array.size
    if isinstance(array, Scattered):  # one 0 stands for all that are not stored
        array = np.append(array.values, [0] * (array.values.size < size))
    with np.errstate(all="ignore"):
        low, high, finite, oddities = array.min(), array.max(), array, []
        if not (math.isfinite(low) and math.isfinite(high)):
            counts = {"NaN": np.isnan(array).sum(), "inf": np.isinf(array).sum()}
            oddities = [f"{count:,} {label}" for label, count in counts.items() if count]
            finite = array[np.isfinite(array)]
            if not finite.size:
                return ", ".join(oddities)
            low, high = finite.min(), finite.max()
        mean = finite.sum(dtype=np.float64) / (finite.size + size - array.size)
        is_rounding = abs(mean) < 1e-12 * (float(high) - float(low))
    facts = {"min": low, "mean": 0 if is_rounding else mean, "max": high}
    words = [f"{label} {float(value) + 0:.3g}" for label, value in facts.items()]
    if nonzero := np.count_nonzero(array != 0):
        share = 1 - nonzero / size
        if share > 0.99:
            words.append(f"only {nonzero:,} not zero")
        elif share >= 0.01:
            words.append(f"{share:.0%} zeros")
    return ", ".join(words + oddities) if nonzero else "all zeros"
