import numpy as np
import pytest

import tinygrad_lc as tg
from tests.stepper import graphs
from tinygrad_lc.stepper.slopes import UnknownSlopes
from tinygrad_lc.stepper.terms import terms_of

OTHER = np.arange(12.0).reshape(4, 3) - 5
FUNCTIONS = {
    "elementwise": np.tanh,
    "broadcast": lambda x: x * np.stack([OTHER.T, OTHER.T + 1]),
    "left factor": lambda x: x @ OTHER,
    "right factor": lambda x: OTHER @ x,
    "batched product": lambda x: np.stack([OTHER, -OTHER]) @ x,
    "sum": lambda x: x.sum(axis=0),
    "max": lambda x: x.max(axis=1),
    "transpose": lambda x: x.T,
    "repeated index": lambda x: x[[0, 2, 0]],
    "gather": lambda x: tg.ops.gather(x, [3, 0, 1]),
    "softmax": tg.ops.softmax,
    "cumsum": np.cumsum,
    "custom": graphs.running_pairs,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_terms_are_the_columns_of_the_jacobian(name):
    f, rng = FUNCTIONS[name], np.random.default_rng(0)
    x = rng.normal(size=(3, 4))
    g = rng.normal(size=f(x).shape)
    (step,) = tg.explain(f, x, upstream=g)
    terms = terms_of(step, step.inputs[0], np.arange(x.size), effort=10**6)

    assert len(terms.sources) == x.size
    for entry, (sources, upstream, slopes) in enumerate(zip(*terms, strict=True)):
        nudge = 1e-6 * np.eye(x.size)[entry].reshape(x.shape)
        column, used = np.zeros(g.size), sources >= 0
        column[sources[used]] = slopes[used]
        assert column == pytest.approx(np.ravel(f(x + nudge) - f(x - nudge)) / 2e-6, abs=1e-6)
        assert upstream[used].tolist() == g.ravel()[sources[used]].tolist()


def test_no_arithmetic_is_made_up_for_a_rule_that_ignores_g():
    (step,) = tg.explain(graphs.forgets_g, np.arange(3.0), upstream=[1, 2, 3])
    with pytest.raises(UnknownSlopes, match="not linear"):
        terms_of(step, step.inputs[0], np.arange(3), effort=10**6)
