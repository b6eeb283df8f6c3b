"""Ufuncs and `np.where` in the loop language."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.compiler.native import machine
from tinygrad_lc.compiler.native.loops import (
    BOOL,
    Call,
    Expr,
    View,
    apply,
    broadcast,
    cast,
    number,
    views_in,
)
from tinygrad_lc.compiler.native.lowering import Lower, Lowering
from tinygrad_lc.compiler.program import (
    OPERATORS,
    Term,
    Write,
)


def is_supported(dtype: np.dtype) -> bool:
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def _is_operand(item: Any) -> bool:
    if isinstance(item, np.generic):
        return is_supported(item.dtype)
    return type(item) in (Term, bool, int, float)


def fits(item: Any, dtype: np.dtype) -> bool:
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


def _compare(operation: str, is_swapped: bool = False) -> Callable[..., Expr]:
    return lambda a, b: apply(operation, *((b, a) if is_swapped else (a, b)), dtype=BOOL)


def like(x: Expr, value: float) -> Expr:
    return number(value, x.dtype, x.shape)


def negated(x: Expr) -> Expr:
    return apply("bitwise_xor", x, like(x, True))


def _sign(x: Expr) -> Expr:
    zero = like(x, 0)
    otherwise = apply("where", _less(x, zero), like(x, -1), apply("absolute", x))  # 0 or NaN
    return apply("where", _less(zero, x), like(x, 1), otherwise)


_less, equal, _unequal = _compare("less"), _compare("equal"), _compare("not_equal")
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
    np.equal: ("bfiu", equal),
    np.not_equal: ("bfiu", _unequal),
    np.square: ("fiu", lambda x: apply("multiply", x, x)),
    np.reciprocal: ("f", lambda x: apply("divide", like(x, 1), x)),
    np.positive: ("fiu", lambda x: x),
    np.sign: ("f", _sign),
    np.isnan: ("f", lambda x: _unequal(x, x)),
    np.isinf: ("f", lambda x: equal(apply("absolute", x), like(x, np.inf))),
    np.isfinite: ("f", lambda x: _less(apply("absolute", x), like(x, np.inf))),
    np.invert: ("b", negated),
    np.logical_not: ("bfiu", lambda x: negated(cast(x, BOOL))),
    np.logical_and: ("bfiu", lambda a, b: apply("bitwise_and", cast(a, BOOL), cast(b, BOOL))),
    np.logical_or: ("bfiu", lambda a, b: apply("bitwise_or", cast(a, BOOL), cast(b, BOOL))),
}


def rule_for(term: Term) -> Lower | None:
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
    if not all(map(is_supported, [*dtypes, result])) or not all(map(fits, args, dtypes)):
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
    if not any(any(view.strides) for view in views_in(value)):
        first = low.rearranged(value, lambda x: x[(0,) * x.ndim + (...,)], ())
        return broadcast(low.in_memory(first), value.shape)
    return low.dense(value, order)


def where(term: Term) -> Lower | None:
    dtypes = [BOOL, term.dtype, term.dtype]
    if len(term.args) != 3 or not all(map(fits, term.args, dtypes)):
        return None
    return lambda low: apply("where", *map(low.stretched, term.args, dtypes, [term.shape] * 3))
