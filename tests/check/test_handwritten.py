"""grad=, reference= and check_layer."""

import threading

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.check.corpus import DATA, LABELS, W, X, softmax
from tests.check.faults import check


def svm(W, X, y, reg, omit=None):
    is_true = y[:, None] == np.arange(W.shape[1])
    margins = np.where(is_true, 0, X @ W - (X @ W)[is_true][:, None] + 1)
    d = (~is_true if omit == "clip" else margins > 0) / (
        1 if omit == "mean over samples" else len(X)
    )
    if omit != "true-class score":
        d = d - is_true * d.sum(axis=1, keepdims=True)
    loss = margins.clip(min=0).sum() / len(X) + reg * np.sum(W * W)
    return loss, X.T @ d + (0 if omit == "penalty" else 2 * reg * W)


def reference(W, X, y, reg, omit=None):
    with tg.stage("penalty"):
        penalty = reg * np.sum(W * W)
    return tg.losses.hinge_loss(X @ W, y) + penalty


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("exact", [None, reference])
def test_a_right_svm(exact, dtype):
    args = W.astype(dtype), DATA.astype(dtype), LABELS, 0.1
    assert tg.gradcheck(svm, *args, grad=True, reference=exact).checked == ["W"]


@pytest.mark.parametrize("omit", ["clip", "mean over samples", "true-class score", "penalty"])
def test_the_omitted_stage_is_named(omit):
    assert check(svm, W, DATA, LABELS, 0.1, omit, grad=True).status == "failed"
    report = check(svm, W, DATA, LABELS, 0.1, omit, grad=True, reference=reference)
    assert (report.status, report.stage, report.op) == ("failed", omit, None)
    assert omit in report.mistake


def test_no_stage_is_named_where_none_explains_it():
    report = check(svm, W, DATA, LABELS, 0.1, grad=True, reference=lambda *a: 3 * reference(*a))
    assert (report.status, report.stage) == ("failed", None)
    assert "So does the value" in report.reason


def test_an_omitted_term_outside_any_stage_is_found_by_its_line():
    def f(x):
        return np.sum(np.sin(x)) + np.sum(x**4)

    report = check(f, X, grad=np.cos, reference=f)
    assert report.call_location == f"{__file__}:{f.__code__.co_firstlineno + 1}"


def test_a_reference_sees_what_noise_hides():
    def f(x):
        return 1e20 + np.sum(np.sin(x))

    assert check(f, X, grad=np.cos).status == "inconclusive"
    assert check(f, X, grad=np.cos, reference=f).status == "passed"
    assert check(f, X, grad=lambda x: np.cos(x) + 1e-11, reference=f).status == "failed"


def test_a_reference_allows_another_subgradient_and_other_rounding():
    def f(x):
        return np.sum(np.maximum(x, 0))

    def variance(x):
        return np.mean(x * x) - np.mean(x) ** 2

    assert check(f, np.zeros(2), grad=lambda x: x > 0, reference=f)
    assert not check(f, np.zeros(2), grad=lambda x: (x > 0) + 2 * (x == 0), reference=f)
    assert check(variance, X + 1e4, grad=lambda x: (x - x.mean()) / 3, reference=variance)


def test_a_right_gradient_does_not_excuse_a_wrong_value():
    assert not check(lambda x: 2 * np.sin(x), X, grad=np.cos, reference=np.sin)


@pytest.mark.parametrize(
    ("spoil", "stage"),
    [
        (lambda loss, penalty: loss + 1, None),
        (lambda loss, penalty: np.nan, None),
        (lambda loss, penalty: (loss - penalty) * len(DATA) + penalty, "mean over samples"),
        (lambda loss, penalty: loss - penalty, "penalty"),
    ],
)
def test_a_wrong_value_is_blamed_and_not_its_right_gradient(spoil, stage):
    def f(W, *others):
        loss, gradient = svm(W, *others)
        return spoil(loss, 0.1 * np.sum(W * W)), gradient

    report = check(f, W, DATA, LABELS, 0.1, grad=True, reference=reference)
    assert (report.status, report.stage, report.verdicts) == ("failed", stage, {"W": "passed"})
    assert [entry.name for entry in report.entries] == ["value"]


def test_values_may_differ_by_the_rounding_of_large_terms():
    def f(x):
        return np.mean(x * x) - np.mean(x) ** 2

    assert tg.gradcheck(f, X + 1e4, grad=lambda x: (x - x.mean()) / 3, reference=np.var)


@pytest.mark.parametrize("has_reference", [False, True])
@pytest.mark.parametrize(("f", "said"), [(softmax, "vjp="), (lambda x: 0.0, "stub")])
def test_a_constant_function_proves_nothing(f, said, has_reference):
    report = check(f, X, grad=np.zeros_like, reference=f if has_reference else None)
    assert (report.status, report.verdicts) == ("inconclusive", {"x": "inconclusive"})
    assert said in report.reason


def test_the_diagonal_of_softmax_alone_fails():
    assert check(softmax, X, grad=lambda x: softmax(x) * (1 - softmax(x))).status == "failed"


def test_a_function_that_is_flat_only_here_is_judged_elsewhere():
    assert tg.gradcheck(tg.ops.relu, -5 - X * X, grad=lambda x: x > 0)
    assert check(tg.ops.relu, -5 - X * X, grad=np.zeros_like).status == "failed"
    assert tg.gradcheck(np.floor, X, grad=np.zeros_like)


def test_gradients_of_several_and_nested_arguments():
    def f(p, x):
        return np.sum(p["w"] * x) * p["b"][0]

    def df(p, x):
        return {"b": [np.sum(p["w"] * x)], "w": x * p["b"][0]}, p["w"] * p["b"][0]

    p = {"w": X, "b": [np.float64(2)]}
    assert tg.gradcheck(f, p, X, grad=df, argnums=(0, 1))
    assert tg.gradcheck(f, p, X, grad=lambda *a: df(*a)[::-1], argnums=(1, 0))
    assert tg.gradcheck(f, p, X, grad=lambda *a: df(*a)[0])
    assert tg.gradcheck(f, p, X, grad=lambda *a: df(*a)[:1], argnums=(0,))
    assert "no part for p['b']" in check(f, p, X, grad=lambda p, x: {"w": x}).reason


@pytest.mark.parametrize(
    ("gradient", "said"),
    [(W.T, "transposed"), (np.ones((2, 5, 3)), "broadcast"), (None, "not real numbers")],
)
def test_a_gradient_of_the_wrong_form(gradient, said):
    report = check(np.sum, W, grad=lambda _: gradient)
    assert report.status == "failed"
    assert said in report.reason


def test_a_function_that_reads_the_callers_array_is_told_so():
    report = check(lambda _: np.sum(X * X), X, grad=lambda x: 2 * x)
    assert "does not change" in report.mistake


# ---- layers


class Linear:
    def __init__(self):
        self.w, self.b, self.x = W.astype(np.float32), np.ones(3, np.float32), None

    def forward(self, x):
        self.x = x
        return x @ self.w + self.b

    def backward(self, dz):
        self.dw, self.db, self.dx = self.x.T @ dz, dz.sum(axis=0), dz @ self.w.T
        return self.dx


def test_a_layer_is_checked_whole_and_left_alone():
    layer = Linear()
    assert tg.check_layer(layer, DATA).checked == ["x", "w", "b"]
    assert vars(layer).keys() == {"w", "b", "x"}
    assert layer.x is None
    layer.backward(layer.forward(DATA))
    assert tg.check_layer(layer, DATA).checked == ["x", "w", "b"]
    assert tg.check_layer(layer, DATA, reference=lambda x, b, w: x @ w + b)
    assert tg.check_layer(layer, DATA, reference=lambda x, weight, bias: x @ weight + bias)


@pytest.mark.parametrize("exact", [None, lambda x, w, b: x @ w + b])
def test_a_wrong_parameter_gradient(exact):
    class Averaging(Linear):
        def backward(self, dz):
            dx = super().backward(dz)
            self.db /= len(dz)
            return dx

    with pytest.raises(tg.GradientError, match="1 over the batch size") as caught:
        tg.check_layer(Averaging(), DATA, reference=exact)
    assert caught.value.report.input == "b"


def test_a_parameter_without_a_gradient_does_not_pass():
    class Renamed(Linear):
        def backward(self, dz):
            dx = super().backward(dz)
            self.change = vars(self).pop("db")
            return dx

    report = tg.check_layer(Renamed(), DATA, raises=False)
    assert report.status == "inconclusive"
    assert "No gradient was found for b" in report.reason
    assert tg.check_layer(Renamed(), DATA, parameters={"w": "dw", "b": "change"})
    with pytest.raises(ValueError, match="no array of floats 'c'"):
        tg.check_layer(Renamed(), DATA, parameters={"c": "change"})


def test_a_backward_that_returns_nothing_for_its_input_does_not_pass():
    class Silent:
        forward = staticmethod(np.sin)

        def backward(self, dz):
            pass

    assert not tg.check_layer(Silent(), X, raises=False)


def test_dicts_of_parameters_sums_of_gradients_and_several_inputs():
    class Product:
        def __init__(self):
            self.params, self.grads = {"k": X.copy()}, {"k": np.ones(6)}

        def forward(self, a, b):
            self.a, self.b = a, b
            return a * b * self.params["k"]

        def backward(self, dz):
            self.grads["k"] += dz * self.a * self.b
            return dz * self.b * self.params["k"], dz * self.a * self.params["k"]

    assert tg.check_layer(Product(), X, X + 1).checked == ["a", "b", "params.k"]


def test_a_loss_returns_no_gradient_for_its_targets():
    class Squared:
        def forward(self, guess, target):
            self.error = guess - target
            return np.sum(self.error**2)

        def backward(self, dz=1.0):
            return dz * 2 * self.error

    assert tg.check_layer(Squared(), X, X * 2).checked == ["guess"]


def test_a_whole_network_whose_backward_takes_and_returns_nothing():
    class Network:
        def __init__(self):
            self.layers = [Linear()]

        def forward(self, x):
            self.scores = self.layers[0].forward(x)
            return self.scores, np.sum(self.scores**2)

        def backward(self):
            self.layers[0].backward(2 * self.scores)

    assert tg.check_layer(Network(), DATA).checked == ["layers.0.w", "layers.0.b"]


@pytest.mark.parametrize(("factor", "status"), [(1, "passed"), (2, "failed")])
def test_a_parameter_that_is_a_number_and_that_backward_updates(factor, status):
    class Scale:
        def __init__(self):
            self.k = self.t = self.dt = 0.25
            self.mask = np.ones(6)

        def forward(self, x):
            self.x = x
            return self.k * x * self.mask + self.t

        def backward(self, dz):
            self.dk, dx = factor * dz @ self.x, dz * self.k
            self.k = self.k - self.dt * self.dk
            return dx

    report = tg.check_layer(Scale(), X, raises=False)
    assert (report.status, report.checked) == (status, ["x", "k"])
    assert "not checked: mask" in str(report)


@pytest.mark.parametrize(("factor", "status"), [(1, "passed"), (-7, "failed")])
@pytest.mark.parametrize("weights", ["made", "drawn", "cast"])
def test_weights_that_forward_makes_or_replaces(weights, factor, status):
    class Lazy:
        def __init__(self):
            self.w = W if weights == "cast" else None

        def forward(self, x):
            if self.w is None:
                self.w = np.ones((5, 3)) if weights == "made" else np.random.randn(5, 3)
            self.x, self.w = x, self.w.astype(x.dtype, copy=weights == "cast")
            return x @ self.w

        def backward(self, dz):
            self.dw = factor * self.x.T @ dz
            return dz @ self.w.T

    layer = Lazy()
    assert tg.check_layer(layer, DATA, raises=False).verdicts == {"x": "passed", "w": status}
    assert vars(layer).keys() == {"w"}


def test_a_history_of_inputs_is_not_taken_for_weights():
    class Summing:
        def __init__(self):
            self.inputs = []

        def forward(self, x):
            self.inputs.append(x)
            return sum(np.sin(x) for x in self.inputs)

        def backward(self, dz):
            return sum(dz * np.cos(x) for x in self.inputs)

    assert tg.check_layer(Summing(), X).notes == []


def test_a_layer_may_hold_what_cannot_be_copied():
    layer = Linear()
    layer.tools = {"lock": threading.Lock(), "library": np, "stream": (n for n in range(3))}
    assert tg.check_layer(layer, DATA).checked == ["x", "w", "b"]
    assert layer.x is None


def test_a_gradient_that_adds_to_the_last_one():
    total = np.zeros(6)
    report = check(np.sin, X, grad=lambda x: np.add(total, np.cos(x), out=total))
    assert (report.status, "two calls" in report.reason) == ("failed", True)


def test_a_module_is_sent_to_gradcheck():
    with pytest.raises(TypeError, match=r"use tg\.gradcheck"):
        tg.check_layer(tg.nn.ReLU(), X)
