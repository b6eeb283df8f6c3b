"""Picking each row's entry by its class label."""

from typing import Any

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.ops import gather, mean
from tinygrad_lc.ops.batching import RULES, batches, count_samples, stacked
from tinygrad_lc.ops.dtypes import without_float16


@without_float16
@op
def negative_log_likelihood(log_probabilities: Array, labels: Array) -> Array:
    """Minus the mean log-probability of the true class. One op, as it ends most training steps."""
    return -mean.forward(gather.forward(log_probabilities, labels))


@negative_log_likelihood.backward("log_probabilities")
def _(g: Array, out: Array, log_probabilities: Array, labels: Array) -> Array:
    samples, classes = log_probabilities.shape
    return np.where(labels.reshape(-1, 1) == np.arange(classes), -g / samples, 0)


@batches(gather)
def _(op: Any, scores: Any, labels: Any, *, keepdims: bool = False) -> Array:
    if scores.ndim != 2 or getattr(labels, "shape", ()) not in (
        scores.shape[:1],
        (scores.shape[0], 1),
    ):
        return NotImplemented
    samples, (rows, classes) = count_samples(scores, labels), scores.shape
    all_scores = stacked(scores, samples).reshape(samples * rows, classes)
    picked = gather(all_scores, stacked(labels, samples).reshape(samples * rows))
    return picked.reshape((samples, rows, 1) if keepdims else (samples, rows))


@batches(negative_log_likelihood)
def _(op: Any, log_probabilities: Any, labels: Any) -> Array:
    picked = RULES[gather](gather, log_probabilities, labels)
    return picked if picked is NotImplemented else -mean(picked, axis=1)
