"""Time the gradient of the Gaussian process example beside PyTorch's, after `pip install torch`.

Both run eagerly on one thread, in float64, in turns, and each keeps its best round.
"""

import os
import time
import timeit
from functools import partial

os.environ |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")

import numpy as np
import torch

import tinygrad_lc as tg
from tinygrad_lc.scipy.linalg import cholesky, solve_triangular


def loss(xp, factor, solve, logs, x, y, identity):
    length, height, noise = xp.exp(logs)
    kernel = height**2 * xp.exp(-0.5 * ((x[:, None] - x) / length) ** 2)
    lower = factor(kernel + noise**2 * identity)
    return 0.5 * xp.sum(solve(lower, y) ** 2) + xp.sum(xp.log(xp.diag(lower)))


ours = tg.grad(
    partial(loss, np, partial(cholesky, lower=True), partial(solve_triangular, lower=True))
)


def theirs(logs, *data):
    solve = partial(torch.linalg.solve_triangular, upper=False)
    return torch.autograd.grad(loss(torch, torch.linalg.cholesky, solve, logs, *data), logs)[0]


for points in (80, 600, 1500):
    x = np.random.default_rng(0).uniform(-4, 4, points)
    arrays = np.array([0.0, 0.0, -1.0]), x, np.sin(2 * x)[:, None], np.eye(points)
    logs, *data = map(torch.tensor, arrays)
    calls = partial(ours, *arrays), partial(theirs, logs.requires_grad_(), *data)
    np.testing.assert_allclose(calls[0](), calls[1](), rtol=1e-7)
    rounds = [
        [timeit.timeit(call, timer=time.process_time, number=1) for call in calls]
        for _ in range(6000 // points)
    ]
    our_time, their_time = 1e3 * np.min(rounds, axis=0)
    print(f"{points:5} points: {our_time:7.2f} ms, PyTorch {their_time:7.2f} ms")
