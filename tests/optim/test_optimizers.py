import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import tinygrad_lc as tg
from tinygrad_lc.optim import SGD, Adam, AdamW, RMSprop

# Where PyTorch 2.13 stands after 40 steps of `descend`, from `start()`.
PYTORCH = [
    (SGD, {}, [0.74957173, -2.05128397, -0.25535821]),
    (
        SGD,
        {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1},
        [-1.23150647, -0.9483913, -0.8721474],
    ),
    (SGD, {"momentum": 0.9, "nesterov": True}, [-2.10054929, -1.63863474, -0.52537567]),
    (RMSprop, {}, [2.08153564, -1.38871654, 0.08968958]),
    (RMSprop, {"momentum": 0.5, "centered": True}, [-1.2995761, -1.82733857, -0.62392863]),
    (Adam, {"weight_decay": 0.1}, [1.43220615, -1.45566569, -0.04059453]),
    (Adam, {"betas": (0.5, 0.6), "amsgrad": True}, [1.53882783, -1.64218609, 0.07270162]),
    (AdamW, {"weight_decay": 0.5}, [1.10242759, -0.98120762, -0.03287582]),
]
every_kind = pytest.mark.parametrize("kind", [SGD, RMSprop, Adam, AdamW])


def start(dtype=np.float64):
    return [tg.tensor(v, True, dtype, name) for name, v in [("w", [[1.0, -2.0]]), ("b", 0.5)]]


def descend(optimizer, steps):
    w, b = optimizer.param_groups[0]["params"]
    for _ in range(steps):
        optimizer.zero_grad()
        ((w * b - 1) ** 2).sum().backward()
        optimizer.step()
    return [*w.detach().numpy().ravel().tolist(), b.item()]


@pytest.mark.parametrize(("kind", "settings", "expected"), PYTORCH)
def test_each_rule_is_pytorchs(kind, settings, expected):
    assert_allclose(descend(kind(start(), lr=0.02, **settings), 40), expected, atol=1e-8)


@every_kind
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_step_keeps_dtypes_and_gradients(kind, dtype):
    w, b = start(dtype)
    w.grad, b.grad = [[1, 0]], 2
    kind([w, b], lr=0.01, weight_decay=0).step()
    assert (w.dtype, b.dtype, w.grad.tolist(), b.grad) == (dtype, dtype, [[1, 0]], 2)
    assert w.item(0) < 1 and w.item(1) == -2


def test_groups_have_their_own_settings_and_a_parameter_may_sit_out():
    w, b = start()
    optimizer = Adam([{"params": [w]}, {"params": b, "lr": 0.25}], lr=1, eps=0)
    w.grad = [[3, -3]]
    optimizer.step()
    b.grad = 3
    optimizer.step()  # under a constant gradient, Adam moves by its rate at each step
    assert_allclose([*w.numpy()[0], b.item()], [-1, 0, 0.25], atol=1e-12)
    assert [optimizer.state[p]["step"] for p in (w, b)] == [2, 1]


def test_a_step_follows_writes_and_spares_earlier_graphs():
    w, b = start()
    optimizer, earlier = SGD([w, b], lr=1), b * b
    b.grad = 1
    optimizer.step()
    with tg.no_grad():
        b += 10
    optimizer.step()
    optimizer.zero_grad()
    earlier.backward()
    assert (b.item(), b.grad) == (8.5, 1)


def test_edits_to_a_state_that_is_held_across_steps_count():
    _, b = start()
    optimizer = SGD([b], lr=1, momentum=0.5)
    state, b.grad = optimizer.state[b], 0
    optimizer.step()
    state["momentum_buffer"] = np.array(4.0)
    optimizer.step()
    assert b.item() == 0.5 - 2


def test_a_closure_computes_the_gradient():
    _, b = start()

    def closure():
        (loss := b * b).backward()
        return loss

    with tg.no_grad():
        assert SGD([b], lr=0.25).step(closure).item() == 0.25
    assert b.item() == 0.25


def test_a_subclass_writes_only_the_update():
    class Sign(tg.optim.Optimizer):
        def update(self, weights, grad, moments, step, group):
            weights -= group["lr"] * np.sign(grad)

    assert descend(Sign(start(), {"lr": 0.25}), 1) == [1.25, -1.75, 0.25]


def test_a_copy_goes_on_alone():
    optimizer = Adam(start(), lr=0.1)
    descend(optimizer, 3)
    twin = copy.deepcopy(optimizer)
    assert descend(twin, 3) == descend(optimizer, 3)


@every_kind
def test_a_step_without_gradients_is_an_error(kind):
    with pytest.raises(RuntimeError, match="found no gradients"):
        kind(start()).step()


@every_kind
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_gradient_that_is_not_finite_changes_nothing(kind, bad):
    w, b = start()
    optimizer = kind([{"params": [w]}, {"params": [b]}])
    w.grad, b.grad = [[1, 1]], 1
    optimizer.step()
    before = [w.numpy().copy(), b.item(), optimizer.state_dict()]
    b.grad = bad
    with pytest.raises(FloatingPointError, match=r"'b'.* not finite"):
        optimizer.step()
    assert_equal([w.numpy(), b.item(), optimizer.state_dict()], before)


def test_a_huge_gradient_stops_only_those_who_square_it():
    _, b = start(np.float32)
    b.grad = 1e30
    with pytest.raises(FloatingPointError, match="too large to square"):
        Adam([b]).step()
    SGD([b], lr=1e-30).step()
    assert b.item() == pytest.approx(-0.5)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: SGD([]), ValueError, "no parameters"),
        (lambda: SGD(tg.nn.Linear(1, 1)), TypeError, r"model\.parameters\(\)"),
        (lambda: SGD([np.ones(2)]), TypeError, "trains tensors"),
        (lambda: SGD([start()[0] * 2]), ValueError, "computed from others"),
        (lambda: SGD(2 * [{"params": start()}]), ValueError, "two groups"),
        (lambda: SGD([{"params": start(), "rate": 1}]), TypeError, "no setting 'rate'"),
        (lambda: SGD(start(), lr=-1), ValueError, "lr must"),
        (lambda: SGD(start(), nesterov=True), ValueError, "needs a momentum"),
        (lambda: Adam(start(), betas=(0.9, 1)), ValueError, "betas"),
        (lambda: Adam(start(), maximize=True), TypeError, "maximize"),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda: SGD(start()), "does not fit AdamW"),
        (lambda: Adam(start()), "Adam's, not AdamW's"),
        (lambda: AdamW(start()[::-1]), "has shape"),
        (lambda: AdamW([{"params": p} for p in start()]), r"groups of \[1, 1\]"),
    ],
)
def test_the_state_of_another_optimiser_changes_nothing(saved, message):
    optimizer, other = AdamW(start()), saved()
    descend(optimizer, 2)
    for parameter in other.param_groups[0]["params"]:
        parameter.grad = parameter.numpy()
    other.step()
    before = optimizer.state_dict()
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(other.state_dict())
    assert_equal(optimizer.state_dict(), before)


def test_a_state_that_lacks_a_moment_is_refused():
    optimizer = Adam(start())
    descend(optimizer, 2)
    state = optimizer.state_dict()
    del state["state"][0]["exp_avg_sq"]
    with pytest.raises(ValueError, match="Missing: 'exp_avg_sq'"):
        optimizer.load_state_dict(state)
