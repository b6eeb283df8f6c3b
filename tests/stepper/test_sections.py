import numpy as np

import tinygrad_lc as tg
from tests.stepper import graphs
from tinygrad_lc import nn


def sections(trace):
    return list(dict.fromkeys(" > ".join(step.section) for step in reversed(trace) if step.section))


def test_one_time_step_has_one_number():
    steps = [step for step in graphs.recurrent() if step.section == ("RNN", "time step 20")]
    assert [step.name for step in steps] == [
        "tanh#20", "reshape#1[20] + matmul#20", "matmul#20", "reshape#1[20]",
    ]  # fmt: skip


def test_a_loop_of_your_own_counts_as_its_names_do():
    def f(U, W, V):
        h, loss = np.zeros(2), 0
        for x in np.ones((30, 2)):
            h = np.tanh(x @ U + h @ W)
            loss = loss + np.sum(h @ V)
        return loss

    trace = tg.explain(f, *np.ones((3, 2, 2)))
    assert sections(trace) == [f"time step {n}" for n in range(1, 31)]
    names = [step.name for step in trace if step.section == ("time step 21",)]
    assert len(names) == 7 and {"h#21", "h#21 @ V", "h#20 @ W"} < set(names)


def test_layers_are_numbered():
    assert sections(graphs.two_layer_net())[:3] == ["Linear 1", "ReLU", "Linear 2"]
    deep = graphs.classifier(
        (2, 3), *(kind(*args) for kind, args in [(nn.Linear, (3, 3)), (nn.Tanh, ())] * 4)
    )
    assert sections(deep)[6:8] == ["Linear 4", "Tanh 4"]

    def f(weights):
        h = np.ones(2)
        for W in weights:
            h = np.tanh(h @ W)
        return h.sum()

    assert sections(tg.explain(f, [np.eye(2) for _ in range(3)])) == [
        "layer 1",
        "layer 2",
        "layer 3",
    ]


def test_stacked_recurrent_layers_each_have_their_time_steps():
    model = nn.RNN(2, 2, num_layers=2)
    trace = tg.explain(model(np.ones((5, 2)))[0].sum())
    times = [step.section[-1] for step in reversed(trace) if step.op == "tanh"]
    assert times == [f"time step {t}" for t in range(5)] * 2
    assert len({variable.name for variable in trace.variables}) == len(trace.variables)


def test_a_line_that_repeats_an_op_is_no_loop():
    assert sections(tg.explain(lambda x: x + x + x + x + x, 1.0)) == []
