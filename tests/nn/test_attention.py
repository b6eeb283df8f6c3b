"""benchmarks/agree_with_torch.py compares attention with PyTorch's as well."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import special

import tinygrad_lc as tg
from tinygrad_lc import nn

X = np.random.default_rng(0).standard_normal((2, 3, 4))
LATER = np.triu(np.ones((3, 3), bool), 1)


@pytest.fixture
def layer():
    tg.seed(0)
    return nn.MultiheadAttention(4, 2, batch_first=True)


def test_each_head_takes_a_weighted_mean_of_its_values():
    layer = nn.MultiheadAttention(4, 2, bias=False, kdim=2, vdim=3, dtype=float)
    *projections, output = layer.state_dict().values()
    inputs = X[0, :2], X[1, :, :2], X[1, :, 1:]
    q, k, v = (x @ w.T for x, w in zip(inputs, projections, strict=True))
    heads = [slice(0, 2), slice(2, 4)]
    weights = [special.softmax(q[:, h] @ k[:, h].T / 2**0.5, axis=1) for h in heads]
    means = np.hstack([w @ v[:, h] for w, h in zip(weights, heads, strict=True)])
    out, found = layer(*inputs, average_attn_weights=False)
    assert_allclose(found.numpy(), weights)
    assert_allclose(out.numpy(), means @ output.T)
    assert layer(*inputs, need_weights=False)[1] is None


@pytest.mark.parametrize(
    "mask",
    [
        {"is_causal": True},
        {"attn_mask": LATER},
        {"attn_mask": tg.tensor(LATER)},
        {"attn_mask": LATER.tolist()},
        {"attn_mask": np.tile(np.where(LATER, -np.inf, 0), (4, 1, 1))},
        {"attn_mask": np.where(LATER, np.finfo(float).min, 0)},
        {"key_padding_mask": LATER[[1, 1]]},
    ],
)
def test_a_hidden_key_might_as_well_be_absent(layer, mask):
    x = X.astype(np.float32)
    out, expected = layer(x, x, x, **mask)[0], layer(x[:, 1:2], x[:, :2], x[:, :2])[0]
    assert out.dtype == np.float32
    assert_allclose(out.numpy()[:, 1:2], expected.numpy(), atol=1e-6)


def test_a_query_that_sees_no_key_gets_zeros_and_finite_gradients(layer):
    out, weights = layer(X, X, X, [[True, False, False], [True] * 3], is_causal=True)
    assert_allclose(weights.numpy().sum(axis=2), [[0, 1, 1], [0, 0, 0]])
    out.sum().backward()
    assert np.isfinite(layer.in_proj_weight.grad).all()


def test_a_mask_of_floats_can_be_learned(layer):
    tg.gradcheck(
        lambda x, mask: layer(x, x, x, attn_mask=mask, is_causal=True), X, X[0, :, 1:], order=2
    )


def test_dropout_acts_on_the_weights_in_training_only():
    layer = nn.MultiheadAttention(4, 2, dropout=1)
    assert_equal(layer(X, X, X)[1].numpy(), 0)
    assert_allclose(layer.eval()(X, X, X)[1].numpy().sum(axis=2), 1)


@pytest.mark.parametrize(
    ("changed", "error", "message"),
    [
        ({"key": X[:1], "value": X[:1]}, ValueError, r"\(N, S, 4\).*got \(2, 3, 4\), \(1, 3, 4\)"),
        ({"value": X[:, :2]}, ValueError, "query, key and value"),
        ({"query": X[0]}, ValueError, "all without N"),
        ({"attn_mask": LATER[:1]}, ValueError, r"\(3, 3\) or \(4, 3, 3\)"),
        ({"key_padding_mask": LATER[0]}, ValueError, r"\(2, 3\) for these inputs, but got \(3,\)"),
        ({"attn_mask": LATER.astype(int)}, TypeError, "mask == 0"),
    ],
)
def test_what_does_not_fit_is_not_broadcast(layer, changed, error, message):
    with pytest.raises(error, match=message):
        layer(**{"query": X, "key": X, "value": X} | changed)


@pytest.mark.parametrize("convert", [lambda w: w, lambda w: w.numpy(), lambda w: w.numpy().copy()])
def test_pytorchs_weights_load_as_they_are(convert):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    theirs, x = torch.nn.MultiheadAttention(4, 2).double(), torch.tensor(X)
    ours = nn.MultiheadAttention(4, 2, dtype=float)
    ours.load_state_dict({name: convert(w) for name, w in theirs.state_dict().items()})
    assert_allclose(ours(X, X, X)[0].numpy(), theirs(x, x, x)[0].detach().numpy())
