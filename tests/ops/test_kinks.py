"""The gradient where there is no derivative, and where the plain chain rule would give NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tinygrad_lc.ops import relu

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
INF, NAN = np.inf, np.nan

# A function, a point, and the gradient of the function's sum there.
TABLE = {
    "relu at 0": (relu, [-1, 0, 1], [0, 0, 1]),
    "abs at 0": (abs, [-1, 0, -0.0, 1], [-1, 0, 0, 1]),
    "maximum ties a constant": (lambda x: np.maximum(x, 0), [-1, 0, 1], [0, 0.5, 1]),
    "minimum ties": (lambda x: np.minimum(x[0], x[1]), [2, 2], [0.5, 0.5]),
    "fmax ties": (lambda x: np.fmax(x, [1, NAN]), [1, 1], [0.5, 1]),
    "maximum with itself": (lambda x: np.maximum(x, x), [3], [1]),
    "clip between equal bounds": (lambda x: x.clip(1, 1), [0, 1, 2], [0, 0, 0]),
    "clip between equal arrays": (lambda x: np.clip(x, [1, 1], [1, 2]), [1, 1], [0, 0.5]),
    "clip pinned to its bounds": (lambda x: np.clip(x[0], x[1], x[1]), [1, 1], [0, 1]),
    "clip at its bounds": (lambda x: x.clip(0, 1), [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0]),
    "max ties": (np.max, [3, 1, 3, 3], [1 / 3, 0, 1 / 3, 1 / 3]),
    "min ties by row": (lambda x: x.min(axis=1), [[1, 1], [2, 1]], [[0.5, 0.5], [0, 1]]),
    "max ties initial": (lambda x: np.max(x, initial=2), [1, 2], [0, 0.5]),
    "nanmax ties": (np.nanmax, [2, NAN, 2], [0.5, 0, 0.5]),
    "logistic loss at 0": (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), [0], [0.5]),
    "norm at 0": (lambda x: np.linalg.norm(x, axis=1), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    "3-norm at 0": (lambda x: np.linalg.norm(x, 3), [0, 0], [0, 0]),
    "hypot at 0": (lambda x: np.hypot(*x), [0, 0], [0, 0]),
    "std of equal entries": (np.std, [2, 2, 2], [0, 0, 0]),
    "std of equal entries whose mean rounds": (np.std, [0.1] * 7, [0] * 7),
    "nanstd of equal entries": (np.nanstd, [0.7, NAN, 0.7, 0.7], [0, 0, 0, 0]),
    "relu under inf": (lambda x: np.sqrt(relu(x)), [-1, 0, 4], [0, 0, 0.25]),
    "maximum under inf": (lambda x: np.sqrt(np.maximum(x, 0)), [-1, 4], [0, 0.25]),
    "max under inf": (lambda x: np.sqrt(np.max(x)), [-1, 0], [0, INF]),
    "where under inf": (lambda x: np.sqrt(np.where(x > 0, x, 0)), [-1, 4], [0, 0.25]),
    "index under inf": (lambda x: np.sqrt(x[0]), [0, 4], [INF, 0]),
    "where hides sqrt": (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 0, 4], [0, 0, 0.25]),
    "where hides x log x": (lambda x: np.where(x > 0, x * np.log(x), 0), [0, 1], [0, 1]),
    "an index hides log": (lambda x: np.log(x)[1], [0, 2], [0, 0.5]),
    "nansum hides NaN data": (lambda x: np.nansum(x * np.array([NAN, 3])), [1, 1], [0, 3]),
    "sigmoid overflows": (lambda x: 1 / (1 + np.exp(-x)), [-800, 0], [0, 0.25]),
    "power 0 at 0": (lambda x: x ** np.arange(3), [0], [1]),
    "0 to a power": (lambda x: 0**x, [2], [0]),
    "prod with one zero": (np.prod, [2, 0, 5], [0, 10, 0]),
    "prod with two zeros": (np.prod, [0, 0, 5], [0, 0, 0]),
    "cumprod with zeros": (np.cumprod, [2, 0, 3, 0], [1, 8, 0, 0]),
    "sort of ties": (lambda x: np.sort(x) * np.array([1, 2, 4]), [5, 1, 5], [2, 1, 4]),
    "steps are flat": (lambda x: np.floor(x) + np.sign(x) + np.round(x), [0, 0.5], [0, 0]),
    "op by op, not the whole": (lambda x: relu(x) - relu(-x), [0], [0]),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", TABLE)
def test_the_gradient_is_the_tables(name, dtype):
    f, point, expected = TABLE[name]
    x = tg.tensor(point, requires_grad=True, dtype=dtype)
    np.sum(f(x)).backward()
    assert_allclose(x.grad, np.array(expected, dtype), rtol=1e-6, atol=1e-15, strict=True)
    assert_allclose(tg.grad(lambda x: np.sum(f(x)))(x.numpy()), expected, rtol=1e-6, atol=1e-15)


@pytest.mark.parametrize(
    ("f", "point", "expected"),
    [
        (lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0)), [-1, 4], [[0, 0], [0, -1 / 32]]),
        (lambda x: np.sum((np.exp(x) - 1) ** 2), [0], [[2]]),  # the upstream is 0 only by chance
        (lambda x: np.sum(np.where(x >= 0, (np.sqrt(x) - 1) ** 2, 0)), [-1, 1], [[0, 0], [0, 0.5]]),
        (np.prod, [0, 0, 5], [[0, 5, 0], [5, 0, 0], [0, 0, 0]]),
        (lambda x: np.cumprod(x)[-1], [0, 3, 0], [[0, 0, 3], [0, 0, 0], [3, 0, 0]]),
        (lambda x: np.sum(x ** np.arange(4)), [0], [[2]]),
    ],
)
def test_second_derivatives_survive_the_masking(f, point, expected):
    assert_allclose(tg.hessian(f)(np.array(point, float)), expected)


def test_any_other_nan_of_a_finite_result_names_the_op_and_the_line():
    x = tg.tensor([1.0, 1.0], requires_grad=True)
    products = np.sqrt((np.array([[1, -1], [0, 0]]) @ x) ** 2)
    with pytest.raises(FloatingPointError, match=r"(power|square) was called at .*test_kinks\.py"):
        products[0].backward()
    assert x.grad is None


def test_nan_from_a_result_that_is_not_finite_only_warns():
    with pytest.warns(RuntimeWarning, match="result is not finite"):
        assert np.isnan(tg.grad(np.sqrt)(-1.0))
