"""odeint's gradients against closed forms, and the calls that it must refuse."""

import numpy as np
import pytest
import scipy.integrate

import tinygrad_lc as tg
from tinygrad_lc import nn
from tinygrad_lc.arrays.conversion import LostGradientError
from tinygrad_lc.scipy.integrate import odeint


def decay(y, t, rate):
    return -rate * y


def final(rate, **options):
    return odeint(decay, 2.0, [0, 1], (rate,), **options)[-1, 0]


@pytest.mark.parametrize(
    "t", [[0.5, 1, 1, 2.5], [2, 1.5, 0], [1.0], [1.0, 1.0], [0, 0.3, 0.1 + 0.2]]
)
@pytest.mark.parametrize("scale", [1, 1e-14, 1e14])
def test_gradients_are_the_closed_forms_whatever_the_upstreams_size(t, scale):
    def exact(y0, t, rate):
        return scale * np.sum(np.sin(y0 * np.exp(-rate * (t[:, None] - t[0]))))

    def solved(y0, t, rate):
        return scale * np.sum(np.sin(odeint(decay, y0, t, (rate,))))

    point = np.array([1.0, -0.5]), np.array(t, float), 0.7
    ours, right = (tg.flatten(tg.grad(f, (0, 1, 2))(*point))[0] for f in (solved, exact))
    np.testing.assert_allclose(ours / scale, right / scale, atol=3e-6)


def test_a_stiff_decay_is_not_run_backwards():
    def settled(target):
        return odeint(lambda y, t, target: 1e4 * (target**2 - y), 0.0, [0, 5], (target,))[-1, 0]

    assert tg.grad(settled)(3.0) == pytest.approx(6, rel=1e-6)
    assert tg.grad(tg.grad(settled))(3.0) == pytest.approx(2, rel=1e-6)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_pulse_that_the_solution_resolves_is_not_missed_on_the_way_back(direction):
    def slope(y, t, dose):
        return np.cos(20 * t) + dose * np.exp(-(((abs(t) - 3) / 0.03) ** 2))

    gradient = tg.grad(
        lambda dose: odeint(slope, 0.0, [0, 10 * direction], (dose,), mxstep=9999)[-1, 0]
    )(1.0)
    assert gradient == pytest.approx(direction * 0.03 * np.sqrt(np.pi), rel=1e-4)


def test_an_unused_infinite_slope_does_not_reach_the_solver():
    gradient = tg.grad(lambda k: np.sqrt(odeint(decay, [0.0, 1.0], [0, 2], (k,)))[-1, 1])(1.0)
    assert gradient == pytest.approx(-np.exp(-1), rel=1e-5)


def test_args_may_be_nested_and_hold_constants_with_time_first():
    def slope(t, y, name, weights, p):
        return -p[name] * weights[0] * y + p["push"][1] * float(t)

    def end(p):
        return odeint(slope, [1.0], [0, 1], ("rate", np.arange(1, 3), p), tfirst=True)[-1, 0]

    gradient = tg.grad(end)({"rate": 0.0, "push": (5.0, 0.0)})
    np.testing.assert_allclose(
        tg.flatten(gradient)[0], tg.flatten({"rate": -1, "push": (0, 0.5)})[0]
    )


def test_a_network_with_many_parameters_gets_its_gradient():
    tg.seed(0)
    model = nn.Sequential(nn.Linear(2, 20_000), nn.Tanh(), nn.Linear(20_000, 2))

    def slope(y, t, parameters):
        return nn.functional_call(model, parameters, y[None])[0]

    ys = odeint(slope, [1.0, 0.0], [0, 1e-3], (dict(model.named_parameters()),))
    ys[-1, 0].backward()
    np.testing.assert_allclose(model[2].bias.grad, [1e-3, 0], atol=2e-6)


def test_options_reach_scipy():
    options = {"Dfun": lambda y, t, rate: [[-rate]], "rtol": 1e-3, "atol": [1e-4], "hmax": 0.3}
    value, gradient = tg.value_and_grad(final)(0.7, **options)
    assert value == scipy.integrate.odeint(decay, 2.0, [0, 1], (0.7,), **options)[-1, 0]
    assert gradient == pytest.approx(-2 * np.exp(-0.7), rel=1e-2)


@pytest.mark.parametrize("y0", [1.0, tg.tensor(1.0, requires_grad=True)])
def test_a_tracked_tensor_from_outside_is_refused(y0):
    rate = tg.tensor(0.7, requires_grad=True)
    with pytest.raises(LostGradientError, match="args="):
        odeint(lambda y, t: [-rate * y[0]], y0, [0, 1])
    with tg.no_grad():
        end = odeint(lambda y, t: -rate * y, y0, [0, 1])[-1, 0]
    assert float(end) == pytest.approx(np.exp(-0.7))


def test_a_function_that_has_changed_since_is_refused():
    rates = [1.0]
    ys = odeint(lambda y, t: -rates[0] * y, tg.tensor(1.0, requires_grad=True), [0, 1])
    rates[0] = 2.0
    with pytest.raises(RuntimeError, match="no longer gives"):
        ys.sum().backward()


@pytest.mark.filterwarnings("ignore:Excess work")
def test_a_failed_solve_is_an_error():
    with pytest.raises(RuntimeError, match="Excess work"):
        tg.grad(final)(0.7, mxstep=2)


def test_full_output_is_for_plain_calls():
    assert "nst" in odeint(decay, 1.0, [0, 1], (0.7,), full_output=True)[1]
    with pytest.raises(TypeError, match="full_output"):
        tg.grad(final)(0.7, full_output=True)
