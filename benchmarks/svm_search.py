"""Time a 16-cell search on CIFAR-10 against a NumPy loop, and measure the example's peak memory.

The loop is the CS231n assignment's, as the SVM post runs it: one cell after another, in float64,
with a hand-vectorised gradient. No cell here diverges, so both sides do all the work.
Exits with status 1 if a target is missed.
"""

import argparse
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tqdm import tqdm

import tinygrad_lc as tg

LEARNING_RATES = [5e-8, 1e-7, 2e-7, 4e-7]
REGS = [1e4, 2e4, 3e4, 5e4]
BATCH_SIZE = 200
LEAST_SPEEDUP, MOST_GIGABYTES = 8, 1.5


def train_in_numpy(X, y, learning_rate, reg, num_iters):
    W, history = 0.001 * np.random.randn(X.shape[1], 10), []
    for _ in range(num_iters):
        rows = np.random.choice(len(X), BATCH_SIZE, replace=False)
        batch, true = X[rows], (np.arange(BATCH_SIZE), y[rows])
        scores = batch @ W
        violations = np.maximum(scores - scores[true][:, None] + 1, 0)
        violations[true] = 0
        history.append(violations.sum() / BATCH_SIZE + reg * np.sum(W * W))
        counts = (violations > 0).astype(int)
        counts[true] = -counts.sum(axis=1)
        W -= learning_rate * (batch.T @ counts / BATCH_SIZE + 2 * reg * W)
    return W


def search_in_numpy(data, num_iters):
    np.random.seed(0)
    results = {}
    for cell in tqdm(list(itertools.product(LEARNING_RATES, REGS)), "NumPy loop", leave=False):
        W = train_in_numpy(data.X_train, data.y_train, *cell, num_iters)
        splits = [(data.X_train, data.y_train), (data.X_val, data.y_val)]
        results[cell] = [np.mean((X @ W).argmax(axis=1) == y) for X, y in splits]
    return results


def search_on_the_engine(data, num_iters):
    return tg.linear.grid_search(*data[:4], LEARNING_RATES, REGS, num_iters, seed=0).results


def seconds_of(name, search, data, num_iters):
    start = time.perf_counter()
    results = search(data, num_iters)
    seconds = time.perf_counter() - start
    assert len(results) == len(LEARNING_RATES) * len(REGS)
    best = max(validation for _, validation in results.values())
    print(f"{name:24}{seconds:7.2f} s   best validation accuracy {best:.3f}")
    return seconds


def example_gigabytes(path, num_iters):
    example = Path(__file__).parents[1] / "examples" / "cifar10_svm.py"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, example, "--out", folder, "--iters", str(num_iters)]
        subprocess.run([*command, path] if path else command, check=True)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="CIFAR-10's folder or .tar.gz (default: download)")
    parser.add_argument("--iters", type=int, default=1500)
    parser.add_argument("--rounds", type=int, default=3, help="each contestant keeps its best")
    options = parser.parse_args()

    # First, since a child's peak starts from the size of its parent.
    gigabytes = example_gigabytes(options.path, options.iters)

    images = tg.datasets.cifar10(options.path)
    singles, doubles = (tg.datasets.prepare(*images, dtype=d) for d in (np.float32, np.float64))
    contestants = [
        ("grid_search, float32", search_on_the_engine, singles),
        ("grid_search, float64", search_on_the_engine, doubles),
        ("NumPy loop, float64", search_in_numpy, doubles),
    ]
    rounds = [[seconds_of(*c, options.iters) for c in contestants] for _ in range(options.rounds)]
    ours, ours_in_float64, loop = np.min(rounds, axis=0)

    print(f"Speed-up: {loop / ours:.1f}× (target: at least {LEAST_SPEEDUP}×)")
    print(f"Speed-up on float64 data: {loop / ours_in_float64:.1f}×")
    print(f"The example's peak memory: {gigabytes:.2f} GB (target: under {MOST_GIGABYTES} GB)")
    sys.exit(bool(loop / ours < LEAST_SPEEDUP or gigabytes >= MOST_GIGABYTES))


if __name__ == "__main__":
    main()
