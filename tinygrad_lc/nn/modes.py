"""`module.training`, which `fit` and `predict` switch for their own thread alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_local: ContextVar[dict[int, bool]] = ContextVar("local_modes", default={})  # noqa: B039


class Mode:
    """An attribute like any other, except for the modules of an open `in_mode` block."""

    def __init__(self, default: bool = True) -> None:
        self.default = default

    def __get__(self, module: Any, kind: Any = None) -> bool:
        if module is None:
            return self.default
        mode = _local.get().get(id(module))
        return vars(module).get("training", self.default) if mode is None else mode

    def __set__(self, module: Any, mode: bool) -> None:
        if id(module) in (local := _local.get()):
            local[id(module)] = mode
        else:
            vars(module)["training"] = mode


@contextmanager
def in_mode(model: Any, training: bool) -> Iterator[None]:
    """Switch a model for the length of a block, as this thread sees it. Nothing is to be undone.

    A frozen part that is in `eval()` stays there, or its batch statistics would go on changing.
    """
    modules = list(model.modules())  # held, so that their ids stay theirs
    frozen = [part for part in modules if training and not part.training and _is_frozen(part)]
    kept = {id(module): module.training for part in frozen for module in part.modules()}
    token = _local.set(_local.get() | {id(module): module.training for module in modules})
    try:
        model.train(training)
        _local.get().update(kept)
        yield
    finally:
        _local.reset(token)


def _is_frozen(module: Any) -> bool:
    return {parameter.requires_grad for parameter in module.parameters()} == {False}
