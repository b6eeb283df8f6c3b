"""The table from NumPy's functions to ours, and the matching of their arguments."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, TypeVar, overload

from tinygrad_lc.arrays.standins import note_definition
from tinygrad_lc.engine.op import Op

Function = TypeVar("Function", bound=Callable[..., Any])
Parameter = inspect.Parameter
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_imported = cache(pkgutil.resolve_name)


class UnsupportedError(TypeError):
    """A function or keyword that has no gradient here."""

    def __init__(self, what: str, fix: str | None = None) -> None:
        super().__init__(what, fix)

    def __str__(self) -> str:
        what, fix = self.args
        return f"{what} is not supported on tensors. " + (
            fix
            or "Write it with supported functions, give it a backward rule with @tg.op, or pass "
            "t.numpy() if no gradient should flow."
        )


class Implementation:
    """Our version of one function. It names only the keywords that it honours."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self.call = call
        # The same call with its arguments still packed, which is how an op takes them.
        self.apply = getattr(call, "apply", lambda args, kwargs: call(*args, **kwargs))

    @cached_property
    def accepted(self) -> tuple[float, frozenset[str] | None]:
        """How many positional arguments, and which keywords (None for any)."""
        parameters = inspect.signature(self.call).parameters
        kinds = [parameter.kind for parameter in parameters.values()]
        count = sum(kind in POSITIONAL for kind in kinds)
        return (
            float("inf") if Parameter.VAR_POSITIONAL in kinds else count,
            None if Parameter.VAR_KEYWORD in kinds else frozenset(parameters),
        )


# Keyed by the function, or by a dotted name such as "scipy.special.erf", which imports nothing.
IMPLEMENTATIONS: dict[Any, Implementation] = {}


def implements(*functions: Any) -> Callable[[Function], Function]:
    """Send these functions here when they meet a tensor. For functions composed of ops.

    Give by name any that a version of NumPy might lack: all but ufuncs and ndarray's methods.
    """
    return lambda ours: _register(ours, functions)


def _register(ours: Function, functions: tuple[Any, ...]) -> Function:
    keys = [(_loaded(key) or key) if isinstance(key, str) else key for key in functions]
    IMPLEMENTATIONS.update(dict.fromkeys(keys, Implementation(ours)))
    note_definition()
    return ours


@overload
def op(forward: Callable[..., Any], /) -> Op: ...
@overload
def op(
    *, elementwise: bool = False, implements: Any = (), needs_values: bool = False
) -> Callable[..., Op]: ...
def op(
    forward: Any = None,
    /,
    *,
    elementwise: bool = False,
    implements: Any = (),
    needs_values: bool = False,
) -> Any:
    """Turn a NumPy function into an op. Arrays are positional, and settings keyword-only.

    `elementwise` says that each entry of the result depends on that entry of the arguments alone.
    `implements` is a NumPy or SciPy function, or a tuple of them, that should reach this op.
    `needs_values` keeps the op one call in compiled code, as when it runs a solver.
    """

    def make(forward: Callable[..., Any]) -> Op:
        made = Op(forward)
        made.elementwise, made.needs_values = elementwise, needs_values
        return _register(made, implements if isinstance(implements, tuple) else (implements,))

    return make if forward is None else make(forward)


def ufunc_op(ufunc: Any, *arguments: str, also: Any = None) -> Op:
    """The elementwise op whose forward is this ufunc, which it implements, as it does `also`.

    A ufunc that is given by its dotted name is imported when the op is first called.
    """
    by_name = isinstance(ufunc, str)
    name = ufunc.rpartition(".")[2] if by_name else ufunc.__name__

    def forward(*arrays: Any) -> Any:
        return (_imported(ufunc) if by_name else ufunc)(*arrays)

    forward.__module__, forward.__name__, forward.__qualname__ = "tinygrad_lc.ops", name, name
    vars(forward)["__signature__"] = inspect.Signature(
        [Parameter(argument, Parameter.POSITIONAL_OR_KEYWORD) for argument in arguments]
    )
    return op(elementwise=True, implements=(ufunc, also) if also else ufunc)(forward)


def resolve(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """Our version of a NumPy call, to be run as `apply(args, kwargs)`."""
    ours = IMPLEMENTATIONS.get(function) or _find_by_name(function)
    count, keywords = ours.accepted
    if len(args) <= count and (not kwargs or keywords is None or keywords.issuperset(kwargs)):
        return ours.apply, args, kwargs

    theirs = _parameters(function)
    names = [name for name, parameter in theirs.items() if parameter.kind in POSITIONAL]
    args, kwargs = list(args), dict(kwargs)
    while len(args) < min(count, len(names)) and names[len(args)] in kwargs:
        args.append(kwargs.pop(names[len(args)]))  # np.sum(a=t): our name may differ
    if len(args) > max(count, len(names)):
        raise UnsupportedError(f"{name_of(function)} with {len(args)} positional arguments")
    while len(args) > count:
        surplus = args.pop()
        kwargs[names[len(args)]] = surplus  # np.sum(t, 0): ours is keyword-only
    for name in [name for name in kwargs if keywords is not None and name not in keywords]:
        given, default = kwargs.pop(name), theirs[name].default if name in theirs else None
        if given is not default and not (isinstance(given, str | int) and given == default):
            raise UnsupportedError(f"{name_of(function)} with {name}=")
    return ours.apply, args, kwargs


def _loaded(dotted_name: str) -> Any:
    """The function of this name, if its module is imported and has it. It warns of nothing."""
    module, _, name = dotted_name.rpartition(".")
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def numpy_functions(names: str) -> list[Any]:
    """Those of these functions that this version of NumPy has."""
    return [function for name in names.split() if (function := _loaded(f"numpy.{name}"))]


def _find_by_name(function: Any) -> Implementation:
    for key in [key for key in IMPLEMENTATIONS if isinstance(key, str)]:
        if _loaded(key) is function:
            return IMPLEMENTATIONS.setdefault(function, IMPLEMENTATIONS[key])
    raise UnsupportedError(name_of(function))


@cache
def _parameters(function: Any) -> dict[str, Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:  # functions written in C have no signature before NumPy 2.4
        return {}


def name_of(function: Any) -> str:
    if owner := getattr(function, "__self__", None):  # a ufunc's method
        return f"{name_of(owner)}.{function.__name__}"
    module = getattr(function, "__module__", None)
    return f"{module}.{function.__name__}".replace("numpy", "np") if module else function.__name__
