"""Minibatch descent for a stack of linear models at once. A single model is a stack of one.

A cell is one pair of a learning rate and a penalty. All cells see the same batches, so their
scores come from one wide matrix product, which is far quicker than many narrow ones.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from tinygrad_lc import ops
from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.compiler import Compiled
from tinygrad_lc.engine.graph import Array, ancestors
from tinygrad_lc.engine.tensor import node_of, value_of, wrap
from tinygrad_lc.engine.walk import walk
from tinygrad_lc.linear import inputs
from tinygrad_lc.linear.compiling import fastest
from tinygrad_lc.losses import cross_entropy, hinge_loss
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


def draw_rows(count: int, batch_size: int, random: np.random.Generator) -> Iterator[Any]:
    """Endless batches, each as the index of some distinct rows."""
    while True:
        yield random.choice(count, batch_size, replace=False) if batch_size < count else ...


@np.errstate(over="ignore", invalid="ignore")  # overflow is looked for, and reported by cell
@recording(True)  # training works under no_grad too
def _step(
    loss: Loss, weights: Array, rates: Array, regs: Array, X: Any, y: Array, shares: Any, rows: Any
) -> tuple[Array, Array]:
    """Each cell's loss on these rows, and its next weights: W - rate * (dW + 2 * reg * W)."""
    cells, classes, features = weights.shape
    batch = X[rows].astype(weights.dtype, copy=False)
    samples = batch.shape[0]
    labels = np.broadcast_to(y[rows], (cells, samples)).reshape(-1)
    # Neither array changes before the walk is done, so `wrap` can spare their copies.
    parameter = wrap(weights.reshape(-1, features))
    parameter.requires_grad = True
    products = ops.matmul(parameter, batch.T if is_sparse(batch) else wrap(batch.T))
    scores = products.reshape(cells, classes, -1).mT.reshape(-1, classes)
    sample_losses = loss(scores, labels, reduction="none").reshape(cells, -1)
    if shares is not None:
        sample_losses = sample_losses * shares[rows]

    # A cell's losses depend on its weights alone. Sending rate / samples back from each of them
    # therefore gives rate * dW for all the cells at once.
    upstream = np.broadcast_to(rates[:, None] / samples, sample_losses.shape)
    root, seed = node_of(sample_losses), checked_upstream(upstream, sample_losses)
    # The bare walk, since backward() would copy the result, and raise for all the cells if one
    # had a NaN. Here that cell's next loss gives it away.
    order = ancestors([root])
    (change,) = walk(order, {root: seed}, keep=order[-1:]).values()  # the oldest is the leaf

    following = weights * (1 - 2 * rates * regs).astype(weights.dtype)[:, None, None]
    following -= change.reshape(weights.shape)
    return value_of(sample_losses).mean(axis=1) + _penalties(weights, regs), following


def _penalties(weights: Array, regs: Array) -> Array:
    flat = weights.reshape(len(weights), 1, weights.shape[1] * weights.shape[2])
    return regs * (flat @ flat.mT)[:, 0, 0]


compiled_step = Compiled(_step)  # it holds the programs of all classifiers


@np.errstate(over="ignore", invalid="ignore")
def descend(
    loss: Loss,
    start: np.ndarray,
    cells: Sequence[Cell],
    X: Any,
    y: np.ndarray,
    shares: np.ndarray | None,
    batches: Iterator[Any],
    num_iters: int,
    verbose: bool,
    compile: bool,
) -> Descent:
    """Train a copy of the weights `start` for each cell, dropping the cells that diverge.

    `shares` are the rows' weights in the loss, with a mean of 1.
    """
    stack = _Stack(start, cells)
    histories: dict[Cell, list[float]] = {cell: [] for cell in cells}

    # The loss's own gradient is bounded, so only the penalty can make the weights grow without
    # end, and it does exactly when a step flips them without shrinking them. Watching the loss
    # instead would miss short runs, and take noisy ones for diverged.
    if num_iters:
        stack.drop(np.array([lr * reg >= 1 for lr, reg in cells]), 1, _overshoot)

    is_dense = not is_sparse(X)
    if is_dense:
        is_scattered = X.strides[1] != X.itemsize  # as a DataFrame's rows are
        X = np.ascontiguousarray(X) if is_scattered else np.asarray(X)
    step = fastest(compiled_step, compile and is_dense)
    # Machine code is quickest if it picks the rows itself. But the compiler copies an argument that
    # is unaligned, and all arguments if the loss fails to compile, so then it gets just the batch.
    picks_rows = not is_dense or (X.flags.aligned and loss in (hinge_loss, cross_entropy))

    with tqdm(
        total=num_iters, desc="Training", delay=BAR_DELAY_SECONDS, disable=not verbose
    ) as bar:
        for iteration, rows in zip(range(1, num_iters + 1), batches, strict=False):
            batch = (X, y, shares, rows)
            if not picks_rows:
                batch = (X[rows], y[rows], None if shares is None else shares[rows], ...)
            while stack.cells:  # after a drop, the others take this batch again
                losses, following = step(
                    loss, stack.weights, stack.learning_rates, stack.regs, *batch
                )
                if not stack.drop(~np.isfinite(losses), iteration, _overflow):
                    break
            if not stack.cells:
                break
            stack.weights = following
            for cell, value in zip(stack.cells, losses.tolist(), strict=True):
                histories[cell].append(value)
            if verbose:
                bar.set_postfix_str(f"loss {losses.min():.4g}", refresh=False)
                bar.update()
    stack.drop(~np.isfinite(_penalties(stack.weights, stack.regs)), num_iters, _overflow)

    weights = {cell: W.T.copy() for cell, W in zip(stack.cells, stack.weights, strict=True)}
    return Descent(weights, {cell: histories[cell] for cell in weights}, stack.failures)


class _Stack:
    """The cells that are still training, with weights of shape (cells, classes, features)."""

    def __init__(self, start: np.ndarray, cells: Sequence[Cell]) -> None:
        self.cells = list(cells)
        self.weights = np.repeat(start.T[None], len(cells), axis=0)
        self.learning_rates, self.regs = np.array(cells).T.copy()
        self.failures: dict[Cell, str] = {}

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


def predict(weights: Sequence[np.ndarray], X: Any) -> np.ndarray:
    """Each model's class for each row of X, as (models, rows), from one pass over X."""
    wide = np.concatenate(weights, axis=1)
    classes = np.empty((len(weights), X.shape[0]), np.intp)
    for rows in inputs.row_chunks(X.shape[0], wide.shape[1] if is_sparse(X) else max(wide.shape)):
        scores = X[rows] @ wide
        classes[:, rows] = scores.reshape(len(scores), len(weights), -1).argmax(axis=2).T
    return classes
