"""Whole programs give NumPy's value and the gradient of central differences, or name the fix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tests.programs import PROGRAMS


def parameters(shapes):
    rng = np.random.default_rng(1)
    return [0.7 * rng.normal(size=shape) for shape in shapes]


def central_differences(f, args, step=1e-6):
    point, unflatten = tg.flatten(args)
    shifts = step * np.eye(len(point))
    slopes = [(f(*unflatten(point + h)) - f(*unflatten(point - h))) / (2 * step) for h in shifts]
    return np.array(slopes)


def differentiate(function, module, args):
    value, gradients = tg.value_and_grad(lambda args: function(module, *args))(args)
    return value, tg.flatten(gradients)[0]


@pytest.mark.parametrize("module", [np, tg.numpy], ids=["numpy", "tinygrad_lc.numpy"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_value_and_gradient(name, module):
    function, shapes, runs_with_plain_numpy = PROGRAMS[name]
    args = parameters(shapes)
    if module is np and not runs_with_plain_numpy:
        with pytest.raises(tg.LostGradientError, match=r"import tinygrad_lc\.numpy as np"):
            differentiate(function, module, args)
        return
    value, gradient = differentiate(function, module, args)
    expected = central_differences(lambda *args: function(np, *args), args)
    assert_allclose(value, function(np, *args), rtol=1e-10)
    assert np.abs(expected).max() > 1e-3
    assert_allclose(gradient, expected, atol=1e-6 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("name", PROGRAMS)
def test_second_derivative(name):
    function, shapes, _ = PROGRAMS[name]
    point, unflatten = tg.flatten(parameters(shapes))
    direction, step = np.cos(np.arange(len(point))), 1e-6

    def f(x):
        return function(tg.numpy, *unflatten(x))

    ahead, behind = (tg.grad(f)(point + sign * step * direction) for sign in (1, -1))
    expected = (ahead - behind) / (2 * step)
    got = tg.hvp(f, (point,), (direction,))
    assert_allclose(got, expected, atol=1e-6 * np.abs(expected).max(), rtol=0)
