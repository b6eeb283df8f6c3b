"""The SVM and the softmax classifier. They differ only in their loss."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from tinygrad_lc import ops, randomness
from tinygrad_lc._checks import check_keys, number, whole, working_dtype
from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor, value_of, wrap
from tinygrad_lc.linear import descent, inputs
from tinygrad_lc.linear.descent import Cell, DivergenceError, Loss
from tinygrad_lc.losses import cross_entropy, hinge_loss
from tinygrad_lc.transforms.derivatives import value_and_grad

INITIAL_SCALE = 0.001


def svm_loss(W: Any, X: Any, y: Any, reg: float) -> tuple[Array, Array]:
    """The mean hinge loss of the scores `X @ W`, plus `reg * sum(W * W)`, and its gradient."""
    return _loss_and_gradient(hinge_loss, W, X, y, reg)


def softmax_loss(W: Any, X: Any, y: Any, reg: float) -> tuple[Array, Array]:
    """As `svm_loss`, with cross-entropy in place of the hinge."""
    return _loss_and_gradient(cross_entropy, W, X, y, reg)


def _loss_and_gradient(loss: Loss, W: Any, X: Any, y: Any, reg: Any) -> tuple[Array, Array]:
    weights = inputs.weights(W)
    rows = inputs.matrix(X, "X", columns=len(weights))
    y, strength = inputs.labels(y, rows.shape[0], weights.shape[1]), number("reg", value_of(reg))
    if any(isinstance(item, Tensor) for item in (W, X, reg)):  # keep their gradients flowing
        W, X = (W if isinstance(W, Tensor) else weights), (X if isinstance(X, Tensor) else rows)
        strength = reg
    else:  # the graph ends with this call, so it needs no copy of X
        W, X = weights, rows if is_sparse(rows) else wrap(rows)

    def objective(W: Tensor) -> Tensor:
        return loss(ops.matmul(X, W), y) + strength * np.sum(W * W)

    return value_and_grad(objective)(W)


class LinearClassifier:
    """Predicts the class with the highest score in `X @ W`. A subclass chooses the `loss`.

    There is no separate bias: for one, append a column of ones to X.
    """

    loss: ClassVar[Loss]

    def __init__(self, seed: int | np.random.Generator | None = None) -> None:
        self.W: Any = None  # (features, classes), once trained
        # A stream of its own, for the first weights and the batches, is saved with the model.
        source = randomness.initialisation if seed is None else np.random.default_rng(seed)
        self._random = np.random.default_rng(source.integers(2**63))

    def train(
        self,
        X: Any,
        y: Any,
        learning_rate: float = 1e-3,
        reg: float = 1e-5,
        num_iters: int = 100,
        batch_size: int = 200,
        verbose: bool = False,
        *,
        sample_weight: Any = None,
        compile: bool = True,
    ) -> list[float]:
        """Take `num_iters` steps from the present weights, and return the loss before each.

        `sample_weight` makes the mean loss a weighted one. If this raises, the model is as it was.
        """
        cell = number("learning_rate", value_of(learning_rate)), number("reg", value_of(reg))
        X = self._checked(X)
        models, run = self._train_copies(
            X, y, [cell], num_iters, batch_size, verbose, compile, sample_weight
        )
        if run.failures:
            raise DivergenceError(run.failures[cell])
        self.W, self._random = models[cell].W, models[cell]._random
        return run.histories[cell]

    def _train_copies(
        self,
        X: Any,
        y: Any,
        cells: Sequence[Cell],
        steps: int,
        size: int,
        verbose: bool,
        compile: bool,
        sample_weight: Any = None,
    ) -> tuple[dict[Cell, Self], descent.Descent]:
        """What this model would become in each cell. It stays as it is."""
        steps = whole("num_iters", steps, 0, floats=True)
        size = whole("batch_size", size, floats=True)
        random = copy.deepcopy(self._random)
        if self.W is None:
            y = inputs.labels(y, X.shape[0])
            start = INITIAL_SCALE * random.standard_normal((X.shape[1], y.max() + 1))
        else:
            start = self._weights()
            y = inputs.labels(y, X.shape[0], classes=start.shape[1])
        start = start.astype(working_dtype(X.dtype))
        shares = None
        if sample_weight is not None:
            shares = inputs.sample_weights(sample_weight, len(y))
            shares = (shares / shares.mean()).astype(start.dtype)
        batches = descent.draw_rows(X.shape[0], size, random)
        run = descent.descend(
            type(self).loss, start, cells, X, y, shares, batches, steps, verbose, compile
        )

        models = {cell: copy.copy(self) for cell in run.weights}
        for cell, model in models.items():
            model.W, model._random = run.weights[cell], copy.deepcopy(random)
        return models, run

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row of X."""
        if self.W is None:
            raise RuntimeError(
                f"This {type(self).__name__} is not trained yet. Call train(X, y) before predict."
            )
        return descent.predict([self._weights()], self._checked(X))[0]

    def _weights(self) -> np.ndarray:
        return inputs.weights(self.W)  # users may set it themselves

    def _checked(self, X: Any) -> Any:
        return inputs.matrix(X, columns=None if self.W is None else len(self._weights()))

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that is needed to predict, or to go on training as if never stopped."""
        return {
            "classifier": type(self).__name__,
            "W": None if self.W is None else self._weights().copy(),
            "random": json.dumps(self._random.bit_generator.state),  # it holds 128-bit integers
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take on a saved state. If it does not fit, raise and leave the model as it was."""
        expected, name = self.state_dict(), type(self).__name__
        check_keys(state, expected, name)
        if state["classifier"] != name:
            raise ValueError(
                f"This state is of a {state['classifier']!r}, not of a {name}. Load it into that "
                "kind of classifier."
            )
        W = None if state["W"] is None else inputs.weights(state["W"], "The saved W").copy()
        if self.W is not None and (W is None or W.shape != expected["W"].shape):
            raise ValueError(
                f"This {name} has weights of shape {expected['W'].shape}, but the state has "
                f"{'none' if W is None else W.shape}. Load it into a new {name}()."
            )
        random = np.random.default_rng()
        try:
            random.bit_generator.state = json.loads(state["random"])
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            raise ValueError(f"The saved random stream is damaged: {error}") from error
        self.W, self._random = W, random

    def __repr__(self) -> str:
        size = (
            "untrained" if self.W is None else "{} features, {} classes".format(*np.shape(self.W))
        )
        return f"<{type(self).__name__}: {size}>"


class LinearSVM(LinearClassifier):
    """A linear classifier trained on the multiclass hinge loss."""

    loss = staticmethod(hinge_loss)


class SoftmaxClassifier(LinearClassifier):
    """A linear classifier trained on cross-entropy: multinomial logistic regression."""

    loss = staticmethod(cross_entropy)
