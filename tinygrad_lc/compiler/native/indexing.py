"""NumPy's indexing, as a view and an offset for each entry. Every offset is checked first."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import is_integer
from tinygrad_lc.compiler.native.loops import (
    BOOL,
    INDEX,
    Expr,
    View,
    apply,
    broadcast,
    number,
    viewed,
)
from tinygrad_lc.compiler.native.lowering import Lowering
from tinygrad_lc.compiler.program import CONSTANT, Term
from tinygrad_lc.trees import parts_of


def _parts(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def _is_array(part: Any) -> bool:
    return type(part) is Term and part.dtype is not None and part.dtype.kind in "iu"


def is_basic(index: Any) -> bool:
    """Whether an index is fixed, and gives a view."""
    is_fixed = Term not in map(type, parts_of(index))
    return is_fixed and all(
        is_integer(part) or part is None or part is ... or type(part) is slice
        for part in _parts(index)
    )


def is_lowerable(index: Any) -> bool:
    return all(_is_array(part) or is_basic((part,)) for part in _parts(index))


def entries(low: Lowering, base: View, index: Any) -> tuple[Any, Expr | None]:
    """`base[index]`, as a view and how much further on in the buffer each entry lies."""
    index = _parts(index) if any(part is ... for part in _parts(index)) else (*_parts(index), ...)
    if is_basic(index):
        return viewed(base, lambda x: x[index]), None

    # Once one part is an array, whole numbers count as arrays too. First apply the other parts.
    places = [n for n, part in enumerate(index) if _is_array(part) or is_integer(part)]
    others = tuple(slice(None) if n in places else part for n, part in enumerate(index))
    is_all = all(part is ... or part == slice(None) for part in others)  # and it may be vast
    view: Any = base if is_all else viewed(base, lambda x: x[others])
    elided = len(view.shape) - (len(index) - 1)
    ellipsis = next(n for n, part in enumerate(index) if part is ...)
    axes = [n if n < ellipsis else n - 1 + elided for n in places]

    # The arrays' common shape goes where they stood if they stood together, and else in front.
    common = np.broadcast_shapes(*[getattr(index[n], "shape", ()) for n in places])
    first = axes[0] if places == list(range(places[0], places[-1] + 1)) else 0
    kept = [axis for axis in range(len(view.shape)) if axis not in axes]
    shape, strides = [view.shape[a] for a in kept], [view.strides[a] for a in kept]
    shape[first:first], strides[first:first] = common, [0] * len(common)
    rest = view._replace(shape=tuple(shape), strides=tuple(strides))

    at = None
    for n, axis in zip(places, axes, strict=True):
        chosen = broadcast(_checked(low, index[n], view.shape[axis]), common)
        padded = common + (1,) * (len(kept) - first)
        chosen = broadcast(low.rearranged(chosen, lambda x: x.reshape(padded), padded), rest.shape)  # noqa: B023
        step = apply("multiply", chosen, number(view.strides[axis], INDEX, rest.shape))
        at = step if at is None else apply("add", at, step)
    return rest, at


def _checked(low: Lowering, part: Any, size: int) -> Expr:
    """Indices from 0. They are copied before the check, so no other thread can change them."""
    if type(part) is not Term or part.function is CONSTANT:  # NumPy checked it in the trace
        given = np.asarray(part.args[0] if type(part) is Term else part)
        return low.constant(np.asarray(given.astype(INDEX) % size))
    if (part, size) not in low.checked_indices:
        given_indices = low.value(part, INDEX)
        zero, limit = (number(value, INDEX, part.shape) for value in (0, size))
        is_negative = apply("less", given_indices, zero, dtype=BOOL)
        wrapped = apply("where", is_negative, apply("add", given_indices, limit), given_indices)
        copy = low.checked_indices[part, size] = low.stored(wrapped)
        low.require(apply("less_equal", zero, copy, dtype=BOOL))
        low.require(apply("less", copy, limit, dtype=BOOL))
    return low.checked_indices[part, size]
