"""Time NumPy calls on tensors, and the transforms, against the same call on plain arrays.

    python benchmarks/ops.py [part of a call ...]

Each figure is a multiple of the plain call's time, on one thread, at the best of many turns.
"""

import os
import sys
import timeit
from functools import partial

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import tinygrad_lc as tg

SIZES = (8, 500)  # x is square, and `rows` holds as many row numbers
CALLS = """
x + x[0]; x * x; x / x.T; x**3; x**x; abs(x); np.sqrt(x); np.exp(x); np.log(x); np.tanh(x)
np.sin(x); np.arctan2(x, x.T); np.logaddexp(0, x); np.maximum(x, 1); np.clip(x, 0.8, 1.2)
np.where(x > 1, x, 0); np.sum(x); np.sum(x, 0); np.mean(x, 1); np.max(x, 1); np.prod(x, 1)
np.var(x, 0); np.std(x); np.nanmean(x, 0); np.median(x, 1); np.quantile(x, 0.3); np.sort(x)
np.cumsum(x, 1); np.cumprod(x, 1); np.diff(x); np.cov(x); x @ x; x @ x[0]; np.outer(x[0], x[1])
np.einsum('ij,kj->ik', x, x); np.einsum('ij,ij->i', x, x); np.tensordot(x, x); np.kron(x, x[:2, :2])
x[rows]; x[rows, rows]; x[x > 1]; x[:, rows]; np.take_along_axis(x, rows[:, None], 1)
np.concatenate([x, x]); np.stack([x, x], -1); np.pad(x, 2); np.tile(x, 2); np.repeat(x, 2, 0)
np.roll(x, 1, 0); np.triu(x); np.convolve(x[0], x[1]); np.interp(x, np.sort(x[0]), x[1])
np.polyval(x[0, :4], x); np.linalg.norm(x); np.linalg.norm(x, axis=1); np.linalg.solve(x, x[0])
np.linalg.inv(x); np.linalg.slogdet(x)[1]; np.linalg.cholesky(x @ x.T); np.linalg.eigh(x)[1]
np.linalg.svd(x)[0]; np.linalg.qr(x)[0]; np.linalg.pinv(x)
"""


def multiples(plain, *others):
    timers = [timeit.Timer(call) for call in (plain, *others)]
    number = max(1, int(1e-3 / max(timer.timeit(1) for timer in timers)))
    base, *times = np.min([[timer.timeit(number) for timer in timers] for _ in range(7)], axis=0)
    return [f"{time / base:.1f}" for time in times]


def time_call(call, size):
    rng = np.random.default_rng(0)
    x, rows = rng.uniform(0.5, 1.5, (size, size)), rng.integers(size, size=size)
    f = eval(f"lambda x: {call}", {"np": np, "rows": rows})
    tracked = tg.tensor(x, requires_grad=True)
    upstream = rng.normal(size=np.shape(f(x)))

    def both():
        tracked.grad = None
        f(tracked).backward(upstream)

    return multiples(partial(f, x), partial(f, tracked), both)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


TRANSFORMS = {
    "grad": tg.grad(rosenbrock),
    "hvp": lambda x: tg.hvp(rosenbrock, (x,), (x,)),
    "compiled grad": tg.compile(tg.grad(rosenbrock)),
}


def main(wanted):
    print("| Call | Small: forward | with backward | Large: forward | with backward |")
    print("|---|--:|--:|--:|--:|")
    for call in CALLS.strip().replace("\n", "; ").split("; "):
        if not wanted or any(part in call for part in wanted):
            cells = [cell for size in SIZES for cell in time_call(call, size)]
            print(f"| `{call}` | {' | '.join(cells)} |", flush=True)

    print(f"\n| Rosenbrock's function | {' | '.join(TRANSFORMS)} |\n|---|--:|--:|--:|")
    for size in SIZES:
        x = np.linspace(-1, 1, size**2)
        cells = multiples(*(partial(f, x) for f in (rosenbrock, *TRANSFORMS.values())))
        print(f"| {x.size:,} entries | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
