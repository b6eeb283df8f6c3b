"""A search over learning rates and penalties, with all the cells trained together."""

import itertools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_lc._checks import number
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.linear import descent, inputs
from tinygrad_lc.linear.classifiers import LinearClassifier, LinearSVM
from tinygrad_lc.linear.descent import Cell


@dataclass(repr=False)
class Search:
    """What `grid_search` found. Each cell is a pair (learning rate, reg). Print it for a table."""

    results: dict[Cell, tuple[float, float]]  # training and validation accuracy
    diverged: list[Cell]
    models: dict[Cell, LinearClassifier]
    histories: dict[Cell, list[float]]

    @property
    def best_cell(self) -> Cell | None:
        """The first cell with the highest validation accuracy, or None if all diverged."""
        return max(self.results, key=lambda cell: self.results[cell][1], default=None)

    @property
    def best(self) -> Any:
        """The trained classifier of `best_cell`, or None if all cells diverged."""
        return None if self.best_cell is None else self.models[self.best_cell]

    def __repr__(self) -> str:
        lines, best = ["learning rate        reg     train  validation"], self.best_cell
        for cell in sorted([*self.results, *self.diverged]):
            outcome = "  diverged"
            if cell in self.results:
                outcome = "{:10.3f}{:12.3f}".format(*self.results[cell])
            lines.append(f"{cell[0]:13.4g}{cell[1]:11.4g}{outcome}{'  best' * (cell == best)}")
        return "\n".join(lines)


def grid_search(
    X: Any,
    y: Any,
    X_val: Any,
    y_val: Any,
    learning_rates: Iterable[float],
    regs: Iterable[float],
    num_iters: int = 1500,
    batch_size: int = 200,
    seed: int | np.random.Generator | None = None,
    *,
    classifier: type[LinearClassifier] = LinearSVM,
    verbose: bool = False,
    compile: bool = True,
) -> Search:
    """Train a `classifier` for each learning rate and each reg, and score it on both sets.

    Each cell gets the weights that `classifier(seed).train(...)` would, up to rounding.
    """
    if not (isinstance(classifier, type) and issubclass(classifier, LinearClassifier)):
        raise TypeError(
            f"classifier must be a class such as tg.linear.SoftmaxClassifier, not {classifier!r}."
        )
    cells = list(itertools.product(_axis(learning_rates, "learning_rates"), _axis(regs, "regs")))
    X = inputs.matrix(X)
    X_val = inputs.matrix(X_val, "X_val", columns=X.shape[1])
    y, y_val = inputs.labels(y, X.shape[0]), inputs.labels(y_val, X_val.shape[0], name="y_val")

    models, run = classifier(seed)._train_copies(
        X, y, cells, num_iters, batch_size, verbose, compile
    )
    diverged = [cell for cell in cells if cell in run.failures]
    if not models:
        warnings.warn(
            f"Every cell diverged, so there is no best model. {run.failures[cells[0]]}",
            RuntimeWarning,
            stacklevel=2,
        )
        return Search({}, diverged, {}, {})

    def accuracies(X: Any, y: np.ndarray) -> list[float]:
        return (descent.predict(list(run.weights.values()), X) == y).mean(axis=1).tolist()

    pairs = zip(accuracies(X, y), accuracies(X_val, y_val), strict=True)
    return Search(dict(zip(models, pairs, strict=True)), diverged, models, run.histories)


def _axis(values: Any, name: str) -> list[float]:
    """One side of the grid, in order and without repeats."""
    listed = list(values) if np.iterable(values) else [values]
    if not listed:
        raise ValueError(f"{name} is empty. Give at least one value.")
    return list(dict.fromkeys(number(f"Each of {name}", value_of(value)) for value in listed))
