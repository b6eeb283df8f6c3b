"""Which way training runs, and that either gives the same model."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.linear.problems import blobs
from tinygrad_lc.compiler import Compiled, backends
from tinygrad_lc.linear import DivergenceError, LinearSVM, SoftmaxClassifier, descent, optimum

pytest.importorskip("llvmlite")
X, y = blobs()
each_classifier = pytest.mark.parametrize("classifier", [LinearSVM, SoftmaxClassifier])
each_estimator = pytest.mark.parametrize("name", ["SVMClassifier", "SoftmaxClassifier"])


def fresh(monkeypatch, module, name):
    compiled = Compiled(getattr(module, name).__wrapped__)
    monkeypatch.setattr(module, name, compiled)
    return compiled


def counts(compiled):
    assert compiled.backend == "native"
    return compiled.traces, compiled.eager_calls


@pytest.fixture
def step(monkeypatch):
    return fresh(monkeypatch, descent, "compiled_step")


@pytest.fixture
def solver(monkeypatch):
    return [fresh(monkeypatch, optimum, name) for name in ("compiled_gradient", "compiled_bends")]


def trained(classifier=LinearSVM, X=X, batch_size=32, **options):
    model = classifier(seed=0)
    history = model.train(X, y, 0.01, 0.1, 20, batch_size, **options)
    return model.W, history


@each_classifier
@pytest.mark.parametrize("batch_size", [1, 32, 200])
@pytest.mark.parametrize("dtype, tolerance", [("f8", 1e-12), ("f4", 1e-5), ("u1", 1e-5)])
def test_both_ways_agree(step, classifier, batch_size, dtype, tolerance):
    wide = np.abs(np.tile(X, 14)).astype(dtype)
    eager = trained(classifier, wide, batch_size, compile=False)
    assert counts(step) == (0, 0)
    compiled = trained(classifier, wide, batch_size)
    assert counts(step) == (1, 0) and compiled[0].dtype == eager[0].dtype
    for ours, expected in zip(compiled, eager, strict=True):
        np.testing.assert_allclose(ours, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


def test_one_program_serves_new_classifiers_data_and_settings(step):
    trained()
    LinearSVM().train(X + 1, y[::-1].copy(), learning_rate=0.5, reg=0, num_iters=1, batch_size=32)
    assert counts(step) == (1, 0)


@each_classifier
def test_a_run_in_single_steps_is_the_same_to_the_bit(step, classifier):
    model, history = classifier(seed=0), []
    for _ in range(20):
        state, model = model.state_dict(), classifier()
        model.load_state_dict(state)
        history += model.train(X, y, 0.01, 0.1, 1, 32)
    np.testing.assert_equal((model.W, history), trained(classifier))
    assert counts(step) == (1, 0)


def test_without_llvmlite_it_runs_eagerly(step, monkeypatch):
    monkeypatch.setattr(backends, "has_native", lambda: False)
    np.testing.assert_equal(trained(), trained(compile=False))
    assert counts(step) == (0, 0)


def test_opting_out_does_not_load_llvmlite():
    code = (
        "import sys, tinygrad_lc as tg; tg.linear.LinearSVM().train([[1], [2]], [0, 1], "
        "compile=False); assert 'llvmlite.binding' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("offset", [8, 1], ids=["aligned", "unaligned"])
def test_a_file_on_disk(step, tmp_path, offset):
    mapped = np.memmap(tmp_path / "X", X.dtype, "w+", offset, X.shape)
    mapped[...] = X
    np.testing.assert_allclose(trained(X=mapped)[0], trained(compile=False)[0], rtol=1e-10)
    assert counts(step) == (1, 0)


def with_loss(loss):
    return type("Own", (tg.linear.LinearClassifier,), {"loss": staticmethod(loss)})


def test_a_users_loss_compiles(step):
    own = with_loss(lambda s, y, reduction: tg.losses.hinge_loss(s, y, 2, reduction=reduction))
    np.testing.assert_allclose(trained(own)[0], trained(own, compile=False)[0], rtol=1e-10)
    assert counts(step) == (1, 0)


def branching(scores, labels, reduction):
    margin = 1 if scores.max() > 0.1 else 2
    return tg.losses.hinge_loss(scores, labels, margin, reduction=reduction)


def test_a_loss_that_branches_on_a_value_runs_eagerly(step):
    own = with_loss(branching)
    np.testing.assert_equal(trained(own), trained(own, compile=False))
    assert counts(step) == (0, 0)


@pytest.mark.parametrize("classifier, offset", [(LinearSVM, 1), (with_loss(branching), 0)])
def test_x_is_not_copied_for_the_compilers_sake(classifier, offset):
    memory = np.zeros(80_000_000 + offset, np.uint8)
    large = memory[offset:].view(np.float64).reshape(10_000, 1000)
    tracemalloc.start()
    try:
        classifier().train(large, np.arange(10_000) % 2, num_iters=2, batch_size=8)
        assert tracemalloc.get_traced_memory()[1] < large.nbytes / 4
    finally:
        tracemalloc.stop()


def test_a_loss_with_effects_has_them_once_a_step(step, capsys):
    def run(**options):
        random, seen = np.random.default_rng(0), []

        def loss(scores, labels, reduction):
            print("called")
            seen.append(random.uniform(1, 2))
            return tg.losses.hinge_loss(scores, labels, seen[-1], reduction=reduction)

        return trained(with_loss(loss), **options), seen, capsys.readouterr().out

    result = run()
    np.testing.assert_equal(result, run(compile=False))
    assert len(result[1]) == 20 and counts(step) == (0, 0)


@pytest.mark.filterwarnings("error")
@each_classifier
def test_divergence_is_reported_alike(step, classifier):
    def message(compile):
        with pytest.raises(DivergenceError, match="iteration 2") as caught:
            classifier(0).train(1e30 * X.astype(np.float32), y, 1, 0, compile=compile)
        return str(caught.value)

    assert message(True) == message(False) and step.traces == 1


def test_a_search_compiles_and_outlives_a_cell_that_overflows(step):
    def search(**options):
        data = X.astype(np.float32), y
        return tg.linear.grid_search(*data, *data, [0.1, 1e38], [0], 20, 32, seed=0, **options)

    eager = search(compile=False)
    assert counts(step) == (0, 0)
    compiled = search()
    assert step.traces == 2 and step.eager_calls <= 1
    assert compiled.diverged == eager.diverged == [(1e38, 0)]
    np.testing.assert_allclose(compiled.best.W, eager.best.W, atol=1e-5)


@each_estimator
def test_the_solver_compiles_for_all_but_small_tables(solver, name):
    estimator, large = getattr(tg.sklearn, name), blobs(1000)
    estimator().fit(X, y)
    eager = estimator(compile=False).fit(*large)
    assert list(map(counts, solver)) == [(0, 0), (0, 0)]
    compiled = estimator().fit(*large)
    estimator(reg=0.1).fit(*blobs(1000, seed=1))
    assert list(map(counts, solver)) == [(1, 0), (1, 0)]
    np.testing.assert_allclose(compiled.coef_, eager.coef_, atol=1e-6)


@each_estimator
@pytest.mark.parametrize("compile", [False, True])
def test_an_estimators_minibatch_descent(step, name, compile):
    getattr(tg.sklearn, name)(learning_rate=0.1, num_iters=14, compile=compile).fit(X, y)
    assert counts(step) == (compile, 0)
