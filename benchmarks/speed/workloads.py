"""The problems that the contestants solve, and the models that several share."""

from dataclasses import dataclass, field

import numpy as np

REG = 0.01
LEARNING_RATE = 1e-5  # small, so that thousands of timed steps do the same work as the first

TITLES = {
    "hinge-4": "hinge loss, 4×4×2",
    "hinge-50": "hinge loss, 50×80×7",
    "hinge-200": "hinge loss, 200×3073×10",
    "hinge-200-plain": "the same, X a plain array",
    "rnn": "RNN, 25 steps, 24 units",
    "chain": "chain of 450 scalar ops",
    "curvature": "net 2-32-32-1, second derivatives in its loss",
    "transformer": "two-block transformer, width 48",
    "mlp-small": "MLP 20-32-4, batch 32, Adam",
    "mlp-large": "MLP 900-200-10, batch 96, Adam",
    "conv": "two convolutions, 32×28×28, Adam",
}
HINGE_SHAPES = {"4": (4, 4, 2), "50": (50, 80, 7), "200": (200, 3073, 10)}
MLP_SHAPES = {"small": (32, 20, 32, 4), "large": (96, 900, 200, 10)}


@dataclass
class Workload:
    kind: str
    params: list
    data: list = field(default_factory=list)
    plain_data: bool = False  # hand the data over as NumPy arrays on each step

    @property
    def trains(self):
        return self.kind in ("mlp", "conv")


def make(name, dtype=np.float32):
    rng = np.random.default_rng(0)

    def normal(*shape, scale=1.0):
        return (scale * rng.standard_normal(shape)).astype(dtype)

    def weights(*shape):
        return normal(*shape, scale=0.1 if len(shape) != 2 else shape[0] ** -0.5)

    kind, size, *options = [*name.split("-"), ""]
    if kind == "hinge":
        rows, features, classes = HINGE_SHAPES[size]
        data = [normal(rows, features), rng.integers(0, classes, rows)]
        return Workload(kind, [weights(features, classes)], data, "plain" in options)
    if kind == "rnn":
        params = [weights(12, 24), weights(24, 24), weights(24)]
        return Workload(kind, params, [normal(25, 8, 12), normal(8, 24)])
    if kind == "chain":
        return Workload(kind, [np.array(0.5, dtype)])
    if kind == "curvature":
        shapes = [(2, 32), (32,), (32, 32), (32,), (32, 1)]
        return Workload(kind, [weights(*shape) for shape in shapes], [normal(64, 2), normal(64)])
    if kind == "transformer":
        block = [(48, 3 * 48), (48, 48), (48, 4 * 48), (4 * 48,), (4 * 48, 48)]
        shapes = [(40, 48), (16, 48), *block, *block, (48, 40)]
        data = [rng.integers(0, 40, (8, 16)), rng.integers(0, 40, 8 * 16)]
        return Workload(kind, [weights(*shape) for shape in shapes], data)
    if kind == "mlp":
        rows, features, hidden, classes = MLP_SHAPES[size]
        shapes = [(features, hidden), (hidden,), (hidden, classes), (classes,)]
        data = [normal(rows, features), rng.integers(0, classes, rows)]
    else:
        shapes = [(8, 1, 3, 3), (8,), (16, 8, 3, 3), (16,), (16 * 7 * 7, 10), (10,)]
        data = [normal(32, 1, 28, 28), rng.integers(0, 10, 32)]
    return Workload(kind, [weights(*shape) for shape in shapes], data)


# `xp` is the contestant's own NumPy-like namespace.


def hinge(xp, params, X, y):
    (W,) = params
    scores = X @ W
    margins = xp.maximum(scores - scores[np.arange(len(y)), y][:, None] + 1, 0)
    return xp.sum(margins) / len(y) - 1 + REG * xp.sum(W * W)


def rnn(xp, params, inputs, h):
    Wx, Wh, b = params
    for x in inputs:
        h = xp.tanh(x @ Wx + h @ Wh + b)
    return xp.sum(h * h)


def chain(xp, params):
    (x,) = params
    for _ in range(150):
        x = x + 0.01 * xp.sin(x)
    return x


def cross_entropy(xp, scores, y):
    shifted = scores - xp.max(scores, axis=1, keepdims=True)
    return xp.mean(xp.log(xp.sum(xp.exp(shifted), axis=1)) - shifted[np.arange(len(y)), y])


def mlp(xp, params, X, y):
    W1, b1, W2, b2 = params
    return cross_entropy(xp, xp.maximum(X @ W1 + b1, 0) @ W2 + b2, y)


def curvature(grad, xp, params, points, source):
    """How far a net is from solving Poisson's equation at some points."""
    W1, b1, W2, b2, W3 = params
    slopes = grad(lambda x: xp.sum(xp.tanh(xp.tanh(x @ W1 + b1) @ W2 + b2) @ W3))
    along_x = grad(lambda x: xp.sum(slopes(x)[:, 0]))(points)[:, 0]
    along_y = grad(lambda x: xp.sum(slopes(x)[:, 1]))(points)[:, 1]
    return xp.mean((along_x + along_y - source) ** 2)


def transformer(layers, xp, params, tokens, targets):
    """`layers` holds the contestant's own softmax, layer norm, ReLU and loss."""
    softmax, normalised, relu, loss = layers
    (batch, length), heads = tokens.shape, 4
    hidden = (params[0][tokens] + params[1]).reshape(batch * length, -1)
    future = np.triu(np.full((length, length), -np.inf, hidden.dtype), 1)
    for start in (2, 7):
        to_heads, from_heads, up, bias, down = params[start : start + 5]
        mixed = (normalised(hidden) @ to_heads).reshape(batch, length, 3, heads, -1)
        queries, keys, values = mixed.transpose(2, 0, 3, 1, 4)
        attention = softmax(queries @ keys.mT * keys.shape[-1] ** -0.5 + future)
        hidden = (
            hidden + (attention @ values).transpose(0, 2, 1, 3).reshape(hidden.shape) @ from_heads
        )
        hidden = hidden + relu(normalised(hidden) @ up + bias) @ down
    return loss(normalised(hidden) @ params[-1], targets)


LOSSES = {"hinge": hinge, "rnn": rnn, "chain": chain, "mlp": mlp}


class AdamInPlace:
    """Adam on NumPy arrays, for the contestants that bring no optimiser."""

    def __init__(self, arrays):
        self.state = [(array, np.zeros_like(array), np.zeros_like(array)) for array in arrays]
        self.steps = 0

    def step(self, gradients):
        self.steps += 1
        correction = (1 - 0.999**self.steps) ** 0.5
        rate = LEARNING_RATE * correction / (1 - 0.9**self.steps)
        for (array, mean, square), gradient in zip(self.state, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient * gradient - square)
            array -= rate * mean / (np.sqrt(square) + 1e-8 * correction)
