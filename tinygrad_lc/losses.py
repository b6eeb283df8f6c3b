"""Losses. None has a backward of its own: each is composed of ops, so you can step through it."""

from typing import Any

import numpy as np

from tinygrad_lc import ops
from tinygrad_lc.engine.graph import Array, stage
from tinygrad_lc.engine.operands import operand
from tinygrad_lc.ops.labels import is_label

__all__ = ["hinge_loss"]


def hinge_loss(
    scores: Any, labels: Any, margin: float = 1.0, include_true_class: bool = False
) -> Array:
    """The multiclass SVM loss: how far rival classes come within `margin` of the true one.

    `scores` is (samples, classes). `include_true_class` also counts the true class against
    itself, which adds `margin` to the loss and nothing to the gradient.
    """
    scores, labels = _float_scores(scores), operand(labels)
    with stage("true-class score"):
        true_scores = ops.gather(scores, labels, keepdims=True)
    with stage("score difference"):
        # A zero in this matrix leaves the true class out. Taking its margin off the final loss
        # instead would cancel badly in float32.
        counted = np.ones(scores.shape, bool)
        if not include_true_class:
            counted = ~is_label(labels, scores.shape[1])
        minus_margins = counted.astype(scores.dtype) * -margin
        differences = ops.subtract(ops.subtract(scores, true_scores), minus_margins)
    with stage("clip"):
        violations = ops.relu(differences)
    with stage("sum over classes"):
        sample_losses = ops.sum(violations, axis=1)
    with stage("mean over samples"):
        return ops.mean(sample_losses)


def _float_scores(scores: Any) -> Array:
    scores = operand(scores)
    if np.ndim(scores) == 2 and not len(scores):
        raise ValueError("The scores have no rows, and a loss is a mean over at least one sample.")
    # Unsigned integers would wrap around when subtracted.
    return scores if np.result_type(scores).kind == "f" else scores * 1.0
