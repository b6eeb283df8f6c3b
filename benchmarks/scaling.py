"""Do time and memory grow no faster than the job? Run `python benchmarks/scaling.py`.

Each row runs in a process of its own. Memory is the growth of its peak resident size.
"""

import gc
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import tinygrad_lc as tg


def chain(ops):
    x = y = tg.tensor(1.0, requires_grad=True)
    for _ in range(ops):
        y = y + x
    y.backward()
    assert x.grad == ops + 1


def row_loop(rows):
    x = tg.tensor(np.ones((rows, 8)), requires_grad=True)
    total = 0
    for i in range(rows):
        total = total + x[i]
    np.sum(total).backward()
    assert (x.grad == 1).all()


def euler_steps(steps):
    k = tg.tensor(0.5, requires_grad=True)
    y = tg.tensor(np.ones(steps + 1))
    for i in range(steps):
        y[i + 1] = y[i] * (1 - k / steps)
    y[-1].backward()
    assert np.isclose(k.grad, -((1 - 0.5 / steps) ** (steps - 1)))


def matrix_by_two_indices(entries):
    n, k = round(entries**0.5), tg.tensor(0.5, requires_grad=True)
    K = tg.tensor(np.zeros((n, n)))
    for i in range(n):
        for j in range(n):
            K[i][j] += k * j
    np.sum(K).backward()
    assert k.grad == n * n * (n - 1) / 2


def constant_rows(rows):
    X = tg.tensor(np.zeros((rows, 8)))
    for i in range(rows):
        X[i] += i
    assert X[-1, 0] == rows - 1


def training_without_the_collector(steps):
    gc.disable()
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 100)), rng.integers(0, 10, 2000)
    W = tg.tensor(np.zeros((100, 10)), requires_grad=True)
    for _ in range(steps):
        batch = rng.integers(0, 2000, 200)
        loss = tg.losses.hinge_loss(X[batch] @ W, y[batch]) + 0.1 * np.sum(W * W)
        loss.backward()
        with tg.no_grad():
            W -= 0.01 * W.grad
        W.grad = None


def peak_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def measure(job, size):
    job(10)
    memory, started = peak_bytes(), time.perf_counter()
    job(size)
    return time.perf_counter() - started, peak_bytes() - memory


JOBS = [
    (chain, [10_000, 100_000, 1_000_000]),
    (row_loop, [1_000, 10_000, 100_000]),
    (euler_steps, [1_000, 10_000, 100_000]),
    (matrix_by_two_indices, [1_024, 10_000, 99_856]),
    (constant_rows, [1_000, 10_000, 100_000]),
    (training_without_the_collector, [100, 1_000, 10_000]),
]

if __name__ == "__main__":
    print("| Job | Size | Seconds | µs each | MB | Bytes each |\n|---|--:|--:|--:|--:|--:|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for job, sizes in JOBS:
            for size in sizes:
                seconds, memory = pool.submit(measure, job, size).result()
                print(
                    f"| {job.__name__.replace('_', ' ')} | {size:,} | {seconds:.2f} "
                    f"| {seconds / size * 1e6:.1f} | {memory / 2**20:.1f} | {memory / size:.0f} |"
                )
