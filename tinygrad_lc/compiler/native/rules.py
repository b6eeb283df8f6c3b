"""What each NumPy call means in the loop language. No op or backward rule is written again here.

Given a term, a rule returns None if it cannot lower it, or else a function that does so.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinygrad_lc.compiler.native import elementwise, repeats, windows
from tinygrad_lc.compiler.native.elementwise import equal, fits, is_supported, like, negated
from tinygrad_lc.compiler.native.indexing import entries, is_basic, is_lowerable
from tinygrad_lc.compiler.native.loops import (
    BOOL,
    Expr,
    Store,
    View,
    apply,
    broadcast,
    is_rows,
    number,
    viewed,
    views_in,
    with_views,
)
from tinygrad_lc.compiler.native.lowering import Lower, Lowering
from tinygrad_lc.compiler.native.products import sum_of_products
from tinygrad_lc.compiler.program import (
    ADD_TO,
    ASTYPE,
    COPY,
    GUARDS,
    RESHAPE,
    SET_ITEM,
    Opaque,
    Repeat,
    Term,
    Write,
    loop_of,
    require_no_nan,
    require_truth,
)

Rule = Callable[[Term], Lower | None]
RULES: dict[Any, Rule] = {np.where: elementwise.where}

# BLAS takes a product whose shortest side and count of multiplications are above one of these.
FOR_BLAS = [(64, 2**21), (31, 2**26)]


def rule_for(term: Term) -> Lower | None:
    if type(term.function) is Repeat:
        is_plain = all(t.form.kind is float or _is_plain(t) for t in term.args)
        is_plain &= all(map(_is_plain, term.function.body[-1].operands))
        return repeats.rule_for(term, rule_for) if is_plain else None
    if loop := loop_of(term):
        return rule_for(loop) and (lambda low: low.values[loop][term.args[1]])
    arrays = term.operands if term.function in GUARDS else [term, *term.operands]
    if term.form.kind is float or not all(t.form.kind is float or _is_plain(t) for t in arrays):
        return None
    if type(term.function) is Opaque:
        return windows.rule_for(term)
    return RULES.get(term.function, elementwise.rule_for)(term)


def _is_plain(term: Term) -> bool:
    return term.dtype is not None and is_supported(term.dtype) and 0 not in term.shape


def lowers(*functions: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _settings(term: Term, *names: str) -> dict[str, Any] | None:
    """All but the first argument by name, if they are among these and none is a term."""
    given = {**dict(zip(names, term.args[1:], strict=False)), **term.kwargs}
    is_known = len(term.args) <= len(names) + 1 and given.keys() <= set(names)
    return given if is_known and term.operands == [*term.args[:1]] and term.operands else None


# ---- the same entries, converted, seen another way or joined


@lowers(ASTYPE, COPY, np.astype, np.copy, np.array, np.asarray, np.ascontiguousarray)
def _converted(term: Term) -> Lower | None:
    if not term.args or term.operands != [term.args[0]] or not fits(term.args[0], term.dtype):
        return None
    return lambda low: broadcast(low.value(term.args[0], term.dtype), term.shape)


@lowers(np.zeros, np.ones)
def _filled(term: Term) -> Lower | None:
    return lambda low: number(term.function is np.ones, term.dtype, term.shape)


_RESHAPES = {RESHAPE, np.reshape, np.ravel}
_VIEWS = {
    *_RESHAPES, operator.getitem, np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis,
    np.expand_dims, np.squeeze, np.broadcast_to, np.flip, np.diagonal,
}  # fmt: skip


def is_view(term: Term) -> bool:
    if term.function not in _VIEWS or not term.args or term.operands != [term.args[0]]:
        return False
    if term.function in _RESHAPES:  # in row order
        settings = [*term.args[1:], *term.kwargs.values()]
        return all(setting == "C" for setting in settings if type(setting) is str)
    return term.function is not operator.getitem or is_basic(term.args[1])


@lowers(*_VIEWS)
def _seen_another_way(term: Term) -> Lower | None:
    function, (x, *rest) = term.function, term.args or [None]
    if function is operator.getitem and type(x) is Term and is_lowerable(rest[0]):

        def read(low: Lowering) -> Expr:
            view, at = entries(low, low.in_memory(low.value(x)), rest[0])
            return view if at is None else apply("fetch", view, at, dtype=view.dtype)

        return read

    def move(array: np.ndarray) -> np.ndarray:
        return function(array, *rest, **term.kwargs)

    def of_number(low: Lowering) -> Expr:
        return low.stretched(x, term.dtype, term.shape)

    if not is_view(term):
        return None
    return (lambda low: low.rearranged(low.value(x), move, term.shape)) if x.shape else of_number


@lowers(np.concatenate, np.stack)
def _joined(term: Term) -> Lower | None:
    pieces, axis = (*term.args, term.kwargs.get("axis", 0))[:2]
    if type(pieces) not in (list, tuple) or list(pieces) != term.operands or len(term.args) > 2:
        return None
    if not all(fits(piece, term.dtype) for piece in pieces):
        return None

    def lower(low: Lowering) -> Expr:
        out, start = low.new(term.shape, term.dtype), 0
        along = (axis or 0) % len(term.shape)
        for piece in pieces:
            is_stacked = term.function is np.stack
            length = math.prod(piece.shape) if axis is None else is_stacked or piece.shape[along]
            index = (*[slice(None)] * along, slice(start, start + length))
            place = viewed(out, lambda x: x[index].reshape(piece.shape))  # noqa: B023
            low.store(Store(place, low.value(piece, term.dtype)))
            start += length
        return out

    return lower


@lowers(SET_ITEM, ADD_TO, Write(np.add.at))
def _written(term: Term) -> Lower | None:
    if len(term.args) != 3 or term.kwargs:
        return None
    target, index, given = term.args
    adds = term.function != SET_ITEM
    if not (is_basic(index) if term.function == ADD_TO else is_lowerable(index)):
        return None
    if not fits(given, term.dtype) or type(target) is not Term:
        return None
    if adds and (term.dtype == BOOL or np.result_type(term.dtype, _example(given)) != term.dtype):
        return None

    def lower(low: Lowering) -> Expr:
        old = low.value(target)
        if type(given) is Term and type(old) is View:
            value = low.value(given)
            if any(view.buffer is old.buffer for view in views_in(value)):
                low.values[given] = low.stored(value)  # so that the old array is then spare
        out = low.copy_to_change(old)
        view, at = entries(low, out, index)
        low.store(Store(view, low.stretched(given, term.dtype, view.shape), at=at, adds=adds))
        return out

    return lower


def _example(item: Any) -> Any:
    return (0.0 if item.dtype is None else item.dtype) if type(item) is Term else item


# ---- reductions and products

_BY_KEYWORD = ("dtype", "keepdims", "initial")
_REDUCTIONS = {
    np.sum: "add", np.mean: "add", np.prod: "multiply", np.max: "maximum", np.min: "minimum",
    np.any: "bitwise_or", np.all: "bitwise_and",
}  # fmt: skip


@lowers(*_REDUCTIONS)
def _reduction(term: Term) -> Lower | None:
    operation, settings = _REDUCTIONS[term.function], _settings(term, "axis", *_BY_KEYWORD)
    if settings is None or len(term.args) > 2 or not fits(x := term.args[0], term.dtype):
        return None
    kinds = "f" if term.function is np.mean else "b" if "bitwise" in operation else "fiu"
    if term.dtype.kind not in kinds or not fits(settings.get("initial", 0), term.dtype):
        return None
    axis, rank = settings.get("axis"), len(x.shape)
    axes = range(rank) if axis is None or not rank else normalize_axis_tuple(axis, rank)

    def lower(low: Lowering) -> Expr:
        total = low.reduced(operation, low.value(x, term.dtype), axes, term.shape)
        if "initial" in settings:
            total = apply(operation, total, like(total, settings["initial"]))
        if term.function is np.mean:
            total = apply("divide", total, like(total, math.prod(x.shape) // math.prod(term.shape)))
        return total

    return lower


@lowers(np.argmax, np.argmin)
def _position(term: Term) -> Lower | None:
    """The least position at which an entry equals the extreme, or is NaN as that then is."""
    settings = _settings(term, "axis", "keepdims")
    if settings is None or len(term.args) > 2 or term.args[0].dtype == BOOL:
        return None
    shape, axis = term.args[0].shape, settings.get("axis")
    axes = range(len(shape)) if axis is None or not shape else [axis % len(shape)]
    kept = tuple(1 if n in axes else size for n, size in enumerate(shape))
    along = tuple(size if n in axes else 1 for n, size in enumerate(shape))
    if math.prod(along) > 2**16:
        return None  # the positions are a constant

    def lower(low: Lowering) -> Expr:
        x = low.in_memory(low.value(term.args[0]))
        extreme = low.reduced("maximum" if term.function is np.argmax else "minimum", x, axes, kept)
        wins = apply("bitwise_or", equal(x, broadcast(extreme, shape)), negated(equal(x, x)))
        positions = broadcast(low.constant(np.arange(math.prod(along)).reshape(along)), shape)
        chosen = apply("where", wins, positions, like(positions, math.prod(along)))
        return low.reduced("minimum", chosen, axes, term.shape)

    return lower


@lowers(operator.matmul, np.matmul, np.vdot, np.einsum)
def _product(term: Term) -> Lower | None:
    factors, labels = term.args[-2:], _labels(term)
    if labels is None or list(factors) != term.operands or term.dtype.kind != "f":
        return None
    *of_factors, of_result = labels
    shapes = [(math.prod(x.shape),) if term.function is np.vdot else x.shape for x in factors]
    sizes: dict[Any, int] = dict.fromkeys(of_result, 1)
    for own, shape in zip(of_factors, shapes, strict=True):
        sizes |= {
            label: max(size, sizes.get(label, 1)) for label, size in zip(own, shape, strict=True)
        }
    left, right, kept = map(set, labels)
    sides = [
        math.prod(sizes[label] for label in side)
        for side in (left - right, right - left, sizes.keys() - kept)
    ]
    if any(min(sides) > side and math.prod(sides) > count for side, count in FOR_BLAS):
        return None

    def spread(low: Lowering, x: Term, own: Any, shape: Any) -> Expr:
        """A factor with an axis for every label."""
        value, full = low.value(x, term.dtype), tuple(sizes.values())
        value = low.rearranged(value, lambda a: a.reshape(shape), shape)

        def with_all_axes(view: View) -> View:
            strides = dict(zip(own, view.strides, strict=True))
            return view._replace(shape=full, strides=tuple(strides.get(key, 0) for key in sizes))

        return with_views(value if is_rows(value) else low.in_memory(value), with_all_axes, full)

    def lower(low: Lowering) -> Expr:
        a, b = (spread(low, *factor) for factor in zip(factors, of_factors, shapes, strict=True))
        return sum_of_products(low, a, b, range(len(kept), len(sizes)), term.shape)

    return lower


def _labels(term: Term) -> list[Any] | None:
    """For each axis of the two factors and of the result, a label as einsum has them."""
    if term.function is np.einsum:
        spelled = len(term.args) == 3 and re.fullmatch(r"(\w*),(\w*)->(\w*)", str(term.args[0]))
        is_plain = spelled and all(len({*own}) == len(own) for own in spelled.groups())
        return (
            list(spelled.groups())
            if spelled and is_plain and {*term.kwargs} <= {"optimize"}
            else None
        )
    if term.kwargs or len(term.operands) != 2:
        return None
    if term.function is np.vdot:
        return ["k", "k", ""]
    a, b = (len(x.shape) for x in term.operands)
    rows, columns = "m" * (a > 1), "n" * (b > 1)
    return [
        [*range(2 - a, 0), *rows, "k"],
        [*range(2 - b, 0), "k", *columns],
        [*range(2 - max(a, b), 0), *rows, *columns],
    ]


# ---- guards


@lowers(require_truth)
def _truth(term: Term) -> Lower | None:
    def lower(low: Lowering) -> None:
        condition = low.value(term.args[0], BOOL)
        low.require(condition if term.args[1] else negated(condition))

    return lower if term.operands else None


@lowers(require_no_nan)
def _no_nan(term: Term) -> Lower | None:
    return lambda low: low.require(equal(low.value(term.args[0]), low.value(term.args[0])))
