"""Name the mistake behind a wrong gradient.

A mistake is named only if it reproduces every entry that is known, and other entries could have
refuted it: any one number is a multiple of any other.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc.check.subject import largest, rounding_of

CHANCE = 0.02  # a pattern of wrong entries must be less likely than this to arise by luck
NOT_FINITE = "an overflow, 0 / 0 or 0 * inf in the gradient's formula."


class Context(NamedTuple):
    """What is known besides the two gradients. The less there is, the fewer mistakes have names."""

    name: str = "x"  # of the variable
    value: Any = None  # of the variable
    given: Sequence[Any] = ()  # other arrays and numbers at hand: the data, labels, an index
    upstream: Any = None  # the gradient of the result, if the claimed one was computed from it
    doubled: Any = None  # the claimed gradient for twice that upstream
    errors: Any = None  # how far off the right gradient may be; by default, its rounding


def likely_mistake(claimed: Any, expected: Any, context: Context) -> str | None:
    """A sentence to follow "Likely mistake:", or None. `expected` is NaN where it is unknown."""
    claimed, expected = np.asarray(claimed), np.asarray(expected)
    if claimed.shape != expected.shape:
        return None
    with np.errstate(all="ignore"):
        found = _Evidence(claimed, expected, context)
        if not found.wrong.any():
            return None
        if not np.isfinite(claimed[found.known]).all():
            return NOT_FINITE
        tests = (
            _nothing_sent, _argument_unused, _ignored_upstream, _transpose, _factor, _overwritten,
            _missing_mask, _dropout, _missing_term, _at_labels, _clipped, _dropped_mean,
            _dropped_variance, _rounding, _one_side, _one_entry,
        )  # fmt: skip
        return next(filter(None, (test(found) for test in tests)), None)


class _Evidence:
    def __init__(self, claimed: np.ndarray, expected: np.ndarray, context: Context) -> None:
        self.context, self.known = context, np.isfinite(expected)
        self.claimed, self.expected = claimed.astype(float), expected.astype(float)
        self.misses = np.where(self.known, self.claimed - self.expected, 0)
        errors = context.errors
        if errors is None:
            errors = 100 * rounding_of([claimed, expected]) * largest(expected[self.known])
        self.errors = np.where(self.known, errors, 0)
        self.wrong = ~(np.abs(self.misses) <= self.errors)
        self.right = self.known & ~self.wrong
        self.allowed = 2 * self.errors + 1e-4 * largest(self.misses)
        self.is_clear = np.abs(self.misses) > 4 * self.allowed
        self.arrays = [item for item in context.given if isinstance(item, np.ndarray)]
        has_value = context.value is not None and np.shape(context.value) == claimed.shape
        self.x = np.asarray(context.value, float) if has_value else None

    def fits(self, corrected: np.ndarray, target: np.ndarray | None = None) -> bool:
        """Whether a corrected gradient leaves next to nothing of the difference."""
        left = np.abs(corrected - (self.expected if target is None else target))
        return bool(self.is_clear.any() and (left <= self.allowed)[self.known].all())

    def varies(self, array: np.ndarray) -> bool:
        """Whether the wrong entries differ in size, so that one number need not fit them all."""
        sizes = np.abs(array[self.is_clear])
        return bool(sizes.size and np.ptp(sizes) > 0.01 * sizes.max())


def _multiple(target: np.ndarray, of: np.ndarray, where: np.ndarray) -> float:
    """The k for which `k * of` comes closest to `target`."""
    unit = of[where] / largest(of[where])
    return float((unit @ target[where]) / (unit @ of[where]))


# ---- mistakes that give the values


def _nothing_sent(found: _Evidence) -> str | None:
    return None if found.claimed.any() else f"no gradient reaches {found.context.name} at all."


def _argument_unused(found: _Evidence) -> str | None:
    if found.expected[found.known].any():
        return None
    return f"a missing mask, or a function that does not change with {found.context.name}."


def _ignored_upstream(found: _Evidence) -> str | None:
    if not np.array_equal(found.context.doubled, found.claimed):
        return None
    return (
        "the upstream gradient is ignored: doubling it changes nothing. By the chain rule, the "
        "local derivative must be multiplied by it."
    )


def _transpose(found: _Evidence) -> str | None:
    shape = found.claimed.shape
    if len(shape) < 2:
        return None
    swapped = found.claimed.reshape(*shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)
    if found.fits(swapped):
        return "the gradient is transposed."
    is_flipped = found.fits(found.claimed[..., ::-1, ::-1])
    return "the gradient is reversed along its last two axes." if is_flipped else None


def _factor(found: _Evidence) -> str | None:
    factor = _multiple(found.claimed, found.expected, found.known)
    if not factor or abs(factor - 1) < 1e-6 or not found.fits(found.claimed / factor):
        return None
    if math.isclose(factor, -1, rel_tol=1e-4):
        return "a wrong sign: the gradient is the negative of what it should be."
    is_tested = found.varies(found.expected)
    text = "a constant factor: " * is_tested
    text += f"the gradient is {factor:.6g} times what it should be."
    sizes = {array.shape[0]: "the batch size" for array in found.arrays if array.shape}
    sizes = {array.size: "the number of entries" for array in found.arrays} | sizes
    for size, meaning in sizes.items():
        if size > 1 and math.isclose(factor, size, rel_tol=1e-4):
            return f"{text} That equals {meaning}, {size}: is a division by it missing?"
        if size > 1 and math.isclose(factor * size, 1, rel_tol=1e-4):
            return f"{text} That is 1 over {meaning}, {size}: is it divided once too often?"
    return text if is_tested else None


def _overwritten(found: _Evidence) -> str | None:
    """Adding the upstream at an index gives the right gradient, and assigning it the claimed."""
    if found.context.upstream is None:
        return None
    integers = tuple(array for array in found.arrays if array.dtype.kind in "iu")
    axes = range(found.claimed.ndim)
    indexes: list[Any] = [(slice(None),) * axis + (i,) for i in integers for axis in axes]
    for index in [integers, *indexes]:
        added, assigned = np.zeros(found.claimed.shape), np.zeros(found.claimed.shape)
        try:
            assigned[index] = g = np.reshape(found.context.upstream, added[index].shape)
        except (IndexError, ValueError):  # no index of this variable
            continue
        np.add.at(added, index, g)
        if found.fits(added) and found.fits(assigned, found.claimed):
            return (
                "repeated indices overwrite each other. `gradient[index] = g` and `+= g` keep "
                "only the last: use np.add.at(gradient, index, g)."
            )
    return None


def _missing_mask(found: _Evidence) -> str | None:
    if found.expected[found.wrong].any():
        return None
    where = _bounds(found, among=found.claimed != 0)
    return "a missing mask: entries that do not affect the result get a gradient all the same." + (
        f" They are those where {where}, as beyond the bound of a clip or a ReLU." if where else ""
    )


def _dropout(found: _Evidence) -> str | None:
    """Entry by entry, the ratio of the two gradients is 0 or one constant."""
    kept = found.known & (found.claimed != 0) & (found.expected != 0)
    if kept.sum() < 3 or not (found.is_clear & ~kept).any():
        return None
    factor = _multiple(found.expected, found.claimed, kept)
    ratio = f"0 or {factor:.6g} times"
    if found.fits(factor * found.claimed * kept):
        return f"a missing mask and scale, as of dropout: each entry should be {ratio} what it is."
    if not found.fits(factor * found.claimed, found.expected * kept):
        return None
    if (found.is_clear & ~kept).sum() < 2:
        return None
    where = _bounds(found, among=found.expected != 0)
    return (
        f"a mask too many: each entry is 0 or {1 / factor:.6g} times what it should be."
        + f" It is 0 where {where}." * bool(where)
    )


def _clipped(found: _Evidence) -> str | None:
    low, high = found.claimed.min(), found.claimed.max()
    if found.is_clear.sum() < 2 or not found.right.any() or not found.varies(found.expected):
        return None
    if not found.fits(found.expected.clip(low, high), found.claimed):
        return None
    bounds = " or ".join(f"{bound:.6g}" for bound in np.unique(found.claimed[found.is_clear]))
    return f"the gradient is clipped: the wrong entries all sit at the bound {bounds}."


def _missing_term(found: _Evidence) -> str | None:
    if found.x is None or not found.varies(found.x):
        return None
    name, upstream = found.context.name, found.context.upstream
    factor = -_multiple(found.misses, found.x, found.known)
    if not found.fits(found.claimed + factor * found.x):
        return None
    if upstream is not None and np.size(upstream) == 1:
        factor /= np.ravel(upstream)[0]
    return (
        f"a missing term proportional to the input, {factor:.4g} * {name}. That is the gradient "
        f"of a penalty of {factor / 2:.4g} * sum({name} ** 2)."
    )


def _dropped_mean(found: _Evidence) -> str | None:
    axes = [n for n in range(found.claimed.ndim) if _is_in_proportion(found, n, to=1.0)]
    if not axes:
        return None
    which = f"axis {axes[0]}" if len(axes) == 1 else f"the axes {tuple(axes)}"
    return f"a dropped mean or sum: the error is constant along {which}."


def _dropped_variance(found: _Evidence) -> str | None:
    if found.x is None:
        return None
    for axis in range(found.x.ndim):
        if _is_in_proportion(found, axis, to=found.x - found.x.mean(axis, keepdims=True)):
            return (
                f"a dropped path through a variance: along axis {axis}, the error is proportional "
                f"to {found.context.name} less its mean."
            )
    return None


def _is_in_proportion(found: _Evidence, axis: int, to: Any) -> bool:
    """Whether the error is so along an axis, while the right gradient is not."""

    def is_so(array: np.ndarray) -> bool:
        ratios, allowed = array / to, found.allowed / np.abs(to)
        high = np.where(found.known, ratios - allowed, -np.inf).max(axis)
        return bool((high <= np.where(found.known, ratios + allowed, np.inf).min(axis)).all())

    spare = (found.is_clear.sum(axis) - 1).clip(min=0).sum()  # entries that could have refuted it
    return spare >= 2 and is_so(found.misses) and not is_so(found.expected)


# ---- what the places of the wrong entries show


def _at_labels(found: _Evidence) -> str | None:
    for is_label in _label_masks(found):
        share = is_label[found.known].mean()
        if is_label[found.wrong].all() and share ** found.wrong.sum() < CHANCE:
            return "the true class's term: only the entries at the labels are wrong."
    return None


def _label_masks(found: _Evidence) -> Iterator[np.ndarray]:
    shape = found.claimed.shape
    for array in found.arrays if len(shape) > 1 else ():
        if array.shape == shape and np.isin(array, (0, 1)).all():
            if any((array.sum(axis) == 1).all() for axis in (0, -1)):  # one-hot
                yield array == 1
        elif array.dtype.kind in "iu":
            for axis in range(len(shape)):
                if array.shape == shape[:axis] + shape[axis + 1 :]:
                    yield np.expand_dims(array, axis) == np.indices(shape, sparse=True)[axis]


def _rounding(found: _Evidence) -> str | None:
    if largest(found.misses) > 1e-5 * largest(found.expected[found.known]):
        return None
    return "a small term left out, a rounded constant, a solver's error, or a part in float32."


def _one_side(found: _Evidence) -> str | None:
    where = _bounds(found, among=found.known)
    # Errors that merely fade into the noise at one end are no branch.
    if not where or not found.is_clear[found.wrong].all():
        return None
    return f"one branch or a clipping bound: only the entries where {where} are wrong."


def _bounds(found: _Evidence, among: np.ndarray) -> str | None:
    """Such as "x <= -0.3", if the wrong entries are just those beyond all the right ones."""
    if found.x is None:
        return None
    right, wrong = found.x[found.right & among], found.x[found.wrong]
    few_right, few_wrong = min(right.size, 99), min(wrong.size, 99)
    if (few_wrong + 1) / math.comb(few_right + few_wrong, few_wrong) > CHANCE:
        return None
    below, above = wrong[wrong < right.min()], wrong[wrong > right.max()]
    if below.size + above.size < wrong.size:
        return None
    name = found.context.name
    sides = [f"{name} <= {below.max():.3g}"] if below.size else []
    return " or ".join(sides + ([f"{name} >= {above.min():.3g}"] if above.size else []))


def _one_entry(found: _Evidence) -> str | None:
    count = found.known.sum()
    if found.wrong.sum() > 1 or np.count_nonzero(found.expected[found.right]) < 3:
        return None
    return f"an index or a bound: of {count} entries compared, only this one is wrong."
