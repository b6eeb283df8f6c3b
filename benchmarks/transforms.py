"""The transforms beside their peers. Run `python benchmarks/transforms.py [part of a row's name]`.

The two sides of a row take turns in short bursts, and each is given its best. Times are wall-clock,
since JAX works in threads of its own. The two results are compared first.
"""

import sys
import timeit
from functools import partial

import autograd
import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np

import tinygrad_lc as tg
from tinygrad_lc.trees import leaves

jax.config.update("jax_enable_x64", True)
BURSTS, BURST_SECONDS = 30, 0.02


def rosenbrock(x, xp=np):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def hessian_of_200():
    """The peer is a walk for each row, which is how 0.1.0 found a Hessian."""
    x = np.random.default_rng(0).normal(size=200)

    def row_by_row():
        _, pullback = tg.vjp(tg.grad(rosenbrock), x)
        return np.stack([pullback(unit)[0] for unit in np.eye(len(x))])

    return lambda: tg.hessian(rosenbrock)(x), "a walk for each row", row_by_row


def per_sample_gradients(sizes=(20, 32, 10), samples=128):
    rng = np.random.default_rng(0)
    inputs, hidden, classes = sizes
    shapes = [(inputs, hidden), (hidden,), (hidden, classes), (classes,)]
    params = [rng.normal(0, 0.3, shape).astype(np.float32) for shape in shapes]
    X, y = (
        rng.normal(size=(samples, inputs)).astype(np.float32),
        rng.integers(classes, size=samples),
    )

    def loss_with(xp, log_softmax):
        def loss(params, x, label):
            W1, b1, W2, b2 = params
            return -log_softmax(xp.tanh(x @ W1 + b1) @ W2 + b2)[label]

        return loss

    ours = tg.compile(tg.vmap(tg.grad(loss_with(np, tg.ops.log_softmax)), (None, 0, 0)))
    theirs = jax.jit(jax.vmap(jax.grad(loss_with(jnp, jax.nn.log_softmax)), (None, 0, 0)))
    on_device = jax.device_put((params, X, y))
    return lambda: ours(params, X, y), "jax.jit", lambda: jax.block_until_ready(theirs(*on_device))


def pendulum(x, xp):
    angle, speed = x[0], x[1]
    for _ in range(100):
        angle, speed = angle + 0.01 * speed, speed - 0.01 * xp.sin(angle)
    return angle


def network(W, xp):
    h = W
    for _ in range(3):
        h = xp.tanh(h @ W / len(W))
    return xp.mean(h * h)


def log_sum_exp(x, xp):
    top = xp.max(x, axis=1, keepdims=True)
    return top + xp.log(xp.sum(xp.exp(x - top), axis=1, keepdims=True))


def jvp_of(f, *shape):
    x, v = np.random.default_rng(0).normal(size=(2, *shape))
    ours, theirs = partial(f, xp=np), autograd.make_jvp(partial(f, xp=anp))
    return lambda: tg.jvp(ours, (x,), (v,)), "autograd", lambda: theirs(x)(v)


ROWS = {
    "Hessian of 200 numbers, eager": hessian_of_200,
    "128 per-sample gradients, 20-32-10, compiled": per_sample_gradients,
    "128 per-sample gradients, 64-64-10, compiled": lambda: per_sample_gradients((64, 64, 10)),
    "jvp, one sine": partial(jvp_of, lambda x, xp: xp.sin(x), 8),
    "jvp, Rosenbrock of 64": partial(jvp_of, rosenbrock, 64),
    "jvp, Rosenbrock of 250,000": partial(jvp_of, rosenbrock, 250_000),
    "jvp, 100 steps of a pendulum": partial(jvp_of, pendulum, 2),
    "jvp, three layers of 16": partial(jvp_of, network, 16, 16),
    "jvp, three layers of 256": partial(jvp_of, network, 256, 256),
    "jvp, log-sum-exp of 16 rows": partial(jvp_of, log_sum_exp, 16, 16),
    "jvp, log-sum-exp of 500 rows": partial(jvp_of, log_sum_exp, 500, 500),
}


def best_times(*calls):
    counts = [max(1, int(BURST_SECONDS / timeit.timeit(call, number=1))) for call in calls]
    bursts = [
        [timeit.timeit(call, number=n) / n for call, n in zip(calls, counts, strict=True)]
        for _ in range(BURSTS)
    ]
    return np.min(bursts, axis=0)


def main(wanted=""):
    print("| Task | Ours | Peer | Its time | Ratio |\n|---|--:|---|--:|--:|")
    for name, row in ROWS.items():
        if wanted in name:
            ours, peer, theirs = row()
            for a, b in zip(leaves(ours()), leaves(theirs()), strict=True):
                np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)
            a, b = best_times(ours, theirs) * 1e3
            print(f"| {name} | {a:.3g} ms | {peer} | {b:.3g} ms | {b / a:.1f}× |")


if __name__ == "__main__":
    main(*sys.argv[1:])
