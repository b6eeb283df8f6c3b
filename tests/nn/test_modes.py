import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_equal

import tinygrad_lc as tg
from tinygrad_lc import nn

X, y, _, _ = tg.datasets.spirals(points_per_class=5)


def test_a_prediction_under_way_changes_the_mode_for_no_other_thread():
    inside, go_on = threading.Event(), threading.Event()

    def pause(x):
        if threading.current_thread() is not threading.main_thread():
            inside.set()
            assert go_on.wait(30)
        return x

    model = nn.Sequential(pause, nn.Dropout())
    with ThreadPoolExecutor(1) as pool:
        prediction = pool.submit(tg.predict, model, X)
        assert inside.wait(30)
        modes = [module.training for module in model.modules()]
        model.train()
        go_on.set()
    assert modes == [True, True]
    assert_equal(prediction.result(), X)


def test_fit_leaves_only_a_frozen_part_in_eval():
    frozen = nn.Sequential(nn.BatchNorm1d(2), nn.BatchNorm1d(2, affine=False))
    partly = nn.BatchNorm1d(2)
    partly.bias.requires_grad = False
    rest = [partly, nn.BatchNorm1d(2, affine=False), nn.Linear(2, 3)]
    model = nn.Sequential(frozen.requires_grad_(False), *rest).eval()
    tg.fit(model, X, y, epochs=2, validation=(X, y), progress=False)
    assert [layer.num_batches_tracked for layer in [*frozen, *rest[:2]]] == [0, 0, 2, 2]
    assert not any(module.training for module in model.modules())


def test_a_class_may_choose_its_first_mode():
    class Probe(nn.Module):
        training = False

        def forward(self, x):
            return np.full(len(x), self.training)

    probe = Probe()
    assert not probe.training
    assert not tg.predict(probe.train(), X).any() and probe.training


class Branches(nn.Module):
    def __init__(self, pool):
        self.pool, self.parts = pool, [nn.Dropout(), nn.BatchNorm1d(2)]

    def forward(self, x):
        return sum(self.pool.map(lambda part: part(x), self.parts))


def test_the_workers_of_forward_take_the_mode_of_predict_and_fit():
    with ThreadPoolExecutor(2) as pool, ThreadPoolExecutor(3) as callers:
        model = Branches(pool)
        found = list(callers.map(lambda _: tg.predict(model, X), range(9)))
        assert model.parts[1].num_batches_tracked == 0
        assert_equal(found, [tg.predict(model.eval(), X)] * 9)
        tg.fit(model, X, y % 2, epochs=2, validation=(X, y % 2), progress=False)
        assert model.parts[1].num_batches_tracked == 2


def test_a_loop_beside_a_prediction_trains_or_is_refused():
    def meanwhile(x):
        if threading.current_thread() is threading.main_thread():
            pool.submit(model, X).result()
            assert norm.num_batches_tracked == 1
            pool.submit(norm, X).result()
            with pytest.raises(RuntimeError, match="no step was taken"):
                pool.submit(tg.optim.SGD(norm.parameters()).step).result()
        else:
            with ThreadPoolExecutor(1) as inner, pytest.raises(RuntimeError, match="both train"):
                inner.submit(norm, X).result()
        return x

    norm = nn.BatchNorm1d(2)
    model = nn.Sequential(meanwhile, norm)
    with ThreadPoolExecutor(1) as pool:
        tg.predict(model, X)
    assert norm.num_batches_tracked == 1


GLOBAL_PART = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(2))


def test_predict_switches_a_global_layer_too():
    class Net(nn.Module):
        def forward(self, x):
            return GLOBAL_PART(x)

    assert_equal(tg.predict(Net(), X), tg.predict(GLOBAL_PART, X))
    assert GLOBAL_PART.training and GLOBAL_PART[1].num_batches_tracked == 0
