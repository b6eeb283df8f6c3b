"""`fit` and `predict` as machine code: when they are, and that nothing else tells."""

import copy
import gc
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import tinygrad_lc as tg
from tinygrad_lc import nn, randomness
from tinygrad_lc.compiler import Compiled, backends
from tinygrad_lc.training import compiling

pytest.importorskip("llvmlite")

# Most tests share these shapes, and so their programs.
X, y, X_val, y_val = tg.datasets.spirals(points_per_class=22)
X, y, X_val, y_val = X[:64], y[:64], X_val[:20], y_val[:20]
MANY = np.tile(X, (20, 1))
fit = partial(tg.fit, X=X, y=y, epochs=2, batch_size=8, progress=False)


def network(seed=0, last=nn.Linear):
    tg.seed(seed)
    first = nn.Linear(2, 16, bias=False)
    return nn.Sequential(first, nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), last(16, 3))


class Log:
    def __init__(self):
        self.served, self.traces = [], 0  # the rows of each batch that a program served


@pytest.fixture
def log(monkeypatch):
    log, call = Log(), Compiled.__call__

    def logged(self, *args):
        eager_calls, traces = self.eager_calls, self.traces
        result = call(self, *args)
        log.traces += self.traces - traces
        log.served += [len(args[-1])] if self.eager_calls == eager_calls else []
        assert self.backend == "native"
        return result

    monkeypatch.setattr(Compiled, "__call__", logged)
    return log


def outcome(model, **settings):
    history = fit(model, **settings)
    gradients = [p.grad for p in model.parameters() if p.requires_grad]
    numbers = [*history.values(), *model.state_dict().values(), *gradients]
    return np.concatenate([np.ravel(x) for x in numbers]), randomness.training.bit_generator.state


def assert_as_eager(make, **settings):
    found, expected = outcome(make(), **settings), outcome(make(), **settings, compile=False)
    assert_allclose(found[0], expected[0], rtol=1e-4, atol=1e-5)
    assert found[1] == expected[1]


# ---- when


def test_fit_compiles_by_default_and_trains_as_it_does_eagerly(log):
    assert_as_eager(network, validation=(X_val, y_val))
    assert log.served == [8] * 15  # the first step, which makes the moments, is eager


def test_a_last_shorter_batch_gets_no_program_of_its_own(log):
    assert_as_eager(network, X=X[:61], y=y[:61])
    assert log.served == [8] * 13


def test_what_cannot_pay_is_not_tried(log, monkeypatch):
    fit(network(), batch_size=32)
    fit(network(), compile=False)
    fit(nn.Sequential(nn.Linear(2, 3), *[nn.Linear(3, 3) for _ in range(3)]))
    fit(nn.Sequential(nn.Conv2d(2, 3, 1), nn.Flatten()), X=X[..., None, None])
    tg.predict(network(), X, 8)
    tg.predict(network(), MANY, 8, compile=False)
    monkeypatch.setattr(backends, "has_native", lambda: False)
    fit(network())
    assert (log.served, log.traces) == ([], 0)


def deep():
    tg.seed(0)
    return nn.Sequential(nn.Linear(2, 3), *[nn.Tanh() for _ in range(170)])


@pytest.mark.parametrize(("make", "batch_size"), [(deep, 8), (network, 64)])
def test_a_long_program_or_a_short_epoch_waits_for_a_long_run(make, batch_size, log, monkeypatch):
    batches = 64 // batch_size
    monkeypatch.setattr(compiling, "PAYING_STEPS", 3 * batches)

    def run(*parts):
        optimizer = tg.optim.Adam((model := make()).parameters())
        for epochs in parts:
            fit(model, optimizer=optimizer, epochs=epochs, batch_size=batch_size)
        return model.state_dict()

    expected = run(4)
    assert len(log.served) == 2 * batches
    assert_equal(run(1, 2, 1), expected)  # although the program is there by now
    assert len(log.served) == 4 * batches


def test_convolutions_are_compiled_for_enough_input(log, monkeypatch):
    def make():
        tg.seed(0)
        return nn.Sequential(nn.Conv2d(2, 3, 1), nn.Flatten())

    monkeypatch.setattr(compiling, "CONVOLUTION_ENTRIES", X.size)
    assert_as_eager(make, X=X[..., None, None])
    assert len(log.served) == 15


def test_asking_for_it_compiles_every_batch_but_the_first(log):
    fit(nn.Linear(2, 3), X=X[:11], y=y[:11], validation=(X[:3], y[:3]), compile=True)
    assert log.served == [3, 3, 8, 3, 3]


def test_programs_serve_a_new_optimiser_model_rate_and_lambda(log):
    def run(model, lr):
        optimizer = tg.optim.Adam(model.parameters(), lr=lr)
        scheduler = tg.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        loss = lambda out, y: tg.losses.cross_entropy(out, y) + np.sum(model[0].weight ** 2)  # noqa: E731
        fit(model, optimizer=optimizer, scheduler=scheduler, loss=loss)
        return weakref.ref(model), weakref.ref(optimizer)

    dead = [*run(network(), 0.1)]
    traces, model = log.traces, network(1)
    dead += [*run(model, 0.1), *run(model, 0.2)]
    assert (traces, log.traces, len(log.served)) == (1, 1, 45)
    del model
    gc.collect()
    assert [reference() for reference in dead] == [None] * 6


def test_predict_compiles_many_batches(log):
    model, rows = network(), MANY[:-3]
    before = model.state_dict()
    found = tg.predict(model, rows, 8)
    assert_allclose(found, tg.predict(model, rows, 8, compile=False), atol=1e-6)
    assert log.served == [8] * 159 and model.training
    assert_equal(model.state_dict(), before)


def test_predict_inside_grad_keeps_its_graph(log):
    model = network().requires_grad_(False)
    slopes = tg.grad(lambda x: np.sum(tg.predict(model, x, 8)))(MANY)
    assert_allclose(slopes[:64], tg.grad(lambda x: np.sum(model.eval()(x)))(X), atol=1e-6)
    assert not log.served


@pytest.mark.parametrize("call", [fit, partial(tg.predict, X=X)])
def test_compile_is_a_truth_value(call):
    with pytest.raises(TypeError, match="compile must be"):
        call(network(), compile="numpy")


# ---- models that cannot be compiled


class Counting(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class Noisy(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.rng = np.random.default_rng(0)

    def forward(self, x):
        return super().forward(x) + self.rng.random()


class Printing(nn.Linear):
    def forward(self, x):
        print(len(x))
        return super().forward(x)


@pytest.mark.parametrize("kind", [Counting, Branching, Noisy, Printing])
def test_a_failed_attempt_leaves_no_effect(kind, log, capsys):
    def run(**settings):
        model = network(last=kind)
        found = outcome(model, **settings), tg.predict(model, MANY, 8, **settings)
        return found, getattr(model[-1], "calls", 0), capsys.readouterr()

    assert_equal(run(), run(compile=False))
    assert not log.served


def test_asking_for_it_says_why_it_cannot_be_done():
    with pytest.warns(UserWarning, match="runs eagerly.*calls") as caught:
        fit(network(last=Counting), compile=True)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_loss_that_needs_a_new_program_for_each_step_is_given_up_on(log):
    counts = {"steps": 0}

    def count(output, targets):
        counts["steps"] += 1
        return 0

    def loss(output, targets):
        return np.sum(output) * counts["steps"]

    fit(nn.Linear(2, 1), loss=loss, metrics={"count": count})
    assert counts["steps"] == 16 and 0 < log.traces <= 4


# ---- as eagerly


def test_metrics_run_eagerly_on_each_batch(log):
    seen = []
    fit(network(), metrics={"rows": lambda out, y: seen.append(type(out)) or len(y)})
    assert seen == [np.ndarray] * 16 and len(log.served) == 15


@pytest.mark.parametrize("rows", [64, 61])
def test_resuming_is_exact(rows, log, tmp_path):
    def build(seed):
        model = network(seed)
        return {"model": model, "optimizer": tg.optim.Adam(model.parameters(), lr=0.01)}

    train = partial(fit, X=X[:rows], y=y[:rows], validation=(X_val, y_val))
    expected = train(**(unbroken := build(0)), epochs=6)
    served = len(log.served)
    history = train(**(stopped := build(0)), epochs=1)
    tg.save(tmp_path / "run.npz", stopped)
    tg.load(tmp_path / "run.npz", into=(resumed := build(1)))
    assert train(**resumed, epochs=5, history=history) == expected
    assert_equal(resumed["model"].state_dict(), unbroken["model"].state_dict())
    assert len(log.served) == 2 * served > 0


def test_a_frozen_part_stays_in_eval_mode_and_a_hidden_layer_is_trained(log):
    class Net(nn.Module):
        def __init__(self):
            self.base, head = network().requires_grad_(False).eval(), nn.Linear(3, 3)
            self.head = lambda x: head(x)

        def forward(self, x):
            return self.head(self.base(x))

    assert_as_eager(Net, max_grad_norm=0.1)
    assert len(log.served) == 15


def test_divergence_warns_and_stops_as_it_does_eagerly(log):
    def run(**settings):
        tg.seed(0)
        model, history = nn.Linear(2, 1), {}
        optimizer = tg.optim.SGD(model.parameters(), lr=100)
        settings |= {"loss": tg.losses.mean_squared_error, "epochs": 100, "history": history}
        with warnings.catch_warnings(record=True) as caught, pytest.raises(FloatingPointError) as e:
            warnings.simplefilter("always")
            fit(model, optimizer=optimizer, **settings)
        assert np.isfinite(model.weight).all()
        steps = optimizer.state[model.weight]["step"]
        return str(e.value), [str(warning.message) for warning in caught], len(history), steps

    assert run() == run(compile=False) and log.served


def test_fit_under_no_grad_is_still_an_error():
    fit(model := network(), optimizer=(optimizer := tg.optim.Adam(model.parameters())))
    with tg.no_grad(), pytest.raises(TypeError, match="no_grad"):
        fit(model, optimizer=optimizer)


def test_ctrl_c_keeps_the_steps_and_epochs_so_far(log):
    def interrupt(output, targets):
        if len(log.served) == 10:
            raise KeyboardInterrupt
        return 0

    model, history = network().eval(), {}
    optimizer = tg.optim.Adam(model.parameters())
    with pytest.raises(KeyboardInterrupt):
        fit(model, optimizer=optimizer, metrics={"stop": interrupt}, history=history)
    assert {state["step"] for state in optimizer.state.values()} == {11}
    assert model[1].num_batches_tracked == 11 and len(history["loss"]) == 1 and not model.training


def test_threads_predict_with_a_model_that_the_main_one_holds_in_train_mode(log):
    model = network()
    before, expected = model.state_dict(), tg.predict(copy.deepcopy(model), MANY, 8)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: tg.predict(model, MANY, 8), range(6)))
    assert_equal(found, [expected] * 6)
    assert_equal(model.state_dict(), before)
    assert len(log.served) == 7 * 160


def test_threads_train_models_of_one_shape_at_once(log):
    def run(model):
        start.wait()
        return fit(model, X=X[:1].repeat(64, 0), y=y[:1].repeat(64), epochs=5)

    models = [nn.Linear(2, 3) for _ in range(3)]
    start = threading.Barrier(1)
    expected = list(map(run, copy.deepcopy(models)))
    start = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, models)) == expected
    assert len(log.served) == 6 * 39
