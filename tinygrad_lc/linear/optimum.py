"""The optimum of a linear classifier's objective, from our derivatives and SciPy's solvers.

Only `tg.sklearn` imports this file, so `tg.linear` does not need SciPy. The data's last column
is ones, and that row of the weights, the intercept, has no penalty. `shares` are the rows' weights
in the loss, with a mean of 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import LinearOperator, cg
from tqdm import tqdm

from tinygrad_lc import ops
from tinygrad_lc.compiler import Compiled
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import wrap
from tinygrad_lc.linear.compiling import fastest
from tinygrad_lc.linear.descent import BAR_DELAY_SECONDS, Loss
from tinygrad_lc.losses import cross_entropy, hinge_loss
from tinygrad_lc.transforms.derivatives import hvp, value_and_grad

# How far above its optimum the objective may stay, as a share of it.
TOLERANCE = 1e-6
TOLERANCE_WITHOUT_HESSIAN = 1e-4
MAX_HESSIAN_SIDE = 1200
STEPS_PER_HESSIAN = 10
MAX_PRODUCTS_PER_STEP = 250
# With more columns than rows, most directions have only the penalty's curvature, and conjugate
# gradients settle them all at once. Scaling by the whole diagonal would spread them out.
SHARE_OF_DIAGONAL = 0.03
NARROWEST_CORNER, WIDEST_CORNER = 1e-3, 1e3
FEWEST_SCORES_TO_COMPILE = 3000  # rows * classes. A smaller fit is over before compiling would be

Evaluate = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the objective and its gradient
Solve = Callable[[np.ndarray, str], np.ndarray]  # with a matrix ("N"), or its transpose ("T")


class Optimum(NamedTuple):
    weights: np.ndarray  # (features, classes)
    history: list[float]  # the objective after each step
    reached: bool


def objective(weights: Array, loss: Loss, X: Any, penalties: Array, *targets: Any) -> Array:
    """The mean loss plus the penalty: a pure function, and the only one that is minimised."""
    return loss(ops.matmul(X, weights), *targets) + np.sum(penalties * weights * weights)


def _bends(loss: Loss, scores: Array, contrast: Array, *targets: Any) -> Array:
    """Each row's Hessian for its scores, times `contrast`. One product serves all the rows."""
    direction = np.broadcast_to(contrast, scores.shape)
    return hvp(lambda scores: loss(scores, *targets), (scores,), (direction,))


compiled_gradient, compiled_bends = Compiled(value_and_grad(objective)), Compiled(_bends)


def softmax_optimum(
    X: Any,
    y: np.ndarray,
    shares: np.ndarray,
    reg: float,
    max_steps: int,
    verbose: bool,
    compile: bool,
) -> Optimum:
    with _progress(verbose) as bar:
        solver = _Solver(X, y.max() + 1, reg, max_steps, bar, compile)
        # The objective is flat at its optimum, so probabilities are only as close as its root.
        return solver.result(solver.minimise(_softmax_loss, (y, shares), solver.tolerance / 1000))


def hinge_optimum(
    X: Any,
    y: np.ndarray,
    shares: np.ndarray,
    reg: float,
    max_steps: int,
    verbose: bool,
    compile: bool,
) -> Optimum:
    """The method of multipliers, since L-BFGS stalls on the hinge's corner.

    Each round minimises a hinge whose corners are rounded, and then moves each corner so that its
    slope at 0 is the one just found. Where the slopes settle is the optimum of the true hinge.
    """
    with _progress(verbose) as bar:
        solver = _Solver(X, y.max() + 1, reg, max_steps, bar, compile)
        margins = 1 - np.eye(y.max() + 1)[y]
        slopes, gap, tolerance = np.zeros_like(margins), 1.0, 0.01
        # Without a Hessian, narrow corners cost many products, so they are approached slowly.
        width, narrowing = (1.0, 3.0) if solver.has_hessian else (_easy_width(X, reg), 1.3)
        while True:
            idle = solver.steps + (not solver.has_hessian)  # without one, a step is always taken
            if not solver.minimise(_rounded_hinge, (y, shares, margins, slopes, width), tolerance):
                return solver.result(reached=False)
            scores = X @ solver.weights
            violations = _violations(scores, y, margins)
            slopes = np.clip(slopes + violations / width, 0, 1)
            # slope * violation is nowhere above the hinge, and these weights minimise it (with
            # the penalty). So the optimum lies between the two: this is the duality gap.
            excess = np.sum(shares @ (np.maximum(violations, 0) - slopes * violations)) / len(y)
            value = objective(solver.weights, _hinge_loss, X, solver.penalties, y, shares)
            previous, gap = gap, excess / solver.size_of(value)
            if gap + tolerance <= solver.tolerance:
                return solver.result(reached=True)
            tolerance = min(tolerance, max(gap, solver.tolerance) / 100)
            if solver.steps <= idle:  # the weights must be found more closely to get any further
                tolerance /= 10
            elif gap > previous / 4:  # a narrower corner takes fewer rounds, but harder ones
                width = max(width / narrowing, NARROWEST_CORNER)


def _easy_width(X: Any, reg: float) -> float:
    """That of a corner which gives an average row only a few times the penalty's curvature."""
    rows = X.shape[0]
    squared_length = (X * X).sum() / rows - 1  # less the column of ones
    return float(np.clip(squared_length / (reg * rows + 1e-12), 1, WIDEST_CORNER)) / 5


def _softmax_loss(scores: Array, y: Array, shares: Array) -> Array:
    return np.mean(shares * cross_entropy(scores, y, reduction="none"))


def _hinge_loss(scores: Array, y: Array, shares: Array) -> Array:
    return np.mean(shares * hinge_loss(scores, y, reduction="none"))


def _violations(scores: Array, y: Array, margins: Array) -> Array:
    return scores - ops.gather(scores, y, keepdims=True) + margins


def _rounded_hinge(
    scores: Array, y: Array, shares: Array, margins: Array, slopes: Array, width: Any
) -> Array:
    """The hinge with a parabola of this width for each corner, which has these slopes at 0."""
    shifted = _violations(scores, y, margins) + width * slopes
    curved = np.clip(shifted, 0, width)
    terms = curved * (shifted - curved / 2) / width - width / 2 * slopes * slopes
    return np.sum(shares[:, None] * terms) / len(y)


def _progress(verbose: bool) -> tqdm:
    return tqdm(desc="Training", delay=BAR_DELAY_SECONDS, disable=not verbose)


class _Solver:
    """Minimises smooth objectives one after another, each from where the last one ended."""

    def __init__(
        self, X: Any, classes: int, reg: float, max_steps: int, bar: tqdm, compile: bool
    ) -> None:
        self.X, self.max_steps, self.bar = X, max_steps, bar
        self.constant_X = X if sparse.issparse(X) else wrap(X)  # so that no graph copies it
        rows, columns = X.shape
        pays = compile and rows * classes >= FEWEST_SCORES_TO_COMPILE
        self.gradient, self.bends = fastest(compiled_gradient, pays), fastest(compiled_bends, pays)
        self.penalties = np.append(np.full(columns - 1, reg), 0)[:, None]
        self.weights = np.zeros((columns, classes))
        # Adding one number to every class's score changes no loss. Steps are taken in this
        # orthonormal basis of the other directions, which for two classes halves the work.
        self.contrasts = linalg.helmert(classes)
        self.has_hessian = columns * (classes - 1) <= MAX_HESSIAN_SIDE
        self.tolerance = TOLERANCE if self.has_hessian else TOLERANCE_WITHOUT_HESSIAN
        self.negligible = 1e-3 / rows
        self.history: list[float] = []
        self.steps = 0

    def result(self, reached: bool) -> Optimum:
        return Optimum(self.weights, self.history, reached)

    def size_of(self, value: float) -> float:
        """What tolerances are shares of. With no penalty, the optimum itself may be 0."""
        return abs(value) + self.negligible

    def minimise(self, loss: Loss, targets: tuple[Any, ...], tolerance: float) -> bool:
        """Move the weights to the optimum, and say whether they got there."""
        if not self.has_hessian:
            return self._minimise_without_hessian(loss, targets, tolerance)

        def evaluate(weights: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.gradient(
                weights, loss, self.constant_X, self.penalties, *targets
            )
            return float(value), (self.contrasts @ gradient.T).ravel()

        while True:
            solve = self._root_of_hessian(loss, targets)
            value, gradient = evaluate(self.weights)
            # What Newton's step would gain. Curvature changes along the way, hence the margin.
            share = np.sum(solve(gradient, "T") ** 2) / 2 / self.size_of(value)
            aim = tolerance / 100
            if share <= aim:
                return True
            if self.steps >= self.max_steps:
                return False
            if not self._run(evaluate, solve, np.sqrt(aim / share)):
                return share <= self.tolerance  # rounding hides any further gain

    def _run(self, evaluate: Evaluate, solve: Solve, shrink: float) -> bool:
        """Run L-BFGS until the gradient has shrunk by this factor, and say whether it gained.

        It works in coordinates where Newton's step has length 1, as its own first step has.
        """
        start = self.weights
        first, gradient = evaluate(start)
        length = np.linalg.norm(solve(gradient, "T"))

        def weights_at(point: np.ndarray) -> np.ndarray:
            step = length * solve(point, "N")
            return start + step.reshape(len(self.contrasts), -1).T @ self.contrasts

        def gain(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = evaluate(weights_at(point))
            return (value - first) / length**2, solve(slope, "T") / length

        def note(intermediate_result: Any) -> None:
            self.history.append(float(first + intermediate_result.fun * length**2))
            self.bar.update()

        options = {
            "maxiter": min(self.max_steps - self.steps, STEPS_PER_HESSIAN),
            "gtol": shrink / np.sqrt(gradient.size),
            "ftol": 0,
            "maxls": 60,
            "maxcor": 20,
        }
        found = optimize.minimize(
            gain,
            np.zeros_like(gradient),
            jac=True,
            method="L-BFGS-B",
            callback=note,
            options=options,
        )
        self.weights = weights_at(found.x)
        self.steps += max(found.nit, 1)
        return found.nit > 0 and found.fun < 0

    def _root_of_hessian(self, loss: Loss, targets: tuple[Any, ...]) -> Solve:
        """Solves with the Hessian's Cholesky factor, which undoes correlation between columns."""
        count, columns = len(self.contrasts), self.X.shape[1]
        scores = self.X @ self.weights
        hessian = np.zeros((count, columns, count, columns))
        for j, contrast in enumerate(self.contrasts):
            bends = self.bends(loss, scores, contrast, *targets)
            rows = np.flatnonzero(bends.any(axis=1))
            curved = self.X[rows]
            for k, bend in enumerate(self.contrasts[j:] @ bends[rows].T, j):
                block = curved.T @ (curved * bend[:, None])
                hessian[j, :, k] = block.toarray() if sparse.issparse(block) else block
        square = hessian.reshape(count * columns, -1)
        floor = 1e-12 * square.max() + 1e-6 * self.negligible  # where nothing is curved
        square[np.diag_indices_from(square)] += np.tile(2 * self.penalties[:, 0], count) + floor
        root = linalg.cholesky(square)
        return lambda vector, trans: linalg.solve_triangular(
            root, vector, trans, check_finite=False
        )

    def _minimise_without_hessian(
        self, loss: Loss, targets: tuple[Any, ...], tolerance: float
    ) -> bool:
        """Newton's steps, each halved until it gains. Memory is a few sets of weights."""
        while self.steps < self.max_steps:
            value, gradient = self.gradient(
                self.weights, loss, self.constant_X, self.penalties, *targets
            )
            scores = self.X @ self.weights
            step, is_solved = self._newton_step(loss, targets, scores, gradient)
            gain, move = -np.vdot(gradient, step) / 2, self.X @ step
            share = gain / self.size_of(value)
            self.steps += 1
            for length in 0.5 ** np.arange(50):
                weights = self.weights + length * step
                found = loss(scores + length * move, *targets) + np.sum(self.penalties * weights**2)
                if found < value - length * gain / 5:
                    break
            else:
                return share <= self.tolerance  # rounding hides any further gain
            self.weights = weights
            self.history.append(float(found))
            self.bar.update()
            if is_solved and share <= tolerance:
                return True
        return False

    def _newton_step(
        self, loss: Loss, targets: tuple[Any, ...], scores: np.ndarray, gradient: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """Roughly, by conjugate gradients, and whether they got as close as was asked."""
        probe = np.arange(scores.shape[1]) - (scores.shape[1] - 1) / 2  # it moves every margin
        curvatures = self.bends(loss, scores, probe, *targets) @ probe / (probe @ probe)
        rows = np.flatnonzero(curvatures > 0)  # for the hinge, only those in a corner
        curved = self.X if len(rows) == len(scores) else self.X[rows]
        of_penalty = 2 * self.penalties + 1e-6 * self.negligible
        diagonal = (curved * curved).T @ curvatures[rows, None]
        scales = 1 / np.sqrt(of_penalty + SHARE_OF_DIAGONAL * diagonal)

        def times_hessian(vector: np.ndarray) -> np.ndarray:
            step, move = scales * vector.reshape(len(scales), -1), np.zeros_like(scores)
            move[rows] = curved @ step @ self.contrasts
            bends = self.bends(loss, scores, move, *targets)[rows] @ self.contrasts.T
            return (scales * (curved.T @ bends + of_penalty * step)).ravel()

        downhill = -(scales * (gradient @ self.contrasts.T)).ravel()
        hessian = LinearOperator((downhill.size, downhill.size), times_hessian, dtype=float)
        found, failure = cg(hessian, downhill, rtol=0.1, maxiter=MAX_PRODUCTS_PER_STEP)
        return scales * found.reshape(len(scales), -1) @ self.contrasts, not failure
