"""Values that enter a model from elsewhere: from PyTorch, or from under a transform."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import tinygrad_lc as tg
from tinygrad_lc import nn


def through_a_file(state):
    import torch

    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def each(change):
    return lambda state: {key: change(w) if w.ndim == 2 else w for key, w in state.items()}


def first_turned_in_place(state):
    state["0.weight"] = state["0.weight"].T.contiguous()
    return state


# How the state is handed over, and for how many outputs (3 is square) its layout can be told.
ROUTES = [
    (lambda state: state, {2, 3}),
    (through_a_file, {2, 3}),
    (each(lambda w: w.T), {2, 3}),
    (each(lambda w: w.numpy().T), {2, 3}),
    (each(lambda w: w.numpy().T.copy()), {2, 3}),
    (dict, {2}),
    (each(lambda w: w.numpy()), {2}),
    (each(lambda w: w.T.contiguous()), set()),
    (lambda state: through_a_file(each(lambda w: w.T.contiguous())(state)), set()),
    (each(lambda w: w if len(w) == 3 else w.T.contiguous()), set()),
    (first_turned_in_place, set()),
]


@pytest.mark.parametrize("outputs", [2, 3])
@pytest.mark.parametrize(("route", "clear"), ROUTES)
def test_pytorchs_weights_are_transposed_once_or_refused(route, clear, outputs):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    theirs, ours = (n.Sequential(n.Linear(3, 3), n.Linear(3, outputs)) for n in (torch.nn, nn))
    state, before = route(theirs.state_dict()), ours.state_dict()
    if outputs in clear:
        ours.load_state_dict(state)
        assert_allclose(ours(np.eye(3)).numpy(), theirs(torch.eye(3)).detach(), atol=1e-6)
    else:
        with pytest.raises(ValueError, match="is square"):
            ours.load_state_dict(state)
        assert_equal(ours.state_dict(), before)


def test_a_layer_with_a_weight_of_the_users_own_is_transposed_too():
    torch = pytest.importorskip("torch")
    theirs, ours = torch.nn.Linear(2, 2), nn.Linear(2, 2)
    theirs.weight = torch.nn.Parameter(torch.tensor([[1.0, 2], [3, 4]]))
    ours.load_state_dict(theirs.state_dict())
    assert ours.weight.numpy().tolist() == [[1, 3], [2, 4]]


def test_tying_as_in_pytorch_is_translated():
    table, head = nn.Embedding(5, 2), nn.Linear(2, 5)
    for layer, other in [(head, table), (table, head)]:
        with pytest.raises(ValueError, match=r"x @ embedding\.weight\.T"):
            layer.weight = other.weight


@pytest.mark.parametrize("start", [np.ones((2, 1)), tg.tensor([[1.0], [1]], requires_grad=True)])
@pytest.mark.parametrize(
    "copy_in", [nn.Parameter, lambda w: nn.Linear(2, 1, False).load_state_dict({"weight": w})]
)
def test_a_copy_that_would_drop_a_gradient_is_refused(copy_in, start):
    with pytest.raises(TypeError, match=r"nn\.functional_call"):
        tg.grad(lambda w: copy_in(2 * w))(start)
    other = tg.tensor(np.ones((2, 1)), requires_grad=True)

    def unrelated(w):
        copy_in(2 * other), copy_in(w.detach())
        return w.sum()

    assert_equal(tg.grad(unrelated)(start), 1)


def test_predict_is_differentiable_and_otherwise_gives_an_array():
    model = nn.Sequential(nn.Linear(2, 1, dtype=np.float64), nn.Dropout()).requires_grad_(False)
    w, x = model[0].weight.numpy(), np.ones((3, 2))

    def f(x):
        assert type(tg.predict(model, np.ones((1, 2)))) is np.ndarray
        return np.sum(tg.predict(model, x, batch_size=2) ** 2)

    assert_allclose(tg.hessian(f)(x)[2, :, 2], 2 * w @ w.T)
    assert type(tg.predict(model, tg.tensor(x, requires_grad=True))) is np.ndarray


@pytest.mark.parametrize("missing", ["_version", "_base", "_storage_Use_Count"])
def test_a_pytorch_without_its_private_names_is_refused(missing, monkeypatch):
    torch = pytest.importorskip("torch")
    state = torch.nn.Linear(3, 3).state_dict()
    if missing == "_storage_Use_Count":
        monkeypatch.delattr(torch._C, missing)
        state["weight"] = state["weight"].clone()
    else:
        monkeypatch.setattr(torch.Tensor, missing, property(), raising=False)
    if missing == "_base":
        state["weight"] = state["weight"].T
    with pytest.raises(ValueError, match=r"T\.copy"):
        nn.Linear(3, 3).load_state_dict(state)
