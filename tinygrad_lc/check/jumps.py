"""A solver's own error is not its gradient's.

A solver that stops at a tolerance jumps wherever it takes one step more. Between the jumps its
slope is off, by about their height over their spacing, and the exact gradient seems to be wrong.
"""

import math

import numpy as np

from tinygrad_lc.check.slopes import Claim, Line
from tinygrad_lc.check.subject import EPSILON, Vector, largest, length, random_signs

ORDER = 8  # differences of this order hide what is smooth, and leave the jumps
REACHES = (2.0**-7, 2.0**-4, 0.25, 0.5)  # relative to each entry, so that none changes its sign
WIDE = 0.25  # from this reach on, a jump on one side is enough
MARGIN = 10  # the error allowed, as a multiple of a jump's height over the reach
SHARP = 1e-10  # what is still a jump at this spacing is no steep slope or ripple
SMALL = 1e-3  # a taller jump, relative to the slope, is part of the function and no solver's error


def slope_of_jumps(claim: Claim, sizes: Vector, wanted: float, rng: np.random.Generator) -> float:
    """How far jumps can put a slope off, if that is `wanted` or more, and otherwise 0."""
    own = np.where(claim.point, claim.point, sizes)
    # Among many entries jumps are common, and all random lines are alike.
    count, reaches = (4, REACHES) if own.size < 1000 else (1, REACHES[1::2])
    lines = [
        Line(claim, own * random_signs(rng, own.size)) for _ in range(min(count, own.size - 1))
    ]
    lines.append(Line(claim, own))  # a linear solver feels little but the size of its input
    for reach in reaches:
        least = max(wanted * reach / MARGIN, 100 * claim.noise)
        for line in lines:
            heights = (_jump(line, side * reach, least) for side in (1, -1))
            height = next(heights)
            if reach >= WIDE:
                height = height or next(heights)
            elif height:  # one jump may be near by chance, which says nothing of their spacing
                height = min(height, next(heights))
            if 0 < height < SMALL * length(claim.gradient * sizes):
                return MARGIN * height / reach
    return 0.0


def _jump(line: Line, reach: float, least: float) -> float:
    """The height of a jump on the way to `reach`, or 0. Only a jump stays tall when magnified."""
    start, spacing = 0.0, reach / (4 * ORDER)
    heights: list[float] = []
    while abs(spacing) > SHARP:
        steps = start + spacing * np.arange(4 * ORDER + 1)
        residuals = np.array([line.residual(t) for t in steps])
        peaks = np.nan_to_num(np.abs(np.diff(residuals, ORDER)))
        heights.append(peaks.max() / math.comb(ORDER - 1, ORDER // 2))
        if not heights[-1] > least + 1e3 * EPSILON * largest(np.nan_to_num(residuals)):
            return 0.0
        start, spacing = steps[peaks.argmax()], spacing / 4
    return heights[-1] if heights[-1] > heights[-3] / 2 else 0.0
