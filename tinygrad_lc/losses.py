"""Losses. None has a backward of its own: each is composed of ops, so you can step through it.

Each takes `reduction`: "mean" or "sum" for one number, or "none" for the losses one by one.
"""

from typing import Any, Literal

import numpy as np

from tinygrad_lc import ops
from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor, wrap
from tinygrad_lc.ops.dtypes import as_array, floating
from tinygrad_lc.safety.labels import check_scores
from tinygrad_lc.scopes import named, stage

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "hinge_loss",
    "mean_squared_error",
    "squared_hinge_loss",
]

Reduction = Literal["mean", "sum", "none"]


def hinge_loss(
    scores: Any,
    labels: Any,
    margin: float = 1.0,
    include_true_class: bool = False,
    *,
    reduction: Reduction = "mean",
) -> Array:
    """The multiclass SVM loss: how far rival classes come within `margin` of the true one.

    `scores` is (samples, classes). `include_true_class` also counts the true class against
    itself, which adds `margin` to the loss and nothing to the gradient.
    """
    violations = _violations(scores, labels, margin, include_true_class)
    with stage("sum over classes"):
        sample_losses = ops.sum(violations, axis=1)
    return _reduced(sample_losses, reduction)


def squared_hinge_loss(
    scores: Any,
    labels: Any,
    margin: float = 1.0,
    include_true_class: bool = False,
    *,
    reduction: Reduction = "mean",
) -> Array:
    """`hinge_loss` with each violation squared, which makes the gradient continuous."""
    violations = _violations(scores, labels, margin, include_true_class)
    with stage("square"):
        squares = ops.square(violations)
    with stage("sum over classes"):
        sample_losses = ops.sum(squares, axis=1)
    return _reduced(sample_losses, reduction)


def _violations(scores: Any, labels: Any, margin: float, include_true_class: bool) -> Array:
    scores, labels = _nonempty_floats(scores), operand(labels)
    with stage("true-class score"):
        true_scores = ops.gather(scores, labels, keepdims=True)
    with stage("score difference"):
        gap = named("gap", ops.subtract(scores, true_scores))
        minus_margin = _minus_margin(scores, labels, margin, include_true_class)
        differences = ops.subtract(gap, named("minus_margin", minus_margin))
    with stage("clip"):
        return ops.relu(differences)


def _minus_margin(scores: Array, labels: Array, margin: Any, include_true_class: bool) -> Array:
    """-margin for each class that counts, and 0 for one that does not.

    Taking the true class's margin off the final loss instead would cancel badly in float32.
    """
    if type(margin) not in (int, float):  # a NumPy float64 would widen float32 scores
        margin = as_array(margin, scores.dtype)
    is_label = labels.reshape(-1, 1) == np.arange(scores.shape[1])
    counts = np.ones(scores.shape, bool) if include_true_class else ~is_label
    matrix = counts.astype(scores.dtype) * -margin
    # As a tensor it needs no copy for the graph to keep.
    return wrap(matrix) if type(matrix) is np.ndarray and isinstance(scores, Tensor) else matrix


def cross_entropy(scores: Any, labels: Any, *, reduction: Reduction = "mean") -> Array:
    """The softmax loss: minus the log-probability of the true class.

    `scores` is (samples, classes), before any softmax. A score of -inf rules its class out.
    """
    scores = _nonempty_floats(scores)
    check_scores(scores)
    with stage("log-probabilities"):
        log_probabilities = ops.log_softmax(scores)
    with stage("negative log-likelihood"):
        if reduction == "mean":
            return ops.negative_log_likelihood(log_probabilities, labels)
        sample_losses = -ops.gather(log_probabilities, labels)
    return _reduced(sample_losses, reduction)


def binary_cross_entropy_with_logits(
    scores: Any, targets: Any, *, reduction: Reduction = "mean"
) -> Array:
    """The logistic loss of scores before any sigmoid, against targets from 0 to 1."""
    scores, targets = _paired(scores, targets)
    _check_unit_range(targets, "Targets", "For labels of -1 and 1, pass labels > 0.")
    with stage("log-probabilities"):
        log_yes, log_no = ops.log_sigmoid(scores), ops.log_sigmoid(-scores)
    return _binary_loss(log_yes, log_no, targets, reduction)


def binary_cross_entropy(
    probabilities: Any, targets: Any, *, reduction: Reduction = "mean"
) -> Array:
    """The same loss from probabilities. Prefer the form with logits, which cannot round to inf."""
    probabilities, targets = _paired(probabilities, targets)
    _check_unit_range(targets, "Targets", "For labels of -1 and 1, pass labels > 0.")
    _check_unit_range(
        probabilities, "Probabilities", "For scores, use binary_cross_entropy_with_logits."
    )
    with stage("log-probabilities"), np.errstate(divide="ignore"):
        log_yes, log_no = ops.log(probabilities), ops.log1p(-probabilities)
    return _binary_loss(log_yes, log_no, targets, reduction)


def _binary_loss(log_yes: Array, log_no: Array, targets: Array, reduction: Reduction) -> Array:
    def weighted(log_probability: Array, weight: Array) -> Array:
        is_rightly_ruled_out = (weight == 0) & (log_probability == -np.inf)
        return weight * ops.where(is_rightly_ruled_out, 0, log_probability)

    with stage("negative log-likelihood"):
        entry_losses = -(weighted(log_yes, targets) + weighted(log_no, 1 - targets))
    return _reduced(entry_losses, reduction)


def mean_squared_error(predictions: Any, targets: Any, *, reduction: Reduction = "mean") -> Array:
    """The mean of (predictions - targets) ** 2 over all entries, with no factor of a half."""
    predictions, targets = _paired(predictions, targets)
    with stage("squared error"):
        entry_losses = ops.square(ops.subtract(predictions, targets))
    return _reduced(entry_losses, reduction)


def _reduced(losses: Array, reduction: Reduction) -> Array:
    if reduction == "none":
        return losses
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    with stage(f"{reduction} over samples"):
        return ops.mean(losses) if reduction == "mean" else ops.sum(losses)


def _nonempty_floats(outputs: Any) -> Array:
    outputs = floating(outputs if isinstance(outputs, Tensor) else as_array(outputs))
    if not outputs.size:
        raise ValueError(
            f"A loss needs at least one sample, but got an empty array of shape {outputs.shape}."
        )
    return outputs


def _paired(outputs: Any, targets: Any) -> tuple[Array, Array]:
    """Both in one shape. Broadcasting (N, 1) against (N,) would compare every pair of samples."""
    outputs, targets = _nonempty_floats(outputs), as_array(targets)
    if targets.dtype.kind not in "fiub":
        raise TypeError(f"Targets must be real numbers, not {targets.dtype}.")
    if not (isinstance(targets, Tensor) and targets.requires_grad):
        targets = as_array(targets, outputs.dtype)
    if targets.shape == outputs.shape:
        return outputs, targets
    if (*targets.shape, 1) == outputs.shape or targets.shape == (*outputs.shape, 1):
        return outputs, targets.reshape(outputs.shape)
    raise ValueError(
        f"Expected one target for each prediction, but got targets of shape {targets.shape} for "
        f"predictions of shape {outputs.shape}. Reshape one, or use np.broadcast_to."
    )


def _check_unit_range(values: Array, what: str, fix: str) -> None:
    outside = (values < 0) | (values > 1)
    if holds(outside.any()):
        row = np.argwhere(np.atleast_1d(outside))[0, 0]
        raise ValueError(
            f"{what} must be from 0 to 1, but row {row} has {values[outside][0].item()}. {fix}"
        )
