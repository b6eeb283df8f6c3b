"""Running a model over many rows."""

from typing import Any

import numpy as np

from tinygrad_lc.engine.graph import is_recording
from tinygrad_lc.nn.modes import in_mode
from tinygrad_lc.nn.module import Module
from tinygrad_lc.scopes import recording
from tinygrad_lc.training.batches import batch_of, dtype_of, row_batches
from tinygrad_lc.training.compiling import Step
from tinygrad_lc.training.data import Data, check_lengths, named_arrays, read_inputs, row_count
from tinygrad_lc.training.steps import prediction_step
from tinygrad_lc.transforms.run import open_runs
from tinygrad_lc.trees import map_leaves

LEAST_BATCHES = 32  # for compiling to be tried


def predict(model: Module, X: Any, batch_size: int = 128, *, compile: bool | None = None) -> Any:
    """The model's output for each row, in `eval()` mode, a batch at a time, as an array.

    X is as for `fit`. A tuple or a dict of outputs gives a tuple or a dict of arrays.
    Only if `tg.grad` or its kin needs the result's gradient is it a tensor, with its graph.
    Many batches run as machine code where that is possible, unless `compile` is False.
    """
    X = read_inputs(model, X, "X")
    check_lengths(named_arrays("X", X))
    step = Step(prediction_step, compile, row_count(X), batch_size, LEAST_BATCHES)
    return outputs(step, model, X, batch_size)


def outputs(step: Step, model: Module, X: Data, batch_size: int) -> Data:
    with in_mode(model, training=False), recording(is_recording.get() and bool(open_runs.get())):
        dtype = dtype_of(model)
        batches = row_batches(row_count(X), batch_size, shuffle=False)
        results = [step(model, batch_of(X, rows, dtype)) for rows in batches]
        return map_leaves(lambda *parts: np.concatenate(parts), *results)
