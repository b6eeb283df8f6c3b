"""Picking each row's entry by its class label."""

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.ops import gather, mean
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
