"""Name the mistake behind a wrong gradient, where one well-known mistake fits all the evidence."""

import math
from typing import Any

import numpy as np

from tinygrad_lc.check.entries import Comparison
from tinygrad_lc.check.subject import Vector, largest


def likely_mistake(found: Comparison) -> str | None:
    if not found.wrong.any():
        return None
    if not np.isfinite(found.claimed).all():
        return "an overflow, 0 / 0 or 0 * inf in the gradient's formula."
    tests = (
        _nothing_sent, _argument_unused, _ignored_upstream, _transpose, _factor, _missing_mask,
        _missing_term, _overwritten, _rounding, _one_entry,
    )  # fmt: skip
    return next(filter(None, (test(found) for test in tests)), None)


def _fits(found: Comparison, corrected: Vector) -> bool:
    """Whether a corrected gradient leaves next to nothing of the difference."""
    allowed = 2 * found.errors + 1e-4 * largest(found.claimed - found.expected)
    return bool((np.abs(corrected - found.expected) <= allowed).all())


def _multiple(target: Vector, of: Vector) -> float:
    """The k for which `k * of` comes closest to `target`."""
    unit = of / largest(of)
    return float((unit @ target) / (unit @ of))


def _nothing_sent(found: Comparison) -> str | None:
    if found.claim.gradient[found.claim.subject.parts[found.variable]].any():
        return None
    return f"no gradient reaches {found.name} at all."


def _argument_unused(found: Comparison) -> str | None:
    if found.expected.any() or found.claim.subject.takes_upstream:
        return None
    return (
        f"a missing mask, or a function that does not change with {found.name}. It is given a "
        "copy, so it must use its argument and not the caller's array."
    )


def _ignored_upstream(found: Comparison) -> str | None:
    claim = found.claim
    if not claim.subject.takes_upstream:
        return None
    if not np.array_equal(claim.pullback(claim.upstream * 2)[found.entries], found.claimed):
        return None
    return (
        "the upstream gradient is ignored: doubling it changes nothing. By the chain rule, the "
        "local derivative must be multiplied by it."
    )


def _transpose(found: Comparison) -> str | None:
    subject = found.claim.subject
    part, shape = subject.parts[found.variable], subject.variables[found.variable].value.shape
    if len(shape) < 2:
        return None
    swapped = found.claim.gradient[part].reshape(*shape[:-2], shape[-1], shape[-2])
    if not _fits(found, swapped.swapaxes(-1, -2).ravel()[found.entries - part.start]):
        return None
    return "the gradient is transposed."


def _factor(found: Comparison) -> str | None:
    factor = _multiple(found.claimed, found.expected)
    if not factor or not _fits(found, found.claimed / factor):
        return None
    if math.isclose(factor, -1, rel_tol=1e-4):
        return "a wrong sign: the gradient is the negative of what it should be."
    if abs(factor - 1) < 1e-6 or (found.wrong.sum() == 1 and len(found.entries) > 1):
        return None
    text = f"a constant factor: the gradient is {factor:.6g} times what it should be."
    shapes = [np.shape(item) for item in _arrays(found)]
    sizes = {shape[0]: "the batch size" for shape in shapes if shape}
    sizes = {math.prod(shape): "the number of entries" for shape in shapes} | sizes
    for size, meaning in sizes.items():
        if size > 1 and math.isclose(factor, size, rel_tol=1e-4):
            return f"{text} That equals {meaning}, {size}: is a division by it missing?"
        if size > 1 and math.isclose(factor * size, 1, rel_tol=1e-4):
            return f"{text} That is 1 over {meaning}, {size}: is it divided once too often?"
    return text


def _overwritten(found: Comparison) -> str | None:
    """The wrong entries are just where an index repeats."""
    if not found.expected[found.wrong].all() or (found.wrong.all() and found.claim.value.size == 1):
        return None
    subject = found.claim.subject
    shape = subject.variables[found.variable].value.shape
    flat = found.entries[found.wrong] - subject.parts[found.variable].start
    places = [flat, *np.unravel_index(flat, shape)] if shape else []
    for index in _arrays(found):
        if index.dtype.kind in "iu":
            for place, size in zip(places, (math.prod(shape), *shape), strict=False):
                values, counts = np.unique(index.astype(np.intp) % size, return_counts=True)
                is_index = index.size and -size <= index.min() and index.max() < size
                if is_index and np.isin(place, values[counts > 1]).all():
                    return (
                        "repeated indices overwrite each other. `gradient[index] = g` and `+= g` "
                        "keep only the last: use np.add.at(gradient, index, g)."
                    )
    return None


def _missing_mask(found: Comparison) -> str | None:
    if found.expected[found.wrong].any():
        return None
    return "a missing mask: entries that do not affect the result get a gradient all the same."


def _missing_term(found: Comparison) -> str | None:
    x = found.claim.point[found.entries]
    factor = _multiple(found.expected - found.claimed, x)
    if found.wrong.sum() < 2 or not _fits(found, found.claimed + factor * x):
        return None
    if found.claim.value.size == 1:
        factor /= found.claim.upstream[0]
    return (
        f"a missing term proportional to the input, {factor:.4g} * {found.name}. That is the "
        f"gradient of a penalty of {factor / 2:.4g} * sum({found.name} ** 2)."
    )


def _rounding(found: Comparison) -> str | None:
    if largest(found.claimed - found.expected) > 1e-5 * largest(found.expected):
        return None
    return (
        "a small term left out, a rounded constant, or a part computed in float32. If the "
        "gradient is meant to be approximate, say how far with rtol=."
    )


def _one_entry(found: Comparison) -> str | None:
    if found.wrong.sum() > 1 or len(found.entries) < 4:
        return None
    return f"an index or a bound: of {len(found.entries)} entries compared, only this one is wrong."


def _arrays(found: Comparison) -> list[Any]:
    return [item for item in found.claim.subject.context if isinstance(item, np.ndarray)]
