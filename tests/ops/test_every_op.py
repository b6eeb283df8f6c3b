"""One property test for every op in `tg.ops` and every NumPy function that reaches one.

To add a case, put it in the `CASES` list of a file in tests/ops/cases/, which is found by itself:

    CASES = [
        Case(np.exp, arrays()),
        Case(np.sum, with_axis(arrays()), keepdims=st.booleans(), covers=[ops.sum]),
        Case(ops.relu, scattered(), reference=lambda x: np.maximum(x, 0)),
    ]

harness.py describes `Case` and the checks. Strategies are in `tg.testing` and strategies.py.
To run one file's cases, pass `-k` its name.
"""

import importlib
import pkgutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_lc as tg
from tests.ops.harness import Case, check, quietly
from tests.ops.mapped import WHOLE, check_mapped
from tinygrad_lc.arrays.dispatch import IMPLEMENTATIONS, name_of
from tinygrad_lc.ops.batching import RULES, rule_for

FAMILIES = {
    module.name: importlib.import_module(f"tests.ops.cases.{module.name}").CASES
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("cases"))])
}
CASES = [
    pytest.param(case, id=f"{family}-{case.name}")
    for family, cases in FAMILIES.items()
    for case in cases
]


@pytest.mark.parametrize("case", CASES)
def test_value_is_numpys_and_derivatives_are_finite_differences(case):
    @settings(max_examples=settings().max_examples // 4)  # there are hundreds of cases
    @given(st.composite(lambda draw: case.draw(draw))())
    def holds(call):
        with quietly():
            check(case, *call)

    holds()


# Under vmap these ops have no batching rule, and run once for each sample.
LOOPING = {
    "assemble", "bincount", "convolve", "eigh",
    "eigvalsh", "fold", "interp", "inverse_gap", "least_squares", "lstm", "_outside", "partition",
    "pinv", "qr", "refuse", "refuse_if_used", "refuse_to_differentiate", "roll", "solve", "svd",
    "svdvals", "unfold", "unwrap", "window_max", "windows",
    "convolve_nd", "matrix_sqrt", "ode_adjoint", "ode_solution", "sylvester",
}  # fmt: skip
# These loop for a mask that differs between samples, or for a copy in column order.
LOOPING_AT_TIMES = {"getitem", "setitem", "scatter", "copy"}
# These read values, as for a shape or a rank, so the function that calls them may loop as a whole.
READ_VALUES = {
    "np.linalg.lstsq", "np.linalg.matrix_rank", "np.piecewise", "np.polyfit", "np.put", "np.repeat",
    "np.linalg.eigh", "np.linalg.svd", "np.nanpercentile", "np.nanquantile",
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_vmap_is_a_loop_and_a_stack_for_values_and_gradients(case):
    @settings(max_examples=max(settings().max_examples // 20, 4))
    @given(st.composite(lambda draw: case.draw(draw))(), st.integers(0, 7))
    def holds(call, choice):
        with quietly():
            looped = check_mapped(case, *call, choice)
        assert looped - LOOPING - LOOPING_AT_TIMES <= (
            {WHOLE} if case.name in READ_VALUES else set()
        )

    holds()


def test_the_ops_that_loop_under_vmap_are_those_listed():
    ops = [op for op in vars(tg.ops).values() if isinstance(op, tg.Op)]
    assert {op.name for op in ops if not rule_for(op)} == LOOPING & {op.name for op in ops}


def test_every_op_and_function_has_a_case():
    covered = {
        function for cases in FAMILIES.values() for case in cases for function in case.covers
    }
    registered = {found(key): ours.call for key, ours in list(IMPLEMENTATIONS.items())}
    registered.pop(None, None)
    covered |= {ours for function, ours in registered.items() if function in covered}
    public = [value for name, value in vars(tg.ops).items() if callable(value) and name[0] != "_"]
    missing = sorted(name_of(f) for f in {*registered, *public} - covered)
    assert not missing, f"Add cases to tests/ops/cases/ for {missing}."


def found(key):
    """The function that a dotted name stands for, if this version of its library has it."""
    if not isinstance(key, str) or "." not in key:
        return key
    module, _, name = key.rpartition(".")
    return getattr(importlib.import_module(module), name, None)


# ---- each check can fail


def planted(forward, rule):
    @tg.op
    def faulty(x):
        return forward(x)

    faulty.backward("x")(rule)
    return faulty


def right_rule(g, out, x):
    return g * 2 * x


@pytest.mark.parametrize(
    "faulty",
    [
        pytest.param(planted(lambda x: x * x + 1e-9, right_rule), id="value"),
        pytest.param(planted(lambda x: (x * x).astype(np.float64), right_rule), id="dtype"),
        pytest.param(planted(lambda x: (x * x)[None], right_rule), id="shape"),
        pytest.param(planted(np.square, lambda g, out, x: g * 2.01 * x), id="first derivative"),
        pytest.param(
            planted(np.square, lambda g, out, x: g * 2 * tg.ops.stop_gradient(x)),
            id="second derivative",
        ),
    ],
)
def test_a_planted_fault_is_found(faulty):
    x = np.array([0.5, -1.5])
    check(Case(planted(np.square, right_rule), reference=np.square), [x], {})
    with pytest.raises(AssertionError):
        check(Case(faulty, reference=np.square), [x], {})


def test_a_wrong_batching_rule_is_found(monkeypatch):
    case, x = Case(np.cumsum), np.array([0.5, -1.5])
    assert check_mapped(case, [x], {}, 0) == set()
    monkeypatch.setitem(RULES, tg.ops.cumsum, lambda op, x, axis=None: op(x.data, axis=0))
    with pytest.raises(AssertionError):
        check_mapped(case, [x], {}, 0)


def test_a_copy_in_place_of_a_view_is_found():
    with pytest.raises(AssertionError, match="after a write"):
        check(Case(np.copy, reference=lambda x: x[...]), [np.array([0.5, -1.5])], {})
