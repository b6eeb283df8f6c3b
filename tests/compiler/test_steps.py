"""A whole training step, compiled, leaves all that the eager step does."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.compiler.agreement import pasted
from tests.compiler.steps import F8, adam, assert_close, batch, compare, everything, mlp, train
from tinygrad_lc import nn, optim


class Lion(optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {"lr": 0.01, "beta": 0.9})

    def update(self, weights, grad, moments, step, group):
        if "mean" not in moments:
            moments["mean"] = np.zeros_like(grad)
        warm_up = min(1.0, step / 3) / math.sqrt(step)
        direction = moments["mean"] + grad / np.linalg.norm(grad)  # of all the parameters at once
        weights -= group["lr"] * warm_up * np.tanh(direction)
        moments["mean"] *= group["beta"]
        moments["mean"] += grad


class ByHand(optim.Optimizer):
    def step(self):
        with tg.no_grad():
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    state["sum"] = state.get("sum", 0) + p.grad**2
                    p -= group["lr"] * p.grad / np.sqrt(state["sum"] + 1e-3)


class Noted(optim.Adam):
    def update(self, weights, grad, moments, step, group):
        super().update(weights, 2 * grad, moments, step, group)


@pytest.mark.parametrize(
    ("make", "traces"),
    [
        (lambda p: optim.SGD(p, 0.1), 1),
        (lambda p: optim.SGD(p, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1), 1),
        (lambda p: optim.SGD(p, 0.1, momentum=0.9, dampening=0.5), 2),
        (lambda p: optim.RMSprop(p), 1),
        (lambda p: optim.RMSprop(p, 1e-3, momentum=0.5, centered=True), 2),
        (lambda p: optim.Adam(p), 1),
        (lambda p: optim.AdamW(p, amsgrad=True), 2),
        (lambda p: optim.Adam([{"params": next(p), "lr": 0.1}, {"params": p}]), 1),
        (Lion, 3),  # the first step, the warm-up and the rest
        (lambda p: ByHand(p, {"lr": 0.1}), 2),
        (Noted, 2),
    ],
)
def test_optimisers(backend, make, traces):
    compare(backend, make=lambda model: make(model.parameters()), steps=40, traces=traces)


class Base(nn.Module):
    scale = 0.5

    def forward(self, x):
        return x * self.scale


@dataclass
class Config:
    heads: int = 2
    temperature: float = 2.0


class Attention(Base):
    def __init__(self):
        self.config, self.history, self.rng = Config(), [], np.random.default_rng()
        self.embed, self.norm = nn.Embedding(7, 4, padding_idx=0, **F8), nn.LayerNorm(4, **F8)
        self.maps = {name: nn.Linear(4, 4, **F8) for name in "qkv"}
        self.head = [nn.GELU(), nn.Dropout(0.2), nn.Linear(4, 3, **F8)]
        self.gain = nn.Parameter(np.float64(1.5))
        self.mask = np.triu(np.full((5, 5), -1e9), 1)
        self.register_buffer("seen", np.zeros(4))

    @property
    def width(self):
        return 4 // self.config.heads

    @staticmethod
    def split(x, width):
        return x.reshape(len(x), 5, -1, width).swapaxes(1, 2)

    def forward(self, tokens):
        x = self.norm(self.embed(tokens))
        q, k, v = (self.split(layer(x), self.width) for layer in self.maps.values())
        scores = q @ k.swapaxes(-1, -2) / math.sqrt(self.config.temperature) + self.mask
        x = (tg.ops.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape).mean(axis=1)
        if self.training:
            self.seen += x.detach().numpy().mean(axis=0)
        for layer in self.head:
            x = 2 * layer(x) if isinstance(layer, nn.Linear) else layer(x)
        return super().forward(x) * self.gain


class Last(nn.Module):
    def __init__(self, kind):
        self.rnn = kind(5, 3, 2, batch_first=True, dropout=0.3, bidirectional=True, **F8)

    def forward(self, x):
        return self.rnn(x)[0][:, -1]


def convolutions():
    return nn.Sequential(
        *[nn.Conv2d(2, 4, 3, padding=1, **F8), nn.BatchNorm2d(4, **F8), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Conv2d(4, 3, 2, padding=1, padding_mode="reflect", **F8), nn.AvgPool2d(2)],
        *[nn.Flatten(), nn.Linear(12, 3, **F8)],
    )


def tokens(n):
    return np.random.default_rng(n).integers(0, 7, (6, 5)), batch(n)[1]


@pytest.mark.parametrize(
    ("build", "data"),
    [
        (lambda: mlp(nn.Dropout(0.3), nn.Dropout(0.3), nn.LeakyReLU(), nn.ELU()), batch),
        (lambda: mlp(nn.BatchNorm1d(8, **F8), nn.Softplus(2.0), np.sin, nn.SiLU()), batch),
        (lambda: mlp(nn.BatchNorm1d(8, momentum=None, **F8)), batch),
        (convolutions, lambda n: batch(n, (4, 2, 6, 6))),
        (lambda: Last(nn.RNN), lambda n: batch(n, (4, 3, 5))),
        (lambda: Last(nn.LSTM), lambda n: batch(n, (4, 3, 5))),
        (Attention, tokens),
    ],
    ids=["dropout", "batch norm", "plain mean", "convolutions", "RNN", "LSTM", "attention"],
)
def test_layers(backend, build, data):
    compare(backend, build, data=data)


@pytest.mark.parametrize(
    "clip",
    [
        lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.65),
        lambda model: nn.utils.clip_grad_norm_(model.parameters(), 2.0, norm_type=1),
        lambda model: nn.utils.clip_grad_value_(model.parameters(), 0.05),
    ],
)
def test_clipping(backend, clip):
    def step(model, optimizer, x, y):
        model.train()
        model.zero_grad()
        penalty = sum(np.sum(p**2) for p in model.parameters())
        (tg.losses.cross_entropy(model(x), y) + 0.01 * penalty).backward()
        norm = clip(model)
        optimizer.step()
        return norm

    def between(n, model, optimizer):
        model.eval()

    compare(backend, lambda: mlp(nn.Dropout()), function=step, between=between, steps=10)


def test_gradients_add_up_over_calls(backend):
    def step(model, optimizer, x, y, is_last):
        tg.losses.cross_entropy(model(x), y).backward()
        if is_last:
            optimizer.step()
            optimizer.zero_grad()

    compare(backend, function=step, data=lambda n: (*batch(n), n % 3 == 2), steps=9, traces=3)


def test_a_schedule_and_changed_floats_need_no_new_trace(backend):
    def make(model):
        optimizer = adam(model)
        optimizer.schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
        return optimizer

    def between(n, model, optimizer):
        optimizer.schedule.step()
        model.history.append(n / 2)
        model.config.temperature += 0.5
        model.head[1].p, model.scale, model.epoch = 0.1 + n / 20, 1 / (n + 1), n
        model.mask[0, 1] = -n

    compare(backend, Attention, make, data=tokens, between=between, steps=10)


def replace_layer(model, optimizer):
    model[2] = nn.Sigmoid()


def add_layer(model, optimizer):
    model.append(nn.Linear(3, 3, **F8))
    optimizer.add_param_group({"params": model[-1].parameters()})


@pytest.mark.parametrize(
    ("change", "traces"),
    [
        (lambda model, _: model.eval(), 2),
        (lambda model, _: setattr(model[1], "p", 0.0), 2),
        (lambda model, _: model[0].requires_grad_(False), 2),
        (lambda model, _: setattr(model[0], "bias", None), 2),
        (lambda model, _: setattr(model[2], "forward", np.sin), 2),
        (lambda model, _: model.load_state_dict(mlp(nn.Dropout()).state_dict()), 1),
        (lambda _, optimizer: optimizer.param_groups[0].update(weight_decay=0.1), 2),
        (lambda _, optimizer: optimizer.state.clear(), 1),
        (lambda model, optimizer: train(model, optimizer, *batch(9)), 1),
        (lambda *_: tg.seed(5), 1),
        (replace_layer, 2),
        (add_layer, 2),
    ],
)
def test_no_change_is_missed(backend, change, traces):
    def between(n, model, optimizer):
        if n == 3:
            change(model, optimizer)

    compare(backend, lambda: mlp(nn.Dropout()), between=between, traces=traces)


def test_a_method_replaced_in_its_class_is_not_missed(backend, monkeypatch):
    def between(n, model, optimizer):
        if n in (0, 3):
            monkeypatch.setattr(Base, "forward", (lambda _, x: x) if n else (lambda _, x: -x))

    compare(backend, Attention, data=tokens, between=between, traces=2)


def test_a_parameter_that_only_a_search_finds_is_not_missed(backend):
    def step(model, optimizer, x, y):
        return sum(np.sum(p) for p in model.parameters()).item()

    def between(n, model, optimizer):
        if n == 2:
            model[0].extra = nn.Parameter(np.ones(2))
        if n == 4:
            model[0].hook = lambda hidden=nn.Parameter(np.ones(3)): hidden  # noqa: B008

    compare(backend, function=step, between=between, traces=3)


def test_one_program_serves_new_models_but_not_tied_ones(backend):
    def build(tied=False):
        model = mlp(nn.Linear(8, 8, **F8), nn.Linear(8, 8, **F8))
        model[2].weight = model[1 if tied else 2].weight
        return model

    step = tg.compile(train, backend)
    for tied, traces in [(False, 1), (False, 1), (True, 2), (False, 2), (True, 2)]:
        runs = []
        for function in (step, train):
            tg.seed(1)
            optimizer = adam(model := build(tied))
            runs.append([function(model, optimizer, *batch(n)) for n in range(3)])
        assert_close(*runs)
        assert (step.traces, step.eager_calls) == (traces, 0)


def test_closed_over_tensors_and_data(backend):
    def run(wrapper):
        (X, y), rate = batch(0), 0.1
        weights = [tg.tensor(np.ones((5, 3)), requires_grad=True)]

        @wrapper
        def step():
            tg.losses.hinge_loss(X @ weights[0], y).backward()
            with tg.no_grad():
                for W in weights:
                    W -= rate * W.grad
                    W.grad = None

        for _ in range(5):
            step()
            X *= 0.9
            y, rate = y[::-1].copy(), rate * 0.5
        return step, weights[0].numpy()

    step, weights = run(lambda f: tg.compile(f, backend))
    assert_close(weights, run(lambda f: f)[1])
    assert (step.traces, step.eager_calls) == (2, 0)  # the rate is a constant until it changes


def test_resuming_is_exact(backend):
    def run(stop):
        tg.seed(0)
        optimizer = adam(model := mlp(nn.Dropout(), nn.BatchNorm1d(8, **F8)))
        step = tg.compile(train, backend)
        for n in range(40):
            if n == stop:
                saved = everything(model, optimizer)
                optimizer = adam(model := mlp(nn.Dropout(), nn.BatchNorm1d(8, **F8)))
                tg.seed(9), model.load_state_dict(saved[0]), optimizer.load_state_dict(saved[1])
                step = tg.compile(train, backend)
            step(model, optimizer, *batch(n))
        return everything(model, optimizer)

    np.testing.assert_equal(run(7), run(None))


def test_a_compiled_model_predicts_under_no_grad(backend):
    model, x = mlp(nn.Dropout(), nn.BatchNorm1d(8, **F8)).eval(), batch(0)[0]
    forward = tg.compile(model, backend)
    with tg.no_grad():
        assert_close(forward(x), model(x))
    with pytest.raises(tg.CompileError, match="tracked tensor"):
        forward(x)
    assert_close(*[tg.grad(lambda x, f=f: np.sum(f(x)))(x) for f in (forward, model)])
    assert (forward.traces, forward.eager_calls) == (1, 1)


def test_the_source_of_a_step_runs():
    optimizer = optim.SGD((model := nn.Linear(5, 3, **F8)).parameters(), 0.1)
    before = model.state_dict()
    step = tg.compile(lambda x, y: train(model, optimizer, x, y))
    loss = step(*batch(0))
    pasted_loss, state = pasted(step)(*batch(0), **before, step=0, lr=0.1)
    assert_close((pasted_loss, state["weight"]), (loss.numpy()[()], model.state_dict()["weight"]))
    assert "dweight = x.T @ " in step.source and "# the optimiser's step" in step.source


def test_several_steps_and_modes_in_one_call(backend):
    def step(model, optimizer, x, y):
        model[0].requires_grad_(False)
        train(model, optimizer, x, y)
        model[0].requires_grad_(True)
        loss = train(model, optimizer, -x, y)
        with tg.no_grad():
            output = model.eval()(x)
        model.train()
        return loss, output

    compare(backend, lambda: mlp(nn.Dropout(), nn.BatchNorm1d(8, **F8)), function=step, traces=2)


def test_a_method_can_be_decorated():
    class Trainer:
        def __init__(self):
            tg.seed(0)
            self.model = mlp()
            self.optimizer = adam(self.model)

        @tg.compile
        def step(self, x, y):
            return train(self.model, self.optimizer, x, y)

    first, second, eager = Trainer(), Trainer(), Trainer()
    for n in range(3):
        expected = train(eager.model, eager.optimizer, *batch(n))
        assert_close([first.step(*batch(n)), second.step(*batch(n))], [expected, expected])
    assert (first.step.traces, first.step.eager_calls) == (1, 0)
