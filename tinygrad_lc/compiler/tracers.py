"""Stand-ins for arrays and numbers. Each carries an example, and records what is done to it.

The examples give every result its shape and dtype by NumPy's own rules. They are never read as
values, since the program must hold for other values too.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from enum import Enum, auto
from types import SimpleNamespace
from typing import Any

import numpy as np

from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.arrays.methods import ArrayMethods
from tinygrad_lc.arrays.standins import StandIn
from tinygrad_lc.arrays.views import Route
from tinygrad_lc.compiler.program import (
    ASTYPE,
    COPY,
    OPERATORS,
    SET_ITEM,
    CompileError,
    Method,
    Term,
    Write,
    require_setting,
    require_truth,
)
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.transforms.batched import Batched, picked
from tinygrad_lc.trees import parts_of

WRITERS = {np.copyto, np.put, np.place, np.putmask, np.fill_diagonal, np.put_along_axis}

BRANCH = (
    "A branch depends on a value (`if`, `while`, `and`, `or`, or Python's max and min). Use "
    "np.where or np.maximum, or pass the choice as a bool or int argument."
)
WHOLE_NUMBER = (
    "A shape, a loop or a Python index depends on a value. Pass that number as an int argument, "
    "or use np.take or np.where."
)
NUMBER = "float() needs the value of an array or a float argument. Call it on the result instead."
ARRAY = (
    "NumPy asked for the values of a traced array, as np.float32(x), np.r_ and indexing a constant "
    "do. Write those as np.asarray(x, np.float32), np.concatenate and np.take(table, index)."
)


class Role(Enum):
    """Where an input comes from, which decides what the function may do with it."""

    ARGUMENT = auto()  # its value cannot be read
    SETTING = auto()  # an attribute, say. A number's value can be read, for a program of its own
    CONSTANT = auto()  # a global, say. A float is written into the program, until it has changed
    COUNT = auto()  # an optimiser's steps. A branch on it makes a program for each way
    STATE = auto()  # a parameter, a gradient, a moment or a buffer, which can be written


def record(function: Any, *args: Any, **kwargs: Any) -> Any:
    return interpreter.get().record(function, args, kwargs)


def call(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Record a call of one of NumPy's functions, which may write to an array."""
    if (out := kwargs.pop("out", None)) is not None:
        (target,) = out if isinstance(out, tuple) else (out,)
        _write(Write(function, is_out=True), target, *args, **kwargs)
        return target
    if function in WRITERS or function.__name__ == "at":
        return _write(Write(function), *args, **kwargs)
    return record(function, *args, **kwargs)


def _write(write: Write, target: Any, /, *args: Any, **kwargs: Any) -> None:
    if type(target) is not ArrayTracer:
        raise CompileError(
            "A traced value is written into a constant array. Make that array with np.zeros or "
            "np.array, or write `total = total + x` for `total += x`."
        )
    target.become(record(write, target, *args, **kwargs))


class Tracer(StandIn):
    """Stands in for a Python number, and is the base of the stand-in for arrays."""

    def __init__(self, term: Term, example: Any) -> None:
        self.term, self.example = term, example

    def current(self) -> Tracer:
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)  # so that isinstance() takes the branch that it does eagerly

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(issubclass(kind, Tensor | Batched) for kind in types):
            return NotImplemented  # its turn comes next
        return call(function, args, dict(kwargs))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, map(type, args), args, kwargs)

    def __abs__(self) -> Any:
        return record(abs, self)

    def __round__(self, *digits: Any) -> Any:
        return record(round, self, *digits)

    # ---- each way of reading a value, which only a constant or a setting allows

    def _value_or(self, refusal: str) -> Any:
        is_setting = self._role() is Role.SETTING
        if not (self.term.is_constant or (is_setting and (self == self.example).assumed())):
            raise CompileError(refusal)
        return self.example

    def _role(self) -> Role | None:
        """Whether this follows from settings and counts alone."""
        trace = interpreter.get()
        return trace and trace.settings.get(self.current().term)

    def __bool__(self) -> bool:
        return self.assumed() if self._role() else bool(self._value_or(BRANCH))

    def assumed(self) -> bool:
        truth = bool(self.current().example)
        interpreter.get().guard(
            require_setting if self._role() else require_truth, self.term, truth
        )
        return truth

    def __float__(self) -> float:
        return float(self._value_or(NUMBER))

    def __int__(self) -> int:
        return int(self._value_or(WHOLE_NUMBER))

    def __index__(self) -> int:
        operator.index(self.example)  # NumPy tries this first, and expects a TypeError from arrays
        return int(self)

    def __hash__(self) -> int:
        return hash(self._value_or("A lookup in a dict or a set depends on a value."))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._value_or(ARRAY), dtype)

    def __format__(self, spec: str) -> str:
        return format(self._value_or("A string depends on a value. Format the result."), spec)

    def __repr__(self) -> str:
        return format(self) if interpreter.get() else f"<tracer of shape {self.term.shape}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.example, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if name == "tolist":
            return self._value_or("Use list(x) for x.tolist(), which needs the values.").tolist
        raise CompileError(f"`.{name}` cannot be compiled. Use a NumPy function in its place.")


class ArrayTracer(Tracer, ArrayMethods):
    """Stands in for an array or a NumPy scalar.

    Terms never change, so a write points the tracer at a new term. As with tensors, a write to a
    view is a write to its base, and a view whose base has moved on is made again.
    """

    _base: ArrayTracer | None = None

    @property
    def base(self) -> Any:
        """What this is a view of. An argument may be one too, so only the package may ask."""
        if "__twin__" in sys._getframe(1).f_globals:
            raise CompileError("`.base` differs from call to call. Pass what you need as a bool.")
        return self._base

    def __init__(self, term: Term, example: Any, writeable: bool = True) -> None:
        super().__init__(term, example)
        self.shape, self.dtype, self.strides = example.shape, example.dtype, example.strides
        self.ndim, self.size, self.itemsize = example.ndim, example.size, example.itemsize
        self.nbytes = example.nbytes
        layout = {key: getattr(example.flags, key) for key in ("c_contiguous", "f_contiguous")}
        self.flags = SimpleNamespace(writeable=writeable, **layout)

    def view_of(self, base: ArrayTracer, route: Route | None) -> None:
        """There is a route if one call, with the base as its first argument, makes this view."""
        self._base, self._base_term, self._route = base, base.term, route

    def current(self) -> Tracer:
        if self.base is not None and self.base.current().term is not self._base_term:
            if self._route is None:
                raise CompileError("A view is used after its base was written. Use a .copy().")
            fresh = self._route.of(self.base)
            self.term, self.example, self._base_term = fresh.term, fresh.example, self.base.term
        return self

    def become(self, result: Tracer) -> None:
        if not self.flags.writeable:
            raise CompileError(
                "The function writes to an argument or an outside array, so it is not pure. Write "
                "to a .copy() of it (or write `x = x + y` for `x += y`), and return that."
            )
        if self.base is None:
            self.term, self.example = result.term, result.example
        elif self._route is None or self.dtype != self.base.dtype:
            raise CompileError("A write to this kind of view cannot be compiled. Use a .copy().")
        elif self._route.op is operator.getitem:
            self.base[self._route.rest[0]] = result
        else:
            self.base[self._route.index_in(self.base.shape)] = result

    def __getitem__(self, index: Any) -> Any:
        if any(type(part) is Batched for part in parts_of(index)):
            return picked(self, index)
        return record(operator.getitem, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        _write(SET_ITEM, self, index, value)

    def __len__(self) -> int:
        return len(self.example)

    def _write(self, result: Any) -> None:  # how ArrayMethods sorts in place
        self[...] = result

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        return record(ASTYPE, self, np.dtype(dtype), *args, **kwargs)

    def copy(self, order: Any = "C") -> Any:
        return record(COPY, self, order)

    def view(self, *args: Any, **kwargs: Any) -> Any:
        return self._value_or(ARRAY).view(*args, **kwargs) if args or kwargs else self[...]

    def item(self, *index: Any) -> Any:
        return record(Method("item"), self, *index)


def version_of(item: Any) -> Any:
    """This is another object once the item has been replaced, or written in place."""
    return item.current().term if issubclass(type(item), Tracer) else item


def _define_operator(function: Any) -> None:
    """Give tracers `x + y`, `y + x` and `x += y`."""

    def forward(self: Tracer, *other: Any) -> Any:
        is_others_turn = other and (isinstance(other[0], Tensor | Batched) or is_sparse(other[0]))
        return NotImplemented if is_others_turn else record(function, self, *other)

    def reflected(self: Tracer, other: Any) -> Any:
        return record(function, other, self)

    def in_place(self: Any, other: Any) -> Any:
        if type(self.example) is not np.ndarray:
            return NotImplemented  # scalars are immutable
        result = record(function, self, other)
        if result.term.form != self.term.form:  # NumPy casts it, or refuses
            result = record(Write(OPERATORS[function][2], is_out=True), self, self, other)
        self.become(result)
        return self

    name = function.__name__.rstrip("_")
    methods: dict[str, Callable[..., Any]] = {"": forward, "r": reflected, "i": in_place}
    for prefix, method in methods.items():
        if hasattr(np.ndarray, f"__{prefix}{name}__"):
            setattr(Tracer, f"__{prefix}{name}__", method)


for _function in [*OPERATORS, divmod]:
    _define_operator(_function)
