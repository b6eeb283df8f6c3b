import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import tinygrad_lc as tg
from tests.linear.problems import blobs

POINTS = np.array([[-2.0, 10], [-1, 30], [1, 10], [2, 30]])
SIDES = np.array([0, 0, 1, 1])
ODD_NAME = r"$\nonsense{ $"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn(figure):
    figure.canvas.draw()
    return figure.axes


def texts(items):
    return [item.get_text() for item in items]


@pytest.mark.parametrize("losses, scale", [([3, 2, 1], "linear"), ([800, 20, 5], "log")])
def test_loss_curve(losses, scale):
    (axes,) = drawn(tg.plot.loss_curve([tg.tensor(x, requires_grad=True) for x in losses]))
    assert axes.lines[0].get_ydata().tolist() == losses and axes.get_yscale() == scale


def test_history_pairs_training_with_validation():
    history = {"loss": [2, 1], "val_accuracy": [0.5, 0.7], "val_loss": [3, 2], ODD_NAME: [1, 1]}
    loss, accuracy, _ = drawn(tg.plot.history(history))
    assert [line.get_xydata().tolist() for line in loss.lines] == [
        [[1, 2], [2, 1]],
        [[1, 3], [2, 2]],
    ]
    assert texts(loss.get_legend().texts) == ["training", "validation"]
    assert accuracy.get_ylabel() == "accuracy"
    assert texts(accuracy.get_legend().texts) == ["validation"]


def test_grid_accuracies_marks_the_best_and_the_diverged():
    search = tg.linear.grid_search(*blobs(), *blobs(seed=1), [0.1, 0], [20], num_iters=5, seed=0)
    train, validation = drawn(tg.plot.grid_accuracies(search))
    assert texts(train.get_xticklabels()) == ["0", "0.1"]
    assert texts(train.texts) == [f"{search.results[0, 20][0]:.3f}", "diverged"]
    assert texts(validation.texts) == [f"{search.results[0, 20][1]:.3f}\nbest", "diverged"]


@pytest.mark.parametrize("bias_rows", [0, 1])
@pytest.mark.parametrize("shape, given", [((32, 32, 3), None), ((28, 28), None), ((2, 5), (2, 5))])
def test_class_weights_share_a_scale_and_leave_out_the_bias(shape, given, bias_rows):
    images = np.linspace(0, 1, 2 * np.prod(shape)).reshape(2, *shape)
    svm = tg.linear.LinearSVM()
    svm.W = np.vstack([4 * images.reshape(2, -1).T - 1, np.full((bias_rows, 2), 99)])
    panels = drawn(tg.plot.class_weights(svm, ["cat", ODD_NAME], given))
    np.testing.assert_allclose([axes.images[0].get_array() for axes in panels], images, atol=1e-12)
    assert panels[0].get_title() == "cat"


def assert_splits_at_zero(figure):
    (image,) = drawn(figure)[0].images
    assert list(image.get_extent()) == [-2.4, 2.4, 8, 32]
    np.testing.assert_array_equal(image.get_array(), np.tile([0, 0, 1, 1], (4, 1)))


@pytest.mark.parametrize(
    "function",
    [
        lambda X: X @ tg.tensor([[-1, 1], [0, 0]], requires_grad=True),
        lambda X: X[:, 0] > 0,
        lambda X: X[:, :1],
        lambda X: 1 / (1 + np.exp(-X[:, 0])),
    ],
    ids=["scores", "labels", "one score", "a probability"],
)
def test_the_boundary_of_a_function(function):
    assert_splits_at_zero(tg.plot.decision_boundary(function, POINTS, SIDES, resolution=4))


def test_the_boundary_of_a_linear_classifier_with_a_bias():
    svm = tg.linear.LinearSVM()
    svm.W = np.array([[0, 1], [0, 0], [1, 1]])
    assert_splits_at_zero(tg.plot.decision_boundary(svm, np.c_[POINTS, np.ones(4)], SIDES, 4))


@pytest.mark.filterwarnings("error")
def test_the_boundary_of_an_estimator_on_a_dataframe():
    table, names = pd.DataFrame(POINTS, columns=["x", ODD_NAME]), ["left"] * 2 + ["right"] * 2
    model = tg.sklearn.SoftmaxClassifier(num_iters=50, random_state=0).fit(table, names)
    figure = tg.plot.decision_boundary(model, table, names, resolution=4)
    assert_splits_at_zero(figure)
    assert texts(figure.legends[0].texts) == ["left", "right"]


def test_a_module_is_drawn_in_eval_mode_and_left_as_it_was():
    norm, frozen, linear = tg.nn.BatchNorm1d(2), tg.nn.Dropout(), tg.nn.Linear(2, 2, bias=False)
    model = tg.nn.Sequential(tg.nn.Dropout(0.9), frozen, norm, linear)
    linear.load_state_dict({"weight": np.array([[-1, 1], [0, 0]], np.float32)})
    frozen.eval()
    before = model.state_dict()
    assert_splits_at_zero(tg.plot.decision_boundary(model, POINTS, SIDES, resolution=4))
    assert model.training and norm.training and not frozen.training
    np.testing.assert_equal(model.state_dict(), before)


def test_gradient_sizes_show_what_a_log_axis_cannot():
    model = tg.nn.Sequential(tg.nn.Linear(1, 2), tg.nn.Linear(2, 1))
    with pytest.raises(ValueError, match=r"after loss.backward\(\)"):
        tg.plot.gradient_sizes(model)
    gradients = [[[1e-30, -7e-30]], [0, 0], [[np.nan], [1]], None]
    for parameter, gradient in zip(model.parameters(), gradients, strict=True):
        parameter.grad = gradient
    (axes,) = drawn(tg.plot.gradient_sizes(model))
    assert texts(axes.get_yticklabels()) == ["0.weight", "0.bias", "1.weight", "1.bias"]
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[5e-30, 0]], rtol=1e-6)
    assert texts(axes.texts) == ["0", "nan", "no gradient"]


def test_gradient_sizes_follow_a_trace():
    def f(x):
        x = np.sin(x)
        with tg.stage("$gate$"):
            x = 0 * x
        for _ in range(4):
            x = x / 10
        return x

    (axes,) = drawn(tg.plot.gradient_sizes(tg.explain(f, 1.0)))
    sizes, zeros = axes.lines
    np.testing.assert_allclose(sizes.get_ydata(), [1, 0.1, 0.01, 1e-3, 1e-4, np.nan])
    assert (axes.get_yscale(), list(zeros.get_xdata())) == ("log", [6])
    assert texts(axes.child_axes[0].get_xticklabels())[-2:] == ["turn 1", r"\$gate\$"]


@pytest.mark.parametrize(
    "name, arguments, cause",
    [
        ("loss_curve", [[]], "at least one number"),
        ("history", [{}], "history is empty"),
        ("grid_accuracies", [{}], "what tg.linear.grid_search returned"),
        ("class_weights", [tg.linear.LinearSVM()], "Train it first"),
        ("class_weights", [np.ones((7, 2))], "Pass image_shape"),
        ("class_weights", [np.ones((4, 2)), ["a"]], "1 class names"),
        ("decision_boundary", [np.sin, np.eye(4), SIDES], "two columns"),
        ("decision_boundary", [np.sin, POINTS, [0]], "4 rows but y has 1"),
        ("decision_boundary", [np.sum, POINTS, SIDES], r"returned shape \(\)"),
        ("decision_boundary", [lambda X: X * np.nan, POINTS, SIDES], "returned NaN"),
        ("decision_boundary", [lambda X: X[:, 0], POINTS, range(4)], "can part 2 classes"),
    ],
)
def test_bad_input_leaves_no_figure_open(name, arguments, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        getattr(tg.plot, name)(*arguments)
    assert not plt.get_fignums()


def test_rows_that_fit_two_image_shapes_are_not_guessed_at():
    with pytest.raises(ValueError, match=r"\(15, 15, 3\) or \(26, 26\)"):
        tg.plot.class_weights(np.ones((26 * 26, 2)))


def test_columns_of_scores_take_the_colours_of_their_labels():
    figure = tg.plot.decision_boundary(lambda points: points, np.eye(2), [1, 2], resolution=4)
    assert [text.get_text() for text in figure.legends[0].texts] == ["1", "2"]
    assert figure.axes[0].images[0].get_array()[[0, -1], [-1, 0]].tolist() == [0, 1]
