"""A program is a list of terms. Each term is one call on earlier terms, and the last returns."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc.trees import map_nested, parts_of

# These stand in place of a function. A constant's value is its one argument. RETURN has the result,
# and then a pair of a name and a value for each thing that the call changes.
INPUT, CONSTANT, RETURN = "input", "constant", "return"
UPDATE = "the optimiser's step"  # a stage that is neither forward nor backward


class CompileError(Exception):
    """The function does something that a straight-line program could not repeat."""

    __module__ = "tinygrad_lc"


class Form(NamedTuple):
    """All that is known of a value ahead of time."""

    kind: type  # ndarray, a NumPy scalar, a Python number, or a sequence of results
    shape: tuple[int, ...] = ()
    dtype: Any = None
    order: str = ""  # "C" or "F", if it is contiguous

    @property
    def without_order(self) -> tuple[Any, ...]:
        return self.kind, self.shape, self.dtype


def form_of(value: Any) -> Form:
    if not isinstance(value, np.ndarray | np.generic):
        return Form(type(value))
    order = "C" if value.flags.c_contiguous else "F" if value.flags.f_contiguous else ""
    return Form(type(value), value.shape, value.dtype, order)


class Term:
    """`function(*args, **kwargs)`. Terms may sit anywhere inside the arguments."""

    name: str | None = None  # the user's name for it
    hint: str | None = None  # a name to fall back on
    stage: str | None = None
    is_backward = False
    silenced: tuple[str, ...] = ()  # the floating-point errors that np.errstate ignored here

    def __init__(self, function: Any, args: Any, kwargs: dict[str, Any], form: Form) -> None:
        self.function, self.args, self.kwargs, self.form = function, args, kwargs, form
        self.shape, self.dtype = form.shape, form.dtype
        self.operands = [part for part in parts_of((args, kwargs)) if type(part) is Term]
        varies = function is INPUT or (
            type(function) in (Opaque, Draw, Repeat) and function.may_vary
        )
        self.is_constant: bool = not varies and all(t.is_constant for t in self.operands)

    def like(self, function: Any, args: Any, kwargs: dict[str, Any] | None = None) -> "Term":
        """Another way to the same value, under the same name and stage."""
        return Term(function, args, kwargs or {}, self.form).described_as(self)

    def described_as(self, other: "Term") -> "Term":
        self.name, self.hint, self.stage = other.name, other.hint, other.stage
        self.is_backward, self.silenced = other.is_backward, other.silenced
        return self


Program = list[Term]


def substituted(terms: Program, new: dict[Term, Term]) -> Program:
    """The terms, reading each key of `new` from its value. Those that change are added to `new`."""

    def current(item: Any) -> Any:
        return new.get(item, item) if type(item) is Term else item

    for old in terms:
        term = current(old)
        if any(current(operand) is not operand for operand in term.operands):
            new[old] = term.like(term.function, *map_nested(current, (term.args, term.kwargs)))
    return [*map(current, terms)]


class Method(NamedTuple):
    """`Method("astype")(x, float)` is `x.astype(float)`."""

    name: str

    def __call__(self, array: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, self.name)(*args, **kwargs)


class Write(NamedTuple):
    """A call that changes an array: its first argument, or else its `out=`.

    As a term it means a changed copy. The copy is left out if the old value is not needed again.
    """

    function: Any
    is_out: bool = False

    def __call__(self, target: np.ndarray, *args: Any, **kwargs: Any) -> np.ndarray:
        return self.in_place(target.copy("K"), *args, **kwargs)

    def in_place(self, target: np.ndarray, *args: Any, **kwargs: Any) -> np.ndarray:
        if self.is_out:
            self.function(*args, out=target, **kwargs)
        else:
            self.function(target, *args, **kwargs)
        return target


def add_to(target: np.ndarray, index: Any, value: Any) -> None:
    target[index] += value


SET_ITEM, ADD_TO = Write(operator.setitem), Write(add_to)
ASSIGNMENTS = {SET_ITEM: "=", ADD_TO: "+="}


class Opaque:
    """An op's forward or rule that needs real values, and so stays one call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.op_name, self.rule = function, function.__name__, ""
        self.may_vary = hasattr(function, "__wrapped__")  # a user's, which may read outside data

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class Draw:
    """A draw from the package's random stream. Each is made on every call, and in order."""

    may_vary = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


@dataclass(eq=False)
class Repeat:
    """A loop, from `(*first carries, *xs, *invariants)` to `(*last carries, *stacked ys)`.

    The body's inputs are the carries, a slice of each of xs, and the invariants, and it reads no
    other term from outside. It returns `(new carries, ys)`.
    """

    body: Program
    carries: int
    slices: int
    length: int
    reverse: bool

    may_vary = True  # so that it never runs while compiling

    @property
    def inputs(self) -> list[Term]:
        return [term for term in self.body if term.function is INPUT]

    @property
    def outputs(self) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
        return self.body[-1].args[0]


def draws(term: Term) -> bool:
    """Whether it moves the random stream on."""
    function = term.function
    return type(function) is Draw or (type(function) is Repeat and any(map(draws, function.body)))


def loop_of(term: Term) -> Term | None:
    """The loop that this term is a result of."""
    source = term.args[0] if term.function is operator.getitem else None
    return source if type(source) is Term and type(source.function) is Repeat else None


# ---- guards. When one fails the call is made again eagerly, which gives the careful pass over a
# NaN, or the error that names a bad label, with no second copy of either.


class Deviation(Exception):
    """This call does not go the way that the traced one did."""


def require_truth(condition: Any, expected: bool) -> None:
    if bool(condition) is not expected:
        raise Deviation


def require_setting(condition: Any, expected: bool) -> None:
    """A branch on a setting. Where this fails, the runner looks for another program."""
    require_truth(condition, expected)


def require_no_nan(gradient: Any) -> None:
    if gradient.ndim:
        gradient = gradient.item(gradient.argmax())  # a NaN if there is one; quicker than isnan
    if gradient != gradient:
        raise Deviation


def require_outline(result: Any, expected: Any) -> None:
    if outline(result) != expected:
        raise Deviation


def outline(result: Any) -> Any:
    return map_nested(lambda part: form_of(part).without_order, result)


GUARDS = {require_truth, require_setting, require_no_nan, require_outline}

# ---- what is known of NumPy's functions. Of any other, the compiler assumes the worst.

ASTYPE, COPY, DOT, RAVEL, RESHAPE, TRANSPOSE = map(
    Method, ["astype", "copy", "dot", "ravel", "reshape", "transpose"]
)
# Each operator's symbol, its precedence in Python, and the ufunc that it runs on arrays.
OPERATORS: dict[Any, tuple[str, int, np.ufunc]] = {
    operator.lt: ("<", 1, np.less),
    operator.le: ("<=", 1, np.less_equal),
    operator.gt: (">", 1, np.greater),
    operator.ge: (">=", 1, np.greater_equal),
    operator.eq: ("==", 1, np.equal),
    operator.ne: ("!=", 1, np.not_equal),
    operator.or_: ("|", 2, np.bitwise_or),
    operator.xor: ("^", 3, np.bitwise_xor),
    operator.and_: ("&", 4, np.bitwise_and),
    operator.lshift: ("<<", 5, np.left_shift),
    operator.rshift: (">>", 5, np.right_shift),
    operator.add: ("+", 6, np.add),
    operator.sub: ("-", 6, np.subtract),
    operator.mul: ("*", 7, np.multiply),
    operator.matmul: ("@", 7, np.matmul),
    operator.truediv: ("/", 7, np.divide),
    operator.floordiv: ("//", 7, np.floor_divide),
    operator.mod: ("%", 7, np.remainder),
    operator.neg: ("-", 8, np.negative),
    operator.pos: ("+", 8, np.positive),
    operator.invert: ("~", 8, np.invert),
    operator.pow: ("**", 9, np.power),
}
REDUCTIONS = {np.sum, np.mean, np.prod, np.max, np.min, np.any, np.all, np.argmax, np.argmin}
# The result's shape follows from shapes and settings. The first kind returns new memory.
FRESH = {
    *OPERATORS, *REDUCTIONS, ASTYPE, COPY, DOT, abs, np.where, np.dot, np.vdot, np.outer,
    np.copy, np.array, np.stack, np.concatenate, np.cumsum, np.cumprod, np.sort, np.argsort,
    np.take, np.take_along_axis, np.clip, np.zeros, np.ones, np.full, np.eye, np.arange,
}  # fmt: skip
VIEWS = {
    operator.getitem, RAVEL, RESHAPE, TRANSPOSE, np.asarray, np.reshape, np.ravel, np.transpose,
    np.matrix_transpose, np.swapaxes, np.moveaxis, np.expand_dims, np.squeeze, np.broadcast_to,
    np.asanyarray, np.ascontiguousarray,
}  # fmt: skip


def is_fresh(term: Term) -> bool:
    """Whether the term is sure to share no memory with anything earlier."""
    function = term.function
    if function in FRESH:
        return "copy" not in term.kwargs and not (function == ASTYPE and len(term.args) > 2)
    is_ufunc = isinstance(getattr(function, "__self__", function), np.ufunc)
    return is_ufunc or type(function) in (Write, Draw)


def elementwise_ufunc(term: Term) -> np.ufunc | None:
    ufunc = OPERATORS[term.function][2] if term.function in OPERATORS else term.function
    is_plain = isinstance(ufunc, np.ufunc) and not ufunc.signature and ufunc.nout == 1
    return ufunc if is_plain and not term.kwargs else None


def overwritable(program: Program, when: dict[Term, int]) -> set[tuple[Term, Term]]:
    """The pairs (term, operand) where the term may write its result over that operand.

    `when` numbers the statement that computes each term.
    """
    memory: dict[Term, set[Term]] = {}  # the fresh terms that each may be a view of
    last_use: dict[Term, int] = {}
    for term in program:
        shared = {owner for operand in term.operands for owner in memory[operand]}
        for owner in shared:
            last_use[owner] = max(when[term], last_use.get(owner, 0))
        memory[term] = {term} if is_fresh(term) else shared
    return {
        (term, operand)
        for term in program
        if type(term.function) is Write or elementwise_ufunc(term)
        for operand in term.operands
        if last_use.get(operand) == when[term]
        and sum(operand in memory[other] for other in term.operands) == 1
    }
