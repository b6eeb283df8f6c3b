"""Running a model over many rows."""

from typing import Any

import numpy as np

from tinygrad_lc.engine.graph import is_recording
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.nn.modes import in_mode
from tinygrad_lc.nn.module import Module
from tinygrad_lc.nn.parameter import is_differentiated
from tinygrad_lc.scopes import recording
from tinygrad_lc.training.batches import (
    cast,
    dtype_of,
    minibatches,
)
from tinygrad_lc.training.steps import output_of
from tinygrad_lc.transforms.run import open_runs


def predict(model: Module, X: Any, batch_size: int = 128) -> Any:
    """The model's output for each row, in `eval()` mode, a batch at a time, as an array.

    Only if `tg.grad` or its kin needs the result's gradient is it a tensor, with its graph.
    """
    with in_mode(model, training=False), recording(is_recording.get() and bool(open_runs.get())):
        dtype = dtype_of(model)
        batches = minibatches(X, batch_size=batch_size, shuffle=False)
        outputs = (output_of(model, cast(x, dtype)) for x in batches)
        return np.concatenate([y if is_differentiated(y) else value_of(y) for y in outputs])
