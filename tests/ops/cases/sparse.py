"""Products with a constant sparse matrix."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from tests.ops.harness import Case
from tests.ops.strategies import seeds
from tinygrad_lc import ops
from tinygrad_lc.testing import arrays

FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]


@st.composite
def products(draw):
    rng, on_right = np.random.default_rng(draw(seeds)), draw(st.booleans())
    shape = tuple(rng.integers(1, 4, 2).tolist())
    entries = (rng.integers(-3, 4, shape) * (rng.random(shape) < 0.6)).astype(np.int8)
    kind = f"{draw(st.sampled_from(FORMATS))}_{draw(st.sampled_from(['array', 'matrix']))}"
    k = shape[0] if on_right else shape[1]
    sides = [(k,), (2, k), (2, 3, k)] if on_right else [(k,), (k, 2), (3, k, 2)]
    x = draw(arrays(draw(st.sampled_from(sides))))
    return x, {"matrix": getattr(sparse, kind)(entries), "on_right": on_right}


def product(x, matrix, on_right):
    return ops.matmul(x, matrix) if on_right else ops.matmul(matrix, x)


def dense_product(x, matrix, on_right):
    return x @ matrix.toarray() if on_right else matrix.toarray() @ x


CASES = [Case(ops.matmul, products(), call=product, reference=dense_product, derivatives=3)]
