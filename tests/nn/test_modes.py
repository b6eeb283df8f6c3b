import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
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
