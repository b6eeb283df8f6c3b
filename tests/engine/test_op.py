from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lc as tg
from tinygrad_lc.arrays.dispatch import IMPLEMENTATIONS


@tg.op(elementwise=True)
def scaled_product(a, b, *, scale=1.0):
    return scale * a * b


@scaled_product.backward("a")
def _(g, out, a, b, *, scale=1.0):
    return g * scale * b


def with_rule(rule, **options):
    @tg.op(**options)
    def double(x):
        return 2 * x

    double.backward("x")(rule)
    return lambda x: np.sum(double(x))


def test_plain_arrays_in_and_plain_arrays_out():
    result = scaled_product(np.ones(2), [1, 2], scale=3)
    assert type(result) is np.ndarray
    assert_array_equal(result, [3, 6])


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: scaled_product(a, b, scale=2),
        lambda a, b: scaled_product(a, b, 2),
        lambda a, b: scaled_product(b=b, a=a, scale=2),
    ],
)
def test_the_engine_sums_broadcast_axes_and_keeps_the_dtype(call):
    gradient = tg.grad(lambda a: np.sum(call(a, np.ones((4, 2, 3)))))(np.ones((2, 1), np.float32))
    assert_array_equal(gradient, np.full((2, 1), 24, np.float32), strict=True)


def test_a_missing_rule_names_the_op_and_the_argument():
    with pytest.raises(NotImplementedError, match=r"scaled_product\.backward\('b'\)"):
        tg.grad(scaled_product, 1)(1.0, 2.0)
    with pytest.raises(ValueError, match="no argument 'scale'"):
        scaled_product.backward("scale")


@pytest.mark.parametrize("elementwise", [True, False])
@pytest.mark.parametrize(
    "rule",
    [
        lambda g, out, x: g.T,
        lambda g, out, x: g.sum(),
        lambda g, out, x: g[:, 0],
        lambda g, out, x: g * x.T,
        lambda g, out, x: np.stack([g] * 3),
        lambda g, out, x: None,
        lambda g, out, x: g * 1j,
    ],
)
def test_an_impossible_gradient_names_the_op_and_the_argument(rule, elementwise):
    with pytest.raises((ValueError, TypeError), match="rule of double for 'x'"):
        tg.grad(with_rule(rule, elementwise=elementwise))(np.ones((3, 1)))


@pytest.mark.parametrize("victim", range(3))
def test_a_rule_cannot_write_to_its_arguments(victim):
    def rule(*arrays):
        arrays[victim][0] = 0

    with pytest.raises(ValueError, match="must not write"):
        tg.grad(with_rule(rule))(np.ones(2))


def test_a_forward_may_reuse_its_buffer():
    buffer = np.zeros(2)

    @tg.op
    def exp_into_buffer(x):
        return np.exp(x, out=buffer)

    exp_into_buffer.backward("x")(lambda g, out, x: g * out)
    gradient = tg.grad(lambda x: np.sum(exp_into_buffer(x) + exp_into_buffer(x * 0)))(np.ones(2))
    assert_allclose(gradient, np.e)


def test_a_tensor_cannot_slip_past_the_rules():
    outside = tg.tensor(2.0, requires_grad=True)
    with pytest.raises(TypeError, match="scale= as a setting"):
        scaled_product(1.0, 1.0, scale=outside)
    with pytest.raises(TypeError, match="positional argument"):
        tg.op(lambda x: x * outside)(tg.tensor(1.0, requires_grad=True))


def test_a_setting_changed_later_cannot_change_the_gradient():
    x, scale = tg.tensor([1.0, 1.0], requires_grad=True), np.array([2.0, 3.0])
    loss = np.sum(scaled_product(x, 1.0, scale=scale))
    scale[:] = 0
    loss.backward()
    assert_array_equal(x.grad, [2, 3])


def test_one_rule_serves_star_arrays():
    @tg.op
    def weighted(weight, *arrays):
        return weight * sum(arrays)

    weighted.backward("weight")(lambda g, out, weight, *arrays: g * sum(arrays))
    weighted.backward("arrays")(lambda g, out, weight, *arrays: [g * weight] * len(arrays))
    assert tg.grad(lambda w, a: weighted(w, a, 5.0, a), (0, 1))(2.0, 3.0) == (11, 4)
    weighted.backward("arrays")(lambda g, out, weight, *arrays: [g])
    with pytest.raises(ValueError, match="list of 2"):
        tg.grad(lambda a: weighted(1.0, a, a))(1.0)


class Powers(NamedTuple):
    square: np.ndarray
    cube: np.ndarray
    sign: np.ndarray


def test_a_tuple_result_gets_zeros_for_unused_outputs():
    @tg.op
    def powers(x):
        return Powers(x**2, x**3, x > 0)

    @powers.backward("x")
    def _(g, out, x):
        return g[0] * 2 * x + g[1] * 3 * out.square

    assert tg.grad(lambda x: powers(x).square)(2.0) == 4
    assert tg.grad(tg.grad(lambda x: powers(x).cube))(2.0) == 12
    assert tg.grad(tg.grad(lambda x: sum(powers(x))))(2.0) == 14


def test_implements_binds_a_scipy_function(monkeypatch):
    monkeypatch.setitem(IMPLEMENTATIONS, scipy.special.dawsn, None)

    @tg.op(elementwise=True, implements=scipy.special.dawsn)
    def dawson(x):
        return scipy.special.dawsn(x)

    dawson.backward("x")(lambda g, out, x: g * (1 - 2 * x * out))
    assert tg.grad(scipy.special.dawsn)(0.0) == 1
    assert tg.grad(tg.grad(tg.grad(scipy.special.dawsn)))(0.0) == -4


def test_an_op_may_build_its_results_in_constant_tensors():
    def doubled(array):
        buffer = tg.tensor(np.zeros(array.shape))
        buffer[...] = 2 * array
        return buffer

    double = tg.op(doubled)
    double.backward("array")(lambda g, out, array: doubled(g))
    assert type(double(np.ones(2))) is np.ndarray
    tg.gradcheck(lambda x: double(x) ** 2, np.array([1.0, 2.0]), order=2)


def test_a_series_changed_after_the_forward_pass_changes_no_gradient():
    @tg.op
    def weighted(x, *, weights):
        return weights * x

    weighted.backward("x")(lambda g, out, x, *, weights: weights * g)
    x, weights = tg.tensor([1.0, 1.0], requires_grad=True), pd.Series([2.0, 3.0])
    total = np.sum(weighted(x, weights=weights))
    weights[0] = 9.0
    total.backward()
    assert x.grad.tolist() == [2, 3]


class Named(NamedTuple):
    factor: np.ndarray


@dataclass(frozen=True)
class Config:
    factor: np.ndarray


@pytest.mark.parametrize("holder", [Named, Config, SimpleNamespace])
def test_arrays_inside_arguments_and_settings_may_change_after_the_call(holder):
    @tg.op
    def scale(x, extras, *, config):
        return x * extras["factor"] * config.factor

    @scale.backward("x")
    def _(g, out, x, extras, *, config):
        return g * extras["factor"] * config.factor

    x, factor = tg.tensor([1.0, 1.0], requires_grad=True), np.array([2.0, 3.0])
    total = np.sum(scale(x, {"factor": factor}, config=holder(factor=factor)))
    factor[:] = 0
    total.backward()
    assert_array_equal(x.grad, [4, 9])
    with pytest.raises(TypeError, match="no gradient"):
        scale(x, {"factor": factor}, config=holder(factor=x))
