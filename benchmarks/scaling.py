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
