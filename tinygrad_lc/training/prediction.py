"""Running a model over many rows."""

from typing import Any

import numpy as np

from tinygrad_lc.engine.graph import Array, is_recording
from tinygrad_lc.nn.modes import in_mode
from tinygrad_lc.nn.module import Module
from tinygrad_lc.scopes import recording
from tinygrad_lc.training.batches import arrays_of_one_length, cast, dtype_of, minibatches
from tinygrad_lc.training.compiling import Step
from tinygrad_lc.training.steps import prediction_step
from tinygrad_lc.transforms.run import open_runs

LEAST_BATCHES = 32  # for compiling to be tried


def predict(model: Module, X: Any, batch_size: int = 128, *, compile: bool | None = None) -> Any:
    """The model's output for each row, in `eval()` mode, a batch at a time, as an array.

    Only if `tg.grad` or its kin needs the result's gradient is it a tensor, with its graph.
    Many batches run as machine code where that is possible, unless `compile` is False.
    """
    (X,) = arrays_of_one_length([X])
    step = Step(prediction_step, compile, len(X), batch_size, LEAST_BATCHES)
    return outputs(step, model, X, batch_size)


def outputs(step: Step, model: Module, X: Array, batch_size: int) -> Array:
    with in_mode(model, training=False), recording(is_recording.get() and bool(open_runs.get())):
        dtype = dtype_of(model)
        batches = minibatches(X, batch_size=batch_size, shuffle=False)
        return np.concatenate([step(model, cast(x, dtype)) for x in batches])
