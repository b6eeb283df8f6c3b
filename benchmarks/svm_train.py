"""Time `LinearSVM.train` on CIFAR-10 against the whole loop as one jitted `lax.scan`.

Both draw batches of distinct rows and return every step's loss. JAX has its data on the device
already, and its rows come from NumPy, which draws them far faster than `jax.random.choice`.
It is tried with the weights either way round. Exits with status 1 if the target is missed.
"""

import argparse
import functools
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import tinygrad_lc as tg

LEARNING_RATE, REG, BATCH_SIZE, CLASSES = 1e-7, 2.5e4, 200, 10
LEAST_SPEEDUP = 1.3


@functools.partial(jax.jit, static_argnames="transposed")
def scan(W, X, y, batches, transposed):
    def objective(W, X, y):
        scores = (W @ X.T).T if transposed else X @ W
        is_label = jax.nn.one_hot(y, CLASSES, dtype=W.dtype)
        true_scores = jnp.sum(scores * is_label, axis=1, keepdims=True)
        violations = jax.nn.relu(scores - true_scores + 1 - is_label)
        return violations.sum() / len(X) + REG * jnp.sum(W * W)

    def step(W, rows):
        batch, labels = (a.at[rows].get(mode="promise_in_bounds") for a in (X, y))
        loss, dW = jax.value_and_grad(objective)(W, batch, labels)
        return W - LEARNING_RATE * dW, loss

    W, losses = jax.lax.scan(step, W.T if transposed else W, batches)
    return W.T if transposed else W, losses


def train_in_jax(X, y, num_iters, transposed):
    random = np.random.default_rng(0)
    W = (0.001 * random.standard_normal((X.shape[1], CLASSES))).astype(X.dtype)
    batches = np.array([random.choice(len(X), BATCH_SIZE, False) for _ in range(num_iters)])
    return np.asarray(scan(W, X, y, batches, transposed)[0])


def train_on_the_engine(X, y, num_iters):
    model = tg.linear.LinearSVM(seed=0)
    model.train(X, y, LEARNING_RATE, REG, num_iters, BATCH_SIZE)
    return model.W


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="CIFAR-10's folder or .tar.gz (default: download)")
    parser.add_argument("--iters", type=int, default=1500)
    parser.add_argument("--rounds", type=int, default=5, help="each contestant keeps its best")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    options = parser.parse_args()

    jax.config.update("jax_enable_x64", options.dtype == "float64")
    data = tg.datasets.prepare(*tg.datasets.cifar10(options.path), dtype=np.dtype(options.dtype))
    ours = functools.partial(train_on_the_engine, data.X_train, data.y_train, options.iters)
    theirs = functools.partial(train_in_jax, *map(jnp.asarray, data[:2]), options.iters)
    contestants = {
        "LinearSVM.train": ours,
        "lax.scan": lambda: theirs(transposed=False),
        "the same, W transposed": lambda: theirs(transposed=True),
    }
    seconds, weights = {name: [] for name in contestants}, {}
    for _ in range(1 + options.rounds):  # the first call compiles
        for name, train in contestants.items():
            start = time.perf_counter()
            weights[name] = train()
            seconds[name].append(time.perf_counter() - start)

    print(f"{'':26}first call  repeated  validation accuracy")
    for name, (first, *repeated) in seconds.items():
        accuracy = np.mean((data.X_val @ weights[name]).argmax(axis=1) == data.y_val)
        print(f"{name:26}{first:8.2f} s{min(repeated):8.2f} s  {accuracy:.3f}")
    compiled, *scans = (min(times[1:]) for times in seconds.values())
    print(f"Speed-up: {min(scans) / compiled:.2f}× (target: at least {LEAST_SPEEDUP}×)")
    sys.exit(min(scans) / compiled < LEAST_SPEEDUP)


if __name__ == "__main__":
    main()
