"""The linear classifiers as scikit-learn estimators.

They minimise the losses of `tg.linear`, and add what a table of raw measurements needs: any kind
of label, standardised columns, an intercept and a solver that needs no tuning.
"""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from tinygrad_lc import linear, ops
from tinygrad_lc._checks import number, whole
from tinygrad_lc._extras import needs_extra
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.linear import inputs

with needs_extra("sklearn", "tg.sklearn"):
    from scipy import sparse
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils import check_random_state
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
    from threadpoolctl import threadpool_limits

    from tinygrad_lc.linear import optimum  # it needs SciPy, which comes with scikit-learn

__all__ = ["SVMClassifier", "SoftmaxClassifier"]

FLOATS = [np.float64, np.float32]
MAX_SOLVER_STEPS = 20_000
MINIBATCH_STEPS = 700
# Each part of a minibatch run takes smaller steps than the last, so that the weights settle.
RATE_SCHEDULE = (1, 1, 1, 0.3, 0.1, 0.03, 0.01)

# From the coefficients and intercept of the prepared columns to those of the user's.
Restore = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def _standardised(X: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, Restore]:
    """Columns of mean 0 and variance 1, and then one of ones."""
    rows = np.ones((len(X), X.shape[1] + 1))
    rows[:, :-1] = X
    scaler = StandardScaler(copy=False)
    rows[:, :-1] = scaler.fit_transform(rows[:, :-1], sample_weight=counts)

    def restore(coef: np.ndarray, intercept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coef = coef / scaler.scale_
        return coef, intercept - coef @ scaler.mean_

    return rows, restore


def _as_stored(X: Any) -> tuple[Any, Restore]:
    """The columns that have entries, and then one of ones.

    Centring would fill the matrix, and scaling would make the rarest words the loudest.
    """
    used = np.flatnonzero(np.bincount(X.indices))
    ones = sparse.csr_array(np.ones((X.shape[0], 1)))
    rows = sparse.csr_array(sparse.hstack([X[:, used], ones], format="csr"))

    def restore(coef: np.ndarray, intercept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whole_coef = np.zeros((len(coef), X.shape[1]))
        whole_coef[:, used] = coef
        return whole_coef, intercept

    return rows, restore


class _Estimator(ClassifierMixin, BaseEstimator):
    _classifier: ClassVar[type[linear.LinearClassifier]]
    _optimum: ClassVar[Callable[..., optimum.Optimum]]
    # For an estimator that was pickled by 0.1.0:
    compile = True
    class_weight: Any = None

    def __init__(
        self,
        learning_rate: float | str = "auto",
        reg: float | str = "auto",
        num_iters: int | None = None,
        batch_size: int = 200,
        random_state: Any = None,
        verbose: bool = False,
        compile: bool = True,
        class_weight: Any = None,
    ) -> None:
        self.learning_rate = learning_rate
        self.reg = reg
        self.num_iters = num_iters
        self.batch_size = batch_size
        self.random_state = random_state
        self.verbose = verbose
        self.compile = compile
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train from fresh weights. If this raises, an earlier fit is still in place."""
        before = dict(vars(self))
        try:
            self._fit(X, y, sample_weight)
        except BaseException:
            self.__dict__ = before  # validate_data has already noted the new columns
            raise
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=FLOATS)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {y[0]}. A classifier needs at least two.")
        counts = self._row_weights(y, labels, sample_weight)
        rows, on_given_columns = _as_stored(X) if sparse.issparse(X) else _standardised(X, counts)

        reg, shares = self._reg(counts.sum()), counts / counts.mean()
        if self.learning_rate == "auto":
            W = self._solve(rows, labels, shares, reg)
        else:
            rows = rows.astype(X.dtype, copy=False)
            W = self._descend(rows, labels, shares, reg).astype(np.float64)
        if len(self.classes_) == 2:  # scikit-learn keeps one score, for the second class
            W = W[:, 1:] - W[:, :1]
        self.coef_, self.intercept_ = on_given_columns(W[:-1].T, W[-1])

    def _row_weights(self, y: np.ndarray, labels: np.ndarray, sample_weight: Any) -> np.ndarray:
        """How many times each row counts."""
        counts = inputs.sample_weights(1 if sample_weight is None else sample_weight, len(y))
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            totals = np.bincount(labels, counts)
            of_class = totals.mean() / np.where(totals > 0, totals, 1)
        else:
            of_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        return inputs.sample_weights(counts * of_class[labels], len(y))

    def _reg(self, rows: float) -> float:
        if self.reg != "auto":
            return number("reg, unless it is 'auto',", value_of(self.reg))
        # scikit-learn's C=1. Two classes share its one vector w as w / 2 and -w / 2, whose squares
        # add up to half of w's.
        return 1 / rows if len(self.classes_) == 2 else 1 / (2 * rows)

    def _steps(self, default: int) -> int:
        steps = default if self.num_iters is None else self.num_iters
        return whole("num_iters", steps, 1, floats=True)

    def _solve(self, rows: Any, labels: np.ndarray, shares: np.ndarray, reg: float) -> np.ndarray:
        limit = self._steps(MAX_SOLVER_STEPS)
        # NumPy and SciPy each bring a BLAS. Used in turns, their waiting threads starve each other.
        with threadpool_limits(1, "blas"):
            found = type(self)._optimum(
                rows, labels, shares, reg, limit, self.verbose, self.compile
            )
        self.loss_curve_, self.n_iter_ = found.history, len(found.history)
        if not found.reached:
            warnings.warn(
                f"{type(self).__name__} stopped short of the optimum after {self.n_iter_} steps, "
                f"of at most {limit}. Raise num_iters, or raise reg, which is {reg:.3g}.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return found.weights

    def _descend(self, rows: Any, labels: np.ndarray, shares: np.ndarray, reg: float) -> np.ndarray:
        rate = number("learning_rate, unless it is 'auto',", value_of(self.learning_rate))
        self.n_iter_ = self._steps(MINIBATCH_STEPS)
        model = self._classifier(seed=check_random_state(self.random_state).randint(2**31 - 1))
        self.loss_curve_ = []
        parts = np.array_split(range(self.n_iter_), len(RATE_SCHEDULE))
        for share, steps in zip(RATE_SCHEDULE, parts, strict=True):
            self.loss_curve_ += model.train(
                rows,
                labels,
                rate * share,
                reg,
                len(steps),
                self.batch_size,
                self.verbose,
                sample_weight=shares,
                compile=self.compile,
            )
        return model.W

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's score. With two classes, one score that is positive for the second."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=FLOATS, reset=False)
        scores = X @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def _scores(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores])

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row of X."""
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]


class SVMClassifier(_Estimator):
    """`tg.linear.LinearSVM` as an estimator. docs/sklearn.md describes the parameters."""

    _classifier = linear.LinearSVM
    _optimum = staticmethod(optimum.hinge_optimum)


class SoftmaxClassifier(_Estimator):
    """`tg.linear.SoftmaxClassifier` as an estimator. docs/sklearn.md describes the parameters."""

    _classifier = linear.SoftmaxClassifier
    _optimum = staticmethod(optimum.softmax_optimum)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The log-probability of each class, in the order of `classes_`."""
        return ops.log_softmax(self._scores(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))
