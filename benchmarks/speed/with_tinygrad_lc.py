from functools import partial

import numpy as np
import workloads
from workloads import REG  # a compiled function may read a constant, but not another module

import tinygrad_lc as tg


def hinge(xp, params, X, y):
    (W,) = params
    return tg.losses.hinge_loss(X @ W, y) + REG * np.sum(W * W)


def normalised(x):
    return tg.ops.standardize(x, eps=1e-5)[0]


LAYERS = (tg.ops.softmax, normalised, tg.ops.relu, tg.losses.cross_entropy)
LOSSES = {
    **workloads.LOSSES,
    "hinge": hinge,
    "curvature": partial(workloads.curvature, tg.grad),
    "transformer": partial(workloads.transformer, LAYERS),
}


def eager(work):
    data = [a if work.plain_data or a.dtype.kind != "f" else tg.tensor(a) for a in work.data]
    if work.trains:
        return training(work, *data)
    loss, params = LOSSES[work.kind], [tg.tensor(p, requires_grad=True) for p in work.params]
    if work.kind == "rnn":
        data[0] = [tg.tensor(x) for x in work.data[0]]

    def step():
        for param in params:
            param.grad = None
        loss(np, params, *data).backward()
        return [param.grad for param in params]

    return step


def training(work, X, y, wrap=lambda step: step):
    nn = tg.nn
    if work.kind == "mlp":
        first, second = work.params[0].shape, work.params[2].shape
        model = nn.Sequential(nn.Linear(*first), nn.ReLU(), nn.Linear(*second))
    else:
        model = nn.Sequential(
            *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(16 * 7 * 7, 10)),
        )
    model.load_state_dict(dict(zip(model.state_dict(), work.params, strict=True)))
    params = list(model.parameters())
    optimizer = tg.optim.Adam(params, lr=workloads.LEARNING_RATE)

    @wrap
    def train(X, y):
        optimizer.zero_grad()
        loss = tg.losses.cross_entropy(model(X), y)
        loss.backward()
        optimizer.step()
        return loss

    def step():
        train(X, y)
        return [param.grad for param in params]

    return step


def compiled(work, backend="native"):
    if work.trains:
        return training(work, *work.data, partial(tg.compile, backend=backend))
    loss = LOSSES[work.kind]
    function = tg.compile(tg.value_and_grad(lambda params, *data: loss(np, params, *data)), backend)
    return lambda: function(work.params, *work.data)[1]


def compiled_to_numpy(work):
    return compiled(work, "numpy")
