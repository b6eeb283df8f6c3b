"""A count of the calls, shown once a check has taken a while."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

PATIENCE = 2.0  # seconds


class _Progress:
    def __init__(self) -> None:
        self.calls, self.start = 0, time.monotonic()
        self.bar: Any = None

    def count(self) -> None:
        self.calls += 1
        if self.bar is not None:
            self.bar.update()
        elif time.monotonic() - self.start > PATIENCE:
            from tqdm import tqdm

            self.bar = tqdm(
                desc="Gradient check", unit=" calls", initial=self.calls, mininterval=1, leave=False
            )


_current: ContextVar[_Progress | None] = ContextVar("progress", default=None)


def count_call() -> None:
    if progress := _current.get():
        progress.count()


@contextmanager
def showing_progress() -> Iterator[None]:
    progress = _Progress()
    token = _current.set(progress)
    try:
        yield
    finally:
        _current.reset(token)
        if progress.bar is not None:
            progress.bar.close()
