"""The size of the gradient along the pass, which shows where it vanishes or explodes."""

import math

import numpy as np

from tinygrad_lc.engine.graph import Array


def root_mean_square(value: Array) -> float:
    """Of an array, or of all the arrays in a tuple. No square overflows or underflows."""
    parts = [np.abs(part) for part in (value if isinstance(value, tuple) else (value,))]
    largest = float(np.max([part.max(initial=0) for part in parts]))
    if not largest or not math.isfinite(largest):
        return largest
    squares = sum(np.square(part / largest).sum(dtype=np.float64) for part in parts)
    return largest * math.sqrt(squares / sum(part.size for part in parts))


def decades(sizes: list[float]) -> tuple[int, int]:
    """The powers of 10 between which a log scale must run."""
    logs = [math.log10(size) for size in sizes if 0 < size < math.inf] or [0]
    low = math.floor(min(logs))
    return low, max(math.ceil(max(logs)), low + 1)
