"""Whether a step runs as machine code.

The two ways round differently. So that a run can be repeated or resumed to the bit, the choice
depends on the model, the data's shape and the optimiser's saved count of steps. It never depends
on the clock, on the epochs asked for, or on what has been compiled before.
"""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

from tinygrad_lc._checks import whole
from tinygrad_lc.compiler import Compiled, CompileError, backends
from tinygrad_lc.compiler.trace import MAX_TERMS
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.nn import Conv2d, Module
from tinygrad_lc.optim import Optimizer
from tinygrad_lc.places import user_frame
from tinygrad_lc.training.data import Data, row_count
from tinygrad_lc.transforms.run import open_runs
from tinygrad_lc.trees import leaves

LEAST_BATCHES = 4
QUICK_TERMS = 550  # a trace of so many NumPy calls compiles in under 0.3 s
QUICK_PARAMETERS = 6  # a step that trains more is longer than that, so it is not even traced
CONVOLUTION_ENTRIES = 2**21  # its loops are slow to compile, and win that back over so much input
PAYING_STEPS = 1024  # compiling and the time that it saves both grow with the program
MAX_TRACES_IN_A_ROW = 3


def least_batches(model: Module, optimizer: Optimizer, X: Data, batch_size: int) -> int:
    """How many full batches an epoch needs for a short training step to be worth trying."""
    if sum(parameter.requires_grad for parameter in optimizer._parameters()) > QUICK_PARAMETERS:
        return PAYING_STEPS
    if any(isinstance(module, Conv2d) for module in model.modules()):
        entries_a_row = sum(math.prod(array.shape[1:]) for array in leaves(X))
        return max(LEAST_BATCHES, CONVOLUTION_ENTRIES // (batch_size * entries_a_row))
    return LEAST_BATCHES


class Step:
    """A function whose last argument is a batch, for one call of `fit` or `predict`."""

    def __init__(
        self,
        function: Callable[..., Any],
        compile: bool | None,
        rows: int,
        batch_size: int,
        least: int,
    ) -> None:
        if compile not in (None, True, False):
            raise TypeError(f"compile must be True, False or None, not {compile!r}.")
        self.eagerly, self._is_asked_for = function, bool(compile)
        self._batches = rows // whole("batch_size", batch_size)
        self._usual_rows = min(rows, batch_size)
        self._attempts: list[Compiled] = []  # the first that is not refused serves
        self._traces_in_a_row = 0
        is_in_transform = open_runs.get() or interpreter.get()  # which needs to see the ops
        self._is_waiting = compile is None and not is_in_transform
        if compile and not is_in_transform:
            self._attempt(MAX_TERMS)
        elif self._is_waiting and self._batches >= least:
            self._attempt(QUICK_TERMS)
        self.note_steps(0)

    def note_steps(self, taken: int) -> None:
        """Before a pass over the rows. A run that has proved long can afford any program."""
        if self._is_waiting and taken + self._batches >= PAYING_STEPS:
            self._is_waiting = False
            self._attempt(MAX_TERMS)

    def __call__(self, *args: Any) -> Any:
        # A last, shorter batch needs a program of its own, which is made only on request.
        while self._attempts and (row_count(args[-1]) == self._usual_rows or self._is_asked_for):
            compiled = self._attempts[0]
            traces, eager_calls = compiled.traces, compiled.eager_calls
            try:
                result = compiled(*args)
            except Exception as error:
                if compiled.eager_calls != eager_calls and not isinstance(error, CompileError):
                    raise  # the eager step's own
                del self._attempts[0]  # the trace failed, and has left no effect
                self._explain(str(error))
                continue
            self._traces_in_a_row = 0 if compiled.traces == traces else self._traces_in_a_row + 1
            if self._traces_in_a_row >= MAX_TRACES_IN_A_ROW and not self._is_asked_for:
                self._attempts.clear()  # it reads something that changes with each batch
            return result
        return self.eagerly(*args)

    def _attempt(self, max_terms: int) -> None:
        if backends.has_native():
            self._attempts.append(_programs(self.eagerly, max_terms))
        else:
            self._explain('llvmlite is missing. Install the extra "fast".')

    def _explain(self, reason: str) -> None:
        if self._is_asked_for:
            frame, message = user_frame(), f"The model runs eagerly: {reason}"
            warnings.warn_explicit(message, UserWarning, frame.f_code.co_filename, frame.f_lineno)


@cache
def _programs(function: Callable[..., Any], max_terms: int) -> Compiled:
    """Shared by all models. A program knows a model's structure, and holds no part of it."""
    return Compiled(function, "native", max_terms)
