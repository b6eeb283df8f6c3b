"""Functions that are hard on a gradient checker, their right gradients, and faults to plant."""

from typing import Any, NamedTuple

import numpy as np

rng = np.random.default_rng(7)
X = rng.normal(size=6)
POSITIVE = rng.uniform(0.5, 2, 6)
ON_ZERO = np.array([0.0, 1.5, 0.0, -2.0])
DATA, TARGETS, LABELS = rng.normal(size=(12, 5)), rng.normal(size=12), rng.integers(0, 3, 12)
W = rng.normal(size=(5, 3))


class Case(NamedTuple):
    f: Any
    df: Any
    x: Any


def hinge(reg, margin=1.0, data=DATA):
    rows = np.arange(len(data))
    rivals = np.arange(3) != LABELS[:, None]

    def margins(w):
        scores = data @ w
        return (scores - scores[rows, LABELS][:, None] + margin) * rivals

    def df(w):
        active = (margins(w) > 0) * 1.0
        active[rows, LABELS] -= active.sum(axis=1)
        return data.T @ active / len(data) + 2 * reg * w

    return lambda w: np.sum(np.maximum(margins(w), 0)) / len(data) + reg * np.sum(w * w), df


def summed(f, df, x, scale=1.0, offset=0.0):
    return Case(lambda x: scale * np.sum(f(x)) + offset, lambda x: scale * df(x), np.asarray(x))


def softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def in_float32(f):
    return lambda x: f(x.astype(np.float32))


def rosenbrock_gradient(x):
    return np.stack([2 * (x[0] - 1) - 400 * x[0] * (x[1] - x[0] ** 2), 200 * (x[1] - x[0] ** 2)])


RIGHT = {
    "smooth": summed(np.sin, np.cos, X),
    "one number": summed(np.exp, np.exp, 0.3),
    "many entries": summed(np.tanh, lambda x: 1 - np.tanh(x) ** 2, rng.normal(size=(40, 30))),
    "relu on its kink": summed(lambda x: np.maximum(x, 0), lambda x: (x > 0) * 1.0, ON_ZERO),
    "relu, the other way": summed(lambda x: np.maximum(x, 0), lambda x: (x >= 0) * 1.0, ON_ZERO),
    "abs, all on the kink": summed(np.abs, np.sign, np.zeros(3)),
    "abs beside the kink": summed(np.abs, np.sign, [1e-7, -1e-10, 1e-15, 2.0]),
    "beside a kink at 1": summed(
        lambda x: np.abs(x - 1), lambda x: np.sign(x - 1), [1 + 1e-6, 1 - 1e-9, 1 + 1e-13]
    ),
    "tie": Case(np.max, lambda x: (x == x.max()) / np.sum(x == x.max()), np.array([2.0, 2, 1, 2])),
    "tie, first wins": Case(np.max, lambda x: np.eye(3)[x.argmax()], np.array([2.0, 2, 1])),
    "norm at 0": Case(np.linalg.norm, lambda x: x / (np.linalg.norm(x) or 1), np.zeros(3)),
    "hinge": Case(*hinge(0.1), W),
    "every margin 0": Case(*hinge(0.1, margin=0.0), np.zeros((5, 3))),
    "huge penalty": Case(*hinge(2.5e4), W),
    "tiny penalty": Case(*hinge(5e-6), W * 1e-4),
    "float32": summed(np.sin, np.cos, X.astype(np.float32)),
    "float32 hinge": Case(*hinge(0.1, data=DATA.astype(np.float32)), W.astype(np.float32)),
    "float32 inside": summed(in_float32(np.sin), in_float32(np.cos), X),
    "float32 hidden": summed(
        lambda x: in_float32(np.sin)(x) + x * x, lambda x: np.cos(x) + 2 * x, X
    ),
    "scaled by 1e-6": summed(np.sin, np.cos, X, scale=1e-6),
    "scaled by 1e-30": summed(np.sin, np.cos, X, scale=1e-30),
    "scaled by 1e8": summed(np.sin, np.cos, X, scale=1e8),
    "offset 1e6": summed(np.sin, np.cos, X, offset=1e6),
    "offset 1e10": summed(np.sin, np.cos, X, offset=1e10),
    "offset and kink": summed(np.abs, np.sign, ON_ZERO, offset=1e8),
    "offset that cancels": summed(lambda x: (np.sin(x) + 1e8) - 1e8, np.cos, X),
    "mostly a hair from 0": summed(np.abs, np.sign, np.array([1.0, -1e-17, 5e-11, 3e-15, 0])),
    "partly a hair from 0": summed(np.abs, np.sign, np.array([1, 2, 0.5, 1e-9, -1e-12, -3e-7])),
    "tiny values": summed(np.exp, np.exp, X - 600),
    "tiny inputs": summed(np.exp, np.exp, X * 1e-12),
    "tiny cubes": summed(lambda x: x**3, lambda x: 3 * x**2, X * 1e-8),
    "huge inputs": summed(np.square, lambda x: 2 * x, X * 1e12),
    "huge angles": summed(np.sin, np.cos, X * 1e7),
    "inputs of every size": summed(np.log, np.reciprocal, [1e-150, 1e-8, 1.0, 1e9]),
    "sqrt near 0": summed(np.sqrt, lambda x: 0.5 / np.sqrt(x), POSITIVE * 1e-14),
    "near 1": summed(np.arcsin, lambda x: 1 / np.sqrt(1 - x * x), [1 - 1e-8, 0.2, -0.999]),
    "on the edge": summed(lambda x: x**1.5 + x, lambda x: 1.5 * x**0.5 + 1, [0.0, 0.0, 1.0]),
    "oscillation": summed(lambda x: np.sin(1e5 * x), lambda x: 1e5 * np.cos(1e5 * x), X),
    "ripple": summed(lambda x: x + 1e-6 * np.sin(1e6 * x), lambda x: 1 + np.cos(1e6 * x), X),
    "steep": summed(lambda x: np.tanh(1e4 * x), lambda x: 1e4 / np.cosh(1e4 * x) ** 2, [0, 1e-4]),
    "saturated": summed(np.tanh, lambda x: 1 - np.tanh(x) ** 2, [0.5, 12, -30]),
    "large scores": Case(lambda x: x.max() + np.log(np.exp(x - x.max()).sum()), softmax, X + 1e3),
    "at a minimum": Case(
        lambda x: (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2, rosenbrock_gradient, np.ones(2)
    ),
    "at a fitted minimum": Case(
        lambda w: np.sum((DATA @ w - TARGETS) ** 2),
        lambda w: 2 * DATA.T @ (DATA @ w - TARGETS),
        np.linalg.lstsq(DATA, TARGETS)[0],
    ),
}  # fmt: skip


def in_largest_entry(g, x):
    g = np.array(g)
    g.flat[np.argmax(np.abs(g))] *= 1.01
    return g


def in_first_entry(g, x):
    g = np.array(g)
    g.flat[0] += 0.02 * np.abs(g).max()
    return g


FAULTS = {
    "sign": lambda g, x: -g,
    "doubled": lambda g, x: 2 * g,
    "0.1% off": lambda g, x: 1.001 * g,
    "zero": lambda g, x: 0 * g,
    "largest entry 1% off": in_largest_entry,
    "first entry": in_first_entry,
}
