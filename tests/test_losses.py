"""The losses against their definitions, written as loops, and what each refuses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lc as tg
from tinygrad_lc import losses
from tinygrad_lc.testing import arrays, scores_and_labels

OF_CLASSES = [losses.hinge_loss, losses.squared_hinge_loss, losses.cross_entropy]
OF_PAIRS = [
    losses.binary_cross_entropy,
    losses.binary_cross_entropy_with_logits,
    losses.mean_squared_error,
    losses.mean_absolute_error,
    losses.huber_loss,
]
SCORES = np.array([[0.3, 0.8, 0.1], [0.6, 0.2, 0.9]])
margins = st.sampled_from([0, 0.5, 1.0, 2])


def hinge_by_loops(scores, labels, margin, include_true_class, power):
    """The loss and its gradient. A violation of exactly 0 does not count."""
    loss, gradient = 0, np.zeros(scores.shape)
    for row, column in np.ndindex(scores.shape):
        violation = scores[row, column] - scores[row, labels[row]] + margin
        if violation > 0 and (include_true_class or column != labels[row]):
            loss += violation**power
            gradient[row, column] += power * violation ** (power - 1)
            gradient[row, labels[row]] -= power * violation ** (power - 1)
    return loss / len(scores), gradient / len(scores)


@pytest.mark.parametrize(
    ("loss", "power"), [(losses.hinge_loss, 1), (losses.squared_hinge_loss, 2)]
)
@given(scores_and_labels(), margins, st.booleans())
def test_a_hinge_is_its_definition(loss, power, drawn, margin, include_true_class):
    arguments = (*drawn, margin, include_true_class)
    got, expected = tg.value_and_grad(loss)(*arguments), hinge_by_loops(*arguments, power)
    assert_allclose(got[0], expected[0], atol=1e-12)
    assert_allclose(got[1], expected[1], atol=1e-12)


@given(scores_and_labels(), margins)
def test_counting_the_true_class_adds_the_margin_and_no_gradient(drawn, margin):
    without, counted = (
        tg.value_and_grad(losses.hinge_loss)(*drawn, margin, f) for f in (False, True)
    )
    assert_allclose(counted[0], without[0] + margin)
    assert_allclose(counted[1], without[1], atol=1e-12)


@pytest.mark.parametrize("loss", OF_CLASSES)
@given(scores_and_labels(), st.data())
def test_only_differences_within_a_row_matter(loss, drawn, data):
    scores, labels = drawn
    value, gradient = tg.value_and_grad(loss)(scores, labels)
    assert_allclose(loss(scores + data.draw(arrays((len(scores), 1))), labels), value)
    assert_allclose(gradient.sum(axis=1), 0, atol=1e-12)

    order = np.array(data.draw(st.permutations(range(scores.shape[1]))))
    assert_allclose(loss(scores[:, order], np.argsort(order)[labels]), value)


@given(scores_and_labels(), st.booleans(), st.data())
def test_the_hinge_lies_above_its_tangent_even_at_a_kink(drawn, include_true_class, data):
    scores, labels = drawn
    other = data.draw(arrays(scores.shape))
    value, gradient = tg.value_and_grad(losses.hinge_loss)(scores, labels, 1, include_true_class)
    tangent = value + np.sum(gradient * (other - scores))
    assert losses.hinge_loss(other, labels, 1, include_true_class) >= tangent - 1e-12


def test_a_tiny_hinge_loss_survives_in_float32():
    scores = np.zeros((1000, 2), np.float32)
    scores[:, 0], scores[0, 0] = 5, 1 - 2**-20
    assert_allclose(losses.hinge_loss(scores, np.zeros(1000, int)), 2**-20 / 1000, rtol=1e-6)


@given(scores_and_labels())
def test_cross_entropy_is_its_definition(drawn):
    scores, labels = drawn
    probabilities = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    one_hot = np.eye(scores.shape[1])[labels]
    value, gradient = tg.value_and_grad(losses.cross_entropy)(scores, labels)
    assert_allclose(value, -np.sum(one_hot * np.log(probabilities)) / len(scores))
    assert_allclose(gradient, (probabilities - one_hot) / len(scores), atol=1e-12)
    tg.gradcheck(losses.cross_entropy, scores, labels, order=2)


@given(arrays((2, 3)), arrays((2, 3), low=0, high=1))
def test_the_paired_losses_are_their_definitions(scores, targets):
    p = 1 / (1 + np.exp(-scores))
    expected = -np.mean(targets * np.log(p) + (1 - targets) * np.log(1 - p))
    assert_allclose(losses.binary_cross_entropy_with_logits(scores, targets), expected)
    assert_allclose(losses.binary_cross_entropy(p, targets), expected)
    assert_allclose(losses.mean_squared_error(scores, targets), np.mean((scores - targets) ** 2))
    for loss in OF_PAIRS[:3]:  # the others have kinks
        tg.gradcheck(loss, p, 0.1 + 0.8 * targets, order=2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("loss", "outputs", "targets", "value", "gradient"),
    [
        (losses.cross_entropy, [[1e4, -1e4]], [1], 2e4, [[1, -1]]),
        (losses.cross_entropy, [[0, -np.inf, 0]], [0], np.log(2), [[-0.5, 0, 0.5]]),
        (losses.hinge_loss, [[0, -np.inf, 0]], [0], 1, [[-1, 0, 1]]),
        (losses.binary_cross_entropy_with_logits, [1e4, -1e4], [0, 0], 5e3, [0.5, 0]),
        (losses.binary_cross_entropy_with_logits, [0], [1], np.log(2), [-0.5]),
        (losses.binary_cross_entropy, [0, 1], [0, 1], 0, [0.5, -0.5]),
    ],
)
def test_extreme_outputs(loss, outputs, targets, value, gradient, dtype):
    got = tg.value_and_grad(loss)(np.array(outputs, dtype), targets)
    assert_allclose(got[0], value, rtol=1e-6)
    assert_allclose(got[1], gradient, rtol=1e-6)


def targets_for(loss):
    return np.array([2, 0]) if loss in OF_CLASSES else np.eye(2, 3)


@pytest.mark.parametrize("loss", OF_CLASSES + OF_PAIRS)
def test_reductions_agree_and_float32_stays(loss):
    scores, targets = tg.tensor(SCORES, True, np.float32), targets_for(loss)
    each, total, mean = (loss(scores, targets, reduction=how) for how in ("none", "sum", "mean"))
    assert each.shape == targets.shape
    assert_allclose([total.item(), mean.item()], [each.numpy().sum(), each.numpy().mean()], 1e-6)
    mean.backward()
    assert each.dtype == total.dtype == mean.dtype == scores.grad.dtype == np.float32
    with pytest.raises(ValueError, match="reduction must be"):
        loss(scores, targets, reduction="average")
    with pytest.raises(ValueError, match="at least one sample"):
        loss(scores[:0], targets[:0])


@pytest.mark.parametrize("margin", [2, np.float64(2), np.array(2.0)])
def test_no_margin_widens_float32(margin):
    assert losses.hinge_loss(SCORES.astype(np.float32), [2, 0], margin).dtype == np.float32


def test_a_margin_can_be_learned():
    assert tg.grad(lambda margin: losses.hinge_loss(SCORES, [2, 0], margin))(1.0) == 2


@pytest.mark.parametrize("loss", OF_CLASSES)
@pytest.mark.parametrize(
    "labels",
    [(2, 0), [[2], [0]], [2.0, 0.0], np.uint8([2, 0]), np.uint64([2, 0]), tg.tensor([2.0, 0.0])],
)
def test_every_form_of_labels_gives_the_same(loss, labels):
    got, expected = (tg.value_and_grad(loss)(SCORES, given) for given in (labels, [2, 0]))
    assert got[0] == expected[0]
    assert_array_equal(got[1], expected[1])


@pytest.mark.parametrize("loss", OF_CLASSES)
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        *[([0, bad], "label in row 1") for bad in (-1, 3, 1.5, np.nan, np.inf)],
        ([0], "one label for each of 2 rows"),
        (np.eye(2, 3, dtype=int), "one-hot"),
        (["cat", "dog"], "class numbers"),
    ],
)
def test_bad_labels_are_named(loss, labels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        loss(tg.tensor(SCORES, True), labels)


@pytest.mark.parametrize("loss", OF_CLASSES)
def test_scores_must_be_a_matrix(loss):
    with pytest.raises(ValueError, match=r"scores\[None\]"):
        loss(SCORES[0], [1])


@pytest.mark.parametrize("loss", OF_PAIRS)
def test_a_column_pairs_with_a_vector_and_nothing_broadcasts(loss):
    assert (
        loss(SCORES[:, :1], [0, 1]) == loss(SCORES[:, 0], [[0], [1]]) == loss(SCORES[:, 0], [0, 1])
    )
    with pytest.raises(ValueError, match="one target for each prediction"):
        loss(SCORES, [0, 1, 1])


def test_binary_targets_and_probabilities_are_from_0_to_1():
    with pytest.raises(ValueError, match=r"row 1 has -1.*labels > 0"):
        losses.binary_cross_entropy_with_logits([0.5, 0.5], [1, -1])
    with pytest.raises(ValueError, match=r"row 0 has 2.*with_logits"):
        losses.binary_cross_entropy([2.0, 0.5], [1, 0])
