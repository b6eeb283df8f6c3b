"""What a release stored must open, and then behave as it did under that release."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from tests.stored.objects import OBJECTS, WITH_STATE, use_pickled, use_saved

FOLDER = Path(__file__).with_name("0.1.0")
RESULTS = pickle.loads((FOLDER / "results.pickle").read_bytes())

# scikit-learn warns of any pickle from another of its versions.
pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")


def assert_same(found, expected):
    for ours, theirs in zip(map(np.asarray, found), expected, strict=True):
        if theirs.dtype.kind == "f":  # float32 sums may be taken in another order
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("name", OBJECTS)
def test_a_pickle_opens_whole(name):
    assert_same(use_pickled(name, FOLDER), RESULTS[f"pickled {name}"])


@pytest.mark.parametrize("name", WITH_STATE)
def test_a_saved_file_opens_whole(name):
    assert_same(use_saved(name, FOLDER), RESULTS[f"saved {name}"])


def test_a_computed_tensor_still_refuses_a_backward_pass():
    computed = pickle.loads((FOLDER / "computed.pickle").read_bytes())
    with pytest.raises(RuntimeError, match="pickle"):
        np.sum(computed).backward()
