"""tinygrad_lc.scipy: linalg, signal and integrate, each against SciPy's own."""

import numpy as np
import scipy.integrate
import scipy.linalg
import scipy.signal
from hypothesis import strategies as st

from tests.ops.cases.linalg import definite, matrices, one
from tests.ops.harness import Case
from tests.ops.strategies import scattered
from tinygrad_lc.scipy import integrate, linalg, signal
from tinygrad_lc.testing import arrays

either = st.booleans()
systems = st.integers(1, 3).flatmap(
    lambda n: st.tuples(
        matrices(n, definite=True), arrays(st.sampled_from([(n,), (n, 2), (2, n, 1)]))
    )
)
structures = st.sampled_from(
    [None, "gen", "sym", "her", "pos", "diagonal", "lower triangular", "upper triangular"]
)
blocks = arrays(st.sampled_from([(), (2,), (0,), (2, 1), (1, 3), (2, 2, 2)]))
pairs_of_shapes = [((4,), (2,)), ((2,), (5,)), ((3, 4), (2, 3)), ((1, 2), (3, 2)), ((2, 2),) * 2]
signals = st.sampled_from(pairs_of_shapes).flatmap(lambda pair: st.tuples(*map(arrays, pair)))


def like_scipys(function, module, *arguments, through=lambda f: f, **keywords):
    reference = through(getattr(module, function.__name__))
    return Case(function, *arguments, call=through(function), reference=reference, **keywords)


def factor_alone(cho_factor):
    return lambda a, lower: cho_factor(a, lower)[0]


def with_factor(cho_solve):
    return lambda c, b, lower: cho_solve((c, lower), b)


def pendulum(y, t, damping):
    return [y[1], -damping * y[1] - np.sin(y[0]) + t]


def swinging(odeint):
    """Tolerances are tight, or finite differences would measure the solver's choice of steps."""

    def solve(y0, t, damping):
        return odeint(pendulum, y0, t * [0.02, 0.1], (damping,), rtol=1e-12, atol=1e-12)

    return solve


CASES = [
    like_scipys(
        linalg.solve_triangular,
        scipy.linalg,
        systems,
        trans=st.sampled_from([0, 1, 2, "N", "T", "C"]),
        lower=either,
        unit_diagonal=either,
    ),
    like_scipys(linalg.cholesky, scipy.linalg, definite, lower=either),
    like_scipys(linalg.cho_factor, scipy.linalg, definite, lower=either, through=factor_alone),
    like_scipys(linalg.cho_solve, scipy.linalg, systems, lower=either, through=with_factor),
    like_scipys(
        linalg.solve, scipy.linalg, systems, lower=either, assume_a=structures, transposed=either
    ),
    like_scipys(linalg.block_diag, scipy.linalg, blocks, blocks, blocks),
    like_scipys(linalg.sqrtm, scipy.linalg, definite),
    like_scipys(
        linalg.solve_sylvester,
        scipy.linalg,
        matrices(3, definite=True, batch=one),
        matrices(2, definite=True, batch=one),
        arrays((3, 2)),
    ),
    like_scipys(
        signal.convolve,
        scipy.signal,
        signals,
        mode=st.sampled_from(["full", "same", "valid"]),
        method=st.sampled_from(["auto", "direct", "fft"]),
    ),
    like_scipys(
        integrate.odeint,
        scipy.integrate,
        scattered((2,)),
        scattered((2,), low=1, high=2),
        scattered((), low=0, high=1),
        through=swinging,
    ),
]
