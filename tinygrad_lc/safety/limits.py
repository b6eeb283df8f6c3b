"""What a gradient approaches at a point where its formula gives NaN.

A continuous function whose slope tends to one value from every side has that slope at the point.
"""

from collections.abc import Container
from contextlib import suppress
from typing import Any

import numpy as np

from tinygrad_lc.engine.graph import Array, Node
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.safety.idle import Care, Gradients
from tinygrad_lc.safety.kinks import on_kink
from tinygrad_lc.safety.nearby import Direction, Nearby

# A node's whole gradient, or what its rule returns for the argument at a position.
Place = tuple[Node, int | None]

STEPS = 18  # each a fifth of the one before
ROUGHLY = 100  # times the tolerance, for a limit that rounding keeps from settling closer


def find_limits(
    wanted: dict[Place, Array],
    care: Care,
    nearby: Nearby,
    ends: Container[Node],
    directions: list[Direction],
) -> dict[Place, Array]:
    """For each place an array with the limits at the wanted entries, and NaN where none exists."""
    is_double = all(node.value.dtype.itemsize >= 8 for node in care.seeds)
    tolerance = 1e-8 if is_double else 1e-7
    cuts = np.cumsum([mask.sum() for mask in wanted.values()])
    found = np.full((len(directions), cuts[-1]), np.nan)
    rough = found  # for entries in which rounding takes over before they settle that closely
    is_inside = np.zeros(found.shape, bool)  # the direction stays in the function's domain
    recent: list[Array] = []
    longest = nearby.longest_step(care.beside)
    for count in range(STEPS):
        step = longest / 5**count
        sides = [_sample(wanted, care, nearby, direction, step) for direction in directions]
        recent = [*recent[-3:], np.array(sides)]
        is_inside |= ~np.isnan(recent[-1])
        if len(recent) < 4:
            continue
        # Beside the other entries of an input's gradient, this little is rounding noise.
        noise = np.concatenate([
            np.full(part.shape[1], 1e-3 * tolerance * _largest(part) * (node in ends))
            for (node, _), part in zip(wanted, np.split(recent[-1], cuts[:-1], 1), strict=True)
        ])  # fmt: skip
        values, is_late = np.array(recent), count >= 12
        if is_late:  # by now, an exact 0 is a difference that has rounded away
            values[values == 0] = np.nan
        found = np.where(np.isnan(found), _settled(values, tolerance, noise, is_late), found)
        roughly = _settled(values, ROUGHLY * tolerance, ROUGHLY * noise, is_late)
        rough = np.where(np.isnan(rough), roughly, rough)
        if not np.any(is_inside & np.isnan(found)) and is_inside.any(axis=0).all():
            break
    found = np.where(np.isnan(found), rough, found)
    highest = np.max(found, axis=0, where=is_inside, initial=-np.inf)
    lowest = np.min(found, axis=0, where=is_inside, initial=np.inf)
    agree = highest - lowest <= ROUGHLY * (tolerance * np.abs(highest) + noise)
    agreed = np.where(agree & (is_inside.sum(axis=0) > 1), (highest + lowest) / 2, np.nan)

    limits = {place: np.full(mask.shape, np.nan) for place, mask in wanted.items()}
    for (place, mask), values in zip(wanted.items(), np.split(agreed, cuts[:-1]), strict=True):
        limits[place][mask] = values
    return limits


def _largest(values: Array) -> float:
    return np.max(np.abs(values), where=np.isfinite(values), initial=0)


def _sample(
    wanted: dict[Place, Array], care: Care, nearby: Nearby, direction: Direction, step: float
) -> Array:
    """The wanted entries, in one row, from a walk at a nearby point."""
    copies = nearby.at(direction, step, care.beside, must_leave=nearby.crossed)
    originals = {copy: node for node, copy in copies.items()}
    seeds: Gradients = {
        copies[node]: np.asarray(value_of(g), np.float64) for node, g in care.seeds.items()
    }
    there = Care(
        [copies[node] for node in care.order],
        seeds,
        still=lambda copy: care.still(originals[copy]),
        beside=on_kink,
    )
    seen: dict[Place, Array] = {}

    def note(place: Place, gradient: Array) -> None:
        if place in wanted:
            seen[place] = np.broadcast_to(gradient, wanted[place].shape)[wanted[place]]

    def observe(copy: Node, position: int, g: Array, returned: Array, *_: Any) -> None:
        note((originals[copy], position), returned)

    with suppress(Exception):  # a rule that refuses this point leaves the rest unknown
        keep = {copies[node] for node, position in wanted if position is None}
        for copy, gradient in there.walk(keep, there.call, observe).items():
            note((originals[copy], None), gradient)
    return np.concatenate(
        [seen.get(place, np.full(mask.sum(), np.nan)) for place, mask in wanted.items()]
    )


def _settled(values: Array, tolerance: float, noise: Array, is_late: bool) -> Array:
    """The limit of four values from ever shorter steps, or NaN if they do not show one yet."""
    changes, sizes = np.diff(values, axis=0), np.abs(values)
    ratios = changes[1:] / changes[:-1]
    # While the changes shrink by a steady ratio, the rest of them is a geometric series.
    is_shrinking = (ratios > 0) & (ratios < 0.9)
    earlier, later = values[2:] + np.where(is_shrinking, changes[1:] * ratios / (1 - ratios), 0)
    slack = tolerance * np.abs(later) + noise
    is_steady = (is_shrinking | (np.abs(changes[1:]) <= slack)).all(axis=0)
    has_settled = is_steady & (np.abs(later - earlier) <= slack) & np.isfinite(later)
    is_falling = (sizes[1:] < 0.9 * sizes[:-1]).all(axis=0)
    vanishes = is_falling & (np.abs(later) <= (0.2 if is_late else 1e-4) * sizes[-1])
    is_zero = (vanishes & ~has_settled) | (has_settled & (np.abs(later) <= noise))
    return np.where(is_zero, 0, np.where(has_settled, later, np.nan))
