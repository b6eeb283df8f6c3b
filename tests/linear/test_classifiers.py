import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_lc as tg
from tests.linear.problems import blobs
from tinygrad_lc.linear import LinearSVM, SoftmaxClassifier, softmax_loss, svm_loss

X, y = blobs()
W = np.random.default_rng(1).normal(size=(5, 3))
each_classifier = pytest.mark.parametrize("classifier", [LinearSVM, SoftmaxClassifier])


def trained(classifier=LinearSVM):
    model = classifier(seed=0)
    model.train(X, y, 0.1, num_iters=10, batch_size=20)
    return model


def test_the_losses_of_the_cs231n_notes():
    weights = [[0.01, 0.7, 0], [-0.05, 0.2, -0.45], [0.1, 0.05, -0.2], [0.05, 0.16, 0.03]]
    problem = [*weights, [0, 0.2, -0.3]], [[-15, 22, -44, 56, 1]], [2], 0
    assert svm_loss(*problem)[0] == pytest.approx(1.58)
    assert softmax_loss(*problem)[0] == pytest.approx(1.04, abs=0.005)


@pytest.mark.parametrize("loss", [svm_loss, softmax_loss])
class TestLossFunctions:
    def test_the_penalty_has_no_half_and_covers_every_row(self, loss):
        (plain, plain_dW), (penalised, dW) = loss(W, X, y, 0), loss(W, X, y, 3)
        assert penalised - plain == pytest.approx(3 * np.sum(W**2))
        np.testing.assert_allclose(dW - plain_dW, 6 * W)

    @given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 4), st.floats(0, 10))
    def test_the_gradient_matches_central_differences(self, loss, seed, rows, classes, reg):
        random = np.random.default_rng(seed)
        W, X = random.normal(size=(3, classes)), random.normal(size=(rows, 3))
        y = random.integers(classes, size=rows)
        report = tg.gradcheck(loss, W, X, y, reg, grad=True, raises=False)
        assert report or (classes == 1 and "constant at every probe" in report.reason), report

    @pytest.mark.parametrize("dtype", [np.float32, np.uint8])
    def test_float32_stays(self, loss, dtype):
        value, dW = loss(W.astype(np.float32), np.abs(X).astype(dtype), y, np.float64(0.1))
        assert value.dtype == dW.dtype == np.float32

    def test_tracked_weights_keep_their_gradient(self, loss):
        weights = tg.tensor(W, requires_grad=True)
        loss(weights, X, y, 0.1)[0].backward()
        np.testing.assert_allclose(weights.grad, loss(W, X, y, 0.1)[1])

    def test_mismatched_shapes(self, loss):
        with pytest.raises(ValueError, match="X has 4 columns, but the weights are for 5"):
            loss(W, X[:, :4], y, 0)


@each_classifier
def test_learns(classifier):
    model = classifier(seed=0)
    history = model.train(X, y, 0.1, num_iters=100, batch_size=20)
    assert len(history) == 100 and type(history[0]) is float and history[-1] < history[0] / 2
    assert model.W.shape == (5, 3) and "5 features, 3 classes" in repr(model)
    X_new, y_new = blobs(300, seed=1)
    assert np.mean(model.predict(X_new) == y_new) > 0.93


@each_classifier
def test_the_first_weights_are_small_and_normal(classifier):
    model = classifier(seed=0)
    assert model.train(np.ones((2, 3000)), [0, 1], num_iters=0) == []
    assert model.W.std() == pytest.approx(0.001, rel=0.05)


def test_a_seed_fixes_the_run():
    def weights(seed):
        model = LinearSVM(seed)
        model.train(X, y, num_iters=3, batch_size=5)
        return model.W

    np.testing.assert_array_equal(weights(1), weights(1))
    assert not np.allclose(weights(1), weights(2))
    assert not np.allclose(weights(None), weights(None))
    tg.seed(5)
    first = weights(None)
    tg.seed(5)
    np.testing.assert_array_equal(weights(None), first)


def test_predict_before_train():
    with pytest.raises(RuntimeError, match=r"not trained yet. Call train\(X, y\)"):
        LinearSVM().predict(X)


def through_a_file(model, path):
    tg.save(path, model.state_dict())
    fresh = type(model)()
    fresh.load_state_dict(tg.load(path))
    return fresh


@each_classifier
@pytest.mark.parametrize("before", [None, 10])
@pytest.mark.parametrize(
    "pause",
    [lambda model, _: model, lambda model, _: pickle.loads(pickle.dumps(model)), through_a_file],
    ids=["in memory", "pickled", "saved"],
)
def test_resumed_training_equals_training_that_never_stopped(classifier, before, pause, tmp_path):
    whole, paused = classifier(seed=0), classifier(seed=0)
    expected = whole.train(X, y, 0.1, num_iters=20, batch_size=20)
    history = paused.train(X, y, 0.1, num_iters=before, batch_size=20) if before else []
    resumed = pause(paused, tmp_path / "model.npz")
    history += resumed.train(X, y, 0.1, num_iters=20 - len(history), batch_size=20)
    assert history == expected
    np.testing.assert_array_equal(resumed.W, whole.W)


def test_a_state_shares_no_memory():
    model, fresh = trained(), LinearSVM()
    state = model.state_dict()
    fresh.load_state_dict(state)
    assert not np.shares_memory(state["W"], model.W) and not np.shares_memory(state["W"], fresh.W)


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"extra": 1}, "Unexpected: 'extra'"),
        ({"classifier": "SoftmaxClassifier"}, "not of a LinearSVM"),
        ({"W": W[:4]}, r"\(5, 3\), but the state has \(4, 3\)"),
        ({"W": None}, "the state has none"),
        ({"W": W * np.nan}, "saved W has NaN"),
        ({"W": W, "random": {}}, "random"),
    ],
)
def test_a_mismatched_state_changes_nothing(change, cause):
    model = trained()
    before = model.state_dict()
    with pytest.raises(ValueError, match=cause):
        model.load_state_dict(before | change)
    np.testing.assert_equal(model.state_dict(), before)
