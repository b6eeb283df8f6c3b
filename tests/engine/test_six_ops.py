"""The six ops and the hinge get many more examples than the other ops' cases do."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_lc as tg
from tests.ops.harness import Case, check, quietly
from tests.ops.test_every_op import FAMILIES
from tinygrad_lc import ops
from tinygrad_lc.testing import arrays, scores_and_labels

EXAMPLES = max(200, settings().max_examples)


def case_of(function):
    return next(case for cases in FAMILIES.values() for case in cases if function in case.covers)


@st.composite
def two_matrices(draw):
    rows, inner, columns = draw(st.tuples(*[st.integers(0, 4)] * 3))
    return draw(arrays((rows, inner))), draw(arrays((inner, columns)))


def hinge_in_loops(scores, labels, include_true_class):
    losses = [
        sum(
            max(0, s - row[label] + 1)
            for j, s in enumerate(row)
            if include_true_class or j != label
        )
        for row, label in zip(scores, labels, strict=True)
    ]
    return np.mean(losses, dtype=scores.dtype)


CASES = {
    "matmul": Case(ops.matmul, two_matrices(), reference=np.matmul),
    "matmul of any rank": case_of(ops.matmul),
    "gather": case_of(ops.gather),
    "subtract": case_of(np.subtract),
    "relu": case_of(ops.relu),
    "sum": case_of(ops.sum),
    "mean": case_of(ops.mean),
    "hinge": Case(
        tg.losses.hinge_loss,
        scores_and_labels(),
        include_true_class=st.booleans(),
        reference=hinge_in_loops,
        derivatives=1,
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_value_and_derivatives(case):
    @settings(max_examples=EXAMPLES)
    @given(st.composite(lambda draw: case.draw(draw))())
    def holds(call):
        with quietly():
            check(case, *call)

    holds()


@pytest.mark.parametrize("data", [3.0, 3, [1, 2], np.uint8([200, 100]), np.ones(70000, "e")])
def test_a_mean_has_numpys_value_and_dtype_for_any_input(data):
    np.testing.assert_array_equal(ops.mean(data), np.mean(data), strict=True)


def test_a_number_can_be_summed():
    assert ops.sum(3.0) == 3
