"""How much of an array a view shows, and what it says about the rest."""

import math

import numpy as np

from tinygrad_lc.engine.graph import Array
from tinygrad_lc.stepper.scattered import Scattered, entries_of


def shown_shape(shape: tuple[int, ...], whole: int, cut: int) -> tuple[int, ...]:
    """The corner to show. An axis of up to `whole` entries is kept, and a longer one is `cut`."""
    grid = [size if size <= whole else cut for size in shape[-2:]]
    leading = shape[:-2]
    if math.prod(leading) > cut or tuple(grid) != shape[-2:]:
        leading = tuple(min(size, 1) for size in leading)
    return (*leading, *grid)


def corner(array: Array, shown: tuple[int, ...]) -> np.ndarray:
    if not shown:
        return np.asarray(array)
    if not array.size:
        return np.zeros(shown)
    return entries_of(array, np.ravel_multi_index(tuple(np.indices(shown)), array.shape))


def number(value: float) -> str:
    return f"{value + 0:.4g}"  # adding 0 turns -0.0 into 0.0


def subscript(index: tuple[int, ...]) -> str:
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
