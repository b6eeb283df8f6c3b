"""Gradient clipping. Call it between `backward()` and `step()`."""

import math
from collections.abc import Iterable

import numpy as np

from tinygrad_lc._checks import number
from tinygrad_lc.arrays.standins import holds, may_hold
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.transforms.vectors import joined


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> np.floating:
    """Scale all the gradients by one factor, so that their joint norm is at most `max_norm`.

    Returns the norm before clipping. If that is not finite nothing is scaled, so that `step()`
    can name the parameter at fault.
    """
    max_norm = max_norm if holds(max_norm == math.inf) else number("max_norm", max_norm)
    gradients = _gradients(parameters)
    # In float64, since the squares of an exploding float32 gradient overflow.
    entries = joined([np.zeros(1), *gradients])
    order = float(norm_type)
    if not order > 0:
        raise ValueError(f"norm_type must be above 0, not {norm_type!r}.")
    with np.errstate(over="ignore"):
        norm = np.sqrt(np.vdot(entries, entries)) if order == 2 else np.linalg.norm(entries, order)
        if holds(norm == math.inf) and holds((largest := np.abs(entries).max()) < math.inf):
            norm = largest * np.linalg.norm(entries / largest, order)
        factor = max_norm / (norm + 1e-6) if holds(norm < math.inf) else None
    if factor is None:
        if error_if_nonfinite:
            raise FloatingPointError(f"The gradients' norm is {norm}, so they cannot be clipped.")
    elif may_hold(factor < 1):
        factor = np.minimum(factor, 1)
        for gradient in gradients:
            gradient *= factor.astype(gradient.dtype)
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clip each entry of each gradient to ±`clip_value`. An inf stays, for `step()` to report."""
    clip_value = number("clip_value", clip_value)
    for gradient in _gradients(parameters):
        clipped = np.minimum(np.maximum(gradient, -clip_value), clip_value)
        gradient[...] = np.where(np.isfinite(gradient), clipped, gradient)


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[np.ndarray]:
    unique = [parameters] if isinstance(parameters, Tensor) else dict.fromkeys(parameters)
    if not all(isinstance(parameter, Tensor) for parameter in unique):
        raise TypeError("Clipping takes tensors, such as model.parameters().")
    gradients = [parameter.grad for parameter in unique if parameter.grad is not None]
    if not gradients:
        raise RuntimeError(
            "There are no gradients to clip. Clip after loss.backward(), and call "
            "model.parameters() anew each time: its result can be gone through only once."
        )
    return gradients
