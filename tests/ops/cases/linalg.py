"""np.linalg: norms, inverses and decompositions."""

import numpy as np
from hypothesis import strategies as st

from tests.ops.harness import Case
from tests.ops.strategies import scattered, seeds, with_axis
from tinygrad_lc import ops
from tinygrad_lc.testing import arrays, shapes

batches = st.sampled_from([(), (), (2,), (1, 2)])
vector_orders = st.sampled_from([2, 1, 0, 3, 0.5, -1, np.inf, -np.inf])
matrix_orders = st.sampled_from(["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf])


@st.composite
def matrices(draw, rows=None, columns=None, *, square=False, definite=False, batch=batches):
    """Well-conditioned stacks, with singular values far apart."""
    rng = np.random.default_rng(draw(seeds))
    rows = rows or int(rng.integers(1, 5))
    columns = rows if square or definite else columns or int(rng.integers(1, 5))
    size, leading = min(rows, columns), draw(batch)
    u, v = (np.linalg.qr(rng.normal(size=(*leading, n, size))).Q for n in (rows, columns))
    s = 1 + 0.5 * np.arange(size) + rng.uniform(0, 0.1, size)
    if definite:  # with unequal triangles, to show which one is read
        return (u * s) @ u.mT + rng.uniform(-0.03, 0.03, u.shape)
    return (u * s) @ v.mT


def eigh_without_signs(a, UPLO):
    """LAPACK may flip a vector between nearby matrices, so multiply each by its first entry."""
    result = np.linalg.eigh(a, UPLO)
    return result.eigenvalues, result.eigenvectors[..., :1, :] * result.eigenvectors


def svd_without_signs(a, full_matrices):
    result = np.linalg.svd(a, full_matrices)
    defined = min(a.shape[-2:]) + (abs(a.shape[-2] - a.shape[-1]) == 1)
    u, vh = result.U[..., :defined], result.Vh[..., :defined, :]
    return u[..., :1, :] * u, result.S, vh[..., :1] * vh


one = st.just(())
squares, definite = matrices(square=True), matrices(definite=True)
systems = st.integers(1, 3).flatmap(
    lambda n: st.tuples(matrices(n, n), arrays(st.sampled_from([(n,), (n, 2), (2, n, 1)])))
)
fits = st.integers(1, 4).flatmap(
    lambda n: st.tuples(matrices(n, batch=one), arrays(st.sampled_from([(n,), (n, 2)])))
)
triangular_systems = st.integers(1, 3).flatmap(
    lambda n: st.tuples(matrices(n, definite=True), arrays(st.sampled_from([(n, 2), (2, n, 1)])))
)
triangles = st.sampled_from("LU")

CASES = [
    Case(np.linalg.norm, scattered(), keepdims=st.booleans(), covers=[ops.norm]),
    Case(np.linalg.norm, scattered((3, 2)), vector_orders, st.integers(-2, 1), st.booleans()),
    Case(np.linalg.norm, scattered((3, 2, 2)), matrix_orders, (2, 0), st.booleans()),
    Case(np.linalg.norm, matrices(batch=one), matrix_orders),
    Case(
        np.linalg.vector_norm,
        with_axis(scattered(shapes(min_dims=1, max_side=3))),
        ord=vector_orders,
        keepdims=st.booleans(),
    ),
    Case(np.linalg.matrix_norm, matrices(), ord=matrix_orders, keepdims=st.booleans()),
    Case(np.linalg.cond, squares, st.none() | matrix_orders),
    Case(np.linalg.inv, squares),
    Case(np.linalg.solve, systems),
    Case(
        ops.solve_triangular,
        triangular_systems,
        lower=st.booleans(),
        reference=lambda a, b, lower: np.linalg.solve(np.tril(a) if lower else np.triu(a), b),
    ),
    Case(np.linalg.slogdet, squares),
    Case(np.linalg.det, squares, covers=[ops.cofactors]),
    Case(np.linalg.det, arrays((3, 3), low=-1, high=1)),  # often singular
    Case(np.linalg.pinv, matrices(), covers=[ops.pinv]),
    Case(np.linalg.pinv, definite, hermitian=True, rtol=None),
    Case(np.linalg.lstsq, fits, covers=[ops.least_squares]),
    Case(np.linalg.matrix_rank, matrices(), derivatives=0),
    Case(np.linalg.matrix_power, squares, st.integers(-3, 6)),
    Case(np.linalg.tensorinv, matrices(4, 4, batch=one).map(lambda a: a.reshape(4, 2, 2)), 1),
    Case(
        np.linalg.tensorsolve,
        matrices(4, 4, batch=one).map(lambda a: a.reshape(2, 2, 4)),
        arrays(4),
        axes=(1, 0),
    ),
    Case(np.linalg.cholesky, definite, upper=st.booleans()),
    Case(np.linalg.eigvalsh, definite, triangles),
    Case(np.linalg.eigh, definite, triangles, call=eigh_without_signs),
    Case(np.linalg.svdvals, matrices()),
    Case(np.linalg.svd, definite, compute_uv=False, hermitian=st.booleans()),
    Case(np.linalg.svd, matrices(), st.booleans(), call=svd_without_signs, covers=[ops.svd]),
    Case(np.linalg.qr, matrices(), st.sampled_from(["reduced", "r"]), covers=[ops.qr]),
    Case(np.linalg.qr, matrices(3, 2) | matrices(2, 3), "complete"),
]
