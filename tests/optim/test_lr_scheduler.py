import numpy as np
import pytest

import tinygrad_lc as tg
from tinygrad_lc.optim import lr_scheduler as schedules

RATES = [
    (lambda o: schedules.StepLR(o, 2, gamma=0.5), [8, 8, 4, 4, 2, 2, 1]),
    (lambda o: schedules.ExponentialLR(o, 0.5), 8 * 0.5 ** np.arange(7)),
    (lambda o: schedules.MultiStepLR(o, [4, 1], gamma=0.5), [8, 4, 4, 4, 2, 2, 2]),
    (lambda o: schedules.CosineAnnealingLR(o, 3, eta_min=4), [8, 7, 5, 4, 5, 7, 8]),
    (lambda o: schedules.LambdaLR(o, lambda epoch: min(epoch / 4, 1)), [0, 2, 4, 6, 8, 8, 8]),
]


def optimizer():
    return tg.optim.SGD([tg.nn.Parameter(0)], lr=8)


def rates(schedule, count):
    found = []
    for _ in range(count):
        found.append(schedule.optimizer.param_groups[0]["lr"])
        schedule.step()
    return found


@pytest.mark.parametrize(("build", "expected"), RATES)
def test_the_rates_with_a_stop_on_the_way(build, expected):
    first, resumed = build(optimizer()), build(optimizer())
    found = rates(first, 3)
    resumed.load_state_dict(first.state_dict())
    assert found + rates(resumed, 4) == pytest.approx(expected)


def test_the_state_of_another_schedule_is_refused():
    schedule = schedules.StepLR(optimizer(), 2)
    with pytest.raises(ValueError, match="step_size=3"):
        schedule.load_state_dict(schedules.StepLR(optimizer(), 3).state_dict())
    with pytest.raises(ValueError, match="Unexpected: 'T_max'"):
        schedule.load_state_dict(schedules.CosineAnnealingLR(optimizer(), 3).state_dict())


def test_a_negative_rate_is_refused():
    schedule = schedules.LambdaLR(optimizer(), lambda epoch: 1 - 2 * epoch)
    with pytest.raises(ValueError, match="scheduled learning rate"):
        schedule.step()
    assert schedule.get_last_lr() == [8]
