"""odeint refuses a gradient that a jump in the slope would spoil, and no other."""

import numpy as np
import pytest

import tinygrad_lc as tg
from tinygrad_lc.scipy import _adjoint
from tinygrad_lc.scipy.integrate import odeint


def end(slope, s, y0=0.0, t=(0, 2), **options):
    return odeint(slope, y0, t, (s,), **options)[-1, 0]


def slowing(y, t, s):
    return np.where(y < 1, 1.0, s)


@pytest.mark.parametrize("t", [(0, 2), (0, 0.7, 2), (2, 0), np.linspace(0, 2, 9)])
@pytest.mark.parametrize(
    "slope",
    [
        lambda y, t, s: 1 if t < s else 0,
        lambda y, t, s: 1 if t <= s else 0,
        lambda y, t, s: np.where(abs(y) < s, 1.0, 0.1),
        lambda y, t, s: np.sign(t - s) - y,
        lambda y, t, s: np.floor(t + s),
        lambda y, t, s: (t + s) % 1,
        lambda y, t, s: np.heaviside(t - s, 0.5),
        lambda y, t, s: np.array([1.0, 3.0])[np.argmax(np.stack([t, s]))],
        lambda y, t, s: np.cos(3 * t) - s * y + 0.01 * (t > s),
        lambda y, t, s: 1.0 * (t > 0.2) + (t > s),
    ],
)
def test_a_jump_that_an_argument_moves_is_refused(slope, t):
    with pytest.raises(RuntimeError, match=r"jumps at t = .*Smooth"):
        tg.grad(lambda s: end(slope, s, t=t))(0.7)


@pytest.mark.parametrize("options", [{}, {"rtol": 1e-3, "atol": 1e-3}])
def test_a_jump_that_the_start_moves_is_refused(options):
    with pytest.raises(RuntimeError, match=r"jumps at t = 0\.7"):
        tg.grad(lambda y0: end(slowing, 0.1, y0, **options))(0.25)
    with pytest.raises(RuntimeError, match="jumps at"):
        tg.grad(lambda t: end(slowing, 0.1, t=t, **options))(np.array([0.0, 2.0]))


@pytest.mark.parametrize(
    ("slope", "right"),
    [
        (lambda y, t, s: abs(t - s), -0.6),
        (lambda y, t, s: np.maximum(t, s), 0.7),
        (lambda y, t, s: t - s if t > s else 0 * s, -1.3),
        (lambda y, t, s: np.where(y < s, 1.0, 1 + y - s), 1 - np.exp(1.3)),
        (lambda y, t, s: s * (t > 1) - y, 1 - np.exp(-1)),
        (lambda y, t, s: s * np.floor(2 * t), 3),
        (lambda y, t, s: np.tanh(50 * (s - t)), 2),
        (lambda y, t, s: 1e4 * (s**2 - y), 1.4),
    ],
)
@pytest.mark.parametrize("t", [(0, 2), (0, 1, 2)])
def test_kinks_and_jumps_at_fixed_times_need_no_more_solves(slope, right, t, monkeypatch):
    monkeypatch.delattr(_adjoint, "agrees")
    assert tg.grad(lambda s: end(slope, s, t=t))(0.7) == pytest.approx(right, rel=1e-5)


def test_times_have_their_gradient_across_a_fixed_jump():
    by_t = tg.grad(lambda t: end(lambda y, t, s: 1 if t < s else 3, 1.0, t=t))(np.array([0.0, 2.0]))
    np.testing.assert_allclose(by_t, [-1, 3])


def test_a_jump_that_nothing_tracked_moves_or_the_result_does_not_feel_is_harmless():
    def pair(y, t, s):
        return [s, 1 if t < s else 0]

    assert tg.grad(lambda s: end(slowing, s))(0.1) == pytest.approx(1, rel=1e-5)
    assert tg.grad(lambda s: end(pair, s, [0.0, 0.0]))(0.7) == pytest.approx(2)


def test_two_solves_give_the_gradient_by_the_moment():
    def in_two(s):
        halfway = end(lambda y, t, s: 1, 0, t=[0, s])
        return end(lambda y, t, s: 0.1, 0, halfway, [s, 2])

    assert tg.grad(in_two)(0.7) == pytest.approx(0.9)


def test_a_kink_is_a_jump_to_the_second_derivative():
    with pytest.raises(RuntimeError, match="second derivative"):
        tg.grad(tg.grad(lambda s: end(lambda y, t, s: abs(t - s), s)))(0.7)
