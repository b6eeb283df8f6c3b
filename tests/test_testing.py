"""The strategies, and check_op."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase

import tinygrad_lc as tg
from tests.check.faults import planted
from tinygrad_lc import testing


def make_prelu(slope_rule):
    @tg.op(elementwise=True)
    def prelu(x, slope):
        return np.where(x > 0, x, slope * x)

    prelu.backward("x")(lambda g, out, x, slope: g * np.where(x > 0, 1, slope))
    prelu.backward("slope")(slope_rule)
    return prelu


@pytest.mark.parametrize("order", [1, 2])
def test_a_right_prelu_passes(order):
    prelu = make_prelu(lambda g, out, x, slope: g * np.where(x > 0, 0, x))
    testing.check_op(prelu, order=order, max_examples=60)


def test_a_wrong_prelu_is_named_and_shrunk():
    with pytest.raises(tg.GradientError) as caught:
        testing.check_op(make_prelu(lambda g, out, x, slope: g * x))
    report = caught.value.report
    assert (report.op, report.argument) == ("prelu", "slope")
    assert [entry.index for entry in report.entries] == [()]


@pytest.mark.parametrize("op", [tg.ops.log, tg.ops.arccos, tg.ops.arccosh, tg.ops.floor])
def test_inputs_outside_the_domain_are_skipped(op):
    testing.check_op(op)


def test_a_fault_inside_a_narrow_domain_is_found():
    with pytest.raises(tg.GradientError, match="wrong sign"):
        testing.check_op(planted(np.log, lambda g, out, x: -g / x, elementwise=True))


def test_an_op_that_is_never_judged_does_not_pass():
    op = planted(lambda x: np.log(x - 100), lambda g, out, x: g, elementwise=True)
    with pytest.raises(tg.GradientError, match="Only 0 of"):
        testing.check_op(op)


def test_strategies_settings_and_hand_written_gradients():
    testing.check_op(tg.ops.matmul, testing.matmul_pairs())
    testing.check_op(tg.ops.gather, testing.scores_and_labels(), keepdims=st.booleans())
    testing.check_op(tg.losses.hinge_loss, testing.scores_and_labels(), margin=0.5)
    testing.check_op(lambda x, axis: np.max(x, axis), testing.arrays_with_axis())
    testing.check_op(np.sin, testing.arrays(), grad=np.cos)
    with pytest.raises(tg.GradientError):
        testing.check_op(np.sin, testing.arrays(), grad=np.sin)


def test_other_ops_need_strategies():
    with pytest.raises(TypeError, match="elementwise"):
        testing.check_op(tg.ops.matmul)


@given(testing.arrays((2, 5), low=0.1, high=0.2, unique=True, dtype=np.float32))
def test_arrays_keep_to_their_options(x):
    assert (x.shape, x.dtype, len(np.unique(x))) == ((2, 5), np.float32, 10)
    assert ((x >= 0.1) & (x <= 0.2)).all()


def test_hand_written_products_and_jacobians():
    testing.check_op(np.sin, testing.arrays(), vjp=lambda g, x: g * np.cos(x))
    with pytest.raises(tg.GradientError):
        testing.check_op(np.cumsum, testing.arrays(3), jacobian=lambda x: np.tri(3).T)


def test_one_ops_run_keeps_anothers_saved_failure():
    database = InMemoryExampleDatabase()
    before = settings.get_current_profile_name()
    settings.register_profile("saving", settings(), derandomize=False, database=database)
    settings.load_profile("saving")
    try:
        with pytest.raises(tg.GradientError):
            testing.check_op(lambda x: np.sin(x), testing.arrays(2), grad=np.exp)
        saved = {key: set(values) for key, values in database.data.items() if values}
        testing.check_op(lambda x: np.exp(x), testing.arrays(2), grad=np.exp)
    finally:
        settings.load_profile(before)
    assert saved
    assert {key: database.data[key] for key in saved} == saved
