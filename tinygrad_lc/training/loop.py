"""The usual training loop, for when you do not need to write your own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tinygrad_lc import losses
from tinygrad_lc._checks import number, whole
from tinygrad_lc.nn.modes import in_mode
from tinygrad_lc.nn.module import Module
from tinygrad_lc.nn.normalization import BatchNorm
from tinygrad_lc.optim import Optimizer
from tinygrad_lc.optim.lr_scheduler import LRScheduler
from tinygrad_lc.scopes import no_grad
from tinygrad_lc.training.batches import batch_of, dtype_of, shuffled_batches
from tinygrad_lc.training.checks import (
    check_nothing_is_left_out,
    check_rate,
    check_same_targets,
    checked_data,
    checked_optimizer,
)
from tinygrad_lc.training.compiling import PAYING_STEPS, Step, least_batches
from tinygrad_lc.training.data import Data, row_count
from tinygrad_lc.training.prediction import outputs
from tinygrad_lc.training.steps import Measure, prediction_step, train_step

History = dict[str, list[float]]


def fit(
    model: Module,
    X: Any,
    y: Any,
    *,
    loss: Measure = losses.cross_entropy,
    optimizer: Optimizer | None = None,
    epochs: int = 10,
    batch_size: int = 64,
    validation: tuple[Any, Any] | None = None,
    metrics: Mapping[str, Measure] | None = None,
    scheduler: LRScheduler | None = None,
    max_grad_norm: float | None = None,
    history: History | None = None,
    progress: bool = True,
    compile: bool | None = None,
) -> History:
    """Train on shuffled batches, by default with Adam. Returns lists of one number an epoch.

    For a model of several inputs, X is a tuple of its arguments or a dict of its keywords. The
    output and y may be tuples or dicts too, and reach `loss` and the `metrics` as they are.

    "loss" and each of the `metrics` are means over the epoch's batches. The same names after
    "val_" are measured on `validation` when the epoch ends. A classifier's default metric is
    "accuracy". `scheduler` steps once an epoch. A `history` from an earlier call is extended.
    The step runs as machine code where that is possible and pays, unless `compile` is False.
    """
    if not isinstance(model, Module):
        raise TypeError(f"fit trains a tg.nn.Module, not {type(model).__name__}.")
    if validation is not None and not (
        isinstance(validation, tuple | list) and len(validation) == 2
    ):
        raise TypeError("validation must be a pair, (X_val, y_val).")
    if not callable(loss):
        raise TypeError("loss must be a function of the output and y, such as one in tg.losses.")
    if not isinstance(metrics, Mapping | None):
        raise TypeError("metrics must be a dict from names to functions of the output and y.")
    if max_grad_norm not in (None, np.inf):
        number("max_grad_norm", max_grad_norm)
    X, y, classifies = checked_data(model, loss, X, y, "")
    held_out = checked_data(model, loss, *validation, "_val")[:2] if validation else None
    if held_out:
        check_same_targets(y, held_out[1])
    optimizer = checked_optimizer(model, optimizer, scheduler)  # the trial may have built layers
    check_rate(optimizer, scheduler, whole("epochs", epochs, 0))
    if metrics is None:
        metrics = {"accuracy": _accuracy} if classifies else {}
    history = {} if history is None else history
    dtype = dtype_of(model)
    check_nothing_is_left_out(model, optimizer, batch_of(X, slice(2), dtype))
    rows = row_count(X)
    full, rest = divmod(rows, whole("batch_size", batch_size))
    joins_last = rest == 1 <= full and any(isinstance(m, BatchNorm) for m in model.modules())
    least = least_batches(model, optimizer, X, batch_size)
    step = Step(train_step, compile, rows, batch_size, least)
    if held_out:
        # With no graph to keep, there is room for larger batches than in training.
        val_size = max(batch_size, min(4 * batch_size, 128))
        validate = Step(prediction_step, compile, row_count(held_out[0]), val_size, PAYING_STEPS)
    # The step that makes the moments differs from the rest. Its program would serve only once.
    is_first = type(optimizer).step is Optimizer.step and not _steps_taken(optimizer)
    run = step.eagerly if is_first else step

    total = epochs * (full + (rest > 0 and not joins_last))
    with (
        tqdm(total=total, unit="batch", disable=not progress) as bar,
        in_mode(model, training=True),
    ):
        for epoch in range(1, epochs + 1):
            bar.set_description(f"epoch {epoch}/{epochs}", refresh=False)
            step.note_steps(_steps_taken(optimizer))
            means = dict.fromkeys(["loss", *metrics], 0.0)
            for x, targets in shuffled_batches(X, y, batch_size, dtype, joins_last):
                output, value = run(model, loss, optimizer, max_grad_norm, x, targets)
                run = step
                size = row_count(x)
                if "loss" not in metrics:
                    means["loss"] += value.item() * size / rows
                for name, metric in metrics.items():
                    means[name] += _measured(name, metric, output, targets) * size / rows
                bar.update()
            if held_out:
                output = outputs(validate, model, held_out[0], val_size)
                for name, metric in {"loss": loss, **metrics}.items():
                    means[f"val_{name}"] = _measured(name, metric, output, held_out[1])
            if scheduler:
                scheduler.step()
            for name, mean in means.items():
                history.setdefault(name, []).append(mean)
            bar.set_postfix(means, refresh=False)
    return history


def _steps_taken(optimizer: Optimizer) -> int:
    optimizer._update_states()
    return max((state.get("step", 0) for state in optimizer._state.values()), default=0)


def _measured(name: str, measure: Measure, output: Data, y: Data) -> float:
    if measure is _accuracy:  # what follows would take longer than it does
        return _accuracy(output, y)
    with no_grad():
        value = np.asarray(measure(output, y))
    if value.size != 1:
        raise TypeError(f"{name!r} must return one number, not shape {value.shape}.")
    return float(value.item())


def _accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return int(np.count_nonzero(scores.argmax(1) == labels.ravel())) / len(scores)
