"""Twins of objects and classes. An attribute is read when it is asked for, and only then."""

import argparse
import inspect
import keyword
import sys
from collections.abc import Callable
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from tinygrad_lc.compiler.purity import LIBRARIES, refuse_change, refuse_read
from tinygrad_lc.compiler.reads import Place

_CLOSED = {*sys.stdlib_module_names, *LIBRARIES, "numpy", "tinygrad_lc"} - {"abc", "typing"}
_OURS = ("tinygrad_lc.nn", "tinygrad_lc.optim", "tinygrad_lc.linear", "tinygrad_lc.scipy")
_WRITTEN_IN_C = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_OWN_METHODS = {
    "__init__", "__new__", "__del__", "__getattribute__", "__getattr__", "__setattr__",
    "__delattr__", "__init_subclass__", "__class_getitem__", "__annotate_func__",
}  # fmt: skip


def is_open_to_view(kind: type) -> bool:
    """Whether all that such an object knows is in attributes, and its code can be followed."""
    return kind is not object and all(map(_is_followed, kind.__mro__))


def _is_followed(base: type) -> bool:
    if base in (object, SimpleNamespace, *argparse.Namespace.__mro__):
        return True
    home = vars(base).get("__module__")
    if type(home) is not str or base.__flags__ & _WRITTEN_IN_C:
        return False
    return home.startswith(_OURS) or home.partition(".")[0] not in _CLOSED


class Attributes:
    """What stands behind the twin of one object."""

    def __init__(self, mirror: Any, place: Place, name: str) -> None:
        self.mirror, self.reads, self.place, self.name = mirror, mirror.reads, place, name
        self.real = self.reads.values[place]
        self.kind = self.reads.same_type(place)
        self.known: dict[str, Any] = {"__class__": type(self.real)}
        self.twin: Any = object.__new__(_twin_class(type(self.real)))
        object.__setattr__(self.twin, "attributes", self)

    def get(self, name: str) -> Any:
        if name in self.known:
            return self.known[name]
        member = inspect.getattr_static(type(self.real), name, None)
        is_method = isinstance(member, FunctionType | staticmethod | classmethod)
        if isinstance(member, property) or (is_method and not self._is_own(name)):
            return self.bound(self.reads.read(_dotted(self.kind, name)), name, member)
        if not hasattr(self.real, name):
            self.reads.require(f"not hasattr({self.place}, {name!r})")
            raise AttributeError(f"{type(self.real).__name__!r} object has no attribute {name!r}")
        self.known[name] = self.admit(self.locate(name), name)
        return self.known[name]

    def _is_own(self, name: str) -> bool:
        """Whether the object hides its class's method. Python never asks so for an operator."""
        if name.startswith("__") or not hasattr(self.real, "__dict__"):
            return False
        return self.reads.truth(f"{name!r} in {self.variables}")

    @property
    def variables(self) -> Place:
        return self.reads.read(f"{self.place}.__dict__")

    def locate(self, name: str) -> Place:
        if not name.isidentifier() and name in vars(self.real):  # quicker than getattr
            return self.reads.item(self.variables, name)
        return self.reads.read(_dotted(self.place, name))

    def admit(self, place: Place, name: str) -> Any:
        return self.mirror.admit(place, f"{self.name}.{name}")

    def bound(self, place: Place, name: str, member: Any) -> Any:
        """What a method or a property of the class, which is in this place, gives for the twin."""
        path = f"{self.name}.{name}"
        if name in ("state_dict", "load_state_dict"):
            refuse_read(path, "a method for saving or loading")
        if isinstance(member, property):
            getter = self.reads.same(place).fget
            if type(getter) is FunctionType:
                getter = self.mirror.functions.twin(self.reads.literal(getter), path, True)
            return getter(self.twin)
        function = self.mirror.functions.twin(place, path, True)
        return MethodType(function, self.twin) if type(member) is FunctionType else function

    def set(self, name: str, value: Any) -> None:
        if name not in self.known or self.known[name] is not value:  # `self.W -= x` sets it again
            refuse_change(f"sets `{self.name}.{name}`")


def _dotted(place: Place, name: str) -> str:
    is_name = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return f"{place}.{name}" if is_name else f"getattr({place}, {name!r})"


class Twin:
    """It passes for an instance of the real class, with none of that class's code."""

    def __getattribute__(self, name: str) -> Any:
        return attributes_of(self).get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        attributes_of(self).set(name, value)

    def __delattr__(self, name: str) -> None:
        refuse_change(f"deletes `{attributes_of(self).name}.{name}`")


def attributes_of(twin: Any) -> Attributes:
    return object.__getattribute__(twin, "attributes")


def _twin_class(kind: type) -> type:
    def forwarded(name: str) -> Callable[..., Any]:
        return lambda twin, /, *args, **kwargs: attributes_of(twin).get(name)(*args, **kwargs)

    operators = {
        name: forwarded(name)
        for base in kind.__mro__
        for name, member in vars(base).items()
        if name[:2] == name[-2:] == "__" and isinstance(member, FunctionType | property)
        if name not in _OWN_METHODS
    }
    return type(kind.__name__, (Twin,), operators)


class ClassTwin:
    """Serves for `isinstance`, and for reading a class's attributes."""

    def __init__(self, mirror: Any, kind: type) -> None:
        vars(self).update(_mirror=mirror, _kind=kind)

    def __getattr__(self, name: str) -> Any:
        reads, path = self._mirror.reads, f"{self._kind.__name__}.{name}"
        place = reads.read(_dotted(reads.literal(self._kind), name))
        return self._mirror.functions.twin(place, path, True) or self._mirror.admit(place, path)

    def __setattr__(self, name: str, value: Any) -> None:
        refuse_change(f"sets `{self._kind.__name__}.{name}`")

    def __instancecheck__(self, item: Any) -> bool:
        return isinstance(item, self._kind)

    def __or__(self, other: Any) -> Any:
        return self, other

    __ror__ = __or__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._kind.__module__ != "tinygrad_lc.nn.activations":  # which hold and draw nothing
            refuse_read(self._kind.__name__, "a class that makes a new object")
        return self._kind(*args, **kwargs)


def type_of(mirror: Any, item: Any) -> Any:
    """`type`, for twins and tracers."""
    kind = item.__class__
    is_twin = issubclass(type(item), Twin)
    return mirror.admit(mirror.reads.literal(kind), kind.__name__) if is_twin else kind


def super_of(*args: Any) -> Any:
    """`super`, for twins."""
    frame = sys._getframe(1)
    kind, twin = args or [frame.f_locals[x] for x in ("__class__", frame.f_code.co_varnames[0])]
    return _Super(kind._kind if type(kind) is ClassTwin else kind, attributes_of(twin))


class _Super:
    def __init__(self, kind: type, attributes: Attributes) -> None:
        self._kind, self._attributes = kind, attributes

    def __getattr__(self, name: str) -> Any:
        attributes, reads = self._attributes, self._attributes.reads
        place = reads.read(_dotted(f"super({reads.literal(self._kind)}, {attributes.kind})", name))
        bases = type(attributes.real).__mro__
        members = [vars(base).get(name) for base in bases[bases.index(self._kind) + 1 :]]
        return attributes.bound(place, name, next(filter(None, members)))
