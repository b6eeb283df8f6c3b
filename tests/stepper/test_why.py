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
