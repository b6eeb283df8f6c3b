"""Time each layer, forwards and backwards, beside PyTorch's, after `pip install torch llvmlite`.

    python benchmarks/layers.py [part of a layer's name ...]

We run eagerly and compiled, and PyTorch eagerly. All run on one thread, in float32, in turns, and
each keeps its best round. A ratio above 1 means that we are faster. The gradients are those of the
input and of every parameter.
"""

import os
import sys
import time
import timeit

os.environ |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")

import numpy as np
import torch
from agree_with_torch import ACTIVATIONS, build, call, flat, title

import tinygrad_lc as tg

ROUNDS, SECONDS_A_ROUND = 15, 0.004
rng = np.random.default_rng(0)

ROWS, IMAGES = [(32, 64), (512, 1024)], [(16, 8, 14, 14), (64, 32, 32, 32)]
ON_ROWS = [call("GELU", "tanh"), call("Softmax", -1), call("LogSoftmax", -1), call("Dropout")]
POOLS = [call("MaxPool2d", 2), call("MaxPool2d", 3, 2, 1), call("AvgPool2d", 2)]


def convolutions(shape):
    channels = shape[1]
    yield call("Conv2d", channels, 2 * channels, 3, padding=1)
    yield call("Conv2d", channels, 2 * channels, 3, stride=2, padding=1)
    yield call("Conv2d", channels, 2 * channels, 1)
    yield call("Conv2d", channels, channels, 3, padding=1, groups=channels)


LAYERS = [
    *[(spec, shape) for spec in [*map(call, ACTIVATIONS), *ON_ROWS] for shape in ROWS],
    *[(call("Linear", shape[1], shape[1]), shape) for shape in ROWS],
    (call("Embedding", 100, 16), (32, 8)),
    (call("Embedding", 5000, 128), (64, 64)),
    *[(call(name, shape[1]), shape) for name in ["LayerNorm", "BatchNorm1d"] for shape in ROWS],
    *[(call("BatchNorm2d", shape[1]), shape) for shape in IMAGES],
    *[(spec, shape) for shape in IMAGES for spec in convolutions(shape)],
    (call("Conv2d", 1, 8, 5), (32, 1, 28, 28)),
    (call("Conv2d", 128, 128, 3, padding=1), (32, 128, 8, 8)),
    *[(call("block", shape[1]), shape) for shape in IMAGES],
    *[(spec, shape) for spec in POOLS for shape in IMAGES],
    *[(call(name, s[2]), s) for name in ["AvgPool2d", "MaxPool2d"] for s in IMAGES],  # global
    *[
        (call(name, features, hidden), (steps, batch, features))
        for name in ["RNN", "LSTM"]
        for steps, batch, features, hidden in [(20, 16, 8, 32), (50, 64, 64, 256)]
    ],
]


def block(nn, channels):
    """Between layers our images keep their own order in memory, which one layer cannot show."""
    convolution = nn.Conv2d(channels, channels, 3, padding=1)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.ReLU(), nn.MaxPool2d(2))


def layer_of(library, spec):
    return block(library.nn, *spec[1]) if spec[0] == "block" else build(library.nn, spec)


def step_of(library, spec, x):
    """A function that runs the layer forwards and backwards."""
    layer = layer_of(library, spec)
    x = library.tensor(x, requires_grad=x.dtype.kind == "f")
    leaves = [x, *layer.parameters()]
    upstream = library.tensor(rng.standard_normal(flat(layer(x))[0].shape, np.float32))

    def step():
        for leaf in leaves:
            leaf.grad = None
        flat(layer(x))[0].backward(upstream)

    return step


def compiled_step_of(spec, x):
    layer = layer_of(tg, spec)
    parameters = list(layer.parameters())
    upstream = rng.standard_normal(flat(layer(x))[0].shape, np.float32)

    @tg.compile
    def gradient(x, upstream):
        x = tg.tensor(x, requires_grad=x.dtype.kind == "f")
        for parameter in parameters:
            parameter.grad = None
        output = layer(x)
        output = output[0] if isinstance(output, tuple) else output
        output.backward(upstream)
        return output.detach().numpy(), x.grad  # or the output might never be computed

    gradient(x, upstream)
    return lambda: gradient(x, upstream)


def seconds(step, calls):
    return timeit.timeit(step, number=calls, timer=time.process_time) / calls


def best_times(steps):
    calls = [1 + int(SECONDS_A_ROUND / seconds(step, 2)) for step in steps]
    rounds = [
        [seconds(step, n) for step, n in zip(steps, calls, strict=True)] for _ in range(ROUNDS)
    ]
    return np.min(rounds, axis=0)


if __name__ == "__main__":
    print("| Layer | Input | Eager, µs | Compiled, µs | PyTorch, µs | Ratio | Compiled ratio |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for spec, shape in LAYERS:
        if not any(part in title(spec) for part in sys.argv[1:] or [""]):
            continue
        if spec[0] == "Embedding":
            x = rng.integers(0, spec[1][0], shape)
        else:
            x = rng.standard_normal(shape, np.float32)
        steps = [step_of(tg, spec, x), compiled_step_of(spec, x), step_of(torch, spec, x)]
        eager, compiled, theirs = 1e6 * best_times(steps)
        print(
            f"| `{title(spec)}` | {shape} | {eager:.0f} | {compiled:.0f} | {theirs:.0f} "
            f"| {theirs / eager:.2f} | {theirs / compiled:.2f} |"
        )
