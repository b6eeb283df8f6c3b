"""Which functions are known to be pure, and what no compiled code may do."""

import dis
import functools
import itertools
from collections import namedtuple
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NoReturn

import numpy as np

from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.compiler.program import CompileError
from tinygrad_lc.compiler.tracers import Tracer, call
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.transforms.batched import Batched
from tinygrad_lc.trees import is_named_tuple, map_nested, parts_of

BUILTINS = {
    abs, all, any, bool, callable, complex, dict, divmod, enumerate, filter, float, frozenset,
    getattr, hasattr, int, isinstance, iter, len, list, map, max, min, next, pow, range, reversed,
    round, set, slice, sorted, str, sum, tuple, zip,
}  # fmt: skip
OUR_NUMPY = "tinygrad_lc.numpy"
NUMPY_MODULES = {"numpy", "numpy.linalg", "numpy.fft", "numpy.lib", "numpy.lib.stride_tricks"}
IMPURE_NUMPY = (
    "load", "save", "fromfile", "fromregex", "genfromtxt", "memmap", "set_", "seterr", "setbuf",
    "get", "show", "info", "test", "datetime", "frompyfunc",
)  # fmt: skip
# These parts of the package touch only what they are given. Any other is checked as users' code is.
TRUSTED = (
    "tinygrad_lc.engine", "tinygrad_lc.arrays", "tinygrad_lc.safety", "tinygrad_lc.transforms",
    "tinygrad_lc.trees", "tinygrad_lc.scopes", "tinygrad_lc.ops", "tinygrad_lc.losses",
    "tinygrad_lc.scipy",
    "tinygrad_lc.linear.classifiers.svm_loss", "tinygrad_lc.linear.classifiers.softmax_loss",
    "tinygrad_lc.nn", "tinygrad_lc.optim", "tinygrad_lc._checks", "tinygrad_lc.training.steps",
)  # fmt: skip
# The code of these is never looked into. An op that calls one stays one call.
LIBRARIES = {"scipy", "sklearn", "pandas", "numba", "mpmath", "sympy", "torch", "jax", "jaxlib"}
# NumPy never hands these to a tracer, yet their results may be indexed by one or written to.
CONSTRUCTORS = {
    np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.zeros, np.ones, np.empty,
    np.full, np.eye, np.identity, np.arange, np.linspace, np.tri,
}  # fmt: skip
ALIAS_TESTS = {"shares_memory", "may_share_memory"}
_IMMUTABLE = (bool, int, float, complex, str, bytes, range, type(None), type(...))
_PLAIN_TUPLE = {*vars(namedtuple("Plain", "")), "__dict__", "__weakref__", "__annotate_func__"}


class Impure(CompileError):
    """The function would fail to compile whatever its arguments held."""

    __module__ = "tinygrad_lc"


def refuse_read(name: str, what: str) -> NoReturn:
    raise Impure(
        f"The function uses `{name}`, {what}, which a compiled call could not repeat. Use it "
        "outside the function, and pass it as an argument if it gives arrays or numbers. A "
        "compiled function may use NumPy (not np.random), math, pure builtins, tinygrad_lc, data, "
        "modules, optimisers, and other functions that keep to this."
    )


def refuse_change(what: str) -> NoReturn:
    raise Impure(
        f"The function {what}, which would happen only once. A compiled call changes nothing but "
        "tensors, their .grad, optimisers' moments, and modules' buffers and modes. Return the "
        "value and make the change outside, or keep it in a buffer (register_buffer)."
    )


def is_immutable(value: Any) -> bool:
    return type(value) in _IMMUTABLE or issubclass(type(value), np.number | np.bool_ | np.dtype)


def is_plain_tuple(kind: type) -> bool:
    """Whether this is a named tuple with no methods of its own."""
    if not is_named_tuple(kind):
        return False
    own = {key: item for base in kind.__mro__[:-2] for key, item in vars(base).items()}
    extra = own.keys() - _PLAIN_TUPLE - {*kind._fields}  # type: ignore[attr-defined]
    return not any(key[:2] != "__" or callable(own[key]) for key in extra)


def plain(item: Any) -> Any:
    """A tensor as an array, where NumPy would make one. A tracked one raises, as it does there."""
    if not isinstance(item, Tensor):
        return item
    return np.asarray(item) if is_tracked(item) else item.numpy()


def globals_read(code: CodeType, outermost: CodeType, is_method: bool) -> Iterator[str]:
    """The globals that some code reads, after a check that it changes nothing outside itself.

    A method may set attributes, since its object's twin refuses those that it must.
    """
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        action, name, problem = step.opname, step.argval, None
        if action in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield name
        elif isinstance(name, CodeType):
            yield from globals_read(name, outermost, is_method)
        elif action in ("STORE_GLOBAL", "DELETE_GLOBAL") or (
            action in ("STORE_DEREF", "DELETE_DEREF") and name in outermost.co_freevars
        ):
            problem = f"assigns to `{name}` outside itself. Pass it as an argument, and return it"
        elif action == "STORE_ATTR" and not (
            is_method or name in ("grad", "name", "requires_grad")
        ):
            problem = f"sets the attribute `{name}`. Pass it as an argument, and return it"
        elif action == "LOAD_ATTR" and name == "__class__" and following.argval != "__name__":
            problem = "reads `__class__`. Use type()"
        elif action == "IMPORT_NAME":
            problem = f"imports `{name}`. Import it outside the function"
        elif action == "CHECK_EXC_MATCH" or (
            action == "PUSH_EXC_INFO" and following.opname == "POP_TOP"
        ):
            problem = "has an `except`, which is a branch that may depend on a value. Move it out"
        if problem:
            raise Impure(f"{outermost.co_qualname} cannot be compiled: it {problem}.")


def compares_identity(code: CodeType) -> bool:
    """Whether some code asks about shared memory, or has an `is` other than `is None`'s kind."""
    return not ALIAS_TESTS.isdisjoint(code.co_names) or any(
        (step.opname == "IS_OP" and before.opname != "LOAD_CONST")
        or (isinstance(step.argval, CodeType) and compares_identity(step.argval))
        for before, step in itertools.pairwise(dis.get_instructions(code))
    )


def from_numpy(value: Any, name: str) -> Any:
    """Something of NumPy's or math's, made to notice tracers where it would not by itself."""
    if name.startswith(IMPURE_NUMPY):
        refuse_read(f"np.{name}", "a function that is not pure")
    is_math = getattr(value, "__module__", None) == "math"
    if not (callable(value) and (is_math or type(value) is type(np.sum) or value in CONSTRUCTORS)):
        return value
    return functools.partial(_call_numpy, value)


def _call_numpy(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if function in CONSTRUCTORS and function is not np.linspace:
        args = map_nested(plain, args)
    parts = parts_of((args, kwargs))
    if not interpreter.get() or any(isinstance(part, Tensor | Batched) for part in parts):
        return function(*args, **kwargs)
    is_new = function in CONSTRUCTORS and np.ndarray not in map(type, parts)  # and so no alias
    if is_new or any(isinstance(part, Tracer) for part in parts):
        return call(function, args, kwargs)
    return function(*args, **kwargs)
