"""Time `tg.fit` beside PyTorch's usual loop, after `pip install torch llvmlite`.

    python benchmarks/fit.py

Both train an MLP with dropout by Adam, on one thread, in float32, and record each epoch's loss and
accuracy. PyTorch gets its quickest idiom: fused Adam, and batches by index with no DataLoader.
Each call has a new optimiser. The calls take turns, and each keeps its best round.
"""

import os
import time
from functools import partial
from itertools import pairwise

os.environ |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")

import numpy as np
import torch

import tinygrad_lc as tg

ROUNDS, EPOCHS = 9, 10
# The layers' widths, the rows, the batch size, and the rows held out.
RUNS = [
    ((20, 32, 4), 2048, 32, 0),
    ((20, 32, 4), 1000, 32, 0),
    ((20, 64, 64, 4), 2000, 64, 0),
    ((20, 32, 4), 2000, 32, 500),
    ((2, 64, 3), 300, 32, 0),
    ((784, 128, 10), 2000, 64, 0),
]


def network(nn, widths):
    hidden = [(nn.Linear(*pair), nn.ReLU(), nn.Dropout(0.1)) for pair in pairwise(widths[:-1])]
    return nn.Sequential(*[layer for three in hidden for layer in three], nn.Linear(*widths[-2:]))


def fit_with_torch(model, X, y, *, epochs, batch_size, validation):
    X, y = torch.from_numpy(X), torch.from_numpy(y)
    optimizer, history = torch.optim.Adam(model.parameters(), fused=True), []
    for _ in range(epochs):
        model.train()
        total = correct = 0
        for rows in torch.randperm(len(X)).split(batch_size):
            optimizer.zero_grad()
            scores, labels = model(X[rows]), y[rows]
            loss = torch.nn.functional.cross_entropy(scores, labels)
            loss.backward()
            optimizer.step()
            total += loss.item() * len(rows)
            correct += (scores.argmax(1) == labels).sum().item()
        history.append([total / len(X), correct / len(X)])
        if validation:
            model.eval()
            with torch.no_grad():
                scores, labels = model(torch.from_numpy(validation[0])), torch.tensor(validation[1])
                history[-1].append(torch.nn.functional.cross_entropy(scores, labels).item())
                history[-1].append((scores.argmax(1) == labels).float().mean().item())
    return history


def seconds(call):
    started = time.process_time()
    call()
    return time.process_time() - started


def compare(widths, rows, batch_size, held_out):
    """The seconds of our first call, then the best of ours, of ours eagerly and of PyTorch's."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows + held_out, widths[0]), np.float32)
    y = (X @ rng.standard_normal((widths[0], widths[-1]))).argmax(axis=1)
    validation = (X[rows:], y[rows:]) if held_out else None
    settings = {"epochs": EPOCHS, "batch_size": batch_size, "validation": validation}
    ours = partial(tg.fit, network(tg.nn, widths), X[:rows], y[:rows], progress=False, **settings)
    theirs = partial(fit_with_torch, network(torch.nn, widths), X[:rows], y[:rows], **settings)
    first, calls = seconds(ours), [ours, partial(ours, compile=False), theirs]
    return first, *np.min([[seconds(call) for call in calls] for _ in range(ROUNDS)], axis=0)


if __name__ == "__main__":
    print(
        "| MLP | Rows | Batch | Held out | First call, ms | Ours, ms | `compile=False`, ms "
        "| PyTorch, ms | Ratio |\n|---|" + "--:|" * 8
    )
    for widths, *sizes in RUNS:
        _, ours, _, theirs = times = compare(widths, *sizes)
        cells = ["-".join(map(str, widths)), *map(str, sizes), *(f"{t * 1e3:.0f}" for t in times)]
        print(f"| {' | '.join(cells)} | {theirs / ours:.1f} |")
