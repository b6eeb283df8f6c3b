"""Running the same training twice, compiled and eagerly, and comparing all that it leaves."""

import numpy as np

import tinygrad_lc as tg
from tinygrad_lc import nn
from tinygrad_lc.trees import map_leaves

F8 = {"dtype": np.float64}


def train(model, optimizer, x, y):
    optimizer.zero_grad()
    loss = tg.losses.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss


def mlp(*middle):
    return nn.Sequential(nn.Linear(5, 8, **F8), *middle, nn.Tanh(), nn.Linear(8, 3, **F8))


def adam(model):
    return tg.optim.Adam(model.parameters(), lr=0.01, eps=1e-4)


def batch(n, shape=(6, 5)):
    rng = np.random.default_rng(n)
    return rng.normal(size=shape), rng.integers(0, 3, shape[0])


def everything(model, optimizer):
    gradients = [None if p.grad is None else p.grad.copy() for p in model.parameters()]
    return model.state_dict(), optimizer.state_dict(), gradients


def assert_close(got, expected):
    def compare(ours, theirs):
        assert type(ours) is type(theirs)
        if isinstance(ours, np.ndarray | np.generic | tg.Tensor):
            ours, theirs = (x.numpy() if type(x) is tg.Tensor else x for x in (ours, theirs))
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11, strict=True)
        else:
            assert ours == theirs or abs(ours - theirs) < 1e-11

    assert map_leaves(type, got) == map_leaves(type, expected)
    map_leaves(compare, got, expected)


def compare(
    backend, build=mlp, make=adam, function=train, data=batch, between=None, steps=6, traces=1
):
    """`between(n, model, optimizer)` runs before step `n`."""
    compiled, runs = tg.compile(function, backend), []
    for step in (compiled, function):
        tg.seed(0)
        optimizer, seen = make(model := build()), []
        for n in range(steps):
            if between:
                between(n, model, optimizer)
            seen.append((step(model, optimizer, *data(n)), everything(model, optimizer)))
        runs.append(seen)
    assert_close(*runs)
    assert (compiled.backend, compiled.traces, compiled.eager_calls) == (backend, traces, 0)
    return compiled
