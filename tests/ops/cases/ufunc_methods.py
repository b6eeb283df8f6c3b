"""reduce, accumulate, reduceat, outer and at."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.ops.harness import Case
from tests.ops.strategies import scattered
from tinygrad_lc.ops.ufunc_methods import ASSOCIATIVE, WITH_EVERY_METHOD, WITH_OUTER_ALONE

matrix = scattered((3, 4), low=0.5)
axis = st.integers(-2, 1)
# Cut from one array, so that nothing in the one ties with anything in the other.
pair = scattered(11, low=0.5).map(lambda x: (x[:6].reshape(3, 2), x[6:]))
indices = st.lists(st.integers(-3, 2), min_size=5, max_size=5)


def applied_at(ufunc):
    def call(a, b, rows):
        a = a.copy()
        ufunc.at(a, (rows, 1), b)
        ufunc.at(a, rows[:2], 1.75)
        return a

    return call


CASES = [
    *[
        Case(ufunc.reduce, matrix, axis, initial=start, where=hnp.arrays(bool, 4))
        for ufunc, start in [(np.logaddexp, 0.5), (np.fmax, np.nan), (np.multiply, 2)]
    ],
    *[Case(ufunc.outer, pair) for ufunc in WITH_EVERY_METHOD + WITH_OUTER_ALONE],
    *[
        case
        for ufunc in WITH_EVERY_METHOD
        for case in (
            Case(
                ufunc.reduce,
                matrix,
                st.sampled_from([{}, {"axis": -1}, *[{"axis": None}] * (ufunc in ASSOCIATIVE)]),
                keepdims=st.booleans(),
            ),
            Case(ufunc.accumulate, matrix, axis),
            Case(ufunc.reduceat, matrix, st.lists(st.integers(0, 2), min_size=1, max_size=3), axis),
            Case(ufunc.at, pair, indices, call=applied_at(ufunc)),
        )
    ],
]
