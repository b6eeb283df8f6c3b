"""Rewrites that make a program quicker in NumPy, where a small call costs more than its sums.

Each gives the same result, except that a sum may round in another order.
"""

import math
import operator
from typing import Any

import numpy as np

from tinygrad_lc.compiler.program import (
    ASTYPE,
    CONSTANT,
    DOT,
    RAVEL,
    RESHAPE,
    RETURN,
    SET_ITEM,
    TAKE,
    TRANSPOSE,
    Program,
    Term,
    Write,
    elementwise_ufunc,
    require_indices,
    require_truth,
)
from tinygrad_lc.compiler.simplify import args_of, call, constant, pruned, rewritten, value_of
from tinygrad_lc.trees import map_nested

SMALL = 512  # entries, below which setting up a broadcast costs more than writing it out
SHORT = 4096  # terms in a sum, below which BLAS is as accurate as NumPy's pairwise order
FOLDED = 2**14  # entries in a constant that is worth keeping between calls

_BLAS = (np.dtype(np.float32), np.dtype(np.float64))
_REDUCERS = {np.sum: np.add, np.max: np.maximum, np.min: np.minimum}


def folded(program: Program) -> Program:
    return pruned(rewritten(program, [_folded]))


def tune(program: Program) -> Program:
    labels = _Labels()
    program = pruned(rewritten(program, [_folded, labels.checked, labels.looked_up, _sum]))
    return pruned(rewritten(program, [_folded, _method, _choice, _without_broadcasts]))


def _is_blas(item: Any) -> bool:
    return type(item) is Term and 0 < len(item.shape) <= 2 and item.dtype in _BLAS


def _folded(term: Term) -> Term | None:
    if term.function in (CONSTANT, RETURN) or not term.is_constant:
        return None
    limit = SMALL if type(term.function) is Write else FOLDED  # each folded write is a copy
    if math.prod(term.shape) > limit or any(t.function is not CONSTANT for t in term.operands):
        return None
    args, kwargs = map_nested(value_of, (term.args, term.kwargs))
    try:
        with np.errstate(all="raise"):
            return constant(term.function(*args, **kwargs))
    except Exception:
        return None  # each call must meet this error or warning for itself


class _Labels:
    """Labels that a guard has checked can index anything, with no check of their own."""

    def __init__(self) -> None:
        self.limits: dict[Term, int] = {}

    def checked(self, term: Term) -> Term | None:
        """`((y >= 0) & (y < limit)).all()` in one pass."""
        guarded = args_of(term, require_truth)
        every = guarded and guarded[1] and args_of(guarded[0], np.all)
        both = every and len(every) == 1 and args_of(every[0], operator.and_)
        low, high = both and args_of(both[0], operator.ge), both and args_of(both[1], operator.lt)
        if not (low and high and low[0] is high[0] and type(high[1]) is int and low[1] == 0):
            return None
        y, limit = high
        if len(y.shape) != 1 or not y.shape[0] or y.dtype.kind not in "iu":
            return None
        self.limits[y] = limit
        return Term(require_indices, (call(ASTYPE, y, np.intp), limit), {}, term.form)

    def _limit(self, y: Any) -> int | None:
        y = (args_of(y, ASTYPE) or [y])[0] if type(y) is Term and y.dtype == np.intp else y
        return self.limits.get(y) if type(y) is Term else None

    def looked_up(self, term: Term) -> Term | None:
        if term.function is ASTYPE and term.args[0].dtype == term.dtype:
            return term.args[0]
        if args := args_of(term, operator.getitem):  # scores[np.arange(n), y], or as columns
            matrix, index = args
            if type(index) is tuple and len(index) == len(matrix.shape) == 2:
                rows, y = value_of(index[0]), _from_column(index[1]) or index[1]
                fits = self._limit(y) == matrix.shape[1] and matrix.form.order == "C"
                is_paired = fits and y.dtype == np.intp and np.shape(rows) == index[1].shape
                if is_paired and np.array_equal(np.ravel(rows), range(matrix.shape[0])):
                    starts = np.arange(matrix.shape[0]) * matrix.shape[1]
                    picked = call(
                        operator.getitem, call(RAVEL, matrix), call(operator.add, starts, y)
                    )
                    return call(RESHAPE, picked, term.shape)
        if term.function in (operator.eq, operator.ne) and (y := _from_column(term.args[0])):
            limit, classes = self._limit(y), value_of(term.args[1])  # y[:, None] == np.arange(n)
            if limit and limit**2 <= SHORT and np.array_equal(classes, range(limit)):
                return call(TAKE, term.function(np.arange(limit)[:, None], classes), y, 0)
        if (args := args_of(term, np.where)) and (taken := args_of(args[0], TAKE)):
            table, y, _ = taken  # np.where(is_label, column, 0)
            rows, classes = args[0].shape
            is_column = type(args[1]) is Term and args[1].shape == (rows, 1) and y.dtype == np.intp
            is_zero = type(args[2]) is int and args[2] == 0
            if is_column and is_zero and np.array_equal(value_of(table), np.eye(classes)):
                places = call(operator.add, np.arange(rows) * classes, y)
                zeros = call(np.zeros, rows * classes, term.dtype)
                filled = call(SET_ITEM, zeros, places, call(RAVEL, args[1]))
                return call(RESHAPE, filled, (rows, classes))
        if (elementwise_ufunc(term) or term.function is ASTYPE) and not term.kwargs:
            # Arithmetic on rows of a table is done once, on the table.
            varying = [t for t in term.operands if t.function is not CONSTANT or t.shape]
            if len(varying) == 1 and (taken := args_of(varying[0], TAKE)):
                on_table = [taken[0] if arg is varying[0] else arg for arg in term.args]
                if all(type(arg) is Term or not isinstance(arg, list | tuple) for arg in on_table):
                    return call(TAKE, call(term.function, *on_table), *taken[1:])
        return None


def _from_column(item: Any) -> Term | None:
    """The vector that a term stands up as a column."""
    args = args_of(item, RESHAPE) or args_of(item, operator.getitem)
    if not args or item.shape != (*args[0].shape, 1) or item.operands != [args[0]]:
        return None
    return args[0] if item.function == RESHAPE or args[1] == (slice(None), None) else None


def _sum(term: Term) -> Term | None:
    """A short sum is quicker as a product with ones, and any other without np.sum's wrapper."""
    function, settings = term.function, {"axis": None, "keepdims": False, **term.kwargs}
    if function not in (np.mean, *_REDUCERS) or len(term.args) != 1 or len(settings) > 2:
        return None
    (x,), axis = term.args, settings["axis"]
    if type(x) is not Term or x.dtype not in _BLAS or term.operands != [x] or 0 in x.shape:
        return None
    count = math.prod(x.shape) // math.prod(term.shape)
    if function is np.mean:
        return call(operator.truediv, call(np.sum, x, **settings), count)
    if function is np.sum and x.shape and x.form.order:
        factors = args_of(x, operator.mul) or []
        is_product = factors and all(type(t) is Term and t.form == x.form for t in factors)
        if is_product and not term.shape and count <= 16 * SHORT:
            return call(DOT, *[call(RAVEL, t) for t in factors])
        if count <= SHORT and not term.shape:
            return call(DOT, call(RAVEL, x), np.ones(count, x.dtype))
        if count <= SHORT and len(x.shape) == 2 and axis is not None and np.size(axis) == 1:
            ones = np.ones(count, x.dtype)
            total = call(DOT, x, ones) if np.sum(axis) % 2 else call(DOT, ones, x)
            return call(RESHAPE, total, term.shape) if settings["keepdims"] else total
    return call(_REDUCERS[function].reduce, x, axis, None, None, settings["keepdims"])


def _method(term: Term) -> Term | None:
    """Methods skip the dispatch of NumPy's functions."""
    function, args = term.function, term.args
    if function is operator.matmul and all(_is_blas(x) and x.form.order for x in args):
        return call(DOT, *args)
    if not args or type(x := args[0]) is not Term or x.form.kind is not np.ndarray or term.kwargs:
        return None
    if function is operator.pow and type(args[1]) is int and args[1] == 2:
        return call(np.square, x)  # what ** runs, but this can write over its operand
    if function is np.transpose or (function is np.matrix_transpose and len(x.shape) == 2):
        return Term(TRANSPOSE, args, {}, term.form)
    if function in (RAVEL, RESHAPE):
        source = args_of(x, RESHAPE) or args_of(x, RAVEL)
        return call(RESHAPE, source[0], term.shape) if source and x.form != term.form else x
    return None


def _number(item: Any) -> Any:
    """The one value that a constant holds in every entry, or else None."""
    value = value_of(item)
    if type(value) is np.ndarray and value.size:
        return value.flat[0] if value.size == 1 or not any(value.strides) else None
    return value if isinstance(value, int | float | np.number) else None


def _choice(term: Term) -> Term | None:
    """A mask that chooses between two numbers, by `np.where` or as a factor, is a lookup."""
    if term.function not in (np.where, operator.mul) or not term.shape or term.dtype.kind != "f":
        return None
    masks = [arg for arg in term.args if _number(arg) is None]
    if len(masks) != 1 or type(masks[0]) is not Term or masks[0].dtype != bool or term.kwargs:
        return None
    on_table = [np.array([False, True]) if arg is masks[0] else _number(arg) for arg in term.args]
    table = term.function(*on_table)
    is_quiet = term.function is np.where or np.isfinite(table).all()  # 0 * inf must warn
    return call(TAKE, table, masks[0]) if is_quiet else None


def _without_broadcasts(term: Term) -> Term | None:
    """A ufunc is quickest on operands of one dtype, each with the result's shape or with none."""
    if not (elementwise_ufunc(term) or term.function is np.where):
        return None
    if not term.shape or term.function in (operator.pow, np.ldexp):  # these tell 2 from 2.0
        return None
    dtypes = {t.dtype for t in term.operands if t.dtype is not None and t.dtype != bool}
    dtypes = {term.dtype} if term.function is np.where else dtypes
    size = math.prod(term.shape)

    def prepared(arg: Any) -> Any:
        if type(arg) in (int, float) and len(dtypes) == 1 and (dtype := min(dtypes)) in _BLAS:
            return constant(np.array(arg, dtype)) if abs(arg) < 2**24 else arg
        if isinstance(arg, np.floating):
            return constant(np.array(arg))
        if type(arg) is not Term or not arg.shape:
            return arg
        if (number := _number(arg)) is not None:
            return constant(np.array(number))
        if (source := args_of(arg, np.broadcast_to)) and getattr(source[0], "dtype", None):
            return source[0]
        if arg.shape != term.shape and size <= SMALL and term.function is not np.where:
            places = np.arange(math.prod(arg.shape)).reshape(arg.shape)
            return call(operator.getitem, call(RAVEL, arg), np.broadcast_to(places, term.shape) + 0)
        return arg

    args = list(map(prepared, term.args))
    return None if all(map(operator.is_, args, term.args)) else call(term.function, *args)
