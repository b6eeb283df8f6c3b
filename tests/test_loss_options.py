"""Weights, ignored labels, smoothing and further axes. A benchmark compares them with PyTorch."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tinygrad_lc import losses
from tinygrad_lc.engine.graph import ancestors
from tinygrad_lc.engine.tensor import node_of
from tinygrad_lc.losses import cross_entropy
from tinygrad_lc.transforms import mapping
from tinygrad_lc.transforms.batcher import Batcher

random = np.random.default_rng(0)
SCORES, LABELS = random.normal(size=(2, 4, 3)), np.array([[0, 1, 2, 1], [2, 2, 0, 1]])
SOFT, WEIGHT = random.dirichlet(np.ones(3), (2, 4)), np.array([0.5, 2, 1.25])
PADDED = np.where(LABELS == 1, -100, LABELS)
CALLS = {
    "weight": (partial(cross_entropy, weight=WEIGHT), SCORES[0], LABELS[0]),
    "all": (lambda s, y: cross_entropy(s, y, WEIGHT, -100, 0.1), SCORES, PADDED),
    "soft": (lambda s, y: cross_entropy(s, y, WEIGHT, None, 0.1, axis=-1), SCORES, SOFT),
    "classes second": (cross_entropy, SCORES.mT, LABELS),
    "hinge": (partial(losses.hinge_loss, weight=WEIGHT), SCORES[0], LABELS[0]),
    "squared hinge": (partial(losses.squared_hinge_loss, weight=[1, 2, 3]), SCORES[0], LABELS[0]),
    "l1": (losses.l1_loss, SCORES, SOFT),
    "huber": (partial(losses.huber_loss, delta=0.5), SCORES, SOFT),
}
each_call = pytest.mark.parametrize(("loss", "scores", "targets"), CALLS.values(), ids=CALLS)


@each_call
def test_gradients_and_float32(loss, scores, targets):
    tg.gradcheck(lambda scores: loss(scores, targets), scores, order=2)
    assert loss(tg.tensor(scores, True, np.float32), targets).dtype == np.float32


@each_call
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_one_program_serves_other_targets(loss, scores, targets, backend):
    if backend == "native":
        pytest.importorskip("llvmlite")
    eager = tg.value_and_grad(loss)
    compiled = tg.compile(eager, backend=backend)
    for given in (targets, targets[::-1].copy(), targets):
        for got, expected in zip(compiled(scores, given), eager(scores, given), strict=True):
            assert_allclose(got, expected, atol=1e-12)
    assert compiled.backend == backend


@each_call
def test_under_vmap_nothing_loops(loss, scores, targets, monkeypatch):
    monkeypatch.setattr(mapping, "in_a_loop", None)
    monkeypatch.setattr(Batcher, "loop", None)
    stacks = np.stack([scores, 2 * scores]), np.stack([targets, targets[::-1]])
    expected = [tg.grad(loss)(*pair) for pair in zip(*stacks, strict=True)]
    assert_allclose(tg.vmap(tg.grad(loss))(*stacks), expected, atol=1e-12)


def test_settings_can_be_arguments_of_a_compiled_step():
    def loss(scores, weight, smoothing, delta):
        entropy = cross_entropy(scores, PADDED, weight, -100, smoothing)
        return entropy + losses.huber_loss(scores, SOFT, delta=delta)

    compiled = tg.compile(loss)
    for settings in [(WEIGHT, 0.1, 1.0), (WEIGHT[::-1].copy(), 0.0, 0.5), (WEIGHT, 0.3, 0.2)]:
        assert_allclose(compiled(SCORES, *settings), loss(SCORES, *settings))


def test_the_options_together_are_their_definition():
    weighted = WEIGHT * np.log(np.exp(SCORES) / np.exp(SCORES).sum(axis=-1, keepdims=True))
    each = -np.sum((0.7 * np.eye(3)[LABELS] + 0.1) * weighted, axis=-1) * (LABELS != 1)
    loss = partial(cross_entropy, SCORES, PADDED, WEIGHT, -100, 0.3)
    assert_allclose(loss(reduction="none"), each)
    assert_allclose(loss(reduction="sum"), each.sum())
    assert_allclose(loss(), each.sum() / WEIGHT[LABELS[LABELS != 1]].sum())
    soft = -np.sum((0.7 * SOFT + 0.1) * weighted, axis=-1).mean()
    assert_allclose(cross_entropy(SCORES, SOFT, WEIGHT, None, 0.3, axis=2), soft)


def test_the_classes_axis_is_found_or_asked_for():
    flat = cross_entropy(SCORES.reshape(8, 3), LABELS.ravel())
    assert_allclose([cross_entropy(SCORES, LABELS), cross_entropy(SCORES.mT, LABELS)], flat)
    square, labels = SCORES[:, :3], LABELS[:, :3]
    assert_allclose(
        cross_entropy(square, labels, axis=-1), cross_entropy(square.mT, labels, axis=1)
    )
    for ambiguous in [(square, labels), (SCORES, SOFT)]:
        with pytest.raises(ValueError, match="Pass axis=-1"):
            cross_entropy(*ambiguous)


def test_what_has_no_share_may_be_ruled_out():
    scores = np.array([[0, -np.inf, 0], [-np.inf, 0, 0]])
    for labels, settings in [
        ([0, 9], {"ignore_index": 9}),
        ([[1.0, 0, 0], [0, 0, 0]], {"reduction": "sum"}),
    ]:
        value, gradient = tg.value_and_grad(partial(cross_entropy, **settings))(scores, labels)
        assert_allclose(value, np.log(2))
        assert_allclose(gradient, [[-0.5, 0, 0.5], [0, 0, 0]])


def test_a_batch_of_padding_alone_teaches_nothing():
    value, gradient = tg.value_and_grad(cross_entropy)(SCORES[0], [7] * 4, None, 7, 0.1)
    assert value == 0 and not gradient.any()


def test_the_weighted_hinge_scales_each_sample_and_keeps_to_the_engines_ops():
    scores, labels = tg.tensor(SCORES[0], True), LABELS[0]
    loss = losses.hinge_loss(scores, labels, weight=WEIGHT)
    each = losses.hinge_loss(SCORES[0], labels, reduction="none")
    assert_allclose(loss.item(), np.mean(WEIGHT[labels] * each))
    used = {node.op.forward.__module__ for node in ancestors([node_of(loss)]) if node.op}
    assert used == {"tinygrad_lc.engine.ops"}


def test_l1_and_huber_at_and_beside_their_corners():
    errors, zeros = np.array([-3.0, -2, 0, 1, 2]), np.zeros(5)
    huber = partial(losses.huber_loss, targets=zeros, delta=2, reduction="sum")
    l1 = partial(losses.l1_loss, targets=zeros, reduction="sum")
    assert (huber(errors), tg.grad(huber)(errors).tolist()) == (8.5, [-2, -2, 0, 1, 2])
    assert (l1(errors), tg.grad(l1)(errors).tolist()) == (8, [-1, -1, 0, 1, 1])
    with pytest.raises(ValueError, match="delta"):
        losses.huber_loss(errors, zeros, delta=0)


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        (LABELS, {"weight": [1, 2]}, "each of 3 classes"),
        (LABELS, {"weight": [1, -1, 1]}, "at least 0"),
        (LABELS, {"weight": [1, np.nan, 1]}, "finite"),
        (LABELS, {"label_smoothing": 1.5}, "label_smoothing"),
        (LABELS, {"ignore_index": 0.1}, "ignore_index"),
        (LABELS, {"axis": 1}, r"labels of shape \(2, 3\)"),
        (LABELS.T, {}, r"\(2, 3\) or \(2, 4\)"),
        (PADDED, {"ignore_index": 0}, "row 1 is -100"),
        (SCORES, {"axis": -1}, "from 0 to 1"),
        (SOFT, {"axis": -1, "ignore_index": 0}, "needs class numbers"),
    ],
)
def test_bad_input_is_named(labels, settings, message):
    with pytest.raises(ValueError, match=message):
        cross_entropy(SCORES, labels, **settings)
