import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import tinygrad_lc as tg
from tests.ops.cases.sparse import FORMATS
from tinygrad_lc.engine.tensor import node_of
from tinygrad_lc.ops import matmul

rng = np.random.default_rng(0)
W = rng.normal(size=(5, 3))
BACKENDS = ["numpy", "native"]


def random_matrix(density=0.5, shape=(4, 5), format="csr"):
    return sparse.csr_array(rng.normal(size=shape) * (rng.random(shape) < density)).asformat(format)


def loss(W, A):
    hidden = np.tanh(matmul(A, W))
    return np.sum((hidden.T @ A) ** 2) + np.sum(matmul(A.T, hidden))


@pytest.mark.parametrize("format", FORMATS)
def test_a_plain_array_gives_a_plain_array(format):
    A = random_matrix(format=format)
    assert type(matmul(A, W)) is np.ndarray
    assert_allclose(matmul(A, W), A.toarray() @ W, strict=True)


@pytest.mark.parametrize("format", FORMATS)
def test_a_change_to_the_matrix_does_not_reach_the_gradient(format):
    A, w = random_matrix(shape=(40, 5), format=format), tg.tensor(W, requires_grad=True)
    expected, total = A.toarray().T @ np.ones((40, 3)), matmul(A, w).sum()
    if format in ("lil", "dok"):
        A[:, :] = 7
    else:
        A.data[...] = 7
    if format in ("csr", "csc", "coo"):
        (A.col if format == "coo" else A.indices)[...] = 0
    total.backward()
    assert_allclose(w.grad, expected)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_uses_of_an_unchanged_matrix_share_one_copy(format):
    A, w = random_matrix(shape=(400, 5), format=format), tg.tensor(W, requires_grad=True)
    first, second = (node_of(matmul(A, w)).settings["matrix"] for _ in range(2))
    assert first.data is second.data is not A.data
    A.data[0] += 1
    assert_array_equal(node_of(matmul(A, w)).settings["matrix"].data, A.data)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("format", FORMATS)
def test_one_program_serves_any_number_of_entries(format, backend):
    compiled = tg.compile(tg.value_and_grad(loss), backend)
    for density in (0.5, 1, 0, 0.2):
        A = random_matrix(density, format=format)
        dense = tg.value_and_grad(loss)(W, A.toarray())
        for got, expected in zip(compiled(W, A), dense, strict=True):
            assert_allclose(got, expected, atol=1e-12)
    assert (compiled.traces, compiled.eager_calls) == (1, 0)
    scope = {}
    exec(compiled.source, scope)
    assert_allclose([*scope.values()][-1](W, A)[1], expected, atol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_matrix_from_outside_is_read_afresh(backend):
    A = random_matrix()
    compiled = tg.compile(lambda W: (tg.grad(loss)(W, A), A @ W, W.T @ A.T), backend)
    for _ in range(2):
        for _ in range(2):
            dense = A.toarray()
            expected = tg.grad(loss)(W, dense), dense @ W, W.T @ dense.T
            for ours, theirs in zip(compiled(W), expected, strict=True):
                assert_allclose(ours, theirs, atol=1e-12)
            A.data *= 2
        A = random_matrix(0.9)
    assert (compiled.traces, compiled.eager_calls) == (1, 0)


def scanned(W, A):
    last, _ = tg.scan(lambda h, x: (np.tanh(matmul(A.T, matmul(A, h)) + x), None), W, W[:3])
    return last.sum()


@pytest.mark.parametrize("backend", [None, *BACKENDS])
@pytest.mark.parametrize(
    "function",
    [
        tg.grad(scanned),
        tg.hessian(loss),
        lambda W, A: tg.jvp(lambda W: loss(W, A), (W,), (W,))[1],
        lambda W, A: tg.vmap(tg.grad(loss), in_axes=(0, None))(np.stack([W, 2 * W]), A),
        tg.grad(lambda W, A: tg.vmap(lambda w: loss(w, A))(W.T).sum()),
    ],
)
def test_transforms_give_what_they_do_for_a_dense_matrix(function, backend):
    run = tg.compile(function, backend) if backend else function
    for A in (random_matrix(), random_matrix(1)):
        assert_allclose(run(W, A), function(W, A.toarray()), atol=1e-10)
    assert not backend or (run.traces, run.eager_calls) == (1, 0)


@pytest.mark.parametrize("format", ["csr", "dok"])
def test_the_checker_and_the_stepper_take_it(format):
    A = random_matrix(format=format)

    def given_whole(W, matrix):
        assert_array_equal(matrix.toarray(), A.toarray())
        return loss(W, matrix)

    tg.gradcheck(given_whole, W, A, order=2)
    trace = tg.explain(loss, W, A)
    assert_allclose(trace.leaves[0].grad, tg.grad(loss)(W, A.toarray()))
    assert "matrix^T @ g" in str(trace)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_a_long_sum_keeps_its_digits_in_float32(format):
    A = sparse.csr_array(np.full((10**6, 1), 0.1, np.float32)).asformat(format)
    gradient = tg.grad(lambda w: matmul(A, w).sum())(np.ones(1, np.float32))
    assert_allclose(gradient, np.float32([1e5]), rtol=1e-6, strict=True)


@pytest.mark.parametrize("wrap", [lambda f: f, tg.compile])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix])
def test_scipys_own_product_names_ours(kind, wrap):
    A = kind(random_matrix())
    with pytest.raises(TypeError, match=r"tg\.ops\.matmul\(A, t\)"):
        wrap(tg.grad(lambda W: (A @ W).sum()))(W)


def test_what_cannot_be_done_says_why():
    A = random_matrix()
    with pytest.raises(ValueError, match=r"shapes \(5, 3\) and \(4, 5\)"):
        tg.tensor(W) @ A
    with pytest.raises(TypeError, match="one sparse matrix"):
        matmul(A, A.T)
    with pytest.raises(TypeError, match="real numbers"):
        matmul(A * 1j, W)
    for use in (lambda A: A.sum(), lambda A: A * 2, lambda A: A[:2], lambda A: A.nnz):
        with pytest.raises(tg.CompileError, match="`A` is a sparse matrix"):
            tg.compile(use)(A)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_users_op_may_do_anything_with_the_matrix(backend):
    @tg.op
    def doubled(x, matrix):
        return (matrix * 2) @ x

    @doubled.backward("x")
    def _(g, out, x, matrix):
        return (matrix * 2).T @ g

    compiled = tg.compile(tg.grad(lambda W, A: np.sum(doubled(W, A) ** 2)), backend)
    for A in (random_matrix(), random_matrix(1)):
        assert_allclose(compiled(W, A), 8 * (A.T @ A @ W))
    assert (compiled.traces, compiled.eager_calls) == (1, 0)
