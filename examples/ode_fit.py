"""Recover the four rates of a predator-prey model from noisy counts, through a Runge-Kutta loop."""

import numpy as np
from scipy.optimize import minimize

import tinygrad_lc as tg

STEPS, DT = 300, 0.02


def solve(rates):
    """The prey and the predators after each step."""
    birth, eaten, death, fed = rates

    def slope(y):
        prey, predators = y
        return np.stack([prey * (birth - eaten * predators), predators * (fed * prey - death)])

    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + DT / 2 * k1)
        k3 = slope(y + DT / 2 * k2)
        k4 = slope(y + DT * k3)
        y = y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return tg.scan(step, np.array([2.0, 1.0]), length=STEPS)[1]


def misfit(log_rates):
    return np.mean((solve(np.exp(log_rates)) - counts) ** 2)


true_rates = np.array([1.1, 0.7, 0.9, 0.6])
counts = solve(true_rates) + 0.05 * np.random.default_rng(0).standard_normal((STEPS, 2))

objective = tg.compile(tg.value_and_grad(misfit))
result = minimize(objective, np.zeros(4), jac=True, method="L-BFGS-B")
rates = np.exp(result.x)
print(f"Rates {rates.round(3)}, after {result.nfev} solves of which {objective.eager_calls} eager")
print(f"Largest error in a rate: {np.abs(rates - true_rates).max():.3f}")
