"""Special functions, and the ops that turn scores into probabilities."""

import numpy as np
from hypothesis import strategies as st
from scipy import special

from tests.ops.harness import Case
from tests.ops.strategies import scattered, with_axis
from tinygrad_lc import ops
from tinygrad_lc.testing import arrays, broadcastable

SMOOTH = [
    np.sinc, np.i0, special.i0, special.i1, special.erf, special.erfc, special.ndtr, special.expm1,
]  # fmt: skip
OF_POSITIVES = [special.gamma, special.gammaln, special.digamma, special.entr, special.log1p]
OF_TWO_POSITIVES = [special.beta, special.betaln, special.xlogy, special.xlog1py, special.rel_entr]
BESSEL = [special.jv, special.yv, special.iv, special.kv, special.ive, special.kve]
OF_FIXED_ORDER = [
    special.j0, special.j1, special.y0, special.y1, special.k0, special.k1, special.i0e,
    special.i1e, special.k0e, special.k1e,
]  # fmt: skip
positive = arrays(low=0.25, high=4)
fraction = arrays(low=0.1, high=0.9)
shape = st.sampled_from([0.5, 1.0, 2.0, 3.25])  # Python's floats are not tracked


def in_own_dtype(function):
    return lambda x, order: function(order, x).astype(x.dtype)


CASES = [
    *[Case(function, arrays()) for function in SMOOTH],
    *[Case(function, positive) for function in OF_POSITIVES],
    *[Case(function, broadcastable(low=0.25)) for function in OF_TWO_POSITIVES],
    *[Case(f, fraction) for f in (special.logit, special.ndtri, special.erfinv)],
    Case(special.gammaln, scattered(4, low=-2.9, high=-2.1)),
    *[Case(function, shape, positive) for function in BESSEL],
    *[Case(function, positive) for function in OF_FIXED_ORDER],
    *[Case(function, st.integers(-2, 3), positive) for function in (special.yn, special.kn)],
    *[Case(f, np.arange(3, dtype=np.uint8), scattered(3)) for f in (special.jv, special.ive)],
    *[Case(f, shape, positive) for f in (special.gammainc, special.gammaincc)],
    *[Case(f, shape, shape, fraction) for f in (special.betainc, special.betaincc)],
    Case(special.stdtr, shape | st.just(np.inf), arrays()),
    Case(special.poch, broadcastable(low=0.25)),
    Case(special.erfcinv, arrays(low=0.1, high=1.9)),
    Case(special.rgamma, arrays()),
    Case(special.gammasgn, scattered()),
    Case(special.erfcx, arrays(low=-2, high=16)),
    Case(special.log_ndtr, arrays(low=-20, high=4)),
    Case(special.betaln, arrays(3, low=90, high=130), arrays(3, low=0.25)),
    Case(special.xlogy, np.arange(3, dtype=np.uint8), arrays(3, low=0.25)),
    Case(
        ops.polygamma, positive, order=st.integers(1, 3), reference=in_own_dtype(special.polygamma)
    ),
    Case(ops.bessel_i, arrays(), order=st.integers(0, 3), reference=in_own_dtype(special.iv)),
    Case(ops.softmax, with_axis(arrays()), reference=special.softmax),
    Case(ops.log_softmax, with_axis(arrays()), reference=special.log_softmax),
    Case(
        ops.logsumexp,
        with_axis(arrays()),
        keepdims=st.booleans(),
        reference=lambda x, **keywords: np.log(np.sum(np.exp(x), **keywords)),
    ),
]
