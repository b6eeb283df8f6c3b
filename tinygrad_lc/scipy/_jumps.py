"""Jumps in the slope of an ODE. The adjoint method is blind to a change in their moment.

They are found from the slope's values, so it does not matter how the function makes them.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tinygrad_lc.engine.graph import Array

HALVINGS = 30  # a change that is still whole within this little of one step is a jump
SMALLEST = 1e-5  # as a share of the slope. Rounding in float32 makes smaller jumps
NUDGE = 1e-4  # for finite differences of a solve,
TIGHT = 1e-11  # which has these tolerances


def direction(x: Array, seed: int = 0) -> Array:
    """Of x's size, away from 0, and irregular so that the effects of its entries do not cancel."""
    sizes = np.maximum(np.abs(x), 1) * np.random.default_rng(seed).uniform(0.5, 1, np.shape(x))
    return np.where(x < 0, -sizes, sizes)


def moving_jump(slope: Callable[..., Array], path: Array, tracked: Sequence[Array]) -> float | None:
    """When `slope(y, t, *tracked)` first makes a jump that a change in y or `tracked` would move.

    The path has a row for each of the solver's steps: t, and then y.
    """

    def at(point: Array) -> Array:
        return slope(point[1:], point[0], *tracked)

    slopes = [at(point) for point in path]
    harmless = 1e-10 * np.abs(path[:, 1:]).max(axis=0) / np.ptp(path[:, 0])  # y barely feels it
    for n in range(len(path) - 1):
        for before, after in _jumps(at, path[n], path[n + 1], slopes[n], slopes[n + 1], harmless):
            shift = 1e-6 * direction(before[1:])
            others = [p + 1e-6 * direction(p, seed) for seed, p in enumerate(tracked, 1)]
            first, last = (slope(point[1:] + shift, point[0], *others) for point in (before, after))
            jump = at(after) - at(before)
            ignored = harmless + SMALLEST * np.abs(first)
            if not np.all(np.abs(last - first - jump) <= 1e-3 * np.abs(jump) + ignored):
                return float(after[0])
    return None


def _jumps(
    at: Callable[[Array], Array], a: Array, b: Array, at_a: Array, at_b: Array, harmless: Array
) -> Iterator[tuple[Array, Array]]:
    """Pairs of points between a and b that have a jump between them.

    As an interval is halved, its second difference fades at a curve or a kink, but not at a jump.
    """
    least = harmless + SMALLEST * np.maximum(np.abs(at_a), np.abs(at_b))
    pending = [(a, b, at_a, at_b, 0, False)]
    while pending:
        a, b, at_a, at_b, depth, may_be_tie = pending.pop()
        middle = (a + b) / 2
        at_middle = at(middle)
        bend = np.abs(at_a - 2 * at_middle + at_b)
        if depth == 0:
            least = np.maximum(least, bend / 3)
        is_bent = np.any(bend > least)
        if is_bent and depth >= HALVINGS:
            yield a, b
        elif is_bent or may_be_tie:  # right on its jump, sign() is halfway and so looks straight
            may_be_tie = bool(is_bent and depth > 1)
            pending.append((middle, b, at_middle, at_b, depth + 1, may_be_tie))
            pending.append((a, middle, at_a, at_middle, depth + 1, may_be_tie))


def agrees(
    solve: Callable[[Array], Array], x: Array, step: Array, g: Array, gradient: Array, rtol: float
) -> bool:
    """Whether finite differences of `solve` along `step` bear out the gradient for upstream g."""
    above, below = solve(x + NUDGE * step), solve(x - NUDGE * step)
    measured, terms = np.sum(g * (above - below)) / (2 * NUDGE), gradient * step
    noise = 10 * TIGHT / NUDGE * np.sum(np.abs(g * above))
    return bool(abs(measured - terms.sum()) <= (NUDGE + 10 * rtol) * np.abs(terms).sum() + noise)
