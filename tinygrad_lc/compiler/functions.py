"""Twins of functions, ops, classes and Python's modules.

A function's twin has the same code, with globals and a closure that hold only twins.
"""

import builtins
import functools
import sys
from enum import EnumType
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tinygrad_lc.arrays.results import pick
from tinygrad_lc.compiler.objects import ClassTwin, is_open_to_view, super_of, type_of
from tinygrad_lc.compiler.program import CompileError
from tinygrad_lc.compiler.purity import (
    ALIAS_TESTS,
    BUILTINS,
    LIBRARIES,
    NUMPY_MODULES,
    OUR_NUMPY,
    TRUSTED,
    compares_identity,
    from_numpy,
    globals_read,
    is_immutable,
    is_plain_tuple,
    refuse_read,
)
from tinygrad_lc.compiler.reads import Place
from tinygrad_lc.compiler.tracers import Role
from tinygrad_lc.engine.op import Op
from tinygrad_lc.scopes import recording
from tinygrad_lc.trees import is_filled


class Functions:
    def __init__(self, mirror: Any) -> None:
        self.mirror, self.reads = mirror, mirror.reads
        self.is_in_op = False  # where libraries may be called
        self.sees_aliases = False  # whether the code can tell that two arguments are one array
        self._twins: dict[Any, Any] = {}
        self._places: dict[Any, Place] = {}  # where each of the user's functions was first found

    def _admit(self, expression: str, name: str) -> Any:
        return self.mirror.admit(self.reads.read(expression), name, Role.CONSTANT)

    def twin(self, place: Place, name: str, is_method: bool = False) -> Any:
        """The twin of what is in a place, or None if that is data."""
        value = self.reads.values[place]
        kind = type(value)
        if kind is MethodType and _library_of(value) is None:
            self.reads.same_type(place)
            owner = self._admit(f"{place}.__self__", name)
            return MethodType(self.twin(self.reads.read(f"{place}.__func__"), name, True), owner)
        if kind is functools.partial:
            self.reads.same_type(place)
            function, args, keywords = (
                self._admit(f"{place}.{part}", name) for part in ("func", "args", "keywords")
            )
            return functools.partial(function, *args, **keywords)
        if kind.__module__ == "tinygrad_lc.compiler.compiled":
            inner = self.reads.read(f"{place}.__wrapped__")
            return self.twin(inner, name, is_method) or self.mirror.admit(inner, name)
        if _is_made_anew(value) and not is_method and place not in self.reads.scope:
            self.reads.same_type(place)  # any with the same code fits, and none is kept alive
            self.reads.same(self.reads.read(f"{place}.__globals__"))
            return self._function(value, False, False, place)
        twin = self._fixed(value, name, is_method)
        if twin is not None:
            self.reads.same(place)
        return twin

    def _fixed(self, value: Any, name: str, is_method: bool = False) -> Any:
        """The twin of something that must be the same object on each call."""
        kind = type(value)
        ufunc = getattr(value, "__self__", value) if kind is type(len) else value
        if isinstance(ufunc, np.ufunc) and not all("O" in types for types in ufunc.types):
            return value  # only np.frompyfunc makes one that takes nothing but objects
        if kind in (recording, np.errstate):  # as decorators
            return value
        if isinstance(value, Op):
            return self._op(value)
        if _library_of(value) in LIBRARIES:
            return value if self.is_in_op else _Foreign(value, name)
        if isinstance(value, ModuleType):
            return self._module(value, name)
        if kind.__module__ == OUR_NUMPY and hasattr(kind, "__getattr__"):
            self.mirror.admit(self.reads.literal(value.__wrapped__), name)  # one of NumPy's own
            return value
        if isinstance(value, type | FunctionType | type(len) | type(np.sum)):
            return self._callable(value, name, is_method)
        return None

    def _callable(self, value: Any, name: str, is_method: bool) -> Any:
        self.sees_aliases |= value.__name__ in ALIAS_TESTS
        is_function = type(value) is FunctionType  # functools.wraps changes its __module__
        home = (value.__globals__.get("__name__") if is_function else value.__module__) or ""
        is_numpy = home == "math" or home.removeprefix("tinygrad_lc.").partition(".")[0] == "numpy"
        is_trusted = is_numpy or f"{home}.{value.__name__}".startswith(TRUSTED)
        if is_function and (not is_trusted or (value.__closure__ and home != OUR_NUMPY)):
            return self._function(value, is_trusted, is_method)
        if is_numpy and ".random" not in home and not value.__name__.startswith("_"):
            return from_numpy(value, value.__name__)
        if value is super or value is type:
            return super_of if value is super else functools.partial(type_of, self.mirror)
        is_class = isinstance(value, type)
        if is_class and is_open_to_view(value):
            return self._twins.setdefault(value, ClassTwin(self.mirror, value))
        is_error = is_class and issubclass(value, Exception) and home == "builtins"
        is_plain = is_error or isinstance(value, EnumType) or (is_class and is_plain_tuple(value))
        if value in BUILTINS or (is_trusted and not is_numpy) or is_plain:
            return value
        refuse_read(name, "a class" if is_class else "a function that may not be pure")

    def _module(self, module: ModuleType, name: str) -> Any:
        home = module.__name__
        top = home.partition(".")[0]
        is_numpy = home == "math" or home.removeprefix("tinygrad_lc.") in NUMPY_MODULES
        if not is_numpy and (top in (*sys.stdlib_module_names, "numpy") or ".random" in home):
            refuse_read(name, f"the module {home}")

        def find(attribute: str) -> Any:
            value, path = getattr(module, attribute), f"{name}.{attribute}"
            if is_numpy and not isinstance(value, ModuleType):
                return from_numpy(value, attribute)
            if top == "tinygrad_lc":
                return self.mirror.admit(self.reads.literal(value), path, Role.CONSTANT)
            return self._admit(f"getattr({self.reads.literal(module)}, {attribute!r})", path)

        if module not in self._twins:
            twin = self._twins[module] = ModuleType(home)
            vars(twin)["__getattr__"] = functools.cache(find)
            self.mirror.keep(vars(twin), f"sets an attribute of `{name}`")
        return self._twins[module]

    def _op(self, op: Op) -> Op:
        if op not in self._twins and not op.is_built_in:
            self._twins[op], place = op, self.reads.literal(op)
            for n in range(len(op.rules)):
                self._admit(f"{place}.rules[{n}]", op.name)
            for key in vars(op).keys() - vars(pick).keys():
                found = self.reads.read(f"vars({place})[{key!r}]")
                if not is_immutable(self.reads.same(found)):  # the op itself has no twin
                    refuse_read(f"{op.name}.{key}", "an attribute of an op")
            self._fixed(op.forward, op.name)
            self.mirror.keep(vars(op), f"sets an attribute of `{op.name}`")
        return op

    def _function(self, function: Any, is_trusted: bool, is_method: bool, place: Place = "") -> Any:
        """A trusted one, such as `grad` returns, keeps all but the functions that it holds."""
        if "__twin__" in function.__globals__:
            return function  # a function defined in a twin is one too
        place = place or self.reads.literal(function)
        if (first := self._places.setdefault(function, place)) != place:
            self.reads.require(f"{place} is {first}")
        if function in self._twins:
            return self._twins[function]
        reads, code, name = self.reads, function.__code__, function.__name__
        cells = tuple(CellType() for _ in code.co_freevars)
        empty = {"__name__": "", "__builtins__": builtins, "__twin__": True}
        scope = function.__globals__ if is_trusted else empty
        twin = self._twins[function] = FunctionType(code, scope, name, None, cells)
        twin.__defaults__, twin.__kwdefaults__ = function.__defaults__, function.__kwdefaults__

        closure = zip(code.co_freevars, function.__closure__ or (), cells, strict=True)
        for n, (variable, cell, new) in enumerate(closure):
            if not is_filled(cell):
                continue
            new.cell_contents = value = cell.cell_contents
            if variable == "__class__":  # for super()
                continue
            if not is_trusted:
                holder = (
                    reads.literal(cell) if place in reads.scope else f"{place}.__closure__[{n}]"
                )
                inside = reads.read(f"{holder}.cell_contents")
                is_wrapped = is_method and type(value) is FunctionType
                new.cell_contents = (
                    self.twin(inside, variable, is_method)
                    if is_wrapped
                    else self.mirror.admit(inside, variable, Role.CONSTANT)
                )
            elif type(value) is FunctionType:
                new.cell_contents = self._fixed(value, value.__name__, is_method)
            elif callable(value):
                new.cell_contents = self.mirror.admit(reads.literal(value), variable)
        if is_trusted:  # an op's wrapper asks the trace for a twin by itself
            self._twins[function] = function if code.co_name == "guarded" else twin
            return self._twins[function]

        self.sees_aliases |= compares_identity(code)
        self._fill_globals(function, scope, is_method)
        reads.same(reads.read(f"{place}.__code__"))  # which autoreload changes
        if function.__defaults__:
            defaults = reads.items(reads.read(f"{place}.__defaults__"))
            variables = code.co_varnames[code.co_argcount - len(defaults) :]
            twin.__defaults__ = tuple(
                self.mirror.admit(item, variables[n], Role.CONSTANT) for n, item in defaults
            )
        for table in ("__kwdefaults__", "__dict__"):
            entries = [key for key in getattr(function, table) or () if key != "__wrapped__"]
            found = {key: self._admit(f"{place}.{table}[{key!r}]", key) for key in entries}
            setattr(twin, table, found)
        if hasattr(function, "__wrapped__"):  # for its signature
            twin.__wrapped__ = self.twin(reads.read(f"{place}.__wrapped__"), name, is_method)  # type: ignore[attr-defined]
        self.mirror.keep(vars(twin), f"sets an attribute of `{name}`")
        return twin

    def _fill_globals(self, function: Any, scope: dict[str, Any], is_method: bool) -> None:
        real = self.reads.literal(function.__globals__)
        for variable in dict.fromkeys(
            globals_read(function.__code__, function.__code__, is_method)
        ):
            if variable.startswith("@"):  # pytest put it there, to explain a failed assert
                scope[variable] = function.__globals__.get(variable)
            elif variable in function.__globals__:
                scope[variable] = self._admit(f"{real}[{variable!r}]", variable)
            else:
                self.reads.require(f"{variable!r} not in {real}")
                if hasattr(builtins, variable):
                    builtin = self.reads.literal(getattr(builtins, variable))
                    scope[variable] = self.mirror.admit(builtin, variable)


def _is_made_anew(value: Any) -> bool:
    """Whether this is a user's lambda or inner function: each run of its line makes another."""
    if type(value) is not FunctionType or "__class__" in value.__code__.co_freevars:
        return False
    top = str(value.__globals__.get("__name__")).partition(".")[0]
    return "<" in value.__code__.co_qualname and top not in {"tinygrad_lc", "numpy", *LIBRARIES}


def _library_of(value: Any) -> str | None:
    owner = value.__self__ if type(value) is MethodType else value
    if isinstance(owner, ModuleType):
        home = owner.__name__
    else:
        is_code = isinstance(owner, type | FunctionType | type(len))
        home = (owner if is_code else type(owner)).__module__
    top = str(home).partition(".")[0]
    return top if top in LIBRARIES else None


class _Foreign:
    """A part of a library such as SciPy. Only an op that is given real arrays can use it."""

    def __init__(self, value: Any, name: str) -> None:
        self._real, self._path = value, name

    def __getattr__(self, attribute: str) -> Any:
        value, path = getattr(self._real, attribute), f"{self._path}.{attribute}"
        if attribute in ("rvs", "random"):
            refuse_read(path, "a source of random numbers")
        if not isinstance(self._real, ModuleType):
            self()
        return (
            value if isinstance(value, np.ufunc) or is_immutable(value) else _Foreign(value, path)
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise CompileError(
            f"`{self._path}` needs real arrays. Use it inside a @tg.op, which then stays one call."
        )

    __matmul__ = __rmatmul__ = __mul__ = __rmul__ = __getitem__ = __bool__ = __call__
    __array_ufunc__ = None
