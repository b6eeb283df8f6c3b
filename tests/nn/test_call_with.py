import numpy as np
import pytest

import tinygrad_lc as tg
from tinygrad_lc import nn
from tinygrad_lc.nn.parameter import is_parameter
from tinygrad_lc.transforms.replacing import call_with, is_replaced


class Tied(nn.Module):
    """The sum of w ** 3 * x, with w reached in three ways."""

    def __init__(self):
        self.w = w = tg.tensor([1.0, 2.0], requires_grad=True, name="w")
        self.again = [w]
        self.times_w = lambda x: x * w

    def forward(self, x):
        (found,) = self.parameters()
        return np.sum(self.times_w(x) * self.again[0] * found)


def assert_untouched(model):
    assert (type(model.w), model.w.name, model.w.is_leaf) == (tg.Tensor, "w", True)
    assert model.w.numpy().tolist() == [1, 2]
    assert model.w.grad is None
    model(1.0).backward()
    assert model.w.grad.tolist() == [3, 12]


def test_the_transforms_differentiate_through_it_to_any_order():
    model, w = Tied(), np.array([3.0, 4.0])

    def f(w):
        return call_with({model.w: w}, model, 2.0)

    assert f(w).item() == 182
    assert tg.grad(f)(w).tolist() == [54, 96]
    assert tg.hessian(f)(w).tolist() == [[36, 0], [0, 48]]
    assert_untouched(model)


def test_the_replacement_gets_the_gradient_and_keeps_its_name():
    model, other = Tied(), tg.tensor([3.0, 4.0], requires_grad=True, name="other")
    loss = call_with({model.w: other}, model, 1.0)
    assert tg.explain(loss).variable("other").grad.tolist() == [27, 48]
    loss.backward()
    assert other.grad.tolist() == [27, 48]
    assert_untouched(model)


def test_a_result_that_is_the_parameter_keeps_the_replacement_s_value():
    model = Tied()
    whole, view = call_with({model.w: np.array([3.0, 4.0])}, lambda: (model.w, model.w[::-1]))
    assert (whole.numpy().tolist(), view.numpy().tolist()) == ([3, 4], [4, 3])


def test_calls_nest_and_an_error_leaves_no_trace():
    model = Tied()

    def outer():
        assert call_with({model.w: np.zeros(2)}, model, 1.0).item() == 0
        assert model(1.0).item() == 2
        raise KeyError

    with pytest.raises(KeyError):
        call_with({model.w: np.ones(2)}, outer)
    assert_untouched(model)
    model.w.requires_grad = False
    assert not is_parameter(model.w)


def test_two_parameters_can_trade_places():
    a, b = nn.Parameter([1.0]), nn.Parameter([5.0])
    call_with({a: b, b: a}, lambda: a - b).backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([-1], [1])


def test_writes_last_only_for_the_call_and_leave_the_guard_and_the_gradient():
    w = tg.tensor(np.zeros(100), requires_grad=True)
    w.grad = np.ones(100)

    def written():
        for n in range(10):
            w[n] = 2.0
        w[10:20] += 1
        assert is_replaced(w)
        return w.sum()

    assert call_with({w: np.ones(100)}, written).item() == 120
    w.sum().backward()
    assert (w.sum().item(), w.grad.sum(), w.link) == (0, 200, None)
