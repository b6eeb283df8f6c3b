"""What can be an argument, and that the caller's objects come back as they were."""

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.check.corpus import DATA, LABELS, W, X
from tests.check.faults import check, planted
from tinygrad_lc import nn, randomness

WRONG = planted(np.tanh, lambda g, out, x: g * (1 - out))


def test_nested_arguments_and_results():
    def f(params, labels, reg, note):
        scores = DATA @ params["W"] + params["more"][0]
        return {"loss": tg.losses.cross_entropy(scores, labels) * reg, "best": scores.argmax()}

    report = tg.gradcheck(f, {"W": W, "more": (W[0], None, 3)}, LABELS, 0.5, "text")
    assert report.checked == ["params['W']", "params['more'][0]"]


@pytest.mark.parametrize(
    ("args", "argnums", "checked"),
    [
        ((X, X), None, ["a", "b"]),
        ((X, 2.0), None, ["a"]),
        ((X, 2.0), -1, ["b"]),
        ((3.0, 2.0), None, ["a", "b"]),
        (([1.0, 2.0], 2), None, ["a"]),
        ((np.arange(6), X), (1, 0), ["b", "a"]),
    ],
)
def test_which_arguments_are_checked(args, argnums, checked):
    assert tg.gradcheck(lambda a, b: np.sin(a * b), *args, argnums=argnums).checked == checked


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_function_may_write_to_its_inputs(size):
    def f(x, data):
        x *= 2
        data += 1
        return np.sum(x * x) * data[0]

    x, data = np.ones(2), np.ones(size)
    assert tg.gradcheck(f, x, data, argnums=0)
    assert tg.gradcheck(f, x, data, grad=lambda x, data: 8 * x * (data[0] + 1))
    assert x.tolist() == [1, 1]
    assert (data == 1).all()


def test_tensors_keep_their_value_and_grad_and_can_be_closed_over():
    t, other = (tg.tensor(X, requires_grad=True, dtype=np.float32) for _ in range(2))
    t.grad, loss = np.ones(6), np.sum(t * 2)
    assert tg.gradcheck(lambda x: np.sum(x.__imul__(3) * other), t)
    assert check(lambda _: WRONG(t), t).op == "faulty"
    assert (type(t), t.dtype, t.is_leaf, other.grad) == (tg.Tensor, np.float32, True, None)
    np.testing.assert_array_equal(t.numpy(), X.astype(np.float32))
    loss.backward()
    assert t.grad.tolist() == [3] * 6


def test_under_no_grad():
    with tg.no_grad():
        assert tg.gradcheck(np.sin, X, order=2)
        assert check(WRONG, X).op == "faulty"


def test_an_error_of_the_function_itself_is_not_hidden():
    with pytest.raises(ValueError, match="reshape"):
        check(lambda x: x.reshape(5), X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"argnums": 1}, "1 positional"),
        ({"argnums": (0, -1)}, "twice"),
        ({"order": 0}, "order"),
        ({"seed": -1}, "seed"),
        ({"rtol": -1}, "rtol"),
        ({"grad": X}, "takes a function"),
        ({"grad": True}, "a pair"),
        ({"grad": np.cos, "order": 2}, "order="),
        ({"reference": np.sin}, "pass grad="),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check(np.sin, X, **options)


# ---- models


def network(*middle):
    tg.seed(0)
    return nn.Sequential(nn.Linear(5, 4), *middle, nn.ReLU(), nn.Linear(4, 3))


def loss_of(model):
    return tg.losses.cross_entropy(model(DATA), LABELS)


def test_a_model_as_the_function_an_argument_or_a_closure_is_left_unchanged():
    model = network(nn.BatchNorm1d(4))
    before, names = model.state_dict(), [name for name, _ in model.named_parameters()]
    assert tg.gradcheck(model, DATA.astype(np.float32), order=2).checked[:-1] == names
    assert tg.gradcheck(loss_of, model).checked == [f"model.{name}" for name in names]
    np.testing.assert_equal(model.state_dict(), before)
    assert all(p.grad is None and p.dtype == np.float32 for p in model.parameters())
    assert tg.gradcheck(lambda *_: loss_of(model), *model.parameters())
    assert tg.gradcheck(lambda x: model(x), DATA)


def test_a_fault_that_reaches_only_a_parameter():
    class Gate(nn.Module):
        def __init__(self):
            self.slope = tg.tensor(np.ones(4), requires_grad=True)

        def forward(self, x):
            assert type(self.slope) is tg.Tensor
            return x * WRONG(*self.parameters())

    report = check(network(Gate()), DATA)
    assert (report.op, report.stage, report.input) == ("faulty", "Gate", "1.slope")


def test_frozen_parameters_are_left_out():
    model = network()
    model[0].requires_grad_(False)
    assert tg.gradcheck(loss_of, model).checked == ["model.2.weight", "model.2.bias"]


def test_dropout_needs_a_seed_and_the_check_leaves_the_stream_alone():
    def seeded(model):
        tg.seed(1)
        return loss_of(model)

    model = network(nn.Dropout())
    before = [s.bit_generator.state for s in (randomness.training, randomness.initialisation)]
    assert "tg.seed" in check(loss_of, model).reason
    assert tg.gradcheck(seeded, model)
    assert tg.gradcheck(loss_of, model.eval())
    assert [
        s.bit_generator.state for s in (randomness.training, randomness.initialisation)
    ] == before
