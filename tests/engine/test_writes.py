"""Writes to tensors, their views and raw operands. test_stateful.py plays random ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lc as tg


def through_a_row(t):
    t[0] += t[1]
    t[:, 1] *= t[0, 0]
    return t


def chained_indices(t):
    t[1][2] = t[0][0] ** 2
    t[0][1] += 1
    return t


def seen_through_a_view(t):
    flipped, flat = t.T, t.reshape(-1)
    t *= t
    flat[4] = 0
    return flipped


def each_row_in_a_loop(t):
    for row in t:
        row /= row.sum()
    return t


def swapped_rows(t):
    t[0], t[1] = t[1], t[0]  # NumPy ends with two copies of row 1
    return t


def copies_are_left_alone(t):
    entry, picked, flat = t[0, 0], t[[0]], t.T.reshape(-1)
    t *= 2
    picked += 1
    return entry * picked + flat[:3] + t


def scalars_are_immutable(t):
    position, path = t[0, 0], []
    for _ in range(3):
        position += t[1, 1]
        path.append(position)
    return np.stack(path)


def column_major_stays_so(t):
    t = t.copy("F")
    t += np.ones((2, 3))
    t.T.reshape(-1)[1] = 0
    return t


@pytest.mark.parametrize(
    "program",
    [
        through_a_row,
        chained_indices,
        seen_through_a_view,
        each_row_in_a_loop,
        swapped_rows,
        copies_are_left_alone,
        scalars_are_immutable,
        column_major_stays_so,
    ],
)
def test_writes_give_numpys_value_and_its_derivative(program):
    x, direction = np.random.default_rng(0).uniform(1, 2, (2, 2, 3))
    value, slope = tg.jvp(program, (x,), (direction,))
    assert_array_equal(value, program(x.copy()))
    central = (program(x + 1e-6 * direction) - program(x - 1e-6 * direction)) / 2e-6
    assert_allclose(slope, central, atol=1e-7)


def test_an_update_keeps_the_object_and_what_was_recorded():
    W = same = tg.tensor([1.0, 2.0], requires_grad=True, dtype=np.float32)
    before, loss = W.numpy(), np.sum(W * W)
    with tg.no_grad():
        W -= np.ones(2)
        W[0] += 5
    loss.backward()
    assert W is same and W.dtype == np.float32 and W.is_leaf
    assert_array_equal([before, W.numpy(), W.grad], [[1, 2], [5, 1], [2, 4]])


def test_a_view_of_a_parameter_follows_its_updates():
    W = tg.tensor([[1.0, 2.0]], requires_grad=True)
    tied = W.T
    for _ in range(2):
        np.sum(tied * tied).backward()
        with tg.no_grad():
            W -= 0.25 * W.grad
        W.grad = None
    assert_array_equal(tied.numpy(), [[0.25], [0.5]])


@pytest.mark.parametrize(
    "write", [lambda W: W.__isub__(1), lambda W: W[0].fill(0), lambda W: W.fill(0)]
)
def test_a_leaf_needs_no_grad(write):
    W = tg.tensor(np.ones((2, 2)), requires_grad=True)
    with pytest.raises(RuntimeError, match="no_grad"):
        write(W)
    assert_array_equal(W.numpy(), np.ones((2, 2)))


def test_no_grad_cannot_cut_a_computed_tensor_off():
    hidden = tg.tensor([1.0, 2.0], requires_grad=True) * 2
    with tg.no_grad():
        view = hidden[:1]
        with pytest.raises(RuntimeError, match="detach"):
            hidden += 1
    with pytest.raises(RuntimeError, match="made under no_grad"):
        view *= 2


def test_writes_that_numpy_refuses_are_refused():
    t = tg.tensor([1, 2])
    with pytest.raises(TypeError, match="int64"):
        t += 0.5
    with pytest.raises(ValueError, match="shape"):
        t += np.ones((2, 2), int)
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(t, (2, 2))[0] = 0
    with pytest.raises(TypeError, match="drop the gradient"):
        t[0] = tg.tensor(1.0, requires_grad=True)
    assert_array_equal(t.numpy(), [1, 2])


@pytest.mark.parametrize("rows", [3, 3000])
def test_changing_raw_arrays_cannot_change_a_gradient(rows):
    rng = np.random.default_rng(0)
    X, y, index = rng.normal(size=(rows, 4)), rng.integers(0, 2, rows), [0, 0, 1]

    def loss_of(W):
        return tg.losses.hinge_loss(X[:, :3] @ W, y) + np.sum(W[index] ** 2)

    W = tg.tensor(rng.normal(size=(3, 2)), requires_grad=True)
    expected, loss = tg.grad(loss_of)(W.numpy()), loss_of(W)
    X[:], y[:], index[0] = 7, 0, 2
    loss.backward()
    assert_array_equal(W.grad, expected)


def test_an_unchanged_array_is_copied_once_and_a_changed_one_again():
    A, w = np.ones((40, 40)), tg.tensor(np.ones(40), requires_grad=True)
    A[0, 0] = 0.0
    uses = [A.T @ w, A.T @ w]
    A[0, 0] = -0.0  # equal as numbers, yet a change
    uses.append(A.T @ w)
    first, second, third = (use._node.args[0] for use in uses)
    assert first is second and third is not first and not np.shares_memory(first, A)


def test_a_reused_buffer_counts_with_each_of_its_values():
    buffer, w = np.zeros(500), tg.tensor(np.ones(500), requires_grad=True)
    loss = 0
    for value in (1, 2, 2, 4):
        buffer[:] = value
        loss += buffer @ w
    loss.backward()
    assert_array_equal(w.grad, np.full(500, 9))
