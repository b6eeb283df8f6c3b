"""Folding constants, and for the NumPy back end, swapping calls for quicker ones.

Each gives the same result, except that a sum may round in another order.
"""

import math
import operator
from typing import Any

import numpy as np

from tinygrad_lc.compiler.program import (
    CONSTANT,
    DOT,
    RAVEL,
    RESHAPE,
    RETURN,
    TRANSPOSE,
    Program,
    Term,
    Write,
)
from tinygrad_lc.compiler.simplify import (
    args_of,
    call,
    constant,
    constants_inside,
    known_value,
    pruned,
    rewritten,
)
from tinygrad_lc.ops.shortcuts import SMALL, add_at
from tinygrad_lc.trees import map_nested

SHORT_SUM = 4096  # terms in a sum, below which BLAS is as accurate as NumPy's pairwise order
FOLDED = 2**14  # entries in a constant that is worth keeping between calls

_BLAS = (np.dtype(np.float32), np.dtype(np.float64))
_REDUCERS = {np.sum: np.add, np.max: np.maximum, np.min: np.minimum}


def folded(program: Program) -> Program:
    return pruned(rewritten(program, [_folded, constants_inside]))


def tune(program: Program) -> Program:
    return pruned(rewritten(program, [_folded, constants_inside, _sum, _method, _rows_at_once]))


def _is_blas(item: Any) -> bool:
    return type(item) is Term and 0 < len(item.shape) <= 2 and item.dtype in _BLAS


def _folded(term: Term) -> Term | None:
    if term.function in (CONSTANT, RETURN) or not term.is_constant:
        return None
    limit = 512 if type(term.function) is Write else FOLDED  # each folded write is a copy
    if math.prod(term.shape) > limit or any(t.function is not CONSTANT for t in term.operands):
        return None
    args, kwargs = map_nested(known_value, (term.args, term.kwargs))
    try:
        with np.errstate(all="raise"):
            return constant(term.function(*args, **kwargs))
    except Exception:
        return None  # each call must meet this error or warning for itself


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
        if is_product and not term.shape and count <= 16 * SHORT_SUM:
            return call(DOT, *[call(RAVEL, t) for t in factors])
        if count <= SHORT_SUM and not term.shape:
            return call(DOT, call(RAVEL, x), np.ones(count, x.dtype))
        if count <= SHORT_SUM and len(x.shape) == 2 and axis is not None and np.size(axis) == 1:
            ones = np.ones(count, x.dtype)
            total = call(DOT, x, ones) if np.sum(axis) % 2 else call(DOT, ones, x)
            return call(RESHAPE, total, term.shape) if settings["keepdims"] else total
    return call(_REDUCERS[function].reduce, x, axis, None, None, settings["keepdims"])


def _rows_at_once(term: Term) -> Term | None:
    if term.function != Write(np.add.at) or len(term.args) != 3 or len(term.shape) < 2:
        return None
    is_large = math.prod(getattr(term.args[2], "shape", ())) > SMALL
    return Term(Write(add_at), term.args, {}, term.form) if is_large else None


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
