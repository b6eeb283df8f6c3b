import numpy as np
import pytest

import tinygrad_lc as tg
from tests.linear.problems import blobs
from tinygrad_lc.linear import DivergenceError, LinearSVM, SoftmaxClassifier, descent, inputs

X, y = blobs()


@pytest.mark.parametrize(
    "classifier, loss",
    [(LinearSVM, tg.linear.svm_loss), (SoftmaxClassifier, tg.linear.softmax_loss)],
)
def test_with_few_rows_each_step_descends_the_loss_of_them_all(classifier, loss):
    model = classifier()
    model.W = given = np.random.default_rng(0).normal(size=(5, 3))
    W, expected = given.copy(), []
    history = model.train(X, y, learning_rate=0.1, reg=0.3, num_iters=5, batch_size=200)
    np.testing.assert_array_equal(given, W)
    for _ in range(5):
        value, dW = loss(W, X, y, 0.3)
        expected.append(value)
        W -= 0.1 * dW
    np.testing.assert_allclose(history, expected, rtol=1e-12)
    np.testing.assert_allclose(model.W, W, rtol=1e-12)


def test_batches_are_distinct_rows():
    batches = descent.draw_rows(10, 8, np.random.default_rng(0))
    drawn = [set(next(batches)) for _ in range(10)]
    assert {len(rows) for rows in drawn} == {8} and set.union(*drawn) == set(range(10))


def test_the_gradient_comes_from_the_engine(monkeypatch):
    monkeypatch.setattr(tg.ops.relu, "rules", [lambda g, out, x: 0 * g])
    assert len(set(LinearSVM().train(X, y, 0.1, reg=0, num_iters=5, compile=False))) == 1


def test_trains_under_no_grad():
    with tg.no_grad():
        history = LinearSVM().train(X, y, 0.1, num_iters=5)
    assert history[-1] < history[0]


@pytest.mark.parametrize("num_iters", [1, 5, 1500])
@pytest.mark.parametrize("reg", [2e4, 2.5e4, 5e4])
def test_an_overshooting_penalty_is_caught_however_short_the_run(reg, num_iters):
    model = LinearSVM()
    with pytest.raises(DivergenceError, match="iteration 1: the learning rate is too high"):
        model.train(X, y, 5e-5, reg, num_iters)
    assert model.W is None


def test_the_limit_is_where_plain_descent_blows_up():
    def final_size(reg):
        W = np.full((5, 3), 0.001)
        for _ in range(400):
            W -= 0.01 * tg.linear.svm_loss(W, X, y, reg)[1]
        return np.abs(W).max()

    assert final_size(98) < 1 and final_size(102) > 1e4


@pytest.mark.parametrize("learning_rate, reg", [(1e3, 0), (10, 1e-5), (0.01, 98), (0, 1e9)])
def test_a_noisy_run_is_not_taken_for_diverged(learning_rate, reg):
    assert np.isfinite(LinearSVM(0).train(100 * X, y, learning_rate, reg, 200, 1)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classifier", [LinearSVM, SoftmaxClassifier])
@pytest.mark.parametrize("num_iters, when", [(1, 1), (50, 2)])
def test_overflow_names_its_iteration(classifier, num_iters, when):
    with pytest.raises(DivergenceError, match=f"iteration {when}: .*no longer finite.*scale X"):
        classifier(0).train(1e30 * X.astype(np.float32), y, 1, 0, num_iters)


def test_a_bar_only_on_long_verbose_runs(capsys, monkeypatch):
    monkeypatch.setattr(descent, "BAR_DELAY_SECONDS", 1000)
    LinearSVM().train(X, y, num_iters=3, verbose=True)
    monkeypatch.setattr(descent, "BAR_DELAY_SECONDS", 0)
    LinearSVM().train(X, y, num_iters=3)
    assert capsys.readouterr() == ("", "")
    LinearSVM().train(X, y, num_iters=3, verbose=True)
    shown = capsys.readouterr().err
    assert "3/3" in shown and "loss" in shown


def test_prediction_in_chunks(monkeypatch):
    monkeypatch.setattr(inputs, "CHUNK_ENTRIES", 100)
    stack = np.random.default_rng(0).normal(size=(4, 5, 3))
    np.testing.assert_array_equal(descent.predict(list(stack), X), (X @ stack).argmax(axis=2))
