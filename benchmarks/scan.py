"""Time the compiled gradient of a Runge-Kutta loop beside `jax.jit`'s, after `pip install jax`.

The two take turns, and each keeps its best round. A ratio above 1 means that we are faster.
"""

import time
import timeit
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import tinygrad_lc as tg

jax.config.update("jax_enable_x64", True)


def predators(xp, k, y):
    return xp.stack([k[0] * y[0] - k[1] * y[0] * y[1], k[2] * y[0] * y[1] - k[3] * y[1]])


def pendulum(xp, k, y):
    return xp.stack([y[1], -k[0] * xp.sin(y[0]) - k[1] * y[1]])


def neural(xp, k, y):
    return xp.tanh(y @ k) - y


def misfit(xp, scan, slope, k, start, observed):
    def step(y, _):
        a = slope(xp, k, y)
        b = slope(xp, k, y + 0.005 * a)
        c = slope(xp, k, y + 0.005 * b)
        d = slope(xp, k, y + 0.01 * c)
        y = y + 0.01 / 6 * (a + 2 * b + 2 * c + d)
        return y, y

    return xp.mean((scan(step, start, None, len(observed))[1] - observed) ** 2)


rng = np.random.default_rng(0)
SYSTEMS = {
    "Lotka–Volterra": (predators, np.array([1.5, 1, 1, 3]), np.ones(2)),
    "pendulum": (pendulum, np.array([9.8, 0.1]), np.ones(2)),
    "a net of 16 units": (neural, rng.normal(size=(16, 16)) / 4, np.ones(16)),
}


def compare(slope, k, start, steps):
    args = k, start, rng.normal(size=(steps, len(start)))
    ours = partial(tg.compile(tg.grad(partial(misfit, np, tg.scan, slope))), *args)
    jitted = jax.jit(jax.grad(partial(misfit, jnp, jax.lax.scan, slope)))
    on_device = list(map(jnp.asarray, args))
    calls, first_seconds = [ours, lambda: jitted(*on_device).block_until_ready()], []
    for call in calls:
        started = time.perf_counter()
        call()
        first_seconds.append(time.perf_counter() - started)
    np.testing.assert_allclose(calls[0](), calls[1](), rtol=1e-6)
    number = 1 + 10_000 // steps
    rounds = [[timeit.timeit(call, number=number) / number for call in calls] for _ in range(15)]
    return 1e6 * np.min(rounds, axis=0), first_seconds


if __name__ == "__main__":
    print("| System | Steps | Ours, µs | `jax.jit`, µs | Ratio | First call, s | JAX's |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, system in SYSTEMS.items():
        for steps in (300, 30_000):
            (ours, theirs), (first, their_first) = compare(*system, steps)
            times = f"{ours:.0f} | {theirs:.0f} | {theirs / ours:.1f}×"
            print(f"| {name} | {steps:,} | {times} | {first:.2f} | {their_first:.2f} |")
