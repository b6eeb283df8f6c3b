"""`fit` and `predict` on models with several inputs or outputs."""

from collections import namedtuple

import numpy as np
import pytest

import tinygrad_lc as tg
from tinygrad_lc import nn
from tinygrad_lc.compiler import Compiled, backends

rng = np.random.default_rng(0)
A, IDS = rng.normal(size=(70, 3)), rng.integers(4, size=70)
LABELS, AMOUNTS = (A[:, 0] > 0).astype(int), (A[:, 1:2] + IDS[:, None]).astype(np.float32)
Pair = namedtuple("Pair", "scores amount")
PACKS = {"tuple": lambda *parts: parts, "named": Pair, "dict": lambda *p: Pair(*p)._asdict()}
QUIET = {"progress": False, "epochs": 2, "batch_size": 16}


class TwoHeads(nn.Module):
    def __init__(self, kind="tuple"):
        tg.seed(0)
        self.kind = kind
        self.table, self.body, self.head = nn.Embedding(4, 5), nn.Linear(3, 5), nn.Linear(5, 3)

    def forward(self, a, ids, scale=None):
        both = self.head(np.tanh(self.body(a) + self.table(ids)))
        return PACKS[self.kind](both[:, :2], both[:, 2:])


def parts(pack):
    return list(pack.values() if isinstance(pack, dict) else pack)


def joint(output, y):
    (scores, amount), (labels, amounts) = parts(output), parts(y)
    return tg.losses.cross_entropy(scores, labels) + tg.losses.mean_squared_error(amount, amounts)


def accuracy(output, y):
    return np.mean(parts(output)[0].argmax(1) == parts(y)[0])


@pytest.fixture
def compiled_calls(monkeypatch):
    calls, call = [], Compiled.__call__

    def counted(self, *args):
        result = call(self, *args)
        calls.append(self.__wrapped__.__name__)
        return result

    monkeypatch.setattr(Compiled, "__call__", counted)
    return calls


@pytest.mark.parametrize(
    ("kind", "compile"), [*((kind, False) for kind in PACKS), ("named", True), ("dict", True)]
)
def test_fit_and_predict_equal_a_loop_by_hand(kind, compile, compiled_calls):
    if compile and not backends.has_native():
        pytest.skip("needs llvmlite")
    a = A.astype(np.float32)
    expected = TwoHeads(kind)
    optimizer = tg.optim.Adam(expected.parameters())
    for _ in range(2):
        for x, ids, *y in tg.minibatches(a, IDS, LABELS, AMOUNTS, batch_size=16):
            optimizer.zero_grad()
            joint(expected(x, ids), y).backward()
            optimizer.step()
    final = [part.numpy() for part in parts(expected(a, IDS))]

    model, y = TwoHeads(kind), PACKS[kind](LABELS, AMOUNTS)
    X = {"ids": list(IDS), "a": A} if kind == "dict" else (A, IDS, None)
    options = {"validation": (X, y), "metrics": {"right": accuracy}, "compile": compile}
    history = tg.fit(model, X, y, loss=joint, **options, **QUIET)
    assert compiled_calls.count("train_step") == (9 if compile else 0)
    assert history["val_loss"][-1] == pytest.approx(joint(final, y).item(), rel=1e-5)
    assert history["val_right"][-1] == accuracy(final, y)
    output = tg.predict(model, X, batch_size=35, compile=compile)
    assert compiled_calls.count("prediction_step") == (6 if compile else 0)
    assert type(output) is type(y)
    for found, wanted in zip(parts(output), final, strict=True):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_second_target_can_weigh_the_rows():
    def weighted(output, y):
        return np.mean(y[1] * (output - y[0]) ** 2)

    model = nn.Linear(3, 1)
    optimizer = tg.optim.SGD(model.parameters(), lr=0.2)
    weights = (np.arange(70) % 2.0)[:, None]
    y = np.where(weights, 2 * A[:, :1], 100)
    tg.fit(model, A, (y, weights), loss=weighted, optimizer=optimizer, **QUIET | {"epochs": 20})
    np.testing.assert_allclose(tg.predict(model, A), 2 * A[:, :1], atol=1e-3)


@pytest.mark.parametrize("listed", [tuple, list, np.ndarray.tolist, lambda a: (*map(tuple, a),)])
@pytest.mark.parametrize("rows", [1, 2, 3, 70])
def test_a_sequence_of_rows_is_one_array(listed, rows):
    def run(X, y):
        tg.seed(0)
        model = nn.Linear(3, 3)
        history = tg.fit(model, X, y, loss=tg.losses.mean_squared_error, compile=False, **QUIET)
        return history, tg.predict(model, X).tolist()

    assert run(listed(A[:rows]), listed(-A[:rows])) == run(A[:rows], -A[:rows])


def test_a_forward_of_any_number_of_arguments_gets_like_rows_as_one_array():
    class Wrapper(nn.Module):
        def __init__(self, inner):
            self.inner = inner

        def forward(self, *args):
            return self.inner(*args)

    for inner, X in [(nn.Linear(3, 2), tuple(A)), (TwoHeads(), (A, IDS))]:
        np.testing.assert_equal(tg.predict(Wrapper(inner), X), tg.predict(inner, X))


def test_the_gradient_passes_through_predict_to_one_input():
    model = TwoHeads()
    found = tg.grad(lambda a: tg.predict(model, (a, IDS), 16)[1].sum())(A)
    expected = tg.grad(lambda a: model(a, IDS)[1].sum())(A)
    np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-6)


Y = (LABELS, AMOUNTS)
HOLED = np.where(np.arange(70)[:, None] == 41, np.nan, A)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": (A, IDS[1:])}, r"X\[0\] has shape \(70, 3\), X\[1\] has shape \(69,\)"),
        ({"y": {"p": LABELS, "q": AMOUNTS[1:]}}, r"y\['q'\] has shape \(69, 1\)"),
        ({"validation": ((A, IDS), (LABELS[:9], AMOUNTS))}, r"y_val\[0\] has shape \(9,\)"),
        ({"X": {"a": A, "ids": 3}}, r"X\['ids'\] has shape \(\)"),
        ({"X": {}}, "got none"),
        ({"y": {}}, "got none"),
        ({"X": {"a": HOLED, "ids": IDS}}, r"Row 41 of X\['a'\] holds NaN"),
        ({"X": (A, IDS.astype(str))}, r"X\[1\] must hold numbers"),
        ({"X": {"a": A, "id": IDS}}, "unexpected keyword argument 'id'"),
        ({"X": [A, IDS]}, "Several inputs go in a tuple or a dict"),
        ({"X": (A, IDS, IDS, IDS)}, "one for each argument of forward"),
        ({"y": [LABELS, AMOUNTS]}, "Several targets go in a tuple or a dict"),
        ({"validation": (A, IDS)}, r"X_val does not fit forward\(a, ids, scale=None\)"),
        ({"validation": ((A, IDS), LABELS)}, r"y\[1\], but those of validation are y\."),
        ({"y": None}, "y is None"),
        ({"loss": lambda output, y: output}, "one number, not a tuple"),
        ({"loss": lambda output, y: output[1]}, r"one number, not shape \(16, 1\)"),
        ({"loss": tg.losses.cross_entropy}, r"output\[1\], y\[0\], y\[1\]. Pass a loss="),
    ],
)
def test_bad_data_is_named_before_any_step(changes, message):
    model = TwoHeads()
    with pytest.raises((TypeError, ValueError), match=message):
        tg.fit(model, **{"X": (A, IDS), "y": Y, "loss": joint} | changes, **QUIET)
    np.testing.assert_array_equal(model.head.weight.numpy(), TwoHeads().head.weight.numpy())


def test_an_output_without_rows_is_named():
    with pytest.raises(ValueError, match=r"output\[1\]\[0\] has shape \(1, 5, 4\)"):
        tg.predict(nn.LSTM(3, 4, batch_first=True), np.zeros((5, 2, 3)))
