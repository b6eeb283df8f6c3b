"""Time and size of the stepper's views: `python benchmarks/stepper.py`.

The batches have CIFAR-10's shapes and random pixels, so nothing is downloaded. Each long graph is
measured at two lengths, to show how the cost grows.
"""

import time
from functools import partial

import numpy as np

import tinygrad_lc as tg
from tinygrad_lc import nn

rng = np.random.default_rng(0)


def svm():
    X, y = rng.normal(0, 60, (200, 3073)), rng.integers(10, size=200)
    W = tg.tensor(rng.normal(0, 1e-3, (3073, 10)), requires_grad=True)
    return tg.losses.hinge_loss(X @ W, y) + 2.5e4 * np.sum(W * W), W


def network(*layers):
    model = nn.Sequential(*layers)
    images, y = rng.random((200, 3, 32, 32), np.float32), rng.integers(10, size=200)
    return tg.losses.cross_entropy(model(images), y), next(iter(model.parameters()))


def two_layer_net():
    return network(nn.Flatten(), nn.Linear(3072, 100), nn.ReLU(), nn.Linear(100, 10))


def convolutional_net():
    features = nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return network(*features, nn.Linear(4096, 10))


def chain(ops):
    w, h = tg.tensor([0.9, 1.0, 1.1], requires_grad=True), np.ones(3)
    for _ in range(ops // 2):
        h = np.tanh(h * w)
    return h.sum(), w


def loop_over_rows(rows):
    x = tg.tensor(rng.normal(size=(rows, 3)), requires_grad=True)
    return np.stack([x[i] for i in range(rows)]).sum(), x


def embedding_lookups(count):
    table = nn.Embedding(50_000, 64)
    return sum(table([i]).sum() for i in range(count)), table.weight


GRAPHS = {
    "SVM, batch of 200": svm,
    "two-layer net, batch of 200": two_layer_net,
    "convolutional net, batch of 200": convolutional_net,
    "20 lookups in a 50,000 x 64 table": partial(embedding_lookups, 20),
    "chain of 1,000 ops": partial(chain, 1000),
    "chain of 10,000 ops": partial(chain, 10_000),
    "x[i] for 1,000 rows": partial(loop_over_rows, 1000),
    "x[i] for 10,000 rows": partial(loop_over_rows, 10_000),
}


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return result, f"{time.perf_counter() - start:.2f} s"


def main():
    tg.explain(chain(2)[0]).to_html()  # loads the stepper's modules and files
    print("| Graph | Steps | `explain` | `print` | `why` | `to_html` | Page |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, build in GRAPHS.items():
        loss, leaf = build()
        trace, explaining = timed(tg.explain, loss)
        _, printing = timed(str, trace)
        _, asking = timed(trace.why, leaf, (0,) * leaf.ndim)
        page, writing = timed(trace.to_html)
        size = f"{len(page.encode()) / 1e6:.2f} MB"
        cells = name, f"{len(trace):,}", explaining, printing, asking, writing, size
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
