"""What happens to an optimiser in a longer run: interrupts, new layers, resets, second phases."""

import copy
import itertools
import sys

import numpy as np
import pytest
from numpy.testing import assert_equal

import tinygrad_lc as tg
from tinygrad_lc import nn
from tinygrad_lc.optim import SGD, Adam
from tinygrad_lc.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, StepLR

X, y, _, _ = tg.datasets.spirals(points_per_class=5)


def fit(model, optimizer, scheduler=None, epochs=1):
    tg.fit(model, X, y, optimizer=optimizer, scheduler=scheduler, epochs=epochs, progress=False)


def by_hand(model, optimizer):
    optimizer.zero_grad()
    tg.losses.cross_entropy(model(X), y).backward()
    optimizer.step()


def interrupted(action, line):
    """Whether Ctrl-C, at the given one of the lines that `action` runs, came before its end."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and "tinygrad_lc" in frame.f_globals["__name__"] and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


@pytest.mark.parametrize("steps_before", [0, 1])
def test_an_interrupt_at_any_line_leaves_a_whole_step_or_none(steps_before):
    def after(steps):
        parameters = [nn.Parameter([1.0, 2.0]) for _ in range(3)]
        optimizer = Adam([{"params": parameters[:2]}, {"params": parameters[2:]}])
        for parameter in parameters:
            parameter.grad = [1, -3]
        for _ in range(steps):
            optimizer.step()
        return optimizer, lambda: repr([parameters, optimizer.state_dict()])

    states, outcomes = [after(steps_before + more)[1]() for more in range(3)], set()
    for line in itertools.count():
        optimizer, state = after(steps_before)
        if not interrupted(optimizer.step, line):
            break
        outcomes.add(taken := states.index(state()))
        optimizer.step()
        assert state() == states[taken + 1]
    assert outcomes == {0, 1}


class Net(nn.Module):
    def __init__(self):
        self.body, self.heads = nn.Sequential(nn.Linear(2, 2)), [nn.Linear(2, 3)]

    def forward(self, x):
        return self.heads[0](self.body(x))


@pytest.mark.parametrize("train", [fit, by_hand])
@pytest.mark.parametrize(
    "replace",
    [
        lambda net: net.heads.__setitem__(0, nn.Linear(2, 3)),
        lambda net: net.body.__setitem__(0, nn.Sequential(nn.Linear(2, 2))),
        lambda net: setattr(net.heads[0], "bias", nn.Parameter(np.zeros(3))),
    ],
)
def test_an_optimiser_that_is_out_of_date_is_refused(replace, train):
    net = Net()
    train(net, optimizer := Adam(net.parameters()))
    replace(net)
    before = net.state_dict()
    with pytest.raises(RuntimeError, match="Make the optimiser again"):
        train(net, optimizer)
    assert_equal(net.state_dict(), before)


def test_a_copied_optimiser_knows_it_too():
    net = Net()
    net, optimizer = copy.deepcopy((net, Adam(net.parameters())))
    net.body = nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match=r"'body\.weight'"):
        fit(net, optimizer)


@pytest.mark.parametrize("train", [fit, by_hand])
def test_training_a_part_stays_legal(train):
    net, spare = Net(), nn.Linear(2, 3)
    part, whole = Adam([*net.body.parameters(), *spare.parameters()]), Adam(net.parameters())
    net.heads[0] = nn.Linear(2, 3)
    train(net, part)
    whole.add_param_group({"params": net.heads[0].parameters()})
    train(net, whole)
    net.heads[0] = nn.Linear(2, 3).requires_grad_(False)
    train(net, whole)
    assert [whole.state[p]["step"] for p in net.body.parameters()] == [2, 2]


def test_only_a_state_with_a_step_moves_the_random_stream(tmp_path):
    def order(seed, load):
        tg.seed(seed)
        load()
        return next(tg.minibatches(np.arange(20), batch_size=20)).tolist()

    model = nn.Linear(2, 3)
    optimizer = SGD(model.parameters())
    fresh = optimizer.state_dict()
    fit(model, optimizer)
    tg.save(tmp_path / "run", {"optimizer": optimizer, "model": model})
    assert order(1, lambda: optimizer.load_state_dict(fresh)) == order(1, list)

    def load_in_vain():
        with pytest.raises(ValueError, match="shape"):
            tg.load(tmp_path / "run", into={"optimizer": optimizer, "model": nn.Linear(1, 1)})

    assert order(1, load_in_vain) == order(1, list)


def spent(schedule):
    model = nn.Linear(2, 3)
    optimizer = SGD(model.parameters(), lr=0.5)
    fit(model, optimizer, first := schedule(optimizer), epochs=2)
    return model, optimizer, first


@pytest.mark.parametrize(
    ("eta_min", "second"),
    [(0, lambda o: StepLR(o, 3)), (0.01, lambda o: CosineAnnealingLR(o, 4, 0.01))],
)
def test_a_new_schedule_starts_again_from_a_spent_rate(eta_min, second):
    _, optimizer, _ = spent(lambda o: CosineAnnealingLR(o, 2, eta_min))
    assert second(optimizer).get_last_lr() == [0.5]


def test_fit_refuses_a_rate_that_would_stay_at_zero():
    model, optimizer, decay = spent(lambda o: LambdaLR(o, lambda epoch: max(0, 1 - epoch / 2)))
    for scheduler in (None, decay):
        with pytest.raises(ValueError, match="learning rate to 0"):
            fit(model, optimizer, scheduler)
    model, optimizer, cosine = spent(lambda o: CosineAnnealingLR(o, 2))
    fit(model, optimizer, cosine, epochs=2)
    assert cosine.get_last_lr() == pytest.approx([0.5])


def test_a_warm_up_from_zero_stays_legal():
    model, optimizer, warm_up = spent(lambda o: LambdaLR(o, lambda epoch: float(epoch > 3)))
    assert StepLR(optimizer, 9).get_last_lr() == [0]
    fit(model, optimizer)
    fit(model, optimizer, warm_up)
    fit(model, optimizer, warm_up)
    assert warm_up.get_last_lr() == [0.5]
