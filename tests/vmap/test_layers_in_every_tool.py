"""Each layer in the stepper, the checker, vmap and a compiled step, with no fallback."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tinygrad_lc import nn


def attend(layer, x):
    # The padding follows the data, and leaves some queries with no key to see.
    return layer(x, x, x, x[..., 0] > 0, is_causal=True)[0]


tg.seed(0)
LAYERS = [
    (nn.MultiheadAttention(4, 2, batch_first=True), (2, 3, 4), attend),
    (nn.MultiheadAttention(4, 1, add_bias_kv=True, add_zero_attn=True), (3, 4), attend),
    (nn.Conv1d(2, 4, 2, stride=2, padding=1, groups=2), (2, 2, 5), None),
    (nn.ConvTranspose2d(2, 2, 2, (2, 1), output_padding=1, dilation=2), (2, 2, 2, 3), None),
    (nn.GRU(2, 3, bidirectional=True), (3, 2, 2), lambda layer, x: layer(x)[0]),
    (nn.GroupNorm(2, 4), (2, 4, 3), None),
]


@pytest.mark.parametrize(
    ("layer", "shape", "call"), LAYERS, ids=[type(row[0]).__name__ for row in LAYERS]
)
def test_a_layer_works_in_every_tool(layer, shape, call, loops):
    layer, samples = layer.to(float), np.random.default_rng(0).standard_normal((3, *shape))

    def loss(layer, x):
        return np.sum(np.sin(call(layer, x) if call else layer(x)))

    assert type(layer).__name__ in tg.explain(loss(layer, samples[0])).stages
    report = tg.gradcheck(loss, layer, samples[0])
    assert set(report.verdicts.values()) == {"passed"}

    loops.clear()
    slope = tg.grad(loss, argnums=(0, 1))
    by_weights, by_input = tg.vmap(slope, (None, 0))(layer, samples)
    assert not loops
    for n, x in enumerate(samples):
        expected = slope(layer, x)
        assert_allclose(by_input[n], expected[1], atol=1e-12)
        for name, gradient in expected[0].items():
            assert_allclose(by_weights[name][n], gradient, atol=1e-12)

    def training_step(model):
        optimizer = tg.optim.SGD(model.parameters(), lr=0.1)

        def step(x):
            optimizer.zero_grad()
            value = loss(model, x)
            value.backward()
            optimizer.step()
            return value

        return step

    eager, compiled = training_step(copy.deepcopy(layer)), tg.compile(training_step(layer))
    for x in samples:
        assert compiled(x).item() == pytest.approx(eager(x).item(), rel=1e-10)
    assert (compiled.traces, compiled.eager_calls) == (1, 0)
