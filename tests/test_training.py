import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import tinygrad_lc as tg
from tinygrad_lc import nn

X, y, X_val, y_val = tg.datasets.spirals(points_per_class=11)


def network(seed=0):
    tg.seed(seed)
    # Batch norm cancels a bias, whose gradient would be mere rounding for Adam to amplify.
    first = nn.Linear(2, 16, bias=False)
    return nn.Sequential(first, nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3))


def test_minibatches_keep_rows_together_and_visit_each_once():
    tg.seed(0)
    rows = np.arange(10)
    batches = list(tg.minibatches(rows, -rows, batch_size=4))
    first, second = np.concatenate(batches, axis=1)
    assert [len(part) for part, _ in batches] == [4, 4, 2]
    assert sorted(first) == list(rows) != list(first) == list(-second)
    in_order = tg.minibatches(rows, batch_size=4, shuffle=False, drop_last=True)
    assert_equal(list(in_order), [[0, 1, 2, 3], [4, 5, 6, 7]])
    with pytest.raises(ValueError, match="same number of rows"):
        tg.minibatches(rows, rows[1:], batch_size=4)


def test_fit_learns_and_reports_each_epoch(capsys):
    model = network().eval()
    optimizer = tg.optim.Adam(model.parameters(), lr=0.05)
    history = tg.fit(model, X, y, optimizer=optimizer, epochs=60, validation=(X_val, y_val))
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert {len(values) for values in history.values()} == {60}
    assert history["val_accuracy"][-1] == np.mean(model(X_val).argmax(axis=1) == y_val) > 0.8
    assert not model.training and "60/60" in capsys.readouterr().err


def test_the_loss_is_a_mean_over_rows_not_over_batches():
    model = nn.Linear(2, 3)
    still = tg.optim.SGD(model.parameters(), lr=0)
    history = tg.fit(model, X, y, optimizer=still, epochs=1, batch_size=32)
    assert_allclose(history["loss"], tg.losses.cross_entropy(model(X), y).item(), rtol=1e-6)


def test_regression_on_a_table_with_a_metric_and_clipping():
    table, model = pd.DataFrame(X.astype(float)), nn.Linear(2, 1)
    before = model.bias.item()
    history = tg.fit(
        model,
        table,
        table[0] + 100,
        loss=tg.losses.mean_squared_error,
        optimizer=tg.optim.SGD(model.parameters(), lr=1),
        metrics={"error": lambda out, y: np.abs(out[:, 0] - y).mean()},
        max_grad_norm=0.5,
        epochs=2,
    )
    assert list(history) == ["loss", "error"]
    assert -np.diff(history["error"]) == pytest.approx(0.5, abs=0.05)
    assert model.bias.item() - before == pytest.approx(1, abs=0.05)


def test_a_last_batch_of_one_row_does_not_stop_batch_norm():
    model = network()
    tg.fit(model, X, y, epochs=1, batch_size=16)
    assert model[1].num_batches_tracked == 2


def test_predict_changes_nothing_and_ignores_the_batch_size():
    model = network()
    before = model.state_dict()
    assert_allclose(tg.predict(model, X, batch_size=1), tg.predict(model, X), atol=1e-6)
    assert_equal(model.state_dict(), before)
    assert model.training


def test_a_seed_fixes_a_run_and_leaves_numpys_own_stream_alone():
    before = np.random.get_state()
    first, same, other = (tg.fit(network(seed), X, y, epochs=2, batch_size=8) for seed in (1, 1, 2))
    assert first == same != other
    assert_equal(np.random.get_state(), before)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (tg.optim.SGD, {"momentum": 0.9, "dampening": 0.1}),
        (tg.optim.RMSprop, {"momentum": 0.5, "centered": True}),
        (tg.optim.Adam, {"amsgrad": True}),
        (tg.optim.AdamW, {}),
    ],
)
def test_resumed_training_equals_training_that_never_stopped(kind, settings, tmp_path):
    def build(seed):
        model = network(seed)
        optimizer = kind(model.parameters(), lr=0.01, **settings)
        scheduler = tg.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    def train(run, epochs, history=None):
        return tg.fit(X=X, y=y, **run, epochs=epochs, batch_size=8, history=history)

    expected = train(unbroken := build(0), 10)
    history = train(stopped := build(0), 3)
    tg.save(tmp_path / "run.npz", {**stopped, "history": history})
    saved = tg.load(tmp_path / "run.npz", into=(resumed := build(1)))
    assert train(resumed, 7, saved["history"]) == expected
    assert_equal(resumed["model"].state_dict(), unbroken["model"].state_dict())


def changed(array, row, value):
    array = array.astype(float)
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"X": changed(X, 20, np.nan)}, ValueError, "Row 20 of X holds NaN"),
        ({"X": X.astype(str)}, TypeError, "must hold numbers"),
        ({"X": X[:0], "y": y[:0]}, ValueError, "at least one"),
        ({"y": y[1:]}, ValueError, "same number of rows"),
        ({"y": changed(y, 20, 3)}, (ValueError, IndexError), "(?i)row 20"),
        ({"validation": (X[:, :1], y)}, ValueError, "expects an input of shape"),
        ({"validation": X}, TypeError, "a pair"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"epochs": 1.5}, ValueError, "epochs"),
        ({"max_grad_norm": -1}, ValueError, "max_grad_norm"),
        ({"optimizer": "adam"}, TypeError, r"tg\.optim\.Adam"),
        ({"optimizer": tg.optim.SGD(nn.Linear(2, 3).parameters())}, ValueError, "another model"),
        ({"metrics": ["accuracy"]}, TypeError, "metrics must be"),
        ({"loss": "hinge"}, TypeError, "loss must be"),
    ],
)
def test_bad_input_is_named_before_anything_changes(arguments, error, message):
    model = network()
    before = model.state_dict()
    with pytest.raises(error, match=message):
        tg.fit(model, **{"X": X, "y": y, "batch_size": 4, **arguments})
    assert_equal(model.state_dict(), before)


def test_a_metric_must_be_one_number():
    with pytest.raises(TypeError, match="'each' must return one number"):
        tg.fit(network(), X, y, metrics={"each": lambda out, y: out})


def test_a_frozen_model_and_a_flat_input_are_explained():
    with pytest.raises(TypeError, match="unfrozen"):
        tg.fit(network().requires_grad_(False), X, y)
    with pytest.raises(ValueError, match=r"pass X\[:, None\]"):
        tg.fit(nn.Linear(1, 3), X[:, 0], y)


def test_one_score_is_no_input_for_cross_entropy():
    with pytest.raises(ValueError, match="always be 0"):
        tg.fit(nn.Linear(2, 1), X, 0 * y)


@pytest.mark.filterwarnings("ignore:overflow")
def test_divergence_stops_with_finite_weights_and_the_history_so_far():
    model, history = nn.Linear(2, 1), {}
    settings = {"loss": tg.losses.mean_squared_error, "epochs": 100, "history": history}
    with pytest.raises(FloatingPointError, match="Lower the learning rate"):
        tg.fit(model, X, y, optimizer=tg.optim.SGD(model.parameters(), lr=100), **settings)
    assert np.isfinite(model.weight).all() and np.all(np.diff(history["loss"]) > 0)


def test_the_plots_take_what_fit_leaves():
    model = network()
    history = tg.fit(model, X, y, epochs=2, validation=(X_val, y_val))
    curves, sizes = tg.plot.history(history), tg.plot.gradient_sizes(model)
    assert [len(axes.lines) for axes in [*curves.axes, *sizes.axes]] == [2, 2, 5]


def test_a_regression_without_its_loss_is_told_which_to_pass():
    with pytest.raises(ValueError, match="mean_squared_error"):
        tg.fit(nn.Linear(2, 1), X, 100 * X[:, 0])


def test_values_under_a_mask_are_never_used():
    model, masked = network(), np.ma.masked_greater(X, 0.5)
    for call in (
        lambda: tg.fit(model, masked, y),
        lambda: tg.fit(model, X, np.ma.masked_equal(y, 0)),
        lambda: tg.fit(model, X, y, validation=(list(masked), y)),
        lambda: tg.predict(model, masked),
        lambda: nn.Embedding(3, 1)(np.ma.masked_equal(y, 0)),
    ):
        with pytest.raises(TypeError, match="filled"):
            call()
    assert_equal(tg.predict(model, np.ma.masked_invalid(X)), tg.predict(model, X))


@pytest.mark.parametrize(
    ("columns", "rows", "sizes"), [(2, 10, [4, 4, 2]), (2, 9, [4, 5]), (3000, 21, [4] * 4 + [5])]
)
def test_an_epoch_visits_each_row_once_with_its_target(columns, rows, sizes):
    seen, numbers = [], np.arange(float(rows))

    class Probe(nn.BatchNorm1d):
        def forward(self, x):
            seen.append(x[:, 0])
            return super().forward(x)[:, 0]

    def matches(output, targets):
        return np.array_equal(targets, -seen[-1])

    table = np.asfortranarray(np.tile(numbers[:, None], columns))
    settings = {"loss": tg.losses.mean_squared_error, "metrics": {"matches": matches}}
    history = tg.fit(Probe(columns), table, -numbers, batch_size=4, epochs=1, **settings)
    batches = seen[-len(sizes) :]
    assert list(map(len, batches)) == sizes and sorted(np.concatenate(batches)) == list(numbers)
    assert history["matches"] == pytest.approx([1])


@pytest.mark.parametrize("ignored", [-100, 0])
def test_ignored_labels_are_not_counted_as_mistakes(ignored):
    X, y, _, _ = tg.datasets.spirals()
    y = np.where(np.arange(len(y)) % 2, y, ignored)
    loss = functools.partial(tg.losses.cross_entropy, ignore_index=ignored)
    assert list(tg.fit(tg.nn.Linear(2, 3), X, y, loss=loss, epochs=1, progress=False)) == ["loss"]
