"""Functions that are not smooth to the last digit: solvers, and networks in float32."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import tinygrad_lc as tg
from tests.check.corpus import X
from tests.check.faults import check
from tinygrad_lc.check import progress


def fixed_point(a):
    """The x with x = a cos x, and its exact derivative."""
    x = 0.0
    while abs((new := a * np.cos(x)) - x) > 1e-11:
        x = new
    return new, np.cos(new) / (1 + a * np.sin(new))


@pytest.mark.parametrize("a", [0.4, 0.6, 0.75])
def test_a_solvers_jumps_excuse_its_own_error_and_no_more(a):
    assert "small jumps" in tg.gradcheck(fixed_point, a, grad=True).reason
    report = check(lambda a: fixed_point(a)[0], a, grad=lambda a: 1.0000001 * fixed_point(a)[1])
    assert (report.status, "rtol=1e-06" in str(report)) == ("failed", True)


def test_without_jumps_the_same_error_fails_and_is_visible():
    report = check(lambda x: x @ x, X, grad=lambda x: (2 + 1e-9) * x)
    assert report.status == "failed"
    _, claimed, expected, _ = str(report).splitlines()[3].split()
    assert claimed != expected


def test_real_steps_excuse_nothing():
    report = check(
        lambda x: np.sum(np.sin(x) + np.floor(9 * x)), X, grad=lambda x: np.cos(x) + 1e-7
    )
    assert report.status == "failed"


def test_an_ode_is_probed_near_its_input():
    def rates(t, state, p):
        (x, y), slopes = state[:2], state[2:].reshape(2, 4)
        by_state = np.array([[p[0] - p[1] * y, -p[1] * x], [p[2] * y, p[2] * x - p[3]]])
        by_p = np.array([[x, -x * y, 0, 0], [0, 0, x * y, -y]])
        return np.append(by_p @ p, by_state @ slopes + by_p)

    def prey(p):
        seen.append(p)
        end = solve_ivp(rates, (0, 1), [1, 1] + [0] * 8, args=(p,), rtol=1e-6, atol=1e-8).y[:, -1]
        return end[0], end[2:6]

    seen, p = [], np.array([1.5, 1, 1, 3])
    assert tg.gradcheck(prey, p, grad=True)
    assert np.abs(np.array(seen) / p - 1).max() <= 0.5


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("returned", [np.float32, np.float64])
def test_a_relu_network_in_float32(seed, returned):
    rng = np.random.default_rng(seed)
    data, w1, w2 = (rng.normal(size=shape) / 4 for shape in [(32, 20), (20, 50), (50, 10)])

    def loss(w1, w2, factor):
        x, w1, w2 = (array.astype(np.float32) for array in (data, w1, w2))
        hidden = np.maximum(x @ w1, 0)
        out = hidden @ w2 - 1
        dw1 = x.T @ (out @ w2.T * (hidden > 0))
        return returned(np.sum(out * out) / 2), returned(dw1), returned(factor * hidden.T @ out)

    assert tg.gradcheck(loss, w1, w2, 1, grad=True, argnums=(0, 1), seed=seed).reason
    wrong = check(loss, w1, w2, 1.1, grad=True, argnums=(0, 1), seed=seed)
    assert wrong.verdicts == {"w1": "passed", "w2": "failed"}


@pytest.mark.parametrize("rtol", [1e-3, 1e-2, 0.1])
def test_a_generous_rtol_is_no_reason_for_doubt(rtol):
    assert tg.gradcheck(np.sin, X, grad=lambda x: (1 + rtol / 2) * np.cos(x), rtol=rtol)
    assert (
        check(np.sin, X, grad=lambda x: (1 + 20 * rtol) * np.cos(x), rtol=rtol).status == "failed"
    )


def test_only_a_slow_check_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", np.inf)
    tg.gradcheck(np.sin, X)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "PATIENCE", -1)
    tg.gradcheck(np.sin, X)
    assert "Gradient check: 1 calls" in capsys.readouterr().err
