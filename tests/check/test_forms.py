"""vjp=, jacobian=, pairs of functions and keywords, on code as libraries and courses write it."""

import functools

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn._loss import loss as losses
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import tinygrad_lc as tg
from tests.check import course
from tests.check.corpus import DATA, LABELS, TARGETS, W, X, softmax
from tests.check.faults import check

CHECKED = {"affine": "x w b", "batchnorm": "x gamma beta", "embedding": "table"}
CHECKED |= {"gate": "x prev_c w", "svm": "scores", "softmax": "scores"}


def spoiled(f):
    """The same function, with the last entry of its derivative a little off."""

    def wrong(*args, **kwargs):
        result = f(*args, **kwargs)
        derivative = result[1] if isinstance(result, tuple) else result
        derivative.flat[-1] += 0.01 * np.abs(derivative).max()
        return result

    return wrong


# ---- SciPy and scikit-learn


def test_rosenbrock():
    assert tg.gradcheck(optimize.rosen, X, grad=optimize.rosen_der)
    assert tg.gradcheck(optimize.rosen_der, X, jacobian=optimize.rosen_hess)
    assert tg.gradcheck(optimize.rosen_der, X, vjp=lambda g, x: optimize.rosen_hess_prod(x, g))
    assert check(optimize.rosen, X, grad=spoiled(optimize.rosen_der)).status == "failed"
    assert check(optimize.rosen_der, X, jacobian=spoiled(optimize.rosen_hess)).status == "failed"


@pytest.mark.parametrize(
    "kernel",
    [
        kernels.RBF(),
        kernels.RBF([1, 2, 3, 4, 5]),
        kernels.Matern(nu=1.5),
        kernels.RationalQuadratic(),
        kernels.ExpSineSquared(),
        2.0 * kernels.DotProduct() ** 2 + kernels.WhiteKernel(),
    ],
    ids=str,
)
def test_a_kernel(kernel):
    def f(theta):
        return kernel.clone_with_theta(theta)(DATA, eval_gradient=True)

    assert tg.gradcheck(f, kernel.theta, jacobian=True)
    assert check(spoiled(f), kernel.theta, jacobian=True).status == "failed"


def test_a_marginal_likelihood():
    model = GaussianProcessRegressor(1.0 * kernels.RBF(), optimizer=None).fit(DATA, TARGETS)
    assert tg.gradcheck(model.log_marginal_likelihood, np.zeros(2), grad=True, eval_gradient=True)


@pytest.mark.parametrize(
    ("loss", "y", "raw"),
    [
        (losses.HalfSquaredError(), TARGETS, DATA[:, 0]),
        (losses.HuberLoss(), TARGETS, DATA[:, 0]),
        (losses.PinballLoss(quantile=0.3), TARGETS, DATA[:, 0]),
        (losses.HalfPoissonLoss(), LABELS * 1.0, DATA[:, 0]),
        (losses.HalfBinomialLoss(), LABELS % 2.0, DATA[:, 0]),
        (losses.HalfMultinomialLoss(n_classes=3), LABELS * 1.0, DATA @ W),
    ],
)
def test_a_loss(loss, y, raw):
    assert tg.gradcheck(loss.loss_gradient, y, raw, grad=True, argnums=1, sample_weight=y * y + 1)
    assert check(spoiled(loss.loss_gradient), y, raw, grad=True, argnums=1).status == "failed"


# ---- products and Jacobians


def test_a_product_sees_what_the_sum_cannot():
    assert tg.gradcheck(softmax, X, vjp=lambda g, x: softmax(x) * (g - g @ softmax(x)))
    assert check(softmax, X, vjp=lambda g, x: g * softmax(x) * (1 - softmax(x))).status == "failed"
    assert check(softmax, X, vjp=lambda g, x: 0 * x).status == "failed"


def test_a_product_checks_each_argument_that_it_answers_for():
    assert tg.gradcheck(np.matmul, DATA, W, vjp=lambda g, a, b: (g @ b.T, a.T @ g)).verdicts == (
        dict.fromkeys(check(np.matmul, DATA, W).checked, "passed")
    )
    report = tg.gradcheck(lambda a, b: a @ b, DATA, W, vjp=lambda g, a, b: g @ b.T)
    assert (report.checked, "not checked: b" in str(report)) == (["a"], True)


def test_the_upstream_is_nested_as_the_result_is():
    def f(x):
        return {"wave": np.sin(x), "best": x.argmax(), "total": float(x.sum())}

    assert tg.gradcheck(f, X, vjp=lambda g, x: g["wave"] * np.cos(x) + g["total"])


@pytest.mark.parametrize("layout", [np.array, np.ndarray.tolist, sparse.csr_array, np.float32])
def test_layouts_of_a_jacobian(layout):
    assert tg.gradcheck(lambda w: list(DATA @ w), W[:, 0], jacobian=lambda w: layout(DATA))


def test_jacobians_of_matrices_and_of_several_arguments():
    assert tg.gradcheck(lambda w: DATA @ w, W, jacobian=lambda w: np.kron(DATA, np.eye(3)))
    both = check(lambda a, b: a * b, X, 2.0, argnums=(0, 1), jacobian=lambda a, b: (np.eye(6), a))
    assert both.verdicts == {"a": "failed", "b": "passed"}
    assert "(12, 5)" in check(lambda w: DATA @ w, W[:, 0], jacobian=lambda w: DATA.T).reason
    assert "use grad=" in check(np.sin, X, jacobian=np.cos).reason


def test_keywords_go_to_every_function():
    def f(x, *, scale):
        scale *= 2
        return np.sum(scale * x * x)

    scale = np.ones(6)
    assert tg.gradcheck(f, X, scale=scale).checked == ["x"]
    assert tg.gradcheck(f, X, grad=lambda x, scale: 4 * scale * x, reference=f, scale=scale)
    assert (scale == 1).all()


# ---- pairs


@pytest.mark.parametrize("name", course.LAYERS)
def test_a_right_pair(name):
    pair, args = course.LAYERS[name]
    stream = np.random.get_state()[1].copy()
    assert tg.check_layer(pair, *args).checked == CHECKED.get(name, "x").split()
    assert not course.BN_PARAM["running_mean"].any()
    assert (np.random.get_state()[1] == stream).all()


@pytest.mark.parametrize(
    ("name", "fault", "wrong", "mistake"),
    [
        ("affine", "mean for sum", "b", "1 over the batch size"),
        ("leaky", "no leak", "x", "It is 0 where x <="),
        ("leaky", "wrong leak", "x", "only the entries where x <="),
        ("clip", "no mask", "x", "or x >= 1"),
        ("cube", "clipped", "x", "sit at the bound -2 or 2"),
        ("cube", "no upstream", "x", "upstream gradient is ignored"),
        ("batchnorm", "no mean", "x", "constant along axis 0"),
        ("batchnorm", "no variance", "x", "through a variance"),
        ("dropout", "no mask", "x", "0 or 1.25 times"),
        ("dropout", "no scale", "x", "0.8 times"),
        ("embedding", "+=", "table", "repeated indices"),
        ("gate", "sign", "prev_c", "a wrong sign"),
        ("svm", "-1 for -count", "scores", "at the labels"),
        ("svm", "no / N", "scores", "the batch size, 8"),
        ("softmax", "no -1", "scores", "at the labels"),
    ],
)
def test_a_fault_in_a_pair_is_located_and_named(name, fault, wrong, mistake):
    (forward, backward), args = course.LAYERS[name]
    report = tg.check_layer(
        (forward, functools.partial(backward, fault=fault)), *args, raises=False
    )
    assert report.verdicts == dict.fromkeys(report.checked, "passed") | {wrong: "failed"}
    assert mistake in report.mistake


@pytest.mark.parametrize(("name", "fault"), [("svm", "-1 for -count"), ("softmax", "no -1")])
def test_an_error_at_the_labels_is_found_in_a_sample_of_many_entries(name, fault):
    forward, backward = course.LAYERS[name][0]
    rng, pair = np.random.default_rng(0), (forward, functools.partial(backward, fault=fault))
    report = tg.check_layer(pair, rng.normal(size=(50, 10)), rng.integers(0, 10, 50), raises=False)
    assert "at the labels" in report.mistake


@pytest.mark.parametrize(
    ("spoil", "status", "said"),
    [
        (lambda dx, dw, db: (dx, dw), "inconclusive", "No gradient was found for b"),
        (lambda dx, dw, db: (dx, dw, None), "inconclusive", "No gradient was found for b"),
        (lambda dx, dw, db: (None, None, None), "failed", "None"),
        (lambda dx, dw, db: None, "failed", "None"),
        (lambda dx, dw, db: (dx, dw.T, db), "failed", "right for  x, b"),
    ],
)
def test_a_pair_that_returns_too_little(spoil, status, said):
    (forward, backward), args = course.LAYERS["affine"]
    report = tg.check_layer((forward, lambda *a: spoil(*backward(*a))), *args, raises=False)
    assert (report.status, said in str(report)) == (status, True)
