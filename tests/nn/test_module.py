import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import tinygrad_lc as tg
from tinygrad_lc import nn

X = np.array([[1, -2], [0.5, 3], [2, 1]], np.float32)


class Net(nn.Module):
    def __init__(self):
        self.first = nn.Linear(2, 3)
        self.blocks = [nn.BatchNorm1d(3), {"last": nn.Linear(3, 1, bias=False)}]
        self.again = self.first
        self.scale = tg.tensor(np.float32(2), requires_grad=True)
        self.constant = tg.tensor(1.0)

    def forward(self, x):
        self.hidden = self.blocks[0](self.first(x))
        return self.scale * self.blocks[1]["last"](self.hidden)


def test_parameters_are_found_once_in_attributes_lists_and_dicts():
    net = Net()
    net(X)  # what it keeps of a forward pass is no parameter
    assert list(dict(net.named_parameters())) == [
        "first.weight", "first.bias", "blocks.0.weight", "blocks.0.bias", "blocks.1.last.weight",
        "scale",
    ]  # fmt: skip
    assert list(dict(net.named_children())) == ["first", "blocks.0", "blocks.1.last"]
    assert {parameter.dtype for parameter in net.parameters()} == {np.dtype(np.float32)}


def test_a_layer_added_to_a_list_later_is_found():
    net = Net()
    net.blocks.append(nn.Linear(1, 1))
    assert "blocks.2.weight" in net.state_dict()


def test_a_set_of_layers_is_refused():
    net = Net()
    net.extra = {nn.Linear(1, 1)}
    with pytest.raises(TypeError, match="Use a list"):
        net.parameters()


def test_the_summary_counts_shared_and_frozen_parameters():
    net = Net()
    net.first.requires_grad_(False)
    assert repr(net).splitlines() == [
        "Net()                                                    1",
        "  first: Linear(in_features=2, out_features=3)           9",
        "  blocks.0: BatchNorm1d(num_features=3)                  6",
        "  blocks.1.last: Linear(in_features=3, out_features=1)   3",
        "19 parameters, of which 9 frozen",
    ]


def test_modes_reach_every_module_even_with_a_link_back():
    net = Net()
    net.first.owner = net
    assert not any(module.training for module in net.eval().modules())
    assert all(module.training for module in net.train().modules())
    with pytest.raises(TypeError, match=r"tg\.fit"):
        net.train(X)


def test_a_frozen_layer_is_saved_but_not_trained():
    net = Net()
    optimizer = tg.optim.SGD(net.parameters(), lr=0.1)
    np.sum(net(X) ** 2).backward()
    before = net.first.requires_grad_(False).state_dict()
    optimizer.step()
    assert_equal(net.first.state_dict(), before)
    assert "first.weight" in net.state_dict() and net.scale.item() != 2


def test_a_plain_array_cannot_replace_a_parameter():
    layer = nn.Linear(2, 1)
    with pytest.raises(TypeError, match="would not be trained"):
        layer.weight = np.ones((2, 1))
    layer.weight, layer.bias = nn.Parameter([[1], [1]]), None
    assert layer(X).numpy().tolist() == [[-1], [3.5], [3]]


def test_a_state_is_a_copy_both_ways():
    net, state = Net(), Net().state_dict()
    net.load_state_dict(state)
    before = copy.deepcopy(state)
    for array in [*state.values(), *net.state_dict().values()]:
        array[...] = 7
    assert_equal(net.state_dict(), before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("scale"), "Missing: 'scale'"),
        (lambda state: state.update(extra=1), "Unexpected: 'extra'"),
        (lambda state: state.update(scale=np.ones(2)), r"'scale' has shape \(2,\)"),
        (lambda state: state.update({"blocks.1.last.weight": np.ones((1, 3))}), "transpose"),
        (lambda state: state.update(scale="two"), "not real numbers"),
        (lambda state: state.update(scale=1e300), "float32 cannot hold"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message):
    net, state = Net(), Net().state_dict()
    before = net.state_dict()
    change(state)
    with pytest.raises(ValueError, match=message):
        net.load_state_dict(state)
    assert_equal(net.state_dict(), before)


def test_loading_part_of_a_state():
    layer = nn.Linear(2, 1)
    assert layer.load_state_dict({"bias": [5], "other": 1}, strict=False) == (["weight"], ["other"])
    assert (layer.bias.item(), layer.bias.dtype) == (5, np.float32)


def test_loading_between_forward_and_backward_leaves_the_gradient_alone():
    layer, x = nn.Linear(2, 1), tg.tensor([1.0, 1.0], requires_grad=True)
    weight, out = layer.weight.numpy(), layer(x)
    layer.load_state_dict(nn.Linear(2, 1).state_dict())
    out.backward()
    assert_allclose(x.grad, weight.ravel())


def test_to_converts_parameters_and_float_buffers():
    dtypes = {name: array.dtype.name for name, array in Net().to(np.float64).state_dict().items()}
    assert dtypes.pop("blocks.0.num_batches_tracked") == "int64"
    assert set(dtypes.values()) == {"float64"}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_independent_and_keeps_what_is_shared(duplicate):
    net = Net()
    twin = duplicate(net)
    np.sum(twin(X)).backward()
    assert twin.again is twin.first
    assert twin.first.weight.grad is not None and net.first.weight.grad is None


def test_sequential_is_a_list_of_layers_and_functions():
    model = nn.Sequential(nn.Linear(2, 3), np.tanh).append(nn.Linear(3, 1))
    assert len(model) == 3 and list(model)[1] is model[1] is np.tanh
    assert_equal(model(X).numpy(), model[1:](model[0](X)).numpy())
    assert list(nn.Sequential({"out": model[-1]}).state_dict()) == ["out.weight", "out.bias"]


@pytest.mark.parametrize("layer", [nn.ReLU, [nn.ReLU()], None])
def test_sequential_refuses_what_is_no_layer(layer):
    with pytest.raises(TypeError, match="not a layer"):
        nn.Sequential(layer)


def test_each_layer_is_a_stage_even_after_an_error():
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh())
    with pytest.raises(ValueError) as caught:
        model(X.T)
    assert caught.value.__notes__ == ["In layer 0 of Sequential."]
    steps = [(step.op, step.stage) for step in tg.explain(np.sum(model(X)))]
    assert steps == [("sum", None), ("tanh", "Tanh"), ("add", "Linear"), ("matmul", "Linear")]


def test_a_name_from_pytorch_says_what_to_use():
    with pytest.raises(AttributeError, match=r"tg\.losses\.cross_entropy"):
        nn.CrossEntropyLoss()
    with pytest.raises(TypeError, match="no devices"):
        Net().to("cpu")
