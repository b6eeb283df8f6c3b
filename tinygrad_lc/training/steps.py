"""What is done with one batch. The same code runs eagerly or compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor, value_of
from tinygrad_lc.nn.module import Module
from tinygrad_lc.nn.parameter import is_differentiated
from tinygrad_lc.nn.utils import clip_grad_norm_
from tinygrad_lc.optim import Optimizer

Measure = Callable[[Array, Array], Any]  # of the model's output and the targets


def train_step(
    model: Module, loss: Measure, optimizer: Optimizer, max_norm: float | None, x: Array, y: Array
) -> tuple[np.ndarray, np.ndarray]:
    """One update. Returns the output and the loss from before it."""
    optimizer.zero_grad()
    output = _output(model, x)
    value = loss(output, y)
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
    return output.numpy(), value.numpy()


def prediction_step(model: Module, x: Array) -> Array:
    """An array, unless a transform that is under way needs the gradient."""
    output = _output(model, x)
    return output if is_differentiated(output) else value_of(output)


def _output(model: Module, x: Array) -> Array:
    output = model(x)
    if not isinstance(output, Tensor | np.ndarray) or output.shape[:1] != x.shape[:1]:
        found = (
            f"shape {output.shape}" if hasattr(output, "shape") else f"a {type(output).__name__}"
        )
        raise ValueError(
            f"The model must return one array with a row for each of {len(x)} samples, but it "
            f"returned {found}. Wrap it in a Module that picks out that array."
        )
    return output
