"""Graphs that several of the stepper's tests use."""

from types import SimpleNamespace

import numpy as np

import tinygrad_lc as tg

MARKUP = '</script><img src=x onerror="window.broken=1"><!-- $data {x} &amp; \\N'
CONTROL = "red\x1b[31m\nline"


def svm():
    """Of the eight rival margins three are active, and sample 1 has none."""
    X, y = np.array([[1.0, 2], [-1, 1], [2, -1], [1, 1]]), np.array([0, 1, 2, 1])
    W = tg.tensor([[1, -1, 0.5], [0.5, 1, -1]], requires_grad=True)
    b = tg.tensor([0, 0.75, 0], requires_grad=True)
    scores = X @ W + b
    loss = tg.losses.hinge_loss(scores, y)
    return SimpleNamespace(X=X, y=y, W=W, b=b, scores=scores, loss=loss, trace=tg.explain(loss))


def chain(ops):
    x = tg.tensor(0.5, requires_grad=True)
    h = x
    for _ in range(ops):
        h = np.sin(h)
    return tg.explain(h)


def odd_arrays():
    """NaN, inf, empty, 0-d and 4-d arrays, and an op with two results."""

    def f(special, empty, scalar, four_d, matrix):
        values, _ = np.linalg.eigh(matrix)
        return np.sqrt(special).sum() + empty.sum() + (scalar * four_d).sum() + values[0]

    special, four_d = np.array([0.0, -1, np.inf, 4]), np.arange(16.0).reshape(2, 2, 2, 2)
    with np.errstate(invalid="ignore"):
        return tg.explain(f, special, np.zeros((0, 3)), np.array(2.0), four_d, np.diag([1.0, 2]))


def named(name):
    x = tg.tensor([[1.0, 2.0]], requires_grad=True, name=name)
    with tg.stage(name):
        return tg.explain(np.sum(x * x * np.ones((2, 2))))


def batch_of_images():
    """The SVM at the size of a CIFAR-10 batch."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(0, 60, (200, 3073)), rng.integers(10, size=200)
    W = rng.normal(0, 1e-3, (3073, 10))
    return tg.explain(lambda W: tg.losses.hinge_loss(X @ W, y), W)


@tg.op
def running_pairs(x):
    return x[1:] * x[:-1]


@running_pairs.backward("x")
def _(g, out, x):
    gradient = np.zeros(x.shape)  # written in place, so this rule cannot run on tensors
    gradient[1:] += g * x[:-1]
    gradient[:-1] += g * x[1:]
    return gradient


@tg.op
def forgets_g(x):
    return x[::-1] ** 2


@forgets_g.backward("x")
def _(g, out, x):
    return 2 * x


def penalised_svm():
    """Three paths meet at W, two of them in one op."""
    X, y = np.array([[1.0, 2], [-1, 1], [2, -1], [1, 1]]), np.array([0, 1, 2, 1])
    W = tg.tensor([[1, -1, 0.5], [0.5, 1, -1]], requires_grad=True)
    b = tg.tensor([0, 0.75, 0], requires_grad=True)
    scores = X @ W + b
    loss = tg.losses.hinge_loss(scores, y) + 0.1 * np.sum(W * W)
    return tg.explain(loss)


def classifier(shape, *layers):
    rng = np.random.default_rng(0)
    model, X = tg.nn.Sequential(*layers), rng.normal(size=shape)
    y = rng.integers(3, size=len(X))
    loss = tg.losses.cross_entropy(model(X), y)
    return tg.explain(loss)


def two_layer_net():
    tg.seed(0)
    return classifier((4, 3), tg.nn.Linear(3, 4), tg.nn.ReLU(), tg.nn.Linear(4, 3))


def convolutional_net():
    tg.seed(0)
    features = tg.nn.Conv2d(1, 4, 3, padding=1), tg.nn.ReLU(), tg.nn.MaxPool2d(2), tg.nn.Flatten()
    return classifier((6, 1, 12, 12), *features, tg.nn.Linear(144, 3))


def recurrent(layer=tg.nn.RNN, steps=30):
    tg.seed(0)
    model, x = layer(3, 16), np.random.default_rng(0).normal(size=(steps, 2, 3))
    loss = np.sum(model(x)[0][-1] ** 2)
    return tg.explain(loss)


def lstm():
    return recurrent(tg.nn.LSTM, steps=6)
