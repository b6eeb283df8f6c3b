"""The usual training loop, for when you do not need to write your own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tinygrad_lc import losses, randomness
from tinygrad_lc._checks import number, whole
from tinygrad_lc.engine.graph import Array, ancestors, is_recording, next_number
from tinygrad_lc.engine.tensor import Tensor, node_of, value_of
from tinygrad_lc.nn.inputs import unmasked
from tinygrad_lc.nn.modes import in_mode
from tinygrad_lc.nn.module import Module
from tinygrad_lc.nn.normalization import BatchNorm
from tinygrad_lc.nn.parameter import is_differentiated
from tinygrad_lc.nn.utils import clip_grad_norm_
from tinygrad_lc.optim import Adam, Optimizer
from tinygrad_lc.optim.lr_scheduler import LRScheduler
from tinygrad_lc.safety.labels import check_labels
from tinygrad_lc.scopes import no_grad, recording
from tinygrad_lc.transforms.run import open_runs

History = dict[str, list[float]]
Measure = Callable[[Array, Array], Any]  # of the model's output and the targets


def minibatches(
    *arrays: Any, batch_size: int, shuffle: bool = True, drop_last: bool = False
) -> Iterator[Any]:
    """One pass over the rows, as a tuple of matching batches. One array comes without the tuple."""
    arrays = _arrays_of_one_length(arrays)
    batches = _row_batches(len(arrays[0]), batch_size, shuffle)
    if drop_last and len(batches[-1]) < batch_size:
        batches.pop()
        if not batches:
            raise ValueError(
                f"With drop_last, {len(arrays[0])} rows fill no batch of {batch_size}."
            )
    if len(arrays) == 1:
        return (arrays[0][rows] for rows in batches)
    return (tuple(array[rows] for array in arrays) for rows in batches)


def predict(model: Module, X: Any, batch_size: int = 128) -> Any:
    """The model's output for each row, in `eval()` mode, a batch at a time, as an array.

    Only if `tg.grad` or its kin needs the result's gradient is it a tensor, with its graph.
    """
    with in_mode(model, training=False), recording(is_recording.get() and bool(open_runs.get())):
        dtype = _dtype_of(model)
        batches = minibatches(X, batch_size=batch_size, shuffle=False)
        outputs = (_output(model, _cast(x, dtype)) for x in batches)
        return np.concatenate([y if is_differentiated(y) else value_of(y) for y in outputs])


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
) -> History:
    """Train on shuffled batches, by default with Adam. Returns lists of one number an epoch.

    "loss" and each of the `metrics` are means over the epoch's batches. The same names after
    "val_" are measured on `validation` when the epoch ends. A classifier's default metric is
    "accuracy". `scheduler` steps once an epoch. A `history` from an earlier call is extended.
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
    X, y, classifies = _checked_data(model, loss, X, y, "")
    held_out = _checked_data(model, loss, *validation, "_val")[:2] if validation else None
    optimizer = _checked_optimizer(model, optimizer, scheduler)  # the trial may have built layers
    _check_rate(optimizer, scheduler, whole("epochs", epochs, 0))
    if metrics is None:
        metrics = {"accuracy": _accuracy} if classifies else {}
    history = {} if history is None else history
    dtype = _dtype_of(model)
    _check_nothing_is_left_out(model, optimizer, _cast(X[:2], dtype))
    needs_two_rows = any(isinstance(module, BatchNorm) for module in model.modules())

    total = epochs * len(_row_batches(len(X), batch_size, shuffle=False))
    with (
        tqdm(total=total, unit="batch", disable=not progress) as bar,
        in_mode(model, training=True),
    ):
        for epoch in range(1, epochs + 1):
            bar.set_description(f"epoch {epoch}/{epochs}", refresh=False)
            batches = _row_batches(len(X), batch_size, shuffle=True)
            if needs_two_rows and len(batches) > 1 and len(batches[-1]) == 1 < batch_size:
                batches[-2:] = [np.concatenate(batches[-2:])]
                bar.update()
            means = dict.fromkeys(["loss", *metrics], 0.0)
            for rows in batches:
                x, targets = _cast(X[rows], dtype), _cast(y[rows], dtype)
                output, value = _train_step(model, x, targets, loss, optimizer, max_grad_norm)
                for name, found in {"loss": value, **_measure(metrics, output, targets)}.items():
                    means[name] += found * len(rows) / len(X)
                bar.update()
            if held_out:
                output = predict(model, held_out[0], batch_size)
                measured = _measure({"loss": loss, **metrics}, output, held_out[1])
                means |= {f"val_{name}": value for name, value in measured.items()}
            if scheduler:
                scheduler.step()
            for name, value in means.items():
                history.setdefault(name, []).append(value)
            bar.set_postfix(means, refresh=False)
    return history


def _train_step(
    model: Module, x: Array, y: Array, loss: Measure, optimizer: Optimizer, max_norm: float | None
) -> tuple[np.ndarray, float]:
    optimizer.zero_grad()
    output = _output(model, x)
    value = loss(output, y)
    if not (isinstance(value, Tensor) and value.requires_grad):
        raise TypeError(
            "The loss has no gradient. Compute it from the model's output, outside tg.no_grad(), "
            "and leave some parameters unfrozen."
        )
    if not np.isfinite(value).all():
        raise FloatingPointError(
            f"The loss is {value.numpy()}, so training stopped before this step. Lower the "
            "learning rate, or scale the inputs."
        )
    value.backward()
    if max_norm is not None:
        clip_grad_norm_(optimizer._parameters(), max_norm)
    optimizer.step()
    return output.numpy(), value.item()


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


def _measure(measures: Mapping[str, Measure], output: Array, y: Array) -> dict[str, float]:
    with no_grad():
        found = {name: np.asarray(measure(output, y)) for name, measure in measures.items()}
    for name, value in found.items():
        if value.size != 1:
            raise TypeError(f"{name!r} must return one number, not shape {value.shape}.")
    return {name: float(value.item()) for name, value in found.items()}


def _accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return np.count_nonzero(scores.argmax(axis=1) == labels.ravel()) / len(scores)


def _checked_optimizer(model: Module, optimizer: Any, scheduler: LRScheduler | None) -> Optimizer:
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


def _check_rate(optimizer: Optimizer, scheduler: LRScheduler | None, epochs: int) -> None:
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


def _check_nothing_is_left_out(model: Module, optimizer: Optimizer, x: Array) -> None:
    """Refuse a model that computes with a weight which is neither its own nor the optimiser's."""
    start = next_number()  # a leaf that the forward itself makes is no weight
    with in_mode(model, training=False):
        output = node_of(model(x))
    known = set(map(node_of, [*dict(model.named_parameters()).values(), *optimizer._parameters()]))
    for node in ancestors([output]) if output else ():
        if node.op is None and node.number < start and node not in known:
            name = f"the weight {node.name!r}" if node.name else "a weight"
            raise ValueError(
                f"The model uses {name}, of shape {node.value.shape}, which is not among its "
                "parameters() and would not be trained. Make it, or its layer, an "
                "attribute of the model, or freeze it. If an attribute is computed from it, "
                "assign nn.Parameter(that result)."
            )


def _checked_data(
    model: Module, loss: Measure, X: Any, y: Any, suffix: str
) -> tuple[np.ndarray, np.ndarray, bool]:
    """X and y as arrays, and whether y holds classes. Faults show now, with their true rows."""
    X, y = _arrays_of_one_length([value_of(X), value_of(y)])
    if X.dtype.kind not in "fiub":
        raise TypeError(
            f"X{suffix} must hold numbers, not {X.dtype}. Convert it with .astype(np.float32), "
            "after encoding any columns of text."
        )
    for name, array in (("X", X), ("y", y)):
        if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
            row = np.unravel_index(finite.argmin(), finite.shape)[0]
            raise ValueError(
                f"Row {row} of {name}{suffix} holds NaN or inf. Fill it in or drop it."
            )
    try:
        scores = predict(model, X[:2])
    except ValueError as error:
        hint = f" For one feature, pass X{suffix}[:, None]." if X.ndim == 1 else ""
        error.add_note(f"In a trial on the first rows of X{suffix}, of shape {X.shape}.{hint}")
        raise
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
    return X, y, classifies


def _arrays_of_one_length(data: Sequence[Any]) -> Any:
    if any(hasattr(item, "toarray") for item in data):
        raise TypeError("A sparse matrix cannot be used here. Pass .toarray() of it.")
    arrays = [item if isinstance(item, Tensor) else np.asarray(unmasked(item)) for item in data]
    shapes = [array.shape for array in arrays]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise ValueError(
            f"Expected arrays with the same number of rows, at least one, but got shapes {shapes}."
        )
    return arrays


def _row_batches(count: int, batch_size: int, shuffle: bool) -> list[np.ndarray]:
    starts = range(0, count, whole("batch_size", batch_size))
    order = randomness.training.permutation(count) if shuffle else np.arange(count)
    return [order[start : start + batch_size] for start in starts]


def _dtype_of(model: Module) -> np.dtype | None:
    dtypes = {parameter.dtype for parameter in model.parameters()}
    return np.result_type(*dtypes) if dtypes else None


def _cast(batch: Array, dtype: np.dtype | None) -> Array:
    """NumPy's data is float64 by habit, which would halve the speed of a float32 model."""
    return (
        batch.astype(dtype, copy=False) if dtype is not None and batch.dtype.kind == "f" else batch
    )
