"""Other libraries' arrays and habits, and ordinary input that looks like a mistake."""

import math
import operator

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_array_equal

import tinygrad_lc as tg

SERIES = pd.Series([1.0, 2.0], index=["b", "a"])
ARITHMETIC = [operator.mul, operator.sub, operator.pow, np.add, np.maximum, scipy.special.xlogy]


@pytest.fixture
def t():
    return tg.tensor([3.0, 4.0], requires_grad=True)


class Duck:
    def __array_ufunc__(self, ufunc, how, *args, **kwargs):
        return "ufunc"

    def __array_function__(self, function, types, args, kwargs):
        return "function"


class WithDims(Duck):
    dims = ("x",)

    def __array__(self, dtype=None, copy=None):
        return np.ones(2)


@pytest.mark.parametrize("combine", ARITHMETIC)
@pytest.mark.parametrize("labelled", [SERIES, pd.DataFrame(np.ones((2, 2))), WithDims()])
def test_labels_are_not_dropped(t, combine, labelled):
    with pytest.raises(TypeError, match="to_numpy"):
        combine(t, labelled)
    if not isinstance(labelled, Duck):
        with pytest.raises(TypeError, match="to_numpy"):
            combine(labelled, t)


@pytest.mark.parametrize("combine", ARITHMETIC)
def test_a_constant_leaves_the_call_to_the_other_type(t, combine):
    constant, array = t.detach(), t.numpy()
    assert combine(constant, SERIES).equals(combine(array, SERIES))
    assert combine(SERIES, constant).equals(combine(SERIES, array))
    assert combine(constant, Duck()) == "ufunc"


def test_other_ways_to_defer(t):
    assert np.concatenate([t.detach(), Duck()]) == "function"
    assert np.where(True, t, Duck()) == "function"
    assert t == pytest.approx([3, 4]) and t != pytest.approx([3, 5])
    constant = t.detach()
    constant += SERIES
    assert constant.tolist() == [4, 6]


def test_tables_still_serve_where_numpy_ignores_labels(t):
    table = pd.DataFrame(np.eye(2))
    loss = np.sum(t @ table) + np.sum(np.where(SERIES > 1, t, SERIES))
    (loss + tg.losses.hinge_loss(t[None], pd.Series([0]))).backward()
    assert_array_equal(t.grad, [0, 3])


def test_flatten_keeps_a_dicts_order_and_refuses_complex_numbers():
    assert tg.flatten({"b": 1.0, "a": 2.0})[0].tolist() == [1, 2]
    with pytest.raises(TypeError, match=r"z\.real"):
        tg.flatten([1j])


def test_a_result_of_size_one_is_a_scalar():
    value, slope = tg.value_and_grad(lambda x: x.T @ x)(np.array([[3.0], [1.0]]))
    assert value.shape == (1, 1) and slope.tolist() == [[6], [2]]


@pytest.mark.parametrize(
    "index",
    [
        lambda x: np.floor(x).astype(int),
        lambda x: np.clip(x // 1, 0, 2).astype(np.intp),
        lambda x: np.array(np.ceil(x) - 1, int),
        lambda x: int(np.floor(x)),
        math.floor,
    ],
)
def test_a_rounded_tensor_is_an_index(index):
    assert tg.grad(lambda x: x * np.array([5.0, 7.0, 9.0])[index(x)])(1.5) == 7
    with pytest.raises(tg.LostGradientError, match="round first"):
        tg.grad(lambda x: (np.floor(x) + x).astype(int))(1.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: math.exp(t[0]), r"^math\.exp\(\).* Use np\.exp\.$"),
        (lambda t: float(t[0]), r"^float\(\).*item"),
        (lambda t: np.array([t, t]), r"^np\.array\(\).*tinygrad_lc\.numpy"),
        (lambda t: np.sum([t[0], t[1] * 2]), r"^np\.sum\(\).*tinygrad_lc\.numpy"),
        (lambda t: np.eye(2).dot(t), r"dot\(\).*X @ W"),
        (lambda t: SERIES @ t, r"to_numpy\(\) @ t"),
        (lambda t: scipy.special.logsumexp(t), r"^scipy\.special\.logsumexp.*tinygrad_lc\.scipy"),
        (lambda t: scipy.linalg.expm(np.diag(t)), r"^scipy\.linalg\.expm\(\).*@tg\.op\.$"),
        (lambda t: np.float32(t[0]), "astype"),
        (lambda t: t.sum(dim=0, keepdim=True), "axis="),
        (lambda t: t.detach().argmax(dim=0), "axis="),
        (lambda t: tg.ops.softmax(t, dim=0), "axis="),
        (lambda t: t.flatten(1), r"reshape\(len"),
        (lambda t: t.flatten(start_dim=1), r"reshape\(len"),
        (lambda t: t[None, None].transpose(1, 2), r"swapaxes\(1, 2\)"),
        (lambda t: t.view(-1), r"use t\.reshape"),
        (lambda t: tg.zeros(2), r"np\.zeros"),
        (lambda t: tg.cat([t, t]), r"np\.concatenate"),
        (lambda t: t.unsqueeze(0), "expand_dims"),
        (lambda t: tg.grad(t.sum(), t), r"loss\.backward"),
        (lambda t: tg.jacobian(np.sin, t), r"tg\.jacobian\(f\)\(x\)"),
        (lambda t: tg.grad(np.sum, create_graph=True), "differentiated again"),
        (lambda t: t.sum().backward(create_graph=True), "differentiated again"),
        (lambda t: t.sum().backward(retain=True), "unexpected keyword"),
    ],
)
def test_an_error_names_the_call_and_its_fix(t, call, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        call(t)
