"""Train as DP-SGD does: clip each sample's gradient, then add noise to their sum.

The privacy that this buys is not accounted for here.
"""

import numpy as np

import tinygrad_lc as tg
from tinygrad_lc import nn

MAX_NORM, NOISE, BATCH = 1.0, 0.5, 128


def loss(model, x, label):
    return tg.losses.cross_entropy(model(x[None]), label[None])


@tg.compile
def clipped_sum(model, X, y):
    gradients = tg.vmap(tg.grad(loss), in_axes=(None, 0, 0))(model, X, y)
    squares = sum(np.sum(g.reshape(len(X), -1) ** 2, axis=1) for g in gradients.values())
    scales = MAX_NORM / np.maximum(np.sqrt(squares), MAX_NORM)
    return tg.tree_map(lambda g: np.tensordot(scales, g, 1), gradients)


tg.seed(0)
rng = np.random.default_rng(0)
X, y, X_test, y_test = tg.datasets.spirals()
model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 3))
optimizer = tg.optim.Adam(model.parameters(), lr=0.03)

for _ in range(400):
    rows = rng.choice(len(X), BATCH, replace=False)
    total = clipped_sum(model, X[rows], y[rows])
    for name, parameter in model.named_parameters():
        parameter.grad = (total[name] + rng.normal(0, NOISE * MAX_NORM, parameter.shape)) / BATCH
    optimizer.step()

print(f"Test accuracy: {np.mean(tg.predict(model, X_test).argmax(axis=1) == y_test):.3f}")
