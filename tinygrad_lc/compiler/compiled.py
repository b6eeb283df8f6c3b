"""The compiled function: a short list of programs, of which a call runs the first that fits."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

from tinygrad_lc.compiler.backends import chosen_backend
from tinygrad_lc.compiler.entries import Entry, entry_for
from tinygrad_lc.compiler.program import Deviation
from tinygrad_lc.compiler.runner import MISMATCH, Miss
from tinygrad_lc.compiler.state import restorer
from tinygrad_lc.compiler.trace import MAX_TERMS
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.nn.parameter import carry_out

MAX_PROGRAMS = 32


class Compiled:
    """What `tg.compile` returns. Call it as you would the function."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self, function: Callable[..., Any], backend: str | None = None, max_terms: int = MAX_TERMS
    ) -> None:
        if not callable(function):
            raise TypeError(f"tg.compile needs a function, not {type(function).__name__}.")
        functools.update_wrapper(self, function, updated=())
        self.backend = chosen_backend(backend)
        self._max_terms = max_terms
        self.traces = 0  # how many programs were made
        self.eager_calls = 0  # how many calls no program could serve
        self._entries: tuple[Entry, ...] = ()  # latest first; replaced whole, so threads can share
        self._latest: Callable[..., Any] = lambda args, kwargs: MISMATCH
        self._floats: dict[str, Any] = {}  # the globals and the like that were taken as constants

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if interpreter.get():  # vmap has to see the ops
            return self.__wrapped__(*args, **kwargs)
        run = self._latest
        if type(result := run(args, kwargs)) is not Miss:
            return result
        for entry in self._entries if result is MISMATCH else ():
            if entry.run is not run and (result := entry.run(args, kwargs)) is not MISMATCH:
                self._put_first(entry)
                break
        if result is MISMATCH:
            entry = entry_for(
                self.__wrapped__, args, kwargs, self.backend, self._floats, self._max_terms
            )
            self.traces += bool(entry.program)
            self._put_first(entry)
            result = entry.run(args, kwargs)
        return self._eagerly(result, args, kwargs) if type(result) is Miss else result

    def __get__(self, instance: Any, kind: Any = None) -> Any:
        """So that a method can be decorated."""
        return self if instance is None else MethodType(self, instance)

    def _eagerly(self, miss: Miss, args: Any, kwargs: dict[str, Any]) -> Any:
        self.eager_calls += 1
        restore = restorer(miss.holders)
        try:
            result = self.__wrapped__(*args, **kwargs)  # if the call is wrong, this error says why
            if miss.error is None or isinstance(miss.error, Deviation):
                return result
            raise RuntimeError(
                f"The compiled program raised {miss.error!r}, but the function itself runs. This "
                "is a bug in tg.compile: please report it, and call the function without "
                "tg.compile."
            ) from miss.error
        except BaseException:
            carry_out(restore)
            raise

    def _put_first(self, entry: Entry) -> None:
        others = [other for other in self._entries if other is not entry]
        self._entries, self._latest = (entry, *others[: MAX_PROGRAMS - 1]), entry.run

    @property
    def source(self) -> str:
        """The latest call's program, as plain NumPy without the guards."""
        from tinygrad_lc.compiler.source import source  # most programs are never read

        entry = next((entry for entry in self._entries if entry.program), None)
        if entry is None:
            raise AttributeError(
                "There is no source yet. Call the function first, with arrays or with tensors "
                "that do not require a gradient."
            )
        return source(self.__wrapped__, entry.program, entry.arguments)

    def __reduce__(self) -> Any:
        return Compiled, (self.__wrapped__,)


def compile(function: Callable[..., Any], backend: str | None = None) -> Compiled:
    """Compile a function, such as `tg.value_and_grad(f)` or a whole training step.

    It is traced on the first call with each set of shapes and dtypes. After a call, `.source` is
    the code, as NumPy. What a program could not repeat is refused with a `CompileError`.
    """
    return Compiled(function, backend)
