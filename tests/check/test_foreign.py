"""PyTorch's and JAX's own gradients. Without them these tests skip, unless REQUIRE_PEERS is set."""

import importlib
import os
import subprocess
import sys

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.check.corpus import DATA, LABELS, W, X
from tests.check.faults import check

load = importlib.import_module if os.environ.get("REQUIRE_PEERS") else pytest.importorskip
precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture
def torch():
    return load("torch")


@pytest.fixture
def jax():
    return load("jax")


def torch_product(torch, factor):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x @ w

        @staticmethod
        def backward(ctx, g):
            x, w = ctx.saved_tensors
            return g @ w.T, factor * x.T @ g

    return Product.apply


def jax_product(jax, factor):
    @jax.custom_vjp
    def product(x, w):
        return x @ w

    product.defvjp(lambda x, w: (x @ w, (x, w)), lambda s, g: (g @ s[1].T, factor * s[0].T @ g))
    return product


@precisions
def test_a_custom_function_of_pytorch(torch, dtype):
    x, w = torch.tensor(DATA.astype(dtype)), torch.tensor(W.astype(dtype))
    assert tg.gradcheck(torch_product(torch, 1), x, w).checked == ["x", "w"]
    assert check(torch_product(torch, 1.001), x, w).verdicts == {"x": "passed", "w": "failed"}
    assert not w.requires_grad


@precisions
def test_a_custom_vjp_of_jax(jax, dtype):
    with jax.enable_x64(dtype is np.float64):
        x, w = jax.numpy.array(DATA), jax.numpy.array(W)
        assert x.dtype == dtype
        assert tg.gradcheck(jax_product(jax, 1), x, w).checked == ["x", "w"]
        assert check(jax_product(jax, 1.001), x, w).verdicts == {"x": "passed", "w": "failed"}
    assert not jax.config.jax_enable_x64


def test_requires_grad_chooses_and_labels_and_keywords_pass_through(torch):
    scores = torch.tensor(DATA @ W, dtype=torch.float32, requires_grad=True)
    loss, weight = torch.nn.functional.cross_entropy, torch.tensor([1.0, 2, 3])
    assert tg.gradcheck(loss, scores, torch.tensor(LABELS), weight).checked == ["input"]
    assert tg.gradcheck(loss, scores, torch.tensor(LABELS), weight=weight, reduction="none")
    assert scores.grad is None


@pytest.mark.parametrize(("factor", "status"), [(1, "passed"), (1.1, "failed")])
def test_float32_weights_that_are_closed_over(torch, factor, status):
    x, product = torch.tensor(DATA, dtype=torch.float32), torch_product(torch, factor)
    w = torch.tensor(W, dtype=torch.float32)
    assert check(lambda w: product(x, w).relu().sum(), w).status == status


def test_a_module_is_checked_with_its_parameters_and_left_alone(torch):
    nn = torch.nn
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.ReLU(inplace=True))
    before = {name: value.clone() for name, value in model.state_dict().items()}
    stream = torch.get_rng_state()
    report = tg.gradcheck(model, torch.tensor(DATA, dtype=torch.float32))
    assert report.checked == ["input", "0.weight", "0.bias", "1.weight", "1.bias"]
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert torch.equal(stream, torch.get_rng_state())


def test_a_module_of_integers_and_a_function_of_bfloat16(torch):
    assert tg.gradcheck(torch.nn.Embedding(5, 3), torch.tensor([1, 1, 2])).checked == ["weight"]
    w = torch.tensor(W).bfloat16()
    assert check(lambda x: (x @ w).tanh(), torch.tensor(X[:5]).bfloat16()).status != "failed"


def test_a_result_that_has_left_pytorchs_graph_fails(torch):
    assert check(lambda x: x.detach().sin(), torch.tensor(X)).status == "failed"


def test_hand_written_forms_take_their_arrays_too(torch):
    x = torch.tensor(X)
    assert tg.gradcheck(torch.sin, x, grad=torch.cos)
    assert tg.gradcheck(torch.sin, x, vjp=lambda g, x: g * x.cos())
    assert tg.gradcheck(torch.sin, x, reference=np.sin)
    assert not check(torch.sin, x, jacobian=lambda x: x.sin().diag())


def test_a_tree_of_jax_arrays_beside_a_key_and_numpy_data(jax):
    def f(params, key, data):
        return jax.nn.relu(data @ params["w"]) * jax.random.bernoulli(key, shape=(12, 3))

    report = tg.gradcheck(jax.jit(f), {"w": jax.numpy.array(W)}, jax.random.key(0), DATA)
    assert report.checked == ["params['w']"]


def test_numpy_arrays_beside_theirs_stay_numpys(jax):
    def f(w, data):
        assert type(w) is np.ndarray
        return jax.value_and_grad(lambda w: jax.numpy.sum((data @ w) ** 2))(w)

    assert tg.gradcheck(f, W, jax.numpy.array(DATA), grad=True)


def test_neither_library_is_imported_for_others():
    code = "import sys, numpy as np, tinygrad_lc as tg; tg.gradcheck(np.sin, 1.0, grad=np.cos)\n"
    code += "assert not {'torch', 'jax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
