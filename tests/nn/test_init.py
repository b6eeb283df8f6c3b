import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import stats

import tinygrad_lc as tg
from tinygrad_lc import nn
from tinygrad_lc.nn import init


@pytest.fixture(autouse=True)
def seeded():
    tg.seed(0)


def replaced(layer):
    layer.weight = nn.Parameter(layer.weight.numpy())
    return layer


@pytest.mark.parametrize(
    ("make", "fan_in", "fan_out"),
    [
        (lambda: nn.Linear(200, 50).weight, 200, 50),
        (lambda: nn.Linear(200, 50).weight.T, 200, 50),
        (lambda: nn.Linear(200, 150).weight[:, :50], 200, 50),
        (lambda: nn.Linear(200, 50).requires_grad_(False).to(float).weight, 200, 50),
        (lambda: replaced(nn.Linear(200, 50)).weight, 200, 50),
        (lambda: copy.deepcopy(nn.Linear(200, 50)).weight, 200, 50),
        (lambda: pickle.loads(pickle.dumps(nn.Linear(200, 50))).weight, 200, 50),
        (lambda: nn.Conv2d(20, 50, 3).weight, 180, 450),
        (lambda: nn.GRU(200, 20).weight_ih_l0, 200, 60),
        (lambda: nn.Parameter(np.zeros((200, 50))).T, 200, 50),
        (lambda: np.empty((50, 200)), 200, 50),
    ],
)
def test_the_spread_follows_the_fans(make, fan_in, fan_out):
    for fill, settings, variance in [
        (init.kaiming_normal_, {}, 2 / fan_in),
        (init.kaiming_uniform_, {"a": 5**0.5}, 1 / 3 / fan_in),
        (init.kaiming_normal_, {"mode": "fan_out", "nonlinearity": "tanh"}, 25 / 9 / fan_out),
        (init.xavier_uniform_, {}, 2 / (fan_in + fan_out)),
        (init.xavier_normal_, {"gain": 2}, 8 / (fan_in + fan_out)),
    ]:
        weight = make()
        assert fill(weight, **settings) is weight
        assert (weight**2).mean().item() == pytest.approx(variance, rel=0.06)


@pytest.mark.parametrize(
    ("fill", "settings", "distribution"),
    [
        (init.uniform_, (-1, 3), stats.uniform(-1, 4)),
        (init.normal_, (1, 2), stats.norm(1, 2)),
        (init.trunc_normal_, (), stats.truncnorm(-2, 2)),
        (init.trunc_normal_, (0, 0.02), stats.norm(0, 0.02)),
        (init.trunc_normal_, (1, 2, 21, np.inf), stats.truncnorm(10, np.inf, 1, 2)),
    ],
)
def test_the_draws_have_their_distribution(fill, settings, distribution):
    assert stats.kstest(fill(np.empty(5000), *settings), distribution.cdf).pvalue > 0.01


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (2, 3, 2)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(np.empty(shape), gain=2).reshape(shape[0], -1)
    assert_allclose(np.linalg.svdvals(matrix), 2)


def test_the_seed_or_a_generator_fixes_the_draws():
    first = init.normal_(np.empty(3))
    tg.seed(0)
    own = init.normal_(np.empty(3), generator=np.random.default_rng(5))
    assert_equal(own, np.random.default_rng(5).normal(size=3))
    assert_equal(init.normal_(np.empty(3)), first)


def test_a_filled_parameter_keeps_its_dtype_and_its_optimiser():
    layer = nn.Linear(2, 3)
    optimizer = tg.optim.SGD(layer.parameters(), lr=1)
    init.eye_(layer.weight)
    init.zeros_(layer.bias)
    init.ones_(layer.bias[1:2])
    out = layer([2, 3])
    assert out.numpy().tolist() == [2, 4, 0] and out.dtype == np.float32
    out.sum().backward()
    optimizer.step()
    assert layer.bias.numpy().tolist() == [-1, 0, -1]


@pytest.mark.parametrize(
    ("fill", "error", "message"),
    [
        (lambda w: init.zeros_(w.detach()), TypeError, "layer.weight itself"),
        (lambda w: init.zeros_(w.numpy()), TypeError, "layer.weight itself"),
        (lambda w: init.zeros_(w[[0]]), TypeError, "layer.weight itself"),
        (lambda w: init.normal_(np.zeros(3, int)), TypeError, "floats"),
        (lambda w: init.normal_(w, generator=0), TypeError, "default_rng"),
        (lambda w: init.xavier_normal_(w[0]), ValueError, "two axes"),
        (lambda w: init.kaiming_normal_(w, mode="in"), ValueError, "fan_in"),
        (lambda w: init.kaiming_normal_(w, nonlinearity="gelu"), ValueError, "one of"),
        (lambda w: init.uniform_(w, 1, 0), ValueError, "at least 1"),
        (lambda w: init.trunc_normal_(w, a=1, b=0), ValueError, "nothing to draw"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(fill, error, message):
    weight = nn.Linear(2, 3).weight
    before = weight.numpy().copy()
    with pytest.raises(error, match=message):
        fill(weight)
    assert_equal(weight.numpy(), before)
