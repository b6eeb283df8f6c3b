import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tests.stepper import graphs


def test_each_samples_share_is_its_own_gradient():
    svm = graphs.svm()

    def loss_of(W, row):
        return tg.losses.hinge_loss(svm.X[[row]] @ W + svm.b.numpy(), svm.y[[row]]) / 4

    alone = np.array([tg.grad(loss_of)(svm.W.numpy(), row) for row in range(4)])
    for i, j in np.ndindex(svm.W.shape):
        why = svm.trace.why(svm.W, (i, j))
        assert_allclose(why.samples, alone[:, i, j])
        assert why.gradient == sum(path.amount for path in why.paths) == alone[:, i, j].sum()


def test_paths_are_named_and_weighed():
    def f(x):
        triple = x * 3
        wave = np.sin(x)
        return triple + wave

    paths = tg.explain(f, 0.0).why("x").paths
    assert [(path.names, path.amount) for path in paths] == [
        (("x", "triple", "result"), 3),
        (("x", "wave", "result"), 1),
    ]


def test_a_zero_names_the_op_that_blocked_it():
    svm = graphs.svm()
    why = svm.trace.why(svm.scores, (1, 0))
    assert (why.gradient, why.blocked_by) == (0, "relu")
    assert 'blocked by relu in stage "clip"' in str(why)
    assert svm.trace.why(svm.scores, (0, 1)).blocked_by is None


@pytest.mark.parametrize(
    ("f", "op"),
    [
        (lambda x: np.max(np.exp(x)), "max"),
        (lambda x: np.sum(x[1:] * 2), "getitem"),
        (lambda x: np.sum(np.exp(x) * np.array([0.0, 1, 1])), "multiply"),
        (lambda x: np.sum(np.where(x > 1, x * x, 0)), "where"),
    ],
)
def test_other_ops_block_too(f, op):
    assert tg.explain(f, np.array([1.0, 2, 3])).why("x", 0).blocked_by == op


def test_cancelling_is_not_blocking():
    why = tg.explain(lambda x: np.sum(x - x.mean()), np.arange(4.0)).why("x", 1)
    assert (why.gradient, why.blocked_by) == (0, None)
    assert "cancels out" in str(why)


def test_it_sees_through_a_rule_that_only_runs_on_arrays():
    trace = tg.explain(lambda x: graphs.running_pairs(x).sum(), np.arange(20.0))
    assert_allclose(trace.why("x", 5).samples[3:7], [0, 4, 6, 0])


def test_it_says_so_when_a_rule_cannot_be_right():
    why = tg.explain(lambda x: graphs.forgets_g(x).sum(), np.arange(3.0)).why("x", 1)
    assert "not linear in g" in str(why)


def test_doubling_paths_stay_few_and_add_up():
    def f(x):
        for _ in range(40):
            x = x + np.sin(x) / 100
        return x

    why = tg.explain(f, 0.3).why("x")
    assert len(why.paths) <= 8
    assert sum(path.amount for path in why.paths) == pytest.approx(why.gradient)


def test_reads_of_other_entries_are_not_paths():
    trace = tg.explain(lambda x: sum(x[i] * i for i in range(50)), np.ones(50))
    assert [path.amount for path in trace.why("x", 7).paths] == [7]


def test_bad_questions_name_the_fix():
    svm = graphs.svm()
    with pytest.raises(IndexError, match=r"shape \(2, 3\)"):
        svm.trace.why(svm.W, (2, 0))
    with pytest.raises(TypeError, match="whole numbers"):
        svm.trace.why(svm.W, (0.5, 0))
    with pytest.raises(ValueError, match="'W', 'b'"):
        svm.trace.why(svm.X, (0, 0))


def test_a_path_is_the_product_of_its_factors():
    why = tg.explain(lambda x: np.exp(x * 3) * x, 0.5).why("x")
    for path in why.paths:
        assert np.prod([factor.slope for factor in path.factors]) == pytest.approx(path.amount)
    assert "= 3 (multiply) * 4.482 (exp) * 0.5 (multiply)" in str(why)


def test_factors_stop_where_the_entry_spreads():
    why = tg.explain(lambda x: np.sum(np.cumsum(x * 2)), np.ones(3)).why("x", 0)
    assert "= 2 (multiply) * 3 (from x * 2 on)" in str(why)


def test_it_says_where_a_tiny_gradient_shrank_though_its_neighbour_did_not():
    why = tg.explain(lambda x: np.sum(5 * np.tanh(x)), np.array([0.1, 9])).why("x", 1)
    first, second = why.drift.causes
    assert (first.step.op, first.factor) == ("tanh", pytest.approx(1 / np.cosh(9) ** 2))
    assert (second.step.op, second.factor) == ("multiply", pytest.approx(5))
    assert "It shrank on its way back from result" in str(why)
    assert graphs.svm().trace.why("W", (0, 0)).drift is None


@pytest.mark.parametrize(("weight", "verb"), [(0.5, "shrank"), (2, "grew")])
def test_a_loop_is_summed_up_by_op(weight, verb):
    def f(x):
        for _ in range(30):
            x = x @ (weight * np.eye(2))
        return x.sum()

    why = tg.explain(f, np.ones(2)).why("x", 0)
    (cause,) = why.drift.causes
    assert (cause.step.op, cause.calls, cause.factor) == ("matmul", 30, pytest.approx(weight**30))
    assert f"It {verb}" in str(why)


def test_it_reads_the_pages_notation():
    trace = graphs.svm().trace
    for written in ["dW[1, 2]"], ["W[1,2]"], ["dW", (1, 2)], ["d W [-1, -1]"]:
        assert trace.why(*written).entry == "W[1, 2]"
    assert trace.why("d(X @ W)[0, 1]").gradient == 0.25
    with pytest.raises(TypeError, match="index once"):
        trace.why("dW[0, 1]", (0, 1))
    both = tg.explain(lambda t, dt: t + 3 * dt, 1.0, 1.0)
    assert [both.why(name).gradient for name in ("t", "dt", "ddt")] == [1, 3, 3]


def test_a_dead_units_zero_input_is_named():
    def f(W1, W2):
        h = tg.ops.relu(np.array([[1.0, 2], [3, 1]]) @ W1)
        return np.sum(h @ W2)

    text = str(tg.explain(f, np.array([[1.0, -1], [1, -1]]), np.ones((2, 3))).why("dW2[1, 0]"))
    assert "It is multiplied by h[:, 1], which is 0 from relu (step 3)." in text
    assert "h[0, 1], which is 0" in text and "blocked by matmul" not in text


def test_a_dead_channel_is_named():
    images = np.ones((2, 2, 3, 3)) * np.reshape([1, 0], (2, 1, 1))
    trace = tg.explain(lambda w: tg.ops.conv2d(images, w).sum(), np.ones((1, 2, 2, 2)))
    assert trace.why("dw[0, 1, 0, 0]").obstacle.zero_input == "images[:, 1, 0:2, 0:2]"


def test_a_vectors_entries_are_not_called_samples():
    text = str(tg.explain(lambda x: np.sum(x @ np.ones((2, 3))), np.ones(2)).why("x", 0))
    assert "By entry of" in text and "sample" not in text and "row" not in text
