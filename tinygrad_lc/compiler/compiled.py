"""The compiled function: a short list of programs, of which a call runs the first that fits."""

import contextvars
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.compiler.backends import chosen_backend, prepared
from tinygrad_lc.compiler.names import term_of
from tinygrad_lc.compiler.program import RETURN, CompileError, Deviation, Program, form_of
from tinygrad_lc.compiler.purity import Purity
from tinygrad_lc.compiler.runner import CONTEXT, MISMATCH, Runner, as_tensor
from tinygrad_lc.compiler.simplify import simplify
from tinygrad_lc.compiler.trace import Trace
from tinygrad_lc.compiler.tracers import Tracer
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor, node_of, value_of, wrap
from tinygrad_lc.trees import is_named_tuple, leaves, map_nested, parts_of

MAX_PROGRAMS = 32


class _Entry(NamedTuple):
    function: Callable[..., Any]
    program: Program
    arguments: Any  # (args, kwargs), with terms in place of what is traced
    sees_aliases: bool  # then it holds only for arguments that are apart


class Compiled:
    """What `tg.compile` returns. Call it as you would the function."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], backend: str | None = None) -> None:
        if not callable(function):
            raise TypeError(f"tg.compile needs a function, not {type(function).__name__}.")
        functools.update_wrapper(self, function, updated=())
        self.backend = chosen_backend(backend)
        self.traces = 0  # how many programs were made
        self.eager_calls = 0  # how many calls no program could serve
        self._entries: tuple[_Entry, ...] = ()  # latest first; replaced whole, so threads can share

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for entry in self._entries:
            if (result := self._run(entry, args, kwargs)) is not MISMATCH:
                return result
        if any(isinstance(x, Tensor) and x.requires_grad for x in leaves((args, kwargs))):
            return self._eagerly(args, kwargs)  # a gradient has to flow through this call
        if np.memmap in map(type, parts_of((args, kwargs))):  # an array, whose memory is a file
            args, kwargs = map_nested(_without_memmap, (args, kwargs))
            return self(*args, **kwargs)
        entry = contextvars.Context().run(_compile, self.__wrapped__, args, kwargs, self.backend)
        self.traces += 1
        result = self._run(entry, args, kwargs)
        return self._eagerly(args, kwargs) if result is MISMATCH else result  # a thread's change

    def _run(self, entry: _Entry, args: Any, kwargs: dict[str, Any]) -> Any:
        if entry.sees_aliases and _are_aliased((args, kwargs)):
            self._put_first(entry)
            return self._eagerly(args, kwargs)
        try:
            result = CONTEXT.copy().run(entry.function, args, kwargs)
        except Exception as error:
            failure = error
        else:
            if result is not MISMATCH and not (self._entries and entry is self._entries[0]):
                self._put_first(entry)
            return result
        self._put_first(entry)
        result = self._eagerly(args, kwargs)  # if the call is wrong, this error says why
        if isinstance(failure, Deviation):
            return result
        raise RuntimeError(
            f"The compiled program raised {failure!r}, but the function itself runs. This is a "
            "bug in tg.compile: please report it, and call the function without tg.compile."
        ) from failure

    def _eagerly(self, args: Any, kwargs: dict[str, Any]) -> Any:
        self.eager_calls += 1
        return self.__wrapped__(*args, **kwargs)

    def _put_first(self, entry: _Entry) -> None:
        others = [other for other in self._entries if other is not entry]
        self._entries = (entry, *others[: MAX_PROGRAMS - 1])

    @property
    def source(self) -> str:
        """The latest call's program, as plain NumPy without the guards."""
        from tinygrad_lc.compiler.source import source  # most programs are never read

        if not self._entries:
            raise AttributeError(
                "There is no source yet. Call the function first, with arrays or with tensors "
                "that do not require a gradient."
            )
        return source(self.__wrapped__, *self._entries[0][1:3])

    def __reduce__(self) -> Any:
        return Compiled, (self.__wrapped__,)


def compile(function: Callable[..., Any], backend: str | None = None) -> Compiled:
    """Turn a pure function, such as `tg.value_and_grad(f)`, into straight-line NumPy.

    It is traced on the first call with each set of shapes and dtypes. After a call, `.source` is
    the code. What cannot be shown to be pure is refused with a `CompileError`.
    """
    return Compiled(function, backend)


@np.errstate(all="call", call=lambda *_: None)  # quiet, yet not "ignore": see Term.silenced
def _compile(
    function: Callable[..., Any], args: Any, kwargs: dict[str, Any], backend: str
) -> _Entry:
    purity = Purity()
    twin = purity.admit(function, getattr(function, "__name__", type(function).__name__))
    admitted = _admitted(purity, (args, kwargs))
    failure = None
    try:
        program, arguments = _trace(purity, twin, admitted)
    except Exception as error:
        failure = error
    if failure:  # perhaps it is the call that is wrong, and then the eager error says how
        copies = map_nested(lambda x: x.copy() if hasattr(x, "strides") else _detached(x), admitted)
        twin(*copies[0], **copies[1])
        if isinstance(failure, CompileError):
            raise failure
        raise CompileError(
            f"The function runs, but cannot be traced: {failure}\nAn op that is declared with "
            "@tg.op(needs_values=True) stays one call, and is not traced."
        ) from failure

    program, runner = simplify(program), Runner()
    runner.expect_unchanged(purity.watched.values())
    runner.expect("args", args, arguments[0])
    runner.expect("kwargs", kwargs, arguments[1])
    runner.compute(prepared(program, backend))
    return _Entry(runner.function(), program, arguments, purity.sees_aliases)


def _without_memmap(item: Any) -> Any:
    return np.asarray(item) if type(item) is np.memmap else item


def _are_aliased(arguments: Any) -> bool:
    traced = [value_of(item) for item in parts_of(arguments) if _is_traced(item)]
    return any(a is b or np.may_share_memory(a, b) for a, b in itertools.combinations(traced, 2))


def _detached(item: Any) -> Any:
    return item.detach() if isinstance(item, Tensor) else item


def _is_traced(item: Any) -> bool:
    """Whole numbers are not traced, since they often give a shape or the length of a loop."""
    if type(item) is np.ndarray:
        return item.dtype.kind in "fiubc"
    return type(item) in (float, complex) or isinstance(item, Tensor | np.inexact)


def _admitted(purity: Purity, item: Any) -> Any:
    """The arguments, with a twin for each function among them."""
    if type(item) is dict:
        return {purity.admit(key, "a key"): _admitted(purity, x) for key, x in item.items()}
    if is_named_tuple(type(item)):
        return purity.admit(type(item), type(item).__name__)(*_admitted(purity, tuple(item)))
    if type(item) in (tuple, list):
        return type(item)(_admitted(purity, part) for part in item)
    if _is_traced(item):
        return item
    try:
        return purity.admit(item, getattr(item, "__name__", "an argument"))
    except CompileError:
        if callable(item) and hasattr(item, "__name__"):
            raise
        found = f"dtype {item.dtype}" if type(item) is np.ndarray else f"type {type(item).__name__}"
        raise CompileError(
            f"An argument of {found} cannot be compiled. Pass the arrays and numbers that it "
            "holds, alone or in tuples, lists and dicts."
        ) from None


def _trace(purity: Purity, twin: Callable[..., Any], admitted: Any) -> tuple[Program, Any]:
    trace = Trace(purity)

    def enter(item: Any) -> Any:
        if isinstance(item, Tensor):
            return wrap(trace.input(value_of(item)))
        return trace.input(item) if _is_traced(item) else item

    def leave(item: Any) -> Any:
        if isinstance(item, Tensor):
            if is_tracked(item):
                raise CompileError("The function returns a tracked tensor. Return its .detach().")
            return trace.add(as_tensor, (leave(value_of(item)),), {}, form_of(item))
        item = trace.operand(item)
        return item.term if isinstance(item, Tracer) else item

    def state() -> Any:
        return map_nested(lambda x: None if node_of(x) else term_of(x) or x, (args, kwargs))

    args, kwargs = map_nested(enter, admitted)
    arguments = state()
    token = interpreter.set(trace)
    try:
        result = map_nested(leave, twin(*args, **kwargs))
    finally:
        interpreter.reset(token)
    if state() != arguments:
        raise CompileError(
            "The function changes a list, a dict or a tensor that it was given, so it is not "
            "pure. Change a copy, and return that."
        )
    trace.names.finish()
    trace.add(RETURN, (result,), {}, form_of(None))
    return trace.terms, arguments
