"""The loop that vmap is held to, and some data."""

import numpy as np

import tinygrad_lc as tg
from tinygrad_lc.trees import leaves, map_leaves

rng = np.random.default_rng(0)
X, W = rng.normal(size=(5, 3)), rng.normal(size=(3, 4))
y = np.array([0, 3, 1, 1, 2])
SHARED = (None, 0, 0)


def looped(f, in_axes=0):
    def call(*args):
        axes = in_axes if isinstance(in_axes, tuple) else [in_axes] * len(args)
        pairs = list(zip(args, axes, strict=True))
        count = next(len(x) for x, axis in pairs if axis == 0)
        each = [f(*[x if axis is None else x[n].copy() for x, axis in pairs]) for n in range(count)]
        return map_leaves(lambda *parts: np.stack(parts), *each)

    return call


def assert_close(got, expected):
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12, strict=True)


def loss(W, x, label):
    return tg.losses.cross_entropy(np.tanh(x @ W)[None], label[None])
