"""What a compiled function may read from outside, and how to tell that it has not changed.

The trace runs a twin of each of the user's functions: the same code, with globals and a closure
that hold only what has been admitted. So what is not on the list below cannot be read at all.
"""

import builtins
import dis
import functools
import itertools
from collections import namedtuple
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from tinygrad_lc.arrays.conversion import is_tracked
from tinygrad_lc.arrays.results import pick
from tinygrad_lc.arrays.standins import latest_definition
from tinygrad_lc.compiler.program import CompileError
from tinygrad_lc.compiler.tracers import Tracer, call
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.scopes import recording
from tinygrad_lc.trees import is_named_tuple, map_nested, parts_of

BUILTINS = {
    abs, all, any, bool, callable, complex, dict, divmod, enumerate, filter, float, frozenset,
    hasattr, int, isinstance, iter, len, list, map, max, min, next, pow, range, reversed, round,
    set, slice, sorted, str, sum, tuple, zip,
}  # fmt: skip
OUR_NUMPY = "tinygrad_lc.numpy"
NUMPY_MODULES = {"numpy", "numpy.linalg", "numpy.fft", "numpy.lib", "numpy.lib.stride_tricks"}
IMPURE_NUMPY = (
    "load", "save", "fromfile", "fromregex", "genfromtxt", "memmap", "set_", "seterr", "setbuf",
    "get", "show", "info", "test", "datetime", "frompyfunc",
)  # fmt: skip
# These parts of the package keep no state. Any other part is checked as the user's code is.
STATELESS = (
    "tinygrad_lc.engine", "tinygrad_lc.arrays", "tinygrad_lc.safety", "tinygrad_lc.transforms",
    "tinygrad_lc.trees", "tinygrad_lc.scopes", "tinygrad_lc.ops", "tinygrad_lc.losses",
    "tinygrad_lc.linear.classifiers.svm_loss", "tinygrad_lc.linear.classifiers.softmax_loss",
)  # fmt: skip
# NumPy never hands these to a tracer, yet their results may be indexed by one or written to.
CONSTRUCTORS = {
    np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.zeros, np.ones, np.empty,
    np.full, np.eye, np.identity, np.arange, np.linspace, np.tri,
}  # fmt: skip
ALIAS_TESTS = {"shares_memory", "may_share_memory"}
_IMMUTABLE = (bool, int, float, complex, str, bytes, range, type(None), type(...))
_PLAIN_TUPLE = {*vars(namedtuple("Plain", "")), "__dict__", "__weakref__", "__annotate_func__"}
MISSING = object()


def is_immutable(value: Any) -> bool:
    return type(value) in _IMMUTABLE or issubclass(type(value), np.number | np.bool_ | np.dtype)


def plain(item: Any) -> Any:
    """A tensor as an array, where NumPy would make one. A tracked one raises, as it does there."""
    if not isinstance(item, Tensor):
        return item
    return np.asarray(item) if is_tracked(item) else item.numpy()


class Purity:
    def __init__(self) -> None:
        # Each is an expression in `{}`, the object to put there, and the value that it must have.
        self.watched: dict[Any, tuple[str, Any, Any]] = {
            "ops": ("{}[0]", latest_definition, latest_definition[0])
        }
        self._twins: dict[Any, Any] = {}
        self.sees_aliases = False  # whether the code can tell that two arguments are one array

    def watch(self, expression: str, holder: Any, value: Any, name: str) -> Any:
        self.watched[expression, id(holder)] = (expression, holder, value)
        return value if value is MISSING else self.admit(value, name)

    def admit(self, value: Any, name: str) -> Any:
        """What the trace should use in place of a value from outside, which `name` led to."""
        if is_immutable(value) or type(value) in (recording, np.errstate):  # those as decorators
            return value
        if is_named_tuple(type(value)):
            self.admit(type(value), name)
        if type(value) in (tuple, frozenset) or is_named_tuple(type(value)):
            items = [self.admit(item, f"{name}[{n}]") for n, item in enumerate(value)]
            return getattr(value, "_make", type(value))(items)
        if type(value) is slice:
            return map_nested(lambda bound: self.admit(bound, name), value)
        if isinstance(value, ModuleType):
            return self._module(value, name)
        if isinstance(value, Op):
            return self._op(value)
        if type(value) is functools.partial:
            keywords = {
                key: self.watch(f"{{}}.keywords.get({_key(key)})", value, item, key)
                for key, item in value.keywords.items()
            }
            return functools.partial(*self.admit((value.func, *value.args), name), **keywords)
        if type(value).__module__ == "tinygrad_lc.compiler.compiled":
            return self.admit(value.__wrapped__, name)
        if type(value).__module__ == OUR_NUMPY and hasattr(type(value), "__getattr__"):
            self.admit(value.__wrapped__, name)  # a wrapper of one of NumPy's own
            return value
        ufunc = getattr(value, "__self__", value) if type(value) is type(len) else value
        if isinstance(ufunc, np.ufunc) and not all("O" in types for types in ufunc.types):
            return value  # only np.frompyfunc makes one that takes nothing but objects
        if isinstance(value, type | FunctionType | type(len) | type(np.sum)):
            return self._callable(value, name)
        _refuse(name, f"an object of type {type(value).__name__}")

    def _callable(self, value: Any, name: str) -> Any:
        self.sees_aliases |= value.__name__ in ALIAS_TESTS
        is_function = type(value) is FunctionType  # functools.wraps changes its __module__
        home = (value.__globals__.get("__name__") if is_function else value.__module__) or ""
        is_numpy = home == "math" or home.removeprefix("tinygrad_lc.").partition(".")[0] == "numpy"
        is_trusted = is_numpy or f"{home}.{value.__name__}".startswith(STATELESS)
        if is_function and (not is_trusted or (value.__closure__ and home != OUR_NUMPY)):
            return self._twin(value, is_trusted)
        if is_numpy and ".random" not in home and not value.__name__.startswith("_"):
            return _from_numpy(value, value.__name__)
        is_error = isinstance(value, type) and issubclass(value, Exception)
        if value in BUILTINS or (is_trusted and not is_numpy) or (is_error and home == "builtins"):
            return value
        if isinstance(value, type) and is_named_tuple(value):
            own = {key: item for kind in value.__mro__[:-2] for key, item in vars(kind).items()}
            extra = own.keys() - _PLAIN_TUPLE - {*value._fields}  # type: ignore[attr-defined]
            if not any(key[:2] != "__" or callable(own[key]) for key in extra):
                return value
        _refuse(name, "a class" if isinstance(value, type) else "a function that may not be pure")

    def _module(self, module: ModuleType, name: str) -> Any:
        home = module.__name__
        is_numpy = home == "math" or home.removeprefix("tinygrad_lc.") in NUMPY_MODULES
        if not is_numpy and (home.partition(".")[0] != "tinygrad_lc" or ".random" in home):
            _refuse(name, f"the module {home}")

        def find(attribute: str) -> Any:
            value, path = getattr(module, attribute), f"{name}.{attribute}"
            if is_numpy and not isinstance(value, ModuleType):
                return _from_numpy(value, attribute)
            return self.admit(value, path)

        twin = ModuleType(home)
        vars(twin)["__getattr__"] = functools.cache(find)
        return twin

    def _op(self, op: Op) -> Op:
        if op not in self._twins and not op.is_built_in:
            self._twins[op] = op
            for n, rule in enumerate(op.rules):
                self.watch(f"{{}}.rules[{n}]", op, rule, op.name)
            for key in vars(op).keys() - vars(pick).keys():
                self.watch(f"vars({{}}).get({_key(key)})", op, vars(op)[key], f"{op.name}.{key}")
            self.admit(op.forward, op.name)
        return op

    def _twin(self, function: Any, is_trusted: bool) -> Any:
        """A trusted one, such as `grad` returns, keeps all but the functions that it holds."""
        if function in self._twins or "__twin__" in function.__globals__:
            return self._twins.get(function, function)  # a function defined in a twin is one too
        code, name = function.__code__, function.__name__
        cells = tuple(CellType() for _ in code.co_freevars)
        empty = {"__name__": "", "__builtins__": builtins, "__twin__": True}
        scope = function.__globals__ if is_trusted else empty
        twin = self._twins[function] = FunctionType(code, scope, name, None, cells)
        twin.__defaults__, twin.__kwdefaults__ = function.__defaults__, function.__kwdefaults__

        for variable, cell, new in zip(
            code.co_freevars, function.__closure__ or (), cells, strict=True
        ):
            if cell == CellType():  # not assigned yet
                continue
            new.cell_contents = value = cell.cell_contents
            if not is_trusted:
                new.cell_contents = self.watch("{}.cell_contents", cell, value, variable)
            elif callable(value):
                new.cell_contents = self.admit(value, getattr(value, "__name__", variable))
        if is_trusted:  # an op's wrapper asks the trace for a twin by itself
            self._twins[function] = function if code.co_name == "guarded" else twin
            return self._twins[function]

        self.sees_aliases |= _compares_identity(code)
        for variable in _globals_read(code, code):
            value = function.__globals__.get(variable, MISSING)
            lookup = f"{{}}.get({_key(variable)}, MISSING)"
            if variable.startswith("@"):  # pytest put it there, to explain a failed assert
                scope[variable] = value
            elif (
                found := self.watch(lookup, function.__globals__, value, variable)
            ) is not MISSING:
                scope[variable] = found
            elif hasattr(builtins, variable):
                self.admit(getattr(builtins, variable), variable)
        self.watched["code", function] = ("{}.__code__", function, code)  # as autoreload changes
        if defaults := function.__defaults__:
            for variable, value in zip(
                code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False
            ):
                self.admit(value, variable)  # one by one, for the name in a refusal
            twin.__defaults__ = self.watch("{}.__defaults__", function, defaults, name)
        for table in ("__kwdefaults__", "__dict__"):
            if entries := getattr(function, table):
                lookup = f"{{}}.{table}.get(%s)"
                admitted = {
                    key: self.watch(lookup % _key(key), function, value, f"{name}.{key}")
                    for key, value in entries.items()
                }
                setattr(twin, table, admitted)
        return twin


def _key(text: str) -> str:
    return repr(text).replace("{", "{{").replace("}", "}}")


def _compares_identity(code: CodeType) -> bool:
    """Whether some code asks about shared memory, or has an `is` other than `is None`'s kind."""
    return not ALIAS_TESTS.isdisjoint(code.co_names) or any(
        (step.opname == "IS_OP" and before.opname != "LOAD_CONST")
        or (isinstance(step.argval, CodeType) and _compares_identity(step.argval))
        for before, step in itertools.pairwise(dis.get_instructions(code))
    )


def _globals_read(code: CodeType, outermost: CodeType) -> Iterator[str]:
    """The globals that some code reads, after a check that it changes nothing outside itself."""
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        action, name, problem = step.opname, step.argval, None
        if action in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield name
        elif isinstance(name, CodeType):
            yield from _globals_read(name, outermost)
        elif action in ("STORE_GLOBAL", "DELETE_GLOBAL") or (
            action in ("STORE_DEREF", "DELETE_DEREF") and name in outermost.co_freevars
        ):
            problem = f"assigns to `{name}` outside itself. Pass it as an argument, and return it"
        elif action == "STORE_ATTR" and name not in ("grad", "name", "requires_grad"):
            problem = f"sets the attribute `{name}`. Pass it as an argument, and return it"
        elif action == "IMPORT_NAME":
            problem = f"imports `{name}`. Import it outside the function"
        elif action == "CHECK_EXC_MATCH" or (
            action == "PUSH_EXC_INFO" and following.opname == "POP_TOP"
        ):
            problem = "has an `except`, which is a branch that may depend on a value. Move it out"
        if problem:
            raise CompileError(f"{outermost.co_name} cannot be compiled: it {problem}.")


def _from_numpy(value: Any, name: str) -> Any:
    """Something of NumPy's or math's, made to notice tracers where it would not by itself."""
    if name.startswith(IMPURE_NUMPY):
        _refuse(f"np.{name}", "a function that is not pure")
    is_math = getattr(value, "__module__", None) == "math"
    if not (callable(value) and (is_math or type(value) is type(np.sum) or value in CONSTRUCTORS)):
        return value
    return functools.partial(_call_numpy, value)


def _call_numpy(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if function in CONSTRUCTORS and function is not np.linspace:
        args = map_nested(plain, args)
    parts = parts_of((args, kwargs))
    if not interpreter.get() or any(isinstance(part, Tensor) for part in parts):
        return function(*args, **kwargs)
    is_new = function in CONSTRUCTORS and np.ndarray not in map(type, parts)  # and so no alias
    if is_new or any(isinstance(part, Tracer) for part in parts):
        return call(function, args, kwargs)
    return function(*args, **kwargs)


def _refuse(name: str, what: str) -> NoReturn:
    raise CompileError(
        f"The function reads `{name}`, {what}, which could change from call to call. Instead, "
        "pass it as an argument, or the arrays and numbers that come from it. Besides its "
        "arguments, a compiled function may read NumPy (not np.random), math, pure builtins, "
        "tinygrad_lc, immutable constants, and other functions that keep to this."
    )
