"""Minibatch descent for a stack of linear models at once. A single model is a stack of one.

A cell is one pair of a learning rate and a penalty. All cells see the same batches, so their
scores come from one wide matrix product, which is far quicker than many narrow ones.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from tinygrad_lc._checks import working_dtype
from tinygrad_lc._memory import keep_memory_for
from tinygrad_lc.engine.graph import Array, ancestors
from tinygrad_lc.engine.tensor import Tensor, node_of, wrap
from tinygrad_lc.engine.walk import walk
from tinygrad_lc.linear import inputs
from tinygrad_lc.safety.gradients import checked_upstream
from tinygrad_lc.scopes import recording

Cell = tuple[float, float]
Loss = Callable[..., Array]  # called as loss(scores, labels, reduction="none")

BAR_DELAY_SECONDS = 0.5  # a run that is over sooner needs no bar


class DivergenceError(FloatingPointError, ValueError):
    """Training blew up."""


class Descent(NamedTuple):
    weights: dict[Cell, np.ndarray]  # of the cells that finished, each (features, classes)
    histories: dict[Cell, list[float]]  # their losses, each taken before its step
    failures: dict[Cell, str]  # for the others, when and why they diverged


def draw_batches(
    X: np.ndarray, y: np.ndarray, batch_size: int, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Endless batches of distinct rows, converted to floats only as they are drawn."""
    dtype = working_dtype(X.dtype)
    if X.strides[1] != X.itemsize:  # as from a DataFrame: each row is scattered over memory
        X = np.ascontiguousarray(X)
    while True:
        rows = random.choice(len(X), batch_size, replace=False) if batch_size < len(X) else ...
        yield X[rows].astype(dtype, copy=False), y[rows]


@np.errstate(over="ignore", invalid="ignore")  # overflow is looked for, and reported by cell
@recording(True)  # training works under no_grad too
def descend(
    loss: Loss,
    start: np.ndarray,
    cells: Sequence[Cell],
    batches: Iterator[tuple[np.ndarray, np.ndarray]],
    num_iters: int,
    verbose: bool,
) -> Descent:
    """Train a copy of the weights `start` for each cell, dropping the cells that diverge."""
    stack = _Stack(start, cells)
    histories: dict[Cell, list[float]] = {cell: [] for cell in cells}

    # The loss's own gradient is bounded, so only the penalty can make the weights grow without
    # end, and it does exactly when a step flips them without shrinking them. Watching the loss
    # instead would miss short runs, and take noisy ones for diverged.
    if num_iters:
        stack.drop(np.array([lr * reg >= 1 for lr, reg in cells]), 1, _overshoot)

    with tqdm(
        total=num_iters, desc="Training", delay=BAR_DELAY_SECONDS, disable=not verbose
    ) as bar:
        for iteration in range(1, num_iters + 1):
            X, y = next(batches)
            while stack.cells:  # after a drop, the others take this batch again
                sample_losses = stack.forward(loss, X, y)
                losses = sample_losses.numpy().mean(axis=1) + stack.penalties()
                if not stack.drop(~np.isfinite(losses), iteration, _overflow):
                    break
            if not stack.cells:
                break
            stack.step(sample_losses)
            for cell, value in zip(stack.cells, losses.tolist(), strict=True):
                histories[cell].append(value)
            if verbose:
                bar.set_postfix_str(f"loss {losses.min():.4g}", refresh=False)
                bar.update()
    stack.drop(~np.isfinite(stack.penalties()), num_iters, _overflow)

    weights = {cell: W.T.copy() for cell, W in zip(stack.cells, stack.weights, strict=True)}
    return Descent(weights, {cell: histories[cell] for cell in weights}, stack.failures)


class _Stack:
    """The cells that are still training, with weights of shape (cells, classes, features)."""

    def __init__(self, start: np.ndarray, cells: Sequence[Cell]) -> None:
        self.cells = list(cells)
        self.weights = np.repeat(start.T[None], len(cells), axis=0)
        self.learning_rates, self.regs = np.array(cells).T
        self.failures: dict[Cell, str] = {}

    def forward(self, loss: Loss, X: np.ndarray, y: np.ndarray) -> Tensor:
        """The losses, as (cells, samples), in a graph whose one leaf is the weights."""
        cells, classes, features = self.weights.shape
        # Neither array changes before the step's walk is done, so `wrap` can spare their copies.
        parameter = wrap(self.weights.reshape(-1, features))
        parameter.requires_grad = True
        scores = (parameter @ wrap(X.T)).reshape(cells, classes, -1).mT.reshape(-1, classes)
        return loss(scores, np.tile(y, cells), reduction="none").reshape(cells, -1)

    def penalties(self) -> np.ndarray:
        return self.regs * np.vecdot(self.weights, self.weights).sum(axis=1)

    def step(self, sample_losses: Tensor) -> None:
        """W -= lr * (dW + 2 * reg * W) for each cell, with the penalty done as weight decay."""
        # A cell's losses depend on its weights alone. Sending lr / samples back from each of
        # them therefore gives lr * dW for all the cells at once.
        shape = sample_losses.shape
        upstream = np.broadcast_to(self.learning_rates[:, None] / shape[1], shape)
        root, seed = node_of(sample_losses), checked_upstream(upstream, sample_losses)
        # The bare walk, since backward() would copy the result, and raise for all the cells if
        # one had a NaN. Here that cell's next loss gives it away.
        order = ancestors([root])
        keep_memory_for(order)
        (change,) = walk(order, {root: seed}, keep=order[-1:]).values()  # the oldest is the leaf

        decays = 1 - 2 * self.learning_rates * self.regs
        self.weights *= decays.astype(self.weights.dtype)[:, None, None]
        self.weights -= change.reshape(self.weights.shape)

    def drop(self, failed: np.ndarray, iteration: int, why: Callable[..., str]) -> bool:
        """Take out the cells marked in `failed`, and say whether there were any."""
        if not failed.any():
            return False
        for index in np.flatnonzero(failed):
            cell = self.cells[index]
            self.failures[cell] = f"Training diverged at iteration {iteration}: {why(*cell)}"
        self.cells = [cell for cell in self.cells if cell not in self.failures]
        self.weights = self.weights[~failed]
        self.learning_rates, self.regs = self.learning_rates[~failed], self.regs[~failed]
        return True


def _overshoot(learning_rate: float, reg: float) -> str:
    return (
        f"the learning rate is too high for this penalty. With learning_rate={learning_rate:g} "
        f"and reg={reg:g}, each step multiplies the weights by 1 - 2 * learning_rate * reg = "
        f"{1 - 2 * learning_rate * reg:g}, so they grow without end. Lower either one until "
        f"learning_rate * reg is well below 1."
    )


def _overflow(learning_rate: float, reg: float) -> str:
    return (
        f"the loss is no longer finite. The learning rate is probably too high for the size of "
        f"the values in X (learning_rate={learning_rate:g}, reg={reg:g}). Lower it, or scale X."
    )


def predict(weights: Sequence[np.ndarray], X: np.ndarray) -> np.ndarray:
    """Each model's class for each row of X, as (models, rows), from one pass over X."""
    wide = np.concatenate(weights, axis=1)
    classes = np.empty((len(weights), len(X)), np.intp)
    for rows in inputs.row_chunks(len(X), max(wide.shape)):
        scores = X[rows] @ wide
        classes[:, rows] = scores.reshape(len(scores), len(weights), -1).argmax(axis=2).T
    return classes
