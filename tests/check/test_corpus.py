"""No false alarm and no miss, on the functions and faults of corpus.py."""

import pytest

import tinygrad_lc as tg
from tests.check.corpus import FAULTS, RIGHT


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_gradient_passes(name, seed):
    f, df, x = RIGHT[name]
    assert tg.gradcheck(f, x, grad=df, seed=seed).status == "passed"


@pytest.mark.parametrize("name", RIGHT)
def test_the_engines_gradient_passes(name):
    f, _, x = RIGHT[name]
    assert tg.gradcheck(f, x).status == "passed"


@pytest.mark.parametrize("name", RIGHT)
def test_every_fault_fails(name):
    f, df, x = RIGHT[name]
    found = {
        fault: tg.gradcheck(f, x, grad=lambda x, spoil=spoil: spoil(df(x), x), raises=False).status
        for fault, spoil in FAULTS.items()
    }
    assert found == dict.fromkeys(FAULTS, "failed")
