import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lc as tg
from tests.stepper import graphs

STAGES = ["mean over samples", "sum over classes", "clip", "score difference", "true-class score"]


def test_each_stage_has_the_gradient_of_the_notebooks_backward():
    """The source notebook's In[10]: its second pair of weights, on its four test rows."""
    random = np.random.RandomState(101)
    random.randint(0, 4, 12), random.random((4, 2)), random.random(2)
    W, b = (
        tg.tensor(np.float32(random.random(shape)), requires_grad=True) for shape in [(4, 2), 2]
    )
    scores = np.eye(4, dtype=np.float32) @ W + b
    loss = tg.losses.hinge_loss(scores, [0, 0, 1, 1], include_true_class=True)
    trace = tg.explain(loss)
    mean, total, clip, difference, gather = ({s.stage: s for s in trace}[name] for name in STAGES)

    assert loss.item() == pytest.approx(2.0363219)
    assert trace.stages == STAGES
    quarters = np.full((4, 2), 0.25)
    assert_array_equal(mean.inputs[0].contribution, quarters[:, 0])
    assert_array_equal(total.inputs[0].contribution, quarters)
    assert_array_equal(clip.inputs[0].contribution, quarters)  # every margin is active
    assert_array_equal(difference.inputs[0].contribution, quarters)
    assert_array_equal(difference.inputs[1].contribution, np.full((4, 1), -0.5))
    assert_array_equal(gather.inputs[0].contribution, [[-0.5, 0]] * 2 + [[0, -0.5]] * 2)
    signs = np.array([[-1, 1], [-1, 1], [1, -1], [1, -1]])
    assert_array_equal(gather.inputs[0].total, signs / 4)
    assert_array_equal(trace.variable(W).grad, signs / 4)
    assert_array_equal(trace.variable(b).grad, [0, 0])
    assert gather.inputs[0].total.dtype == np.float32


def test_explaining_changes_nothing_and_its_totals_are_grad_exactly():
    rng = np.random.default_rng(0)
    W = tg.tensor(rng.normal(size=(3, 3)), requires_grad=True)
    h = np.tanh(rng.normal(size=(5, 3)) @ W)
    loss = np.sum((h @ W)[[0, 0, 2]] ** 2) + h[1, 1] + np.sum(W * W)
    trace = tg.explain(loss)
    assert W.grad is None and h.grad is None

    loss.backward()
    totals = {received.name: received.total for step in trace for received in step.inputs}
    assert_array_equal(totals["W"], W.grad)
    assert_array_equal(totals["h"], h.grad)


def test_a_trace_outlives_backward_and_an_update():
    svm = graphs.svm()
    before = str(svm.trace), svm.trace.to_html(), str(svm.trace.why(svm.W, (0, 1)))
    svm.loss.backward()
    with tg.no_grad():
        svm.W -= svm.W.grad
    assert (str(svm.trace), svm.trace.to_html(), str(svm.trace.why(svm.W, (0, 1)))) == before


def test_a_reader_cannot_write_to_the_graph():
    step = graphs.svm().trace[2]
    for array in step.value, step.upstream, step.inputs[0].value, step.inputs[0].total:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


def test_a_broadcast_sum_is_visible():
    add = graphs.svm().trace[-2]
    bias = add.inputs[1]
    assert (bias.name, bias.summed_axes, bias.formula) == ("b", (0,), "db = g, summed over axis 0")
    assert_array_equal(bias.returned, add.upstream)
    assert_array_equal(bias.contribution, add.upstream.sum(axis=0))


def test_a_custom_op_needs_nothing_extra_and_borrows_no_formula():
    @tg.op
    def relu(x):
        return 2 * x

    @relu.backward("x")
    def _(g, out, x):
        return g + g

    (received,) = tg.explain(relu, 3.0)[0].inputs
    assert "return g + g" in received.rule
    assert (received.formula, received.intuition, received.contribution) == (None, None, 2)


def test_names_come_from_parameters_assignments_and_expressions():
    def f(weights, data):
        hidden = np.tanh(data @ weights)
        return hidden.sum()

    trace = tg.explain(f, np.ones((2, 2)), np.ones((3, 2)))
    statements = [step.statement for step in trace]
    assert statements == ["result = sum(hidden)", "hidden = tanh(data @ weights)", "data @ weights"]


def test_no_two_variables_share_a_name():
    a, b = (tg.tensor(1.0, requires_grad=True, name="same") for _ in range(2))
    names = [variable.name for variable in tg.explain(a * b + a * b).variables]
    assert len(set(names)) == len(names) == 5


def test_which_arguments_get_a_gradient():
    def f(x, labels, scale):
        return scale * np.sum(x[labels])

    args = np.ones(3), np.array([0, 0]), 2.0
    assert [leaf.name for leaf in tg.explain(f, *args).leaves] == ["x"]
    assert [leaf.name for leaf in tg.explain(f, *args, argnums=(0, 2)).leaves] == ["x", "scale"]
    with tg.no_grad():
        assert [leaf.grad for leaf in tg.explain(lambda a, b: a * b, 2, 5).leaves] == [5, 2]


def test_an_upstream_explains_an_array():
    x = tg.tensor([1.0, 2.0], requires_grad=True)
    assert_allclose(tg.explain(x * x, upstream=[1, 10]).variable(x).grad, [2, 40])


def test_a_leaf_alone_has_no_steps():
    trace = tg.explain(tg.tensor(1.0, requires_grad=True, name="x"))
    assert (len(trace), trace.stages, trace.why("x").gradient) == (0, [], 1)
    assert "0 steps" in str(trace)


def test_what_cannot_be_explained_is_refused_with_the_fix():
    with pytest.raises(TypeError, match="needs a tensor or a function"):
        tg.explain(np.ones(2))
    with pytest.raises(TypeError, match="Return the loss alone"):
        tg.explain(lambda x: (x, x), 1.0)
    with pytest.raises(RuntimeError, match="not tracked"):
        tg.explain(tg.tensor(1.0))
    with pytest.raises(ValueError, match="needs a scalar"):
        tg.explain(np.sin, np.ones(2))
    loss = graphs.svm().loss
    loss.backward()
    with pytest.raises(RuntimeError, match="explain before backward"):
        tg.explain(loss)


def test_the_hinge_names_what_its_second_subtraction_takes():
    trace = tg.explain(tg.losses.hinge_loss, np.eye(2), [0, 1])
    assert trace[3].statement == "score_difference = gap - minus_margin"


def test_a_users_own_score_difference_does_not_get_the_hinges_names():
    def spread(x):
        with tg.stage("score difference"):
            return np.var(x)

    assert "gap" not in str(tg.explain(spread, np.arange(3.0)))


def test_a_view_keeps_its_name_and_gradient_after_a_write_to_its_base():
    base = 2 * tg.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    rows = [base[0]]
    loss = np.sum(rows[0] ** 2)
    base[0] = 0
    found = tg.explain(loss).variable(rows[0])
    assert (found.name, found.grad.tolist()) == ("rows[0]", [4, 8])


def test_a_label_beside_a_module_gets_no_gradient():
    def loss(model, token, label):
        return tg.losses.cross_entropy(model(token)[None], label[None])

    model = tg.nn.Embedding(4, 3)
    trace = tg.explain(loss, model, 2, np.int64(1))
    expected = tg.grad(loss)(model, 2, np.int64(1))["weight"]
    (weight,) = trace.leaves
    np.testing.assert_allclose(weight.grad, expected)
