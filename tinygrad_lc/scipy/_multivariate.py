"""The formulas of the distributions of vectors. As in SciPy, all results are float64."""

import math
from typing import Any

import numpy as np
import scipy.stats

from tinygrad_lc import ops
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.ops.dtypes import as_array

LOG_2_PI = math.log(2 * math.pi)
# SciPy's limits, relative to the largest variance: for a variance of 0, and for being on a plane.
NO_VARIANCE = 1e6 * np.finfo(np.float64).eps
NO_DISTANCE = 1e3 * NO_VARIANCE


class Normal:
    def logpdf(
        self, x: Array, mean: Array = None, cov: Any = 1, allow_singular: bool = False
    ) -> Array:
        if isinstance(cov, scipy.stats.Covariance):
            cov, allow_singular = cov.covariance, cov.rank < cov.shape[-1]
        mean, cov = _mean_and_matrix(mean, cov)
        x, size = as_array(x, np.float64), len(cov)
        if size == 1 and x.ndim < 2:
            x = x.reshape(-1, 1)
        offsets = x - mean
        if offsets.shape[-1] != size:
            raise ValueError(f"The last axis of x must have length {size}, but x is {x.shape}.")
        rows = offsets.reshape(-1, size)
        factor, log_volume, _, (normals, margin) = _factorised(cov, allow_singular)
        whitened = ops.solve_triangular(factor, rows.T, lower=True)
        result = -(log_volume + np.sum(whitened * whitened, axis=0)) / 2
        if allow_singular:
            is_off = np.linalg.norm(value_of(rows) @ normals, axis=-1) > margin
            result = np.where(is_off, -np.inf, result)
        return np.squeeze(result.reshape(offsets.shape[:-1]))[()]

    def pdf(self, x: Array, mean: Array = None, cov: Any = 1, allow_singular: bool = False) -> Any:
        return np.exp(self.logpdf(x, mean, cov, allow_singular))

    def entropy(self, mean: Array = None, cov: Any = 1) -> Array:
        cov = cov.covariance if isinstance(cov, scipy.stats.Covariance) else cov
        _, log_volume, rank, _ = _factorised(_mean_and_matrix(mean, cov)[1], allow_singular=True)
        return (log_volume + rank) / 2


def _mean_and_matrix(mean: Array, cov: Array) -> tuple[Array, Array]:
    """`cov` may be a number, a diagonal or a matrix, and `mean` may be left out."""
    cov = as_array(1 if cov is None else cov, np.float64)
    if mean is None:
        mean = np.zeros(len(cov) if cov.ndim == 2 else 1)
    mean = as_array(mean, np.float64)
    size = mean.size
    if size == 1 and cov.size == 1:
        return mean.reshape(1), cov.reshape(1, 1)
    if mean.ndim != 1 or cov.shape not in ((), (size,), (size, size)):
        raise ValueError(
            "mean must be a vector, and cov a number, a vector or a square matrix of the same "
            f"length. Their shapes are {mean.shape} and {cov.shape}."
        )
    return mean, cov if cov.ndim == 2 else cov * np.eye(size)


def _factorised(cov: Array, allow_singular: bool) -> tuple[Array, Array, Array, Any]:
    """A Cholesky factor, log det(2 pi cov), the rank, and the directions that have no variance.

    Those directions get a constant variance, which the determinant then leaves out. That changes
    nothing on the support, and the gradient needs no eigenvectors, which repeated variances lack.
    """
    rank, normals, largest, log_filling = len(cov), None, 0, 0
    if allow_singular:
        variances, directions = np.linalg.eigh(value_of(cov))
        largest = np.max(np.abs(variances))
        is_flat = np.abs(variances) <= NO_VARIANCE * largest
        normals, filling = directions * is_flat, np.where(largest > 0, largest, 1)
        rank, log_filling = np.sum(~is_flat), np.sum(is_flat) * np.log(filling)
        # These equal the normals, but turn with cov, which second derivatives must see.
        turning = np.linalg.solve(cov / filling + normals @ normals.T, normals)
        overlaps = turning.T @ turning + np.eye(len(cov)) * ~is_flat
        cov = cov + filling * (turning @ np.linalg.solve(overlaps, turning.T))
    factor = np.linalg.cholesky(cov)
    pivots = np.diagonal(factor) ** 2
    if holds(value_of(np.any(pivots <= NO_VARIANCE * np.diagonal(cov)))):  # 0, but for rounding
        raise np.linalg.LinAlgError(
            "cov is singular. Add a little to its diagonal, or pass allow_singular=True."
        )
    log_volume = rank * LOG_2_PI + np.sum(np.log(pivots)) - log_filling
    return factor, log_volume, rank, (normals, NO_DISTANCE * largest)


class Dirichlet:
    def logpdf(self, x: Array, alpha: Array) -> Array:
        """The components are on the first axis of `x`, and the last of them may be left out."""
        x, alpha = as_array(x, np.float64), as_array(alpha, np.float64)
        if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
            raise ValueError(
                "alpha must be a vector, and the first axis of x as long or shorter by one. Their "
                f"shapes are {alpha.shape} and {x.shape}."
            )
        if len(x) < len(alpha):
            x = np.concatenate([x, 1 - np.sum(x, axis=0, keepdims=True)])
        powers = alpha.reshape(-1, *[1] * (x.ndim - 1)) - 1
        for is_wrong, need in (
            (alpha <= 0, "every alpha must be above 0"),
            ((x < 0) | (x > 1), "every x must be between 0 and 1"),
            ((x == 0) & (powers < 0), "x must be above 0 where its alpha is below 1"),
            (np.abs(np.sum(x, axis=0) - 1) > 1e-9, "x must sum to 1 along its first axis"),
        ):
            if holds(value_of(np.any(is_wrong))):
                raise ValueError(f"For a Dirichlet distribution, {need}.")
        log_volume = np.sum(ops.gammaln(alpha)) - ops.gammaln(np.sum(alpha))
        return np.squeeze(np.sum(ops.xlogy(powers, x), axis=0) - log_volume)[()]

    def pdf(self, x: Array, alpha: Array) -> Array:
        return np.exp(self.logpdf(x, alpha))
