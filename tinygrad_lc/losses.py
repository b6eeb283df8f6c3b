"""Losses. None has a backward of its own: each is composed of ops, so you can step through it.

Each takes `reduction`: "mean" or "sum" for one number, or "none" for the losses one by one.
"""

from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinygrad_lc import ops
from tinygrad_lc._checks import number, whole
from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.arrays.standins import holds, may_hold
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor, value_of, wrap
from tinygrad_lc.ops.dtypes import as_array, floating
from tinygrad_lc.safety.labels import check_scores
from tinygrad_lc.scopes import named, stage

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "hinge_loss",
    "huber_loss",
    "l1_loss",
    "mean_absolute_error",
    "mean_squared_error",
    "mse_loss",
    "squared_hinge_loss",
]

Reduction = Literal["mean", "sum", "none"]


def hinge_loss(
    scores: Any,
    labels: Any,
    margin: float = 1.0,
    include_true_class: bool = False,
    *,
    weight: Any = None,
    reduction: Reduction = "mean",
) -> Array:
    """The multiclass SVM loss: how far rival classes come within `margin` of the true one.

    `scores` is (samples, classes). `include_true_class` also counts the true class against
    itself, which adds `margin` to the loss and nothing to the gradient. `weight` has a number
    for each class, which multiplies the losses of its samples.
    """
    violations = _violations(scores, labels, margin, include_true_class)
    if weight is not None:
        return _reduced(_weighted_sums(violations, labels, weight), reduction)
    with stage("sum over classes"):
        sample_losses = ops.sum(violations, axis=1)
    return _reduced(sample_losses, reduction)


def squared_hinge_loss(
    scores: Any,
    labels: Any,
    margin: float = 1.0,
    include_true_class: bool = False,
    *,
    weight: Any = None,
    reduction: Reduction = "mean",
) -> Array:
    """`hinge_loss` with each violation squared, which makes the gradient continuous."""
    violations = _violations(scores, labels, margin, include_true_class)
    with stage("square"):
        squares = ops.square(violations)
    if weight is not None:
        return _reduced(_weighted_sums(squares, labels, weight), reduction)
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


def _weighted_sums(terms: Array, labels: Any, weight: Any) -> Array:
    """Each row's sum times its class's weight, from the hinge's own ops."""
    weight = _class_weights(weight, terms)
    with stage("sum over classes"):
        sums = ops.sum(terms, axis=1, keepdims=True)
    with stage("class weight"):
        return ops.gather(ops.matmul(sums, weight[None]), labels)


def cross_entropy(
    scores: Any,
    labels: Any,
    weight: Any = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    *,
    axis: int | None = None,
    reduction: Reduction = "mean",
) -> Array:
    """The softmax loss: minus the log-probability of the true class.

    `scores` is (samples, classes), before any softmax. A score of -inf rules its class out. With
    more axes, `axis` is that of the classes. `labels` are class numbers, or probabilities in the
    shape of `scores`. The other arguments mean what they do in PyTorch: see docs/losses.md.
    """
    scores = _nonempty_floats(scores)
    labels = labels if type(labels) is np.ndarray else as_array(labels)
    if scores.ndim != 2 or axis is not None:
        rows, labels, shape = _as_rows(scores, labels, axis)
        loss = cross_entropy(
            rows, labels, weight, ignore_index, label_smoothing, reduction=reduction
        )
        return loss.reshape(shape) if reduction == "none" else loss

    with stage("log-probabilities"):
        log_probabilities = ops.log_softmax(scores)
    is_soft = labels.ndim == 2 and _are_probabilities(labels, scores)
    if is_soft or weight is not None or ignore_index is not None or may_hold(label_smoothing):
        of_kind = _loss_of_probabilities if is_soft else _loss_of_labels
        weight = _class_weights(weight, scores)
        smoothing = number("label_smoothing", label_smoothing, 0, 1)
        return of_kind(log_probabilities, labels, weight, ignore_index, smoothing, reduction)

    with stage("negative log-likelihood"):
        if reduction == "mean":
            return ops.negative_log_likelihood(log_probabilities, labels)
        sample_losses = -ops.gather(log_probabilities, labels)
    return _reduced(sample_losses, reduction)


def _loss_of_labels(
    log_p: Array, labels: Array, weight: Array, ignored: Any, smoothing: Any, reduction: Reduction
) -> Array:
    counts = np.ones(len(log_p), bool)
    if ignored is not None:
        counts = labels != whole("ignore_index", ignored, np.iinfo(np.int64).min)
        labels = np.where(counts, labels, 0)
    with stage("negative log-likelihood"):
        label_weights = ops.gather(np.broadcast_to(weight, log_p.shape), labels)
        counts = counts.reshape(-1)
        sample_weights = label_weights * counts
        true_share = as_array(1 - smoothing, log_p.dtype) * sample_weights
        sample_losses = -_weighted(ops.gather(log_p, labels), true_share)
        if may_hold(smoothing):
            spread = as_array(smoothing / len(weight), log_p.dtype) * weight * counts[:, None]
            sample_losses = sample_losses - ops.sum(_weighted(log_p, spread), axis=1)
        sample_losses = ops.where(counts, sample_losses, 0)
    if reduction != "mean":
        return _reduced(sample_losses, reduction)
    with stage("mean over samples"):
        total = ops.mean(sample_weights)  # unlike sums, means stay in float16's range
        return ops.mean(sample_losses) / ops.where(total == 0, 1, total)


def _loss_of_probabilities(
    log_p: Array, targets: Array, weight: Array, ignored: Any, smoothing: Any, reduction: Reduction
) -> Array:
    if ignored is not None:
        raise ValueError(
            "ignore_index needs class numbers, but these labels are probabilities. Give an "
            "ignored sample a row of zeros instead."
        )
    _check_unit_range(targets, "Labels in the shape of the scores", "They are probabilities.")
    with stage("negative log-likelihood"):
        smoothed = (1 - smoothing) * targets + smoothing / len(weight)
        shares = as_array(smoothed, log_p.dtype) * weight
        sample_losses = -ops.sum(_weighted(log_p, shares), axis=1)
    return _reduced(sample_losses, reduction)


def _are_probabilities(labels: Array, scores: Array) -> bool:
    is_column_of_labels = scores.shape[1:] == (1,)
    return labels.shape == scores.shape and labels.dtype.kind == "f" and not is_column_of_labels


def _as_rows(scores: Array, labels: Array, axis: int | None) -> tuple[Array, Array, Any]:
    """Scores as (samples, classes), their labels, and the shape that the samples had."""
    if scores.ndim < 2:
        check_scores(scores)
    is_soft = _are_probabilities(labels, scores)
    axes = [1, scores.ndim - 1] if axis is None else [normalize_axis_index(axis, scores.ndim)]
    shapes = {each: scores.shape[:each] + scores.shape[each + 1 :] for each in axes}
    fitting = [each for each in axes if is_soft or labels.shape == shapes[each]]
    if not fitting:
        raise ValueError(
            f"Scores of shape {scores.shape} need labels of shape "
            f"{' or '.join(dict.fromkeys(map(str, shapes.values())))}, or float probabilities in "
            f"their own shape, but got {labels.dtype} labels of shape {labels.shape}."
        )
    if len(fitting) > 1:
        raise ValueError(
            f"With scores of shape {scores.shape} and labels of shape {labels.shape}, the classes "
            "could be on either of two axes. Pass axis=-1 for (batch, time, classes), or axis=1 "
            "for PyTorch's (batch, classes, time)."
        )
    (found,) = fitting

    def rows(array: Array) -> Array:
        return np.moveaxis(array, found, -1).reshape(-1, scores.shape[found])

    return rows(scores), rows(labels) if is_soft else labels.reshape(-1), shapes[found]


def _class_weights(weight: Any, scores: Array) -> Array:
    classes = scores.shape[1]
    weight = as_array(np.ones(classes) if weight is None else weight)
    if weight.shape != (classes,) or weight.dtype.kind not in "fiub":
        raise ValueError(
            f"weight must hold one number for each of {classes} classes, not {weight.dtype} of "
            f"shape {weight.shape}. To weight samples, multiply the losses of reduction='none'."
        )
    if not holds(((weight >= 0) & (weight < np.inf)).all()):
        raise ValueError(f"Class weights must be finite and at least 0, not {value_of(weight)}.")
    return as_array(weight, scores.dtype)


def _weighted(log_probability: Array, weight: Array) -> Array:
    is_rightly_ruled_out = (weight == 0) & (log_probability == -np.inf)
    return weight * ops.where(is_rightly_ruled_out, 0, log_probability)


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
    with stage("negative log-likelihood"):
        entry_losses = -(_weighted(log_yes, targets) + _weighted(log_no, 1 - targets))
    return _reduced(entry_losses, reduction)


def mean_squared_error(predictions: Any, targets: Any, *, reduction: Reduction = "mean") -> Array:
    """The mean of (predictions - targets) ** 2 over all entries, with no factor of a half."""
    predictions, targets = _paired(predictions, targets)
    with stage("squared error"):
        entry_losses = ops.square(ops.subtract(predictions, targets))
    return _reduced(entry_losses, reduction)


def mean_absolute_error(predictions: Any, targets: Any, *, reduction: Reduction = "mean") -> Array:
    """The mean of abs(predictions - targets) over all entries: the L1 loss."""
    predictions, targets = _paired(predictions, targets)
    with stage("absolute error"):
        entry_losses = np.abs(ops.subtract(predictions, targets))
    return _reduced(entry_losses, reduction)


mse_loss, l1_loss = mean_squared_error, mean_absolute_error  # PyTorch's names


def huber_loss(
    predictions: Any, targets: Any, *, delta: float = 1.0, reduction: Reduction = "mean"
) -> Array:
    """Half the squared error up to an error of `delta`, and a straight line from there on."""
    predictions, targets = _paired(predictions, targets)
    if holds(number("delta", delta) == 0):
        raise ValueError("delta must be above 0. For a loss with no curved part, use l1_loss.")
    with stage("Huber error"):
        errors, limit = ops.subtract(predictions, targets), as_array(delta, predictions.dtype)
        slopes = np.clip(errors, -limit, limit)
        entry_losses = slopes * (errors - slopes / 2)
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
