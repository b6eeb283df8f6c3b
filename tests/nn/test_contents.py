"""A weight is trained and saved wherever the model keeps it, and whatever was done to it."""

import collections
import copy
import dataclasses
import functools
import logging
import pickle
import types

import numpy as np
import pytest
from numpy.testing import assert_equal

import tinygrad_lc as tg
from tinygrad_lc import nn

X, y, _, _ = tg.datasets.spirals(points_per_class=5)
SHARED = nn.Linear(2, 2)


@dataclasses.dataclass(slots=True)
class Slotted:
    layer: nn.Module

    def __call__(self, x):
        return self.layer(x)


class Plain:
    def __init__(self, layer):
        self.layer = layer

    def run(self, x):
        return self.layer(x)


class Through(nn.Module):
    def __init__(self, held, pick):
        self.held, self.pick = held, pick

    def forward(self, x):
        return self.pick(self.held)(x)


def in_the_class(layer):
    return type("Net", (nn.Module,), {"part": layer, "forward": lambda self, x: self.part(x)})()


HIDING_PLACES = {
    "0.layer": [
        lambda layer: lambda x: layer(x),
        lambda layer: lambda x, layer=layer: layer(x),
        lambda layer: functools.partial(lambda x, layer: layer(x), layer=layer),
        Slotted,
    ],
    "0.self": [lambda layer: layer.forward],
    "0.self.layer": [lambda layer: Plain(layer).run],
    "0.held.a.0": [lambda layer: Through(types.SimpleNamespace(a=[layer]), lambda h: h.a[0])],
    "0.held.0": [lambda layer: Through(collections.deque([layer]), lambda h: h[0])],
    "0.part": [in_the_class],
}


@pytest.mark.parametrize(
    ("name", "hide"), [(name, hide) for name, ways in HIDING_PLACES.items() for hide in ways]
)
def test_a_hidden_layer_is_trained_switched_and_saved(name, hide):
    layer = nn.Linear(2, 2)
    model, before = nn.Sequential(hide(layer), nn.Linear(2, 3)), layer.weight.numpy()
    tg.fit(model, X, y, epochs=1, progress=False)
    assert (layer.weight.numpy() != before).all()
    assert_equal(model.eval().state_dict()[f"{name}.weight"], layer.weight.numpy())
    assert not layer.training


def test_a_lambda_reaches_only_the_globals_that_it_names():
    assert list(nn.Sequential(lambda x: SHARED(x)).state_dict()) == [
        "0.SHARED.weight", "0.SHARED.bias",
    ]  # fmt: skip
    assert nn.Sequential(lambda x: x.SHARED, tg.ops.relu, np.tanh).state_dict() == {}


def test_an_owner_is_no_part_and_a_hidden_path_renames_nothing():
    class Net(nn.Module):
        def __init__(self):
            last = nn.Linear(2, 2, bias=False)
            self.head = nn.Sequential(lambda x: x * self.gain, nn.Linear(2, 2, bias=False))
            self.use_last = lambda x: last(x)
            self.gain, self.last, self.log = nn.Parameter(1), last, logging.getLogger()

    net = Net()
    twin = copy.deepcopy(net)
    net.trainer = types.SimpleNamespace(model=net, best=twin)
    assert list(net.state_dict()) == ["head.1.weight", "gain", "last.weight"]
    assert list(net.head.state_dict()) == list(twin.head.state_dict()) == ["1.weight"]


def test_fit_refuses_a_weight_that_it_cannot_find_unless_that_is_meant():
    outside = nn.Linear(2, 2)

    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(outside(tg.tensor(x, requires_grad=True)))

    net, settings = Net(2, 3), {"epochs": 1, "progress": False}
    with pytest.raises(ValueError, match="would not be trained"):
        tg.fit(net, X, y, **settings)
    both = tg.optim.SGD([*net.parameters(), *outside.parameters()])
    tg.fit(net, X, y, optimizer=both, **settings)
    outside.requires_grad_(False)
    tg.fit(net, X, y, **settings)


def test_a_layer_built_by_the_first_forward_is_trained():
    class Lazy(nn.Module):
        def forward(self, x):
            if not hasattr(self, "w"):
                self.w = nn.Parameter(np.zeros((x.shape[1], 3)))
            return x @ self.w

    tg.fit(model := Lazy(), X, y, epochs=1, progress=False)
    assert model.w.numpy().all()


class Weights(nn.Module):
    def __init__(self):
        self.a = tg.tensor([1.0, 2.0], requires_grad=True)
        self.rest = [tg.tensor([3.0, 4.0], requires_grad=True), nn.Parameter([5.0, 6.0])]


@pytest.mark.parametrize("keep", [lambda net: net, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_frozen_tensor_is_saved_and_thaws(keep):
    net = Weights()
    net.a.requires_grad = net.rest[0].requires_grad = False
    assert_equal(keep(net).state_dict(), Weights().state_dict())
    assert [p.requires_grad for p in keep(net).requires_grad_().parameters()] == [True] * 3


def test_pruned_weights_are_saved_and_load():
    net, mask = Weights(), np.array([0, 1], np.float32)
    net.a = net.a * mask
    net.rest[0] = net.rest[0] * mask
    net.rest[1] = net.rest[1].numpy() * mask
    (fresh := Weights()).load_state_dict(net.state_dict())
    assert_equal(fresh.state_dict(), {"a": [0, 2], "rest.0": [0, 4], "rest.1": [0, 6]})
    net.load_state_dict(Weights().state_dict())
    assert_equal(net.state_dict(), Weights().state_dict())


def test_frozen_and_pruned_weights_deep_in_namespaces_are_saved():
    net = nn.Module()
    net.box = inner = types.SimpleNamespace(**vars(Weights()))
    for _ in range(4):
        net.box = types.SimpleNamespace(box=net.box)
    net.requires_grad_(False)
    inner.a = inner.a * 0
    state = {name.removeprefix("box." * 5): value for name, value in net.state_dict().items()}
    assert_equal(state, {"a": [0, 0], "rest.0": [3, 4], "rest.1": [5, 6]})


def test_what_only_passes_through_an_attribute_is_not_saved():
    net = Weights()
    net.state = net.a
    net.state = np.tanh(net.state)
    net.rest[0] = net.a[::-1]
    assert list(net.state_dict()) == ["a", "rest.1"]


def test_two_weights_cannot_share_a_name():
    net = Weights()
    net.more = {0: nn.Parameter(1), "0": nn.Parameter(2)}
    with pytest.raises(ValueError, match=r"named 'more\.0'"):
        net.state_dict()


def test_apply_goes_in_order_with_inner_modules_first():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.GELU()
    model, visited = nn.Sequential(inner := nn.Sequential(a, b), c, a), []
    a.owner = model
    model.apply(visited.append)
    assert visited == [a, b, inner, c, model]


GLOBAL_NORM = nn.BatchNorm1d(2)


def test_a_global_layer_and_one_in_an_object_array_are_saved(tmp_path):
    class Net(nn.Module):
        def __init__(self):
            self.grid = np.array([[None, nn.Linear(2, 2)]], dtype=object)

        def normalise(self, x):
            return GLOBAL_NORM(x)

        def forward(self, x):
            return self.grid[0, 1](self.normalise(x))

    net = Net()
    assert list(dict(net.named_parameters())) == ["grid.1.weight", "grid.1.bias"]
    expected = GLOBAL_NORM.state_dict(), net.grid[0, 1].state_dict()
    tg.save(tmp_path / "net.npz", net)
    net(X).sum().backward()
    tg.optim.SGD([*net.parameters(), *GLOBAL_NORM.parameters()], lr=1).step()
    tg.load(tmp_path / "net.npz", into=net)
    np.testing.assert_equal((GLOBAL_NORM.state_dict(), net.grid[0, 1].state_dict()), expected)


def test_layers_in_rarer_containers_are_saved():
    pd = pytest.importorskip("pandas")
    net, cached = nn.Module(), nn.Linear(2, 2)
    net.chain = collections.ChainMap({"a": nn.Linear(2, 2)})
    net.view = {"a": nn.Linear(2, 2)}.values()
    net.series = pd.Series([[nn.Linear(2, 2)], None])
    net.get = functools.cache(lambda: cached)
    assert len(net.state_dict()) == 8
