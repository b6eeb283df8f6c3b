"""The record of one run on tracers, and the interpreter that makes it."""

import contextvars
import copy
import keyword
import operator
import sys
from collections.abc import Callable, Container
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinygrad_lc import randomness
from tinygrad_lc.arrays.conversion import read_only
from tinygrad_lc.arrays.dispatch import name_of
from tinygrad_lc.arrays.views import Route
from tinygrad_lc.compiler.matrices import for_users_op
from tinygrad_lc.compiler.names import Names, term_of
from tinygrad_lc.compiler.program import (
    CONSTANT,
    FRESH,
    INPUT,
    VIEWS,
    CompileError,
    Draw,
    Form,
    Opaque,
    Program,
    Term,
    Write,
    elementwise_ufunc,
    form_of,
    is_fresh,
    outline,
    require_no_nan,
    require_outline,
)
from tinygrad_lc.compiler.purity import is_immutable, plain
from tinygrad_lc.compiler.scanning import traced_scan
from tinygrad_lc.compiler.tracers import ArrayTracer, Role, Tracer
from tinygrad_lc.engine.graph import Array, Node, current_stage
from tinygrad_lc.engine.op import Op, Rule
from tinygrad_lc.engine.tensor import Tensor, value_of
from tinygrad_lc.engine.walk import walk
from tinygrad_lc.transforms.scan import Step
from tinygrad_lc.trees import map_nested, parts_of, same_kind

Function = Callable[..., Any]
MAX_TERMS = 200_000

# Their answers follow from shapes, dtypes and layouts, so they are known while tracing.
STATIC = {
    np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.common_type, np.iscomplexobj,
    np.isrealobj, np.may_share_memory, np.shares_memory, np.zeros_like, np.ones_like,
}  # fmt: skip
READ_ONLY_VIEWS = {np.broadcast_to, np.diagonal, np.diag, np.linalg.diagonal, sliding_window_view}
# The arguments whose values, and not only their shapes, decide the shape of the result.
SHAPED_BY: dict[Any, slice] = {
    **dict.fromkeys({np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.arange}, slice(None)),
    **dict.fromkeys({np.compress, np.extract, np.zeros, np.ones, np.full, np.eye}, slice(1)),
    **dict.fromkeys({np.repeat, np.delete, np.tile, np.reshape, np.broadcast_to}, slice(1, 2)),
}


class Trace:
    mirror: Any  # which makes the twins of users' ops

    def __init__(self, max_terms: int) -> None:
        self._max_terms = max_terms
        self.settings: dict[Term, Role] = {}  # the numbers that follow from settings and counts
        self.terms: Program = []
        self.out_of_reach: set[Term] = set()  # those that have moved into the body of a loop
        self.names = Names(sys._getframe(1))
        self._inputs: list[np.ndarray] = []
        self._constants: dict[Any, Term] = {}

    def add(self, function: Any, args: Any, kwargs: dict[str, Any], form: Form) -> Term:
        if len(self.terms) >= self._max_terms:
            raise CompileError(
                f"The function makes over {self._max_terms:,} NumPy calls, and a compiled loop "
                "is written out in full. Write the loop with tg.scan, which stays a loop, also "
                "under tg.grad."
            )
        term = Term(function, args, kwargs, form)
        if not self.out_of_reach.isdisjoint(term.operands):
            raise CompileError(
                "A value from inside a tg.scan is used after it. Return it in the carry or in y."
            )
        term.stage = getattr(current_stage.get(), "name", None)
        term.silenced = tuple([error for error, act in np.geterr().items() if act == "ignore"])
        self.terms.append(term)
        return term

    def guard(self, check: Function, term: Term, *settings: Any) -> None:
        self.add(check, (term, *settings), {}, form_of(None))

    def input(self, example: Any, role: Role) -> Tracer:
        term = self.add(INPUT, (), {}, form_of(example))
        if type(example) is np.ndarray:
            if any(np.may_share_memory(example, other) for other in self._inputs):
                example = _apart(example)  # the program is for later calls too, which may not share
            self._inputs.append(example)
            return ArrayTracer(term, read_only(example), writeable=role is Role.STATE)
        if role is not Role.ARGUMENT:
            self.settings[term] = Role.SETTING if role is Role.SETTING else Role.COUNT
        return (Tracer if term.dtype is None else ArrayTracer)(term, example)

    def lift(self, value: Any) -> Any:
        """A constant array as a tracer, which unlike the array can be given traced values."""
        if type(value) is not np.ndarray or value.dtype.kind not in "fiubc":
            return value
        kept = read_only(value.copy("K"))
        key = (kept.shape, kept.strides, kept.dtype, kept.tobytes())
        if key not in self._constants:
            self._constants[key] = self.add(CONSTANT, (kept,), {}, form_of(kept))
        return ArrayTracer(self._constants[key], read_only(value))  # so that its views are known

    def operand(self, item: Any) -> Any:
        item = self.lift(plain(item))
        if isinstance(item, Tracer):
            return item.current()
        if is_immutable(item) or isinstance(item, type):
            return item
        if callable(item):
            raise CompileError(
                "A function is returned, or handed to a solver such as odeint, which cannot be "
                "compiled. Call the solver outside, or write its steps with tg.scan."
            )
        raise CompileError(
            f"An object of type {type(item).__name__} is returned or given to NumPy. Only arrays, "
            "numbers, strings, and tuples, lists and dicts of them can be compiled."
        )

    # ---- recording one call

    def record(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function is np.empty_like or function is np.empty:  # leftover bytes would vary
            function = np.zeros if function is np.empty else np.zeros_like
        args, kwargs = map_nested(self.operand, (args, kwargs))
        _refuse_varying_shape(function, args, kwargs)
        if not all(key.isidentifier() and not keyword.iskeyword(key) for key in kwargs):
            raise CompileError(f"Keywords must be names to be compiled, unlike {[*kwargs]}.")
        example = _evaluate(function, args, kwargs)
        if function in STATIC:
            return self.lift(example)
        sources = [part for part in parts_of((args, kwargs)) if type(part) is ArrayTracer]
        if (function in VIEWS or function in FRESH) and type(example) is np.ndarray:
            for source in sources:
                if example is source.example:  # the very same array, as from np.asarray
                    return source

        term = self.add(
            function, map_nested(_term, args), map_nested(_term, kwargs), form_of(example)
        )
        self.names.observe(term, sys._getframe(2))
        roles = {self.settings.get(t) for t in term.operands if not t.is_constant}
        if roles and None not in roles and np.isscalar(example) and type(function) is not Opaque:
            self.settings[term] = Role.COUNT if Role.COUNT in roles else Role.SETTING
        if _may_vary(term):
            self.guard(require_outline, term, outline(example))
        result = self._tracers(term, example, sources if type(function) is not Write else [])
        if type(result) is ArrayTracer and args and result.base is args[0] is not None:
            result.view_of(args[0], Route(function, args[1:], kwargs))
        return result

    def _tracers(self, term: Term, example: Any, sources: list[ArrayTracer]) -> Any:
        """The tracer for a result, or a sequence of them for several."""
        if isinstance(example, tuple | list):
            parts = [
                None  # a rule's answer for an argument that needs no gradient
                if x is None
                else self._tracers(
                    self.add(operator.getitem, (term, n), {}, form_of(x)), x, sources
                )
                for n, x in enumerate(example)
            ]
            return same_kind(example, parts)
        if type(example) in (bool, int, float, complex):
            return Tracer(term, example)
        if term.dtype is None or term.dtype.kind not in "fiubc":
            raise CompileError(f"A result of type {type(example).__name__} cannot be compiled.")
        result = ArrayTracer(term, example)
        if type(example) is np.ndarray:
            example.flags.writeable = False  # so that a hidden write, as to a positional out, fails
            for source in sources:
                if np.may_share_memory(example, source.example):
                    result.view_of(source, None)
                    is_locked = term.function in READ_ONLY_VIEWS
                    result.flags.writeable = source.flags.writeable and not is_locked
        return result

    # ---- called by the engine

    def forward(self, op: Op, values: list[Any], settings: dict[str, Any]) -> Any:
        if not any(isinstance(part, Tracer) for part in parts_of((values, settings))):
            return op.forward(*values, **settings)
        if op.needs_values:
            return self._as_one_call(op.forward, values, settings)
        return op.forward(*map(self.lift, values), **settings)

    def draw(self, function: Function, *args: Any) -> Any:
        """`function(*args, stream)` draws. The example leaves the real stream where it is."""
        example = function(*args, copy.deepcopy(randomness.training))
        return ArrayTracer(self.add(Draw(function), args, {}, form_of(example)), read_only(example))

    def scan(self, step: Step, carries: Any, xs: Any, length: int, reverse: bool, f: Any) -> Any:
        return traced_scan(self, step, carries, xs, length, reverse, f)

    def admit(self, function: Function, guarded: Function) -> Function:
        """The forward or a rule of a user's op, as it should run on tracers."""
        twin = self.mirror.twin_of(function)

        def locked(item: Any) -> Any:
            return read_only(self.lift(item)) if isinstance(item, np.ndarray) else item

        def traced(*args: Any, **settings: Any) -> Any:
            try:
                result = twin(*map_nested(locked, args), **settings)
            except Exception as error:
                if not _is_refusal(error) or any(
                    isinstance(part, Tensor) for part in parts_of(args)
                ):
                    raise  # a rule that is being differentiated cannot be one call
                return self._as_one_call(guarded, args, settings)
            return map_nested(lambda x: x.copy("K") if type(x) is ArrayTracer else x, result)

        return traced

    def _as_one_call(self, function: Any, args: Any, settings: dict[str, Any]) -> Any:
        if users := getattr(function, "__wrapped__", None):  # its twin refuses what is impure
            args, settings = map_nested(for_users_op, (args, settings))
            with self.mirror.for_op() as mirror:
                _evaluate(Opaque(mirror.twin_of(users)), args, settings)
        return self.record(Opaque(function), tuple(args), settings)

    def backpropagate(
        self, order: list[Node], seeds: dict[Node, Array], keep: Container[Node], call_rule: Rule
    ) -> dict[Node, Array]:
        """The plain walk, with each term marked with the stage that it sends a gradient through."""
        marked = len(self.terms)
        senders: dict[Node, Node] = {}  # the last to send each node a gradient

        def mark(node: Node, position: int = 0, until: Term | None = None) -> None:
            nonlocal marked
            for term in self.terms[marked:]:
                marked += 1
                term.stage, term.is_backward = getattr(node.stage, "name", None), True
                opaque = term.function
                if type(opaque) is Opaque and node.op and opaque.function in node.op.rules:
                    opaque.op_name, opaque.rule = node.op.name, f".rules[{position}]"
                if term is until:
                    break

        def observe(node: Any, position: int, g: Array, _: Any, __: Any, total: Array) -> None:
            if term_of(g) in self.terms[marked:]:  # a sparse one, only now written out
                mark(senders.get(node, node), until=term_of(g))
            mark(node, min(position, node.op.arity))
            senders[node.parents[position]] = node
            name_gradient(g, node.value)
            name_gradient(total, node.args[position])

        def name_gradient(gradient: Array, value: Array) -> None:
            self.names.gradients.append((term_of(gradient), term_of(value)))

        seeds = {node: self.lift(seed) for node, seed in seeds.items()}
        for node, seed in seeds.items():
            if (root := term_of(node.value)) and not root.shape:
                root.name = root.name or "loss"
                name_gradient(seed, node.value)
                mark(node)
        gradients = walk(order, seeds, keep, call_rule, observe)
        for node, gradient in gradients.items():
            mark(senders.get(node, node))
            name_gradient(gradient, node.value)
            if type(gradient) is np.ndarray:  # a constant, which an optimiser would write to
                gradients[node] = gradient = self.lift(gradient)
            self.require_no_nan(value_of(gradient))
        return gradients

    def require_no_nan(self, gradient: Array) -> None:
        if (term := term_of(self.lift(gradient))) and gradient.size:
            self.guard(require_no_nan, term)


def _apart(array: np.ndarray) -> np.ndarray:
    """A copy with the same strides, which decide what is a view."""
    low, high = np.lib.array_utils.byte_bounds(array)
    offset = array.__array_interface__["data"][0] - low
    twin = np.ndarray(array.shape, array.dtype, bytearray(high - low), offset, array.strides)
    twin[...] = array
    return twin


def _is_refusal(error: Exception) -> bool:
    """Whether a tracer stopped the call. NumPy wraps some refusals, and words that of a write."""
    return CompileError in (type(error), type(error.__cause__)) or "read-only" in str(error)


def _term(item: Any) -> Any:
    return item.term if isinstance(item, Tracer) else item


def _evaluate(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if type(function) is Write and type(args[0].term.function) is Write and args[0].base is None:
        args[0].example.flags.writeable = True  # ours alone: a copy for each write is quadratic
        function = function.in_place
    args, kwargs = map_nested(
        lambda item: item.current().example if isinstance(item, Tracer) else item, (args, kwargs)
    )
    if type(function) is Opaque:
        quietly = np.errstate(all="ignore")(function.function)
        return contextvars.Context().run(quietly, *args, **kwargs)  # where no trace is active
    return function(*args, **kwargs)


def _traced(item: Any) -> list[Term]:
    return [x.term for x in parts_of(item) if isinstance(x, Tracer) and not x.term.is_constant]


def _refuse_varying_shape(function: Any, args: Any, kwargs: dict[str, Any]) -> None:
    if function is operator.getitem:
        index = args[1] if type(args[1]) is tuple else args[1:]
        slices = [part for part in index if type(part) is slice]
        varies = _traced(slices) or [t for t in _traced(index) if t.dtype == bool]
    elif function is np.where:
        varies = _traced(args) if len(args) == 1 else []
    else:
        varies = _traced(args[SHAPED_BY[function]]) if function in SHAPED_BY else []
    if varies:
        what = "A mask or a slice" if function is operator.getitem else name_of(function)
        raise CompileError(
            f"{what} gives a shape that depends on a value. Keep the shape fixed: write "
            "np.where(mask, x, 0) for x[mask], and pass sizes as int arguments."
        )
    if function in (np.ravel, np.reshape) and any(
        type(part) is str and part.upper() in "KA" for part in parts_of((args, kwargs))
    ):
        raise CompileError("An order that depends on memory layout cannot be compiled. Use 'C'.")


def _may_vary(term: Term) -> bool:
    """Whether other values might give another shape or type, so that each call must check."""
    function = term.function
    if term.is_constant or type(function) is Write or function in (operator.getitem, np.where):
        return False
    if elementwise_ufunc(term):  # (-1.0) ** 0.5 is complex, and [0] * n has any length
        return term.dtype is None and (function is operator.pow or term.form.kind in (list, tuple))
    is_known = is_fresh(term) or function in VIEWS
    return (
        not is_known
        or any(  # a traced whole number may be an axis
            not t.shape and not t.is_constant and np.dtype(t.dtype or t.form.kind).kind in "iub"
            for t in term.operands[1:]
        )
    )
