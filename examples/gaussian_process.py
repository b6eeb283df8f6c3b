"""Fit a Gaussian process with SciPy's L-BFGS, differentiating through a Cholesky factorisation."""

import numpy as np
from scipy.optimize import minimize

import tinygrad_lc as tg
from tinygrad_lc.scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular

rng = np.random.default_rng(0)
x = rng.uniform(-4, 4, 80)
y = np.sin(2 * x) + 0.1 * rng.standard_normal(len(x))


def kernel(a, b, length, height):
    return height**2 * np.exp(-0.5 * ((a[:, None] - b) / length) ** 2)


def covariance(length, height, noise):
    return kernel(x, x, length, height) + noise**2 * np.eye(len(x))


def negative_log_likelihood(logs):
    """Of the logarithms of the three settings, which keeps them positive. Less a constant."""
    lower = cholesky(covariance(*np.exp(logs)), lower=True)
    whitened = solve_triangular(lower, y, lower=True)
    return 0.5 * np.sum(whitened**2) + np.sum(np.log(np.diag(lower)))


objective = tg.value_and_grad(negative_log_likelihood)
result = minimize(objective, np.zeros(3), jac=True, method="L-BFGS-B", bounds=[(-5, 3)] * 3)
length, height, noise = np.exp(result.x)
print(f"Length {length:.3f}, height {height:.3f}, noise {noise:.3f}, in {result.nit} steps")

grid = np.linspace(-3.5, 3.5, 100)
mean = kernel(grid, x, length, height) @ cho_solve(cho_factor(covariance(length, height, noise)), y)
print(f"Largest error against the true curve: {np.abs(mean - np.sin(2 * grid)).max():.3f}")
