"""Plots of training, of searches and of models. Each function returns a matplotlib figure."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from tinygrad_lc._checks import whole, working_dtype
from tinygrad_lc._extras import needs_extra
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.linear import Search, inputs
from tinygrad_lc.nn.modes import in_mode
from tinygrad_lc.nn.module import Module
from tinygrad_lc.scopes import no_grad
from tinygrad_lc.stepper import Trace
from tinygrad_lc.stepper.sizes import root_mean_square
from tinygrad_lc.stepper.text import section_starts

with needs_extra("plot", "tg.plot"):
    import matplotlib.pyplot as plt
    from matplotlib.colors import ListedColormap
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

__all__ = [
    "class_weights",
    "decision_boundary",
    "gradient_sizes",
    "grid_accuracies",
    "history",
    "loss_curve",
]

MAX_PANELS = 200
IMAGES_PER_ROW = 5
MAX_SECTIONS, MAX_NAME = 12, 24  # labels along a backward pass, and characters in one


def _panels(rows: int, columns: int, width: float, height: float) -> tuple[Figure, Any]:
    """A figure with a flat array of axes, each about `width` by `height` inches."""
    size = (columns * width, rows * height)
    figure, axes = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    return figure, axes.ravel()


def _text(name: object) -> str:
    return str(name).replace("$", r"\$")  # matplotlib reads what is between two as mathematics


def _series(values: Any, name: str) -> np.ndarray:
    series = np.array([value_of(value) for value in value_of(values)], float)
    if series.ndim != 1 or not series.size:
        raise ValueError(f"{name} must be a list of at least one number, not shape {series.shape}.")
    return series


def loss_curve(losses: Any) -> Figure:
    """The loss at each iteration, as `LinearSVM.train` returns it."""
    if isinstance(losses, Mapping):
        return history(losses)
    series = _series(losses, "The losses")
    figure, (axes,) = _panels(1, 1, 6.4, 4)
    axes.plot(series, linewidth=1, marker="o" if len(series) == 1 else None)
    axes.set(xlabel="iteration", ylabel="loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if 0 < 30 * series.min() < series.max():  # a steep start would flatten all the rest
        axes.set_yscale("log")
    return figure


def history(history: Any) -> Figure:
    """What `tg.fit` returns, with a panel for each measure and "val_x" drawn beside "x"."""
    if not isinstance(history, Mapping):
        return loss_curve(history)
    curves = {name: _series(values, repr(name)) for name, values in history.items()}
    if not curves:
        raise ValueError("The history is empty. Pass what tg.fit returned.")
    measures = list(dict.fromkeys(name.removeprefix("val_") for name in curves))
    figure, panels = _panels(1, len(measures), 4.8, 3.6)
    for measure, axes in zip(measures, panels, strict=True):
        for prefix, label, colour in [("", "training", "C0"), ("val_", "validation", "C1")]:
            if (curve := curves.get(prefix + measure)) is not None:
                marker = "." if len(curve) <= 50 else None
                axes.plot(range(1, len(curve) + 1), curve, marker=marker, color=colour, label=label)
        axes.set(xlabel="epoch", ylabel=_text(measure))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend()
    return figure


def grid_accuracies(search: Search) -> Figure:
    """The training and validation accuracy of each cell of a `grid_search`."""
    if not isinstance(search, Search):
        raise TypeError(f"Pass what tg.linear.grid_search returned, not a {type(search).__name__}.")
    cells = [*search.results, *search.diverged]
    rates, regs = sorted({rate for rate, _ in cells}), sorted({reg for _, reg in cells})
    tables = np.full((2, len(regs), len(rates)), np.nan)
    for (rate, reg), accuracies in search.results.items():
        tables[:, regs.index(reg), rates.index(rate)] = accuracies
    scores = list(search.results.values()) or [(0, 1)]
    colours = plt.colormaps["viridis"].with_extremes(bad="0.9")

    figure, panels = _panels(1, 2, 2.2 + 0.8 * len(rates), 1.8 + 0.5 * len(regs))
    for axes, table, name in zip(panels, tables, ["Training", "Validation"], strict=True):
        image = axes.imshow(
            table, colours, vmin=np.min(scores), vmax=np.max(scores), origin="lower", aspect="auto"
        )
        for (row, column), accuracy in np.ndenumerate(table):
            is_best = name == "Validation" and (rates[column], regs[row]) == search.best_cell
            axes.text(
                column,
                row,
                "diverged" if np.isnan(accuracy) else f"{accuracy:.3f}" + "\nbest" * is_best,
                color="white" if image.norm(accuracy) < 0.6 else "black",
                ha="center",
                va="center",
            )
        axes.set_xticks(range(len(rates)), [f"{rate:.3g}" for rate in rates])
        axes.set_yticks(range(len(regs)), [f"{reg:.3g}" for reg in regs])
        axes.set(title=f"{name} accuracy", xlabel="learning rate", ylabel="reg")
    return figure


def class_weights(
    W: Any, class_names: Sequence[str] | None = None, image_shape: Sequence[int] | None = None
) -> Figure:
    """Each class's weights as an image. `W` is (features, classes), or a linear classifier.

    A last row for the bias is left out. Square images, grey or RGB, need no `image_shape`.
    """
    W = getattr(W, "W", W)
    if W is None:
        raise ValueError("The classifier has no weights yet. Train it first.")
    W = inputs.matrix(W, "W").astype(float)
    shape, classes = _image_shape(len(W), image_shape), W.shape[1]
    names = [f"class {n}" for n in range(classes)] if class_names is None else list(class_names)
    if len(names) != classes or classes > MAX_PANELS:
        raise ValueError(
            f"W has {classes} columns and there are {len(names)} class names. Give one name for "
            f"each column, and at most {MAX_PANELS} columns."
        )
    pixels = W[: math.prod(shape)]
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)  # one scale, so classes compare

    columns = min(classes, IMAGES_PER_ROW)
    figure, panels = _panels(math.ceil(classes / columns), columns, 1.6, 1.85)
    for axes, column, name in zip(panels, pixels.T, names, strict=False):
        axes.imshow(column.reshape(shape), cmap="gray", vmin=0, vmax=1)
        axes.set_title(_text(name))
    for axes in panels:
        axes.set_axis_off()
    return figure


def _image_shape(rows: int, given: Sequence[int] | None) -> tuple[int, ...]:
    grey, colour = math.isqrt(rows), math.isqrt(rows // 3)
    shapes = [
        shape
        for shape in ([(colour, colour, 3), (grey, grey)] if given is None else [tuple(given)])
        if len(shape) == 2 or shape[2:] in [(1,), (3,)]
        if min(shape) > 0 and rows - math.prod(shape) in (0, 1)
    ]
    if len(shapes) == 1 or (shapes and colour == 1):  # one pixel is no picture
        return shapes[-1]
    if shapes:
        raise ValueError(
            f"W's {rows} rows could be images of shape {shapes[0]} or {shapes[1]}. Pass the right "
            "one as image_shape."
        )
    raise ValueError(
        f"W's {rows} rows do not make {'a square image' if given is None else given}, with or "
        "without a bias. Pass image_shape=(height, width) or (height, width, 3)."
    )


def decision_boundary(model: Any, X: Any, y: Any, resolution: int = 300) -> Figure:
    """The regions of the plane that a model gives to each class, under the points X.

    `model` has a `predict`, or is a Module or a function from points to scores or labels. X has
    two columns, and perhaps a third of ones.
    """
    points = inputs.matrix(X)
    if not (points.shape[1] == 2 or (points.shape[1] == 3 and np.all(points[:, 2] == 1))):
        raise ValueError(
            f"X must have two columns, and perhaps a third of ones, but its shape is "
            f"{points.shape}. Plot a model of two features."
        )
    y = np.ravel(value_of(y))
    if len(y) != len(points):
        raise ValueError(f"X has {len(points)} rows but y has {len(y)} labels. Give one for each.")

    low, high = points[:, :2].min(axis=0).astype(float), points[:, :2].max(axis=0).astype(float)
    margin = np.where(high > low, 0.1 * (high - low), 1)
    resolution = whole("resolution", resolution, 2, floats=True)
    ticks = np.linspace(low - margin, high + margin, resolution)
    across, up = np.meshgrid(*ticks.T)
    grid = np.ones((across.size, points.shape[1]), working_dtype(points.dtype))
    grid[:, 0], grid[:, 1] = across.ravel(), up.ravel()
    is_table = hasattr(X, "iloc") and hasattr(model, "feature_names_in_")
    predicted = _classify(model, type(X)(grid, columns=X.columns) if is_table else grid, y)

    classes, numbers = np.unique(np.concatenate([y, predicted]), return_inverse=True)
    palette = plt.colormaps["tab10" if len(classes) <= 10 else "turbo"]
    colours = palette(np.arange(len(classes)) / max(len(classes) - 1, 9))
    figure, (axes,) = _panels(1, 1, 6, 5)
    axes.imshow(
        numbers[len(y) :].reshape(across.shape),
        ListedColormap(colours),
        vmin=-0.5,
        vmax=len(classes) - 0.5,
        alpha=0.25,
        aspect="auto",
        interpolation="nearest",
        origin="lower",
        extent=ticks[[0, -1]].T.ravel(),
    )
    dots = [
        axes.scatter(*points[y == label, :2].T, s=20, color=colour, edgecolor="white", lw=0.5)
        for label, colour in zip(classes, colours, strict=True)
    ]
    if len(classes) <= 20:
        figure.legend(dots, map(_text, classes), title="class", loc="outside right upper")
    if hasattr(X, "columns"):
        axes.set(xlabel=_text(X.columns[0]), ylabel=_text(X.columns[1]))
    return figure


def _classify(model: Any, grid: Any, y: np.ndarray) -> np.ndarray:
    # Dropout would speckle the picture, and batch norm would learn from the grid.
    with in_mode(model, training=False) if isinstance(model, Module) else nullcontext(), no_grad():
        out = np.asarray(getattr(model, "predict", model)(grid))

    if out.shape[:1] != (len(grid),) or out.ndim > 2:
        raise ValueError(
            f"The model returned shape {out.shape} for {len(grid)} points. It must return a label, "
            "or a row of scores, for each."
        )
    if out.dtype.kind == "f" and np.isnan(out).any():
        raise ValueError("The model returned NaN. Check whether its training diverged.")
    if out.size > len(out):
        # With a column for each label, the columns stand in the labels' sorted order.
        labels, columns = np.unique(y), np.arange(out.shape[1])
        return (labels if len(labels) == len(columns) else columns)[out.argmax(axis=1)]
    out = out.ravel()
    if out.dtype.kind != "f" or np.all(out == np.round(out)):
        return out
    # One number for each point is a probability if it could be one, and otherwise a score.
    threshold = 0.5 if np.all((out >= 0) & (out <= 1)) else 0
    pair = np.unique(y)
    if len(pair) != 2:
        raise ValueError(
            f"The model returns one score for each point, which can part 2 classes, but y has "
            f"{len(pair)}. Return labels, or a score for each class."
        )
    return np.where(out > threshold, pair[1], pair[0])


def gradient_sizes(model: Any) -> Figure:
    """The root mean square of each parameter's gradient, from the first layer down.

    Call it after `backward()`. `model` is a Module, or a dict of tensors by name. Given a trace
    from `tg.explain`, it draws the gradient at each step of the backward pass instead.
    """
    if isinstance(model, Trace):
        return _sizes_along(model)
    parameters = dict(model if isinstance(model, Mapping) else model.named_parameters())
    sizes = [
        None if parameter.grad is None else root_mean_square(parameter.grad)
        for parameter in parameters.values()
    ]
    if all(size is None for size in sizes):
        raise ValueError(
            "No parameter has a gradient. Plot after loss.backward() and before zero_grad()."
        )
    figure, (axes,) = _panels(1, 1, 6.4, 1.2 + 0.25 * len(sizes))
    for row, size in enumerate(sizes):
        if size and math.isfinite(size):
            axes.plot(size, row, "o", color="C0")
        else:  # a log axis has no place for these, and they are what one is looking for
            note = "no gradient" if size is None else f"{size:g}"
            axes.text(
                0.01, row, note, transform=axes.get_yaxis_transform(), color="C3", va="center"
            )
    if not axes.lines:
        axes.set_xlim(0.1, 10)
    axes.set(xscale="log", xlabel="root mean square of the gradient", ylim=(len(sizes) - 0.5, -0.5))
    axes.set_yticks(range(len(sizes)), map(_text, parameters))
    axes.grid(color="0.9")
    return figure


def _sizes_along(trace: Trace) -> Figure:
    if not len(trace):
        raise ValueError("The trace has no steps. Explain a result that some op computed.")
    sizes = np.array([step.gradient_size for step in trace])
    numbers, has_place = np.arange(1, len(trace) + 1), (sizes > 0) & np.isfinite(sizes)
    figure, (axes,) = _panels(1, 1, 6.4, 4.4)
    axes.plot(numbers, np.where(has_place, sizes, np.nan), ".-", linewidth=1)
    if not has_place.any():
        axes.set_ylim(0.1, 10)
    # A log axis has no place for these, so they go on its edges.
    edges = ("0", sizes == 0, 0, "v"), ("inf or NaN", ~np.isfinite(sizes), 1, "^")
    for label, chosen, edge, marker in edges:
        if chosen.any():
            look = {"transform": axes.get_xaxis_transform(), "color": "C3", "clip_on": False}
            axes.plot(numbers[chosen], np.full(chosen.sum(), edge), marker, label=label, **look)
            axes.legend()
    axes.set(yscale="log", xlim=(0.5, len(trace) + 0.5), xlabel="step of the backward pass")
    axes.set_ylabel("root mean square of the gradient")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(color="0.9")
    if starts := [n for n in section_starts(trace) if trace[n].section]:
        starts = starts[:: math.ceil(len(starts) / MAX_SECTIONS)]
        names = [_text(trace[n].section[-1][:MAX_NAME]) for n in starts]
        top = axes.secondary_xaxis("top")
        top.set_xticks(numbers[starts], names, rotation=45, ha="left", rotation_mode="anchor")
    return figure
