"""Leaving to SciPy the names that we do not define, and the calls that have no gradient to lose."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tinygrad_lc.arrays.dispatch import UnsupportedError
from tinygrad_lc.arrays.operands import holds_tensor
from tinygrad_lc.arrays.protocols import without_gradient


def names_of(module: ModuleType) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """`__all__, __getattr__, __dir__` for the file that stands for one of SciPy's submodules."""

    def forwarded(name: str) -> Any:
        if name.startswith("__"):  # such as __path__
            raise AttributeError(name)
        return getattr(module, name)

    return list(module.__all__), forwarded, lambda: list(module.__all__)


def either(theirs: Callable[..., Any], ours: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call ours if an argument holds a tensor, or a stand-in of vmap's or the compiler's.

    SciPy's runs otherwise, and also where ours raises `UnsupportedError` while nothing is tracked.
    """
    if not holds_tensor((*args, *kwargs.values())):
        return theirs(*args, **kwargs)
    try:
        return ours(*args, **kwargs)
    except UnsupportedError as refusal:
        return without_gradient(theirs, args, kwargs, refusal)


def in_place_of(module: ModuleType) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate our version of the function of the same name in one of SciPy's submodules."""

    def decorate(ours: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(ours)
        def call(*args: Any, **kwargs: Any) -> Any:
            return either(getattr(module, ours.__name__), ours, args, kwargs)

        return call

    return decorate
