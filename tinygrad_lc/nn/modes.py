"""`module.training`, which `fit` and `predict` switch for their own thread and its workers."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tinygrad_lc.nn.contents import Holder, saved_contents

_local: ContextVar[dict[int, bool]] = ContextVar("local_modes", default={})  # noqa: B039
_open: dict[int, list[tuple[Any, dict[int, bool]]]] = {}  # each thread's blocks: model and modes
_lock = threading.RLock()  # no block opens or closes while a worker looks at the other threads
_this_thread = threading.local()


class Mode:
    """An attribute like any other, except for the modules of an open `in_mode` block."""

    def __init__(self, default: bool = True) -> None:
        self.default = default

    def __get__(self, module: Any, kind: Any = None) -> bool:
        if module is None:
            return self.default
        if (mode := _local.get().get(id(module))) is not None:
            return mode
        mode = vars(module).get("training", self.default)
        if not _open:
            return mode
        with _lock:
            return _workers_mode(module, mode)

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
    outside: list[Any]
    outside = [] if training else [x for _, x in saved_contents(model) if isinstance(x, Holder)]
    outside = outside[len(modules) :]  # such as a global that `forward` calls
    modules += outside
    own = {id(module): vars(module).get("training", type(module).training) for module in modules}
    token = _local.set(own | _local.get())
    thread = threading.get_ident()
    outer = _open.get(thread, [])
    try:
        frozen = [part for part in modules if training and not part.training and _is_frozen(part)]
        kept = {id(module): module.training for part in frozen for module in part.modules()}
        for module in [model, *outside]:
            module.train(training)
        _local.get().update(kept)
        with _lock:
            _open[thread] = [*outer, (model, _local.get())]
        yield
    finally:
        _local.reset(token)
        with _lock:
            _open[thread] = outer
            if not outer:
                del _open[thread]


def _workers_mode(module: Any, own: bool) -> bool:
    """A thread that runs only a part of a switched model is taken to work for its `forward`."""
    blocks = {t: found for t, found in _open.items() if id(module) in found[-1][1]}
    modes = {found[-1][1][id(module)] for found in blocks.values()}
    if modes <= {own} or threading.current_thread() is threading.main_thread():
        return own
    models = {id(model) for found in blocks.values() for model, _ in found}
    callers = {t for t, frame in sys._current_frames().items() if _is_calling(frame, models)}
    if threading.get_ident() in callers:
        return own
    if len(modes) > 1 or callers - _open.keys():
        raise RuntimeError(
            "This model is running in both train() and eval() mode, and a worker thread cannot "
            "tell which is meant. Predict with a copy.deepcopy of the model, or give the workers "
            "their tasks through contextvars.copy_context().run."
        )
    _this_thread.was_switched = True
    return not own


def _is_calling(frame: Any, models: set[int]) -> bool:
    while frame:
        is_call = frame.f_code.co_name in ("__call__", "forward")
        if is_call and id(frame.f_locals.get("self")) in models:
            return True
        frame = frame.f_back
    return False


def check_not_a_worker() -> None:
    """A thread that takes an optimiser's step is training on its own, and is nobody's worker."""
    if vars(_this_thread).pop("was_switched", False) and not _local.get():
        raise RuntimeError(
            "This thread ran layers in the mode of another thread's tg.predict or tg.fit, so no "
            "step was taken. Train by calling the whole model, or predict with a copy.deepcopy."
        )


def _is_frozen(module: Any) -> bool:
    return {parameter.requires_grad for parameter in module.parameters()} == {False}
