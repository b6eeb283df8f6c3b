"""What is done with one batch. The same code runs eagerly or compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.tensor import Tensor, value_of
from tinygrad_lc.nn.module import Module
from tinygrad_lc.nn.parameter import is_differentiated
from tinygrad_lc.nn.utils import clip_grad_norm_
from tinygrad_lc.optim import Optimizer
from tinygrad_lc.training.data import Data, called, named_arrays, row_count
from tinygrad_lc.trees import CONTAINERS, map_leaves

Measure = Callable[[Data, Data], Any]  # of the model's output and the targets


def train_step(
    model: Module, loss: Measure, optimizer: Optimizer, max_norm: float | None, x: Data, y: Data
) -> tuple[Data, np.ndarray]:
    """One update. Returns the output and the loss from before it."""
    optimizer.zero_grad()
    output = _output(model, x)
    value = loss(output, y)
    if isinstance(value, CONTAINERS) or getattr(value, "size", 1) != 1:
        found = f"shape {value.shape}" if hasattr(value, "shape") else f"a {type(value).__name__}"
        raise ValueError(f"The loss must be one number, not {found}. Add up its parts.")
    if not (isinstance(value, Tensor) and value.requires_grad):
        raise TypeError(
            "The loss has no gradient. Compute it from the model's output, outside tg.no_grad(), "
            "and leave some parameters unfrozen."
        )
    if not holds(np.isfinite(value_of(value)).all()):
        raise FloatingPointError(
            f"The loss is {value.numpy()}, so training stopped before this step. Lower the "
            "learning rate, or scale the inputs."
        )
    value.backward()
    if max_norm is not None:
        clip_grad_norm_(optimizer._parameters(), max_norm)
    optimizer.step()
    return map_leaves(_values, output), value.numpy()


def _values(part: Tensor | np.ndarray) -> np.ndarray:
    return part.numpy() if isinstance(part, Tensor) else part


def prediction_step(model: Module, x: Data) -> Data:
    """Arrays, unless a transform that is under way needs the gradient."""
    output = _output(model, x)
    return map_leaves(lambda part: part if is_differentiated(part) else value_of(part), output)


def _output(model: Module, x: Data) -> Data:
    output, rows = called(model, x), row_count(x)
    if isinstance(output, Tensor) and output.shape[:1] == (rows,):
        return output  # the usual case, which needs no names
    for name, part in (named_arrays("output", output) or {"output": output}).items():
        if not isinstance(part, Tensor | np.ndarray) or part.shape[:1] != (rows,):
            found = f"has shape {part.shape}" if hasattr(part, "shape") else f"is {part!r:.40}"
            raise ValueError(
                f"The model must return arrays with a row for each of {rows} samples, but its "
                f"{name} {found}. Keep one value a row and let the loss take their mean, or wrap "
                "the model in a Module that leaves that part out."
            )
    return output
