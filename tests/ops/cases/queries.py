"""Functions that answer with plain NumPy."""

import numpy as np

from tests.ops.harness import Case
from tinygrad_lc.ops.queries import COMPARISONS, CONNECTIVES, QUERIES

X = np.array([[0.5, 0.0, -1.0], [2.0, 0.5, np.inf]])
Y = np.array([0.5, 1.0, 2.0])
OF_TWO = [
    *COMPARISONS, *CONNECTIVES, *[ufunc.outer for ufunc in COMPARISONS + CONNECTIVES],
    np.isclose, np.allclose, np.array_equal, np.array_equiv, np.isin, np.digitize,
    np.shares_memory, np.may_share_memory, np.result_type, np.common_type,
]  # fmt: skip
ARGUMENTS = {
    **dict.fromkeys(QUERIES, (X,)),
    **dict.fromkeys(OF_TWO, (X, Y)),
    np.argpartition: (X, 1),
    np.searchsorted: (Y, X),
    np.lexsort: ((Y, -Y),),
    np.can_cast: (X, np.float32),
}
ON_BITS = [np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift]


def on_bits(ufunc):
    return lambda x: ufunc(*[np.zeros_like(x, dtype=int) + n for n in (6, 3)[: ufunc.nin]])


CASES = [
    Case(query, X, call=on_bits(query)) if query in ON_BITS else Case(query, *arguments)
    for query, arguments in ARGUMENTS.items()
]
