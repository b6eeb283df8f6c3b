"""What `fit` makes sure of before its first step."""

from typing import Any

import numpy as np

from tinygrad_lc import losses
from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.engine.graph import ancestors, next_number
from tinygrad_lc.engine.tensor import node_of, value_of
from tinygrad_lc.nn.modes import in_mode
from tinygrad_lc.nn.module import Module
from tinygrad_lc.optim import Adam, Optimizer
from tinygrad_lc.optim.lr_scheduler import LRScheduler
from tinygrad_lc.safety.labels import check_labels
from tinygrad_lc.training.batches import batch_of
from tinygrad_lc.training.data import (
    Data,
    called,
    check_lengths,
    named_arrays,
    read_inputs,
    read_targets,
    row_count,
)
from tinygrad_lc.training.prediction import predict
from tinygrad_lc.training.steps import Measure
from tinygrad_lc.trees import CONTAINERS, leaves, map_leaves


def checked_data(
    model: Module, loss: Measure, X: Any, y: Any, suffix: str
) -> tuple[Data, Data, bool]:
    """X and y as arrays, and whether y holds classes. Faults show now, with their true rows."""
    X = map_leaves(value_of, read_inputs(model, X, f"X{suffix}"))
    inputs = named_arrays(f"X{suffix}", X)
    check_lengths(inputs)
    for name, array in inputs.items():
        if array.dtype.kind not in "fiub":
            raise TypeError(
                f"{name} must hold numbers, not {array.dtype}. Convert it with "
                ".astype(np.float32), after encoding any columns of text."
            )
        _check_finite(name, array)
    scores = _trial(model, X, inputs)
    y = map_leaves(value_of, read_targets(y, row_count(X), scores, f"y{suffix}"))
    targets = named_arrays(f"y{suffix}", y)
    check_lengths(targets)
    check_lengths(inputs | targets)
    for name, array in targets.items():
        if is_sparse(array):
            raise TypeError(f"Only inputs can be sparse. Pass {name}.toarray().")
        _check_finite(name, array)
    if not (isinstance(scores, CONTAINERS) or isinstance(y, CONTAINERS)):
        return X, y, _classifies(loss, scores, y)
    if getattr(loss, "__module__", "").startswith(losses.__name__):
        found = ", ".join([*named_arrays("output", scores), *targets])
        raise TypeError(
            f"{loss.__name__} takes one output and one array of targets, but there are {found}. "
            "Pass a loss= of your own, a function of (output, y) that combines them."
        )
    return X, y, False


def _check_finite(name: str, array: Any) -> None:
    entries = array.data if is_sparse(array) else array
    if array.dtype.kind == "f" and not (finite := np.isfinite(entries)).all():
        row = np.unravel_index(finite.argmin(), finite.shape)[0]
        if is_sparse(array):
            row = np.searchsorted(array.indptr, row, "right") - 1
        raise ValueError(f"Row {row} of {name} holds NaN or inf. Fill it in or drop it.")


def _trial(model: Module, X: Data, inputs: dict[str, np.ndarray]) -> Data:
    try:
        return predict(model, batch_of(X, slice(2), None))
    except (TypeError, ValueError) as error:
        shapes = " and ".join(f"{name}, of shape {array.shape}" for name, array in inputs.items())
        flat = [name for name, array in inputs.items() if array.ndim == 1]
        hint = f" For one feature, pass {flat[0]}[:, None]." if flat else ""
        error.add_note(f"In a trial on the first rows of {shapes}.{hint}")
        raise


def _classifies(loss: Measure, scores: np.ndarray, y: np.ndarray) -> bool:
    one_label_a_row = scores.ndim == 2 and y.size == len(y)
    takes_labels = loss in (losses.cross_entropy, losses.hinge_loss)
    classifies = one_label_a_row and (
        takes_labels or (y.dtype.kind in "iu" and scores.shape[1] > 1)
    )
    if classifies and scores.shape[1] == 1:
        raise ValueError(
            "The model gives one score, so this loss would always be 0. Give it a score for each "
            "class, or pass another loss=, such as tg.losses.mean_squared_error."
        )
    if classifies and takes_labels:
        check_labels(y, len(y), scores.shape[1])
    if not classifies or getattr(loss, "keywords", {}).get("ignore_index") is not None:
        return False
    return bool(y.min() >= 0 and y.max() < scores.shape[1])  # else the loss leaves some rows out


def check_same_targets(y: Data, y_val: Data) -> None:
    """Otherwise the loss would fail only after a whole epoch."""
    names, val_names = named_arrays("y", y), named_arrays("y", y_val)
    if names.keys() != val_names.keys():
        raise ValueError(
            f"The targets are {', '.join(names)}, but those of validation are "
            f"{', '.join(val_names)}. Give both in the same form."
        )


def checked_optimizer(model: Module, optimizer: Any, scheduler: LRScheduler | None) -> Optimizer:
    optimizer = Adam(model.parameters()) if optimizer is None else optimizer
    if not isinstance(optimizer, Optimizer):
        raise TypeError("optimizer must be one such as tg.optim.Adam(model.parameters()).")
    optimizer._check_up_to_date(optimizer._parameters())
    trainable = {parameter for parameter in model.parameters() if parameter.requires_grad}
    if trainable and trainable.isdisjoint(optimizer._parameters()):
        raise ValueError("The optimiser belongs to another model. Make a new one for this model.")
    if scheduler is not None and scheduler.optimizer is not optimizer:
        raise ValueError("The scheduler belongs to another optimiser. Pass that one as optimizer=.")
    return optimizer


def check_rate(optimizer: Optimizer, scheduler: LRScheduler | None, epochs: int) -> None:
    """Refuse to run wholly at the rate of 0 that an earlier schedule ended on."""
    groups = optimizer.param_groups
    if not epochs or optimizer._warming_up or any(group.get("lr", 1) for group in groups):
        return
    if not (starts := [group["initial_lr"] for group in groups if group.get("initial_lr")]):
        return  # it was asked for
    if scheduler is not None:
        coming = range(scheduler.last_epoch + 1, scheduler.last_epoch + 1 + epochs)
        if any(scheduler.next_lr(epoch, 0.0, start) for epoch in coming for start in starts):
            return
    raise ValueError(
        "A schedule has brought the learning rate to 0, so nothing would be learnt. Pass a new "
        'scheduler, or set optimizer.param_groups[0]["lr"].'
    )


def check_nothing_is_left_out(model: Module, optimizer: Optimizer, x: Data) -> None:
    """Refuse a model that computes with a weight which is neither its own nor the optimiser's."""
    start = next_number()  # a leaf that the forward itself makes is no weight
    with in_mode(model, training=False):
        outputs = [node for node in map(node_of, leaves(called(model, x))) if node]
    known = set(map(node_of, [*dict(model.named_parameters()).values(), *optimizer._parameters()]))
    for node in ancestors(outputs):
        if node.op is None and node.number < start and node not in known:
            name = f"the weight {node.name!r}" if node.name else "a weight"
            raise ValueError(
                f"The model uses {name}, of shape {node.value.shape}, which is not among its "
                "parameters() and would not be trained. Make it, or its layer, an "
                "attribute of the model, or freeze it. If an attribute is computed from it, "
                "assign nn.Parameter(that result)."
            )
