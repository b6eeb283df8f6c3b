"""Losses. None has a backward of its own: each is composed of ops, so you can step through it."""

from typing import Any

import numpy as np

from tinygrad_lc import ops
from tinygrad_lc.engine.graph import Array, stage
from tinygrad_lc.engine.operands import operand
from tinygrad_lc.ops.dtypes import as_array, floating
from tinygrad_lc.ops.labels import check_scores, is_label

__all__ = ["cross_entropy", "hinge_loss"]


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


def cross_entropy(scores: Any, labels: Any) -> Array:
    """The softmax loss: minus the log-probability of the true class, averaged over samples.

    `scores` is (samples, classes), before any softmax. A score of -inf rules its class out.
    """
    scores = _float_scores(scores)
    with stage("log-probabilities"):
        log_probabilities = ops.log_softmax(scores)
    with stage("negative log-likelihood"):
        return ops.negative_log_likelihood(log_probabilities, labels)


def _float_scores(scores: Any) -> Array:
    scores = floating(as_array(scores))
    check_scores(scores)
    if not scores.size:
        raise ValueError(
            f"The scores have shape {scores.shape}, but a loss needs at least one sample and one "
            "class."
        )
    return scores
