import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tinygrad_lc.nn.utils import clip_grad_norm_, clip_grad_value_


def with_gradients(*gradients):
    parameters = [tg.nn.Parameter([0]) for _ in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = [gradient]
    return parameters


@pytest.mark.parametrize(("size", "after"), [(0.1, 0.1), (10, 1), (1e30, 1)])
def test_one_factor_brings_the_joint_norm_down(size, after):
    a, b = with_gradients(3 * size, -4 * size)
    assert clip_grad_norm_([a, b, a], 5) == pytest.approx(5 * size)
    assert_allclose([a.grad, b.grad], [[3 * after], [-4 * after]], rtol=1e-6)


def test_clipping_by_value():
    parameters = with_gradients(3, -4, 0.5)
    clip_grad_value_(parameters, 1)
    assert [parameter.grad.item() for parameter in parameters] == [1, -1, 0.5]


@pytest.mark.parametrize("clip", [clip_grad_norm_, clip_grad_value_])
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_clipping_does_not_hide_a_gradient_that_is_not_finite(clip, bad):
    parameters = with_gradients(0.5, bad)
    clip(parameters, 1)
    assert parameters[0].grad == 0.5
    with pytest.raises(FloatingPointError):
        tg.optim.SGD(parameters).step()


def test_clipping_before_backward_is_an_error():
    with pytest.raises(RuntimeError, match=r"after loss\.backward"):
        clip_grad_norm_(tg.nn.Linear(1, 1).parameters(), 1)
