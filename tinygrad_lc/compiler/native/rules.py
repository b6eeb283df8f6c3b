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

from tinygrad_lc.compiler.native import machine, windows
from tinygrad_lc.compiler.native.indexing import entries, is_basic, is_lowerable
from tinygrad_lc.compiler.native.loops import (
    BOOL,
    Call,
    Expr,
    Store,
    View,
    apply,
    broadcast,
    cast,
    is_rows,
    number,
    viewed,
    with_views,
)
from tinygrad_lc.compiler.native.lowering import Lowering
from tinygrad_lc.compiler.native.products import sum_of_products
from tinygrad_lc.compiler.program import (
    ADD_TO,
    ASTYPE,
    COPY,
    GUARDS,
    OPERATORS,
    RESHAPE,
    SET_ITEM,
    Opaque,
    Term,
    Write,
    require_no_nan,
    require_truth,
)

Lower = Callable[[Lowering], Any]
Rule = Callable[[Term], Lower | None]
RULES: dict[Any, Rule] = {}

# BLAS takes a product whose shortest side and count of multiplications are above one of these.
FOR_BLAS = [(64, 2**21), (31, 2**26)]


def rule_for(term: Term) -> Lower | None:
    arrays = term.operands if term.function in GUARDS else [term, *term.operands]
    if term.form.kind is float or not all(t.form.kind is float or _is_plain(t) for t in arrays):
        return None
    if type(term.function) is Opaque:
        return windows.rule_for(term)
    return RULES.get(term.function, _elementwise)(term)


def _is_plain(term: Term) -> bool:
    return term.dtype is not None and _is_supported(term.dtype) and 0 not in term.shape


def _is_supported(dtype: np.dtype) -> bool:
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def _is_operand(item: Any) -> bool:
    if isinstance(item, np.generic):
        return _is_supported(item.dtype)
    return type(item) in (Term, bool, int, float)


def _fits(item: Any, dtype: np.dtype) -> bool:
    """Whether loops convert it as NumPy does. NumPy has its own ideas on floats as integers."""
    if not _is_operand(item):
        return False
    if type(item) is Term or isinstance(item, np.generic):
        return dtype.kind in "fb" or np.dtype(item.dtype or float).kind != "f"
    try:
        with np.errstate(all="raise"):
            return number(item, dtype, ()) is not None
    except (ArithmeticError, ValueError):
        return False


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


# ---- entry by entry


def _compare(operation: str, is_swapped: bool = False) -> Callable[..., Expr]:
    return lambda a, b: apply(operation, *((b, a) if is_swapped else (a, b)), dtype=BOOL)


def _like(x: Expr, value: float) -> Expr:
    return number(value, x.dtype, x.shape)


def _not(x: Expr) -> Expr:
    return apply("bitwise_xor", x, _like(x, True))


def _sign(x: Expr) -> Expr:
    zero = _like(x, 0)
    otherwise = apply("where", _less(x, zero), _like(x, -1), apply("absolute", x))  # 0 or NaN
    return apply("where", _less(zero, x), _like(x, 1), otherwise)


_less, _equal, _unequal = _compare("less"), _compare("equal"), _compare("not_equal")
# For each ufunc, the kinds of dtype that it is lowered for and, unless it is basic, its expression.
UFUNCS: dict[Any, tuple[str, Callable[..., Expr] | None]] = {
    **dict.fromkeys([np.add, np.subtract, np.multiply, np.negative], ("fiu", None)),
    **dict.fromkeys([np.maximum, np.minimum], ("fiu", None)),
    **dict.fromkeys([np.divide, np.sqrt, np.absolute], ("f", None)),
    **dict.fromkeys([np.bitwise_and, np.bitwise_or, np.bitwise_xor], ("biu", None)),
    np.less: ("fiu", _less),
    np.greater: ("fiu", _compare("less", is_swapped=True)),
    np.less_equal: ("fiu", _compare("less_equal")),
    np.greater_equal: ("fiu", _compare("less_equal", is_swapped=True)),
    np.equal: ("bfiu", _equal),
    np.not_equal: ("bfiu", _unequal),
    np.square: ("fiu", lambda x: apply("multiply", x, x)),
    np.reciprocal: ("f", lambda x: apply("divide", _like(x, 1), x)),
    np.positive: ("fiu", lambda x: x),
    np.sign: ("f", _sign),
    np.isnan: ("f", lambda x: _unequal(x, x)),
    np.isinf: ("f", lambda x: _equal(apply("absolute", x), _like(x, np.inf))),
    np.isfinite: ("f", lambda x: _less(apply("absolute", x), _like(x, np.inf))),
    np.invert: ("b", _not),
    np.logical_not: ("bfiu", lambda x: _not(cast(x, BOOL))),
    np.logical_and: ("bfiu", lambda a, b: apply("bitwise_and", cast(a, BOOL), cast(b, BOOL))),
    np.logical_or: ("bfiu", lambda a, b: apply("bitwise_or", cast(a, BOOL), cast(b, BOOL))),
}


def _elementwise(term: Term) -> Lower | None:
    function, args = term.function, term.args
    if type(function) is Write and function.is_out:
        function, args = function.function, args[1:]
    ufunc = (
        OPERATORS[function][2] if function in OPERATORS else {abs: np.abs}.get(function, function)
    )
    if not isinstance(ufunc, np.ufunc) or ufunc.signature or term.kwargs or ufunc.nout > 1:
        return None
    if len(args) != ufunc.nin or not all(map(_is_operand, args)):
        return None
    *dtypes, result = ufunc.resolve_dtypes((*map(_dtype_or_kind, args), None))
    if ufunc is np.power and type(args[1]) in (int, float) and args[1] == 2:
        ufunc, args, dtypes = np.square, args[:1], dtypes[:1]
    if not all(map(_is_supported, [*dtypes, result])) or not all(map(_fits, args, dtypes)):
        return None
    if result.kind == "f" and term.dtype.kind != "f":
        return None

    def operands(low: Lowering) -> list[Expr]:
        return [low.stretched(x, dtype, term.shape) for x, dtype in zip(args, dtypes, strict=True)]

    kinds, build = UFUNCS.get(ufunc, ("", None))
    if dtypes[0].kind in kinds and len(set(dtypes)) == 1:
        build = build or (lambda *values: apply(ufunc.__name__, *values))
        return lambda low: cast(build(*operands(low)), term.dtype)

    def by_numpy(low: Lowering) -> Expr:
        values = operands(low)
        order = low.order(term, apply("", *values))
        out = low.new(term.shape, result, order)
        views = [_flat(low, value, order) for value in values]
        low.statements.append(Call(ufunc, [*views, out], low.watched))
        return cast(out, term.dtype)

    return by_numpy if machine.inner_loop(ufunc, (*dtypes, result)) else None


def _dtype_or_kind(item: Any) -> Any:
    """Python's numbers take the dtype of what they meet."""
    if type(item) is Term or isinstance(item, np.generic):
        return float if item.dtype is None else item.dtype
    return BOOL if type(item) is bool else type(item)


def _flat(low: Lowering, value: Expr, order: Any) -> View:
    """A value as one number, or else without gaps and in this order."""
    if not any(any(view.strides) for view in Store(None, value).views()):
        first = low.rearranged(value, lambda x: x[(0,) * x.ndim + (...,)], ())
        return broadcast(low.in_memory(first), value.shape)
    return low.dense(value, order)


@lowers(np.where)
def _where(term: Term) -> Lower | None:
    dtypes = [BOOL, term.dtype, term.dtype]
    if len(term.args) != 3 or not all(map(_fits, term.args, dtypes)):
        return None
    return lambda low: apply("where", *map(low.stretched, term.args, dtypes, [term.shape] * 3))


# ---- the same entries, converted, seen another way or joined


@lowers(ASTYPE, COPY, np.astype, np.copy, np.array, np.asarray, np.ascontiguousarray)
def _converted(term: Term) -> Lower | None:
    if not term.args or term.operands != [term.args[0]] or not _fits(term.args[0], term.dtype):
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
    if not all(_fits(piece, term.dtype) for piece in pieces):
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
    if not _fits(given, term.dtype) or type(target) is not Term:
        return None
    if adds and (term.dtype == BOOL or np.result_type(term.dtype, _example(given)) != term.dtype):
        return None

    def lower(low: Lowering) -> Expr:
        old = low.value(target)
        if type(given) is Term and type(old) is View:
            value = low.value(given)
            if any(view.buffer is old.buffer for view in Store(None, value).views()):
                low.values[given] = low.stored(value)  # so that the old array is then spare
        out = low.copy_to_change(old)
        view, at = entries(low, out, index)
        low.store(Store(view, low.stretched(given, term.dtype, view.shape), at=at, adds=adds))
        return out

    return lower


def _example(item: Any) -> Any:
    return (0.0 if item.dtype is None else item.dtype) if type(item) is Term else item


# ---- reductions and products

_REDUCTIONS = {
    np.sum: "add", np.mean: "add", np.prod: "multiply", np.max: "maximum", np.min: "minimum",
    np.any: "bitwise_or", np.all: "bitwise_and",
}  # fmt: skip


@lowers(*_REDUCTIONS)
def _reduction(term: Term) -> Lower | None:
    operation, settings = _REDUCTIONS[term.function], _settings(term, "axis", *_BY_KEYWORD)
    if settings is None or len(term.args) > 2 or not _fits(x := term.args[0], term.dtype):
        return None
    kinds = "f" if term.function is np.mean else "b" if "bitwise" in operation else "fiu"
    if term.dtype.kind not in kinds or not _fits(settings.get("initial", 0), term.dtype):
        return None
    axis, rank = settings.get("axis"), len(x.shape)
    axes = range(rank) if axis is None or not rank else normalize_axis_tuple(axis, rank)

    def lower(low: Lowering) -> Expr:
        total = low.reduced(operation, low.value(x, term.dtype), axes, term.shape)
        if "initial" in settings:
            total = apply(operation, total, _like(total, settings["initial"]))
        if term.function is np.mean:
            total = apply(
                "divide", total, _like(total, math.prod(x.shape) // math.prod(term.shape))
            )
        return total

    return lower


_BY_KEYWORD = ("dtype", "keepdims", "initial")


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
        low.require(condition if term.args[1] else _not(condition))

    return lower if term.operands else None


@lowers(require_no_nan)
def _no_nan(term: Term) -> Lower | None:
    return lambda low: low.require(_equal(low.value(term.args[0]), low.value(term.args[0])))
