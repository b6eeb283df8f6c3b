import array
import collections
import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_array_equal

import tinygrad_lc as tg


@pytest.fixture
def x():
    return tg.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True, name="x")


def test_a_tensor_owns_its_data():
    data = np.ones(2)
    t = tg.tensor(data)
    data[0] = 5
    assert_array_equal(t.numpy(), [1, 1])
    with pytest.raises(ValueError, match="read-only"):
        t.numpy()[0] = 5


@pytest.mark.parametrize(
    ("data", "cause"),
    [([1j], "complex"), (["a"], "real numbers"), (None, "real"), (np.ma.array([1.0]), "mask")],
)
def test_data_that_is_not_real_numbers_is_refused(data, cause):
    with pytest.raises(TypeError, match=cause):
        tg.tensor(data)


@pytest.mark.parametrize("other", [1j, np.complex128(1j), np.array([1j, 1j]), [1j, 1j]])
def test_complex_operands_are_refused(x, other):
    with pytest.raises(TypeError, match="complex"):
        x * other


def fill_one(t):
    array = np.zeros(2)
    array[0] = t[0, 0]
    return array


def fill_row(t):
    array = np.zeros((2, 2))
    array[0] = t[0]
    return array


def add_into(t):
    array = np.zeros((2, 2))
    array += t
    return array


LEAKS = [
    (np.asarray, "import tinygrad_lc.numpy as np"),
    (lambda t: np.array([t[0, 0], t[1, 1]]), "import tinygrad_lc.numpy as np"),
    (lambda t: np.sum([t, t]), "import tinygrad_lc.numpy as np"),
    (lambda t: np.ones((2, 2)).dot(t), "X @ W"),
    (lambda t: math.exp(t[0, 0]), "np.exp"),
    (lambda t: float(t[0, 0]), r"\.item\(\)"),
    (lambda t: int(t[0, 0]), r"\.item\(\)"),
    (lambda t: t.tolist(), r"\.numpy\(\)"),
    (lambda t: t.astype(int), r"\.numpy\(\)"),
    (lambda t: np.add(t, 1, out=np.zeros((2, 2))), "out="),
    (lambda t: np.sum(t, out=np.zeros(())), "out="),
    (tg.tensor, r"\.detach\(\)"),
    (scipy.linalg.expm, "@tg.op"),
    (np.fft.fft, r"np\.fft\.fft.*@tg.op"),
    (fill_one, "np.zeros_like"),
    (fill_row, "import tinygrad_lc.numpy as np"),
    (add_into, r"array = array \+ t"),
]


@pytest.mark.parametrize(("leak", "fix"), LEAKS)
def test_each_way_to_lose_a_gradient_names_its_fix(leak, fix):
    with pytest.raises(TypeError, match=fix):
        tg.grad(leak)(np.eye(2))


@pytest.mark.parametrize("leak", [leak for leak, _ in LEAKS])
def test_the_same_calls_work_where_there_is_no_gradient_to_lose(x, leak):
    with tg.no_grad():
        assert_array_equal(np.asarray(leak(x)), np.asarray(leak(x.numpy())))


def test_a_freed_tensor_converts(x):
    loss = np.sum(x)
    loss.backward()
    assert (float(loss), np.mean([loss, loss])) == (10, 10)


def test_leaving_the_graph_on_purpose_always_works(x):
    loss = np.mean(x)
    assert (loss.item(), f"{loss:.3f}", loss.detach().requires_grad) == (2.5, "2.500", False)


def test_tensors_print_readably(x):
    assert repr(x) == "tensor([[1., 2.],\n        [3., 4.]], name='x', requires_grad=True)"
    assert str(x.astype(np.float32).sum()) == "tensor(10., dtype=float32, op=sum)"
    assert repr(tg.tensor(np.zeros((0, 3)))) == "tensor([], shape=(0, 3))"


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_cloned_leaf_is_a_separate_leaf(x, clone):
    np.sum(x).backward()
    twin, again = clone([x, x])
    assert twin is again and twin.name == "x"
    np.sum(twin * twin).backward()
    assert_array_equal(twin.grad, 1 + 2 * x.numpy())
    assert_array_equal(x.grad, np.ones((2, 2)))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_copying_inside_a_function_keeps_the_gradient(clone):
    assert tg.grad(lambda t: clone(t) * clone(t * 2))(3.0) == 12


def test_a_computed_tensor_survives_pickle_and_loses_no_gradient_silently(x):
    total = np.sum(x)
    total.name = "total"
    twin = pickle.loads(pickle.dumps(total))
    assert (float(twin), twin.name, twin.dtype) == (10, "total", total.dtype)
    with pytest.raises(RuntimeError, match="pickle"):
        (twin + total).backward()
    with pytest.raises(RuntimeError, match="pickle"):
        tg.grad(lambda t: pickle.loads(pickle.dumps(t)) + t)(1.0)
    assert x.grad is None
    (twin.detach() * total).backward()
    assert_array_equal(x.grad, np.full((2, 2), 10))
    assert pickle.loads(pickle.dumps(total)) == 10


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_is_not_multiplied_entry_by_entry(x):
    matrix = np.matrix(np.eye(2))
    for left, right in [(matrix, x), (x, matrix)]:
        with pytest.raises(TypeError, match=r"np\.asarray"):
            left * right
    with pytest.raises(TypeError, match=r"np\.asarray"):
        tg.grad(lambda m: np.sum(m * m))(matrix)


@pytest.mark.parametrize("kind", [collections.deque, lambda items: array.array("q", items)])
def test_any_sequence_may_change_after_it_is_used(x, kind):
    window = kind([1, 0])
    total = np.sum(x * window) + np.sum(x[window, [1, 0]])
    window[0] = 0
    total.backward()
    assert_array_equal(x.grad, [[2, 0], [1, 1]])


@pytest.mark.parametrize("combine", [np.multiply, np.add, np.matmul, np.maximum])
def test_an_object_with_operators_of_its_own_is_refused(x, combine):
    class Doubler:
        def __rmul__(self, other):
            return 2 * other.T

    if combine is not np.matmul:
        with pytest.raises(TypeError, match=r"not a csr_matrix\. Use \.toarray"):
            combine(x, scipy.sparse.csr_matrix([[0.0, 1], [0, 0]]))
    with pytest.raises(TypeError, match="not a Doubler"):
        combine(x, Doubler())


def test_python_idioms(x):
    (a, b), (c, d) = x
    (sum([a, b]) + max(c, d) + np.sum(x[0] * [c, 10])).backward()
    assert_array_equal(x.grad, [[4, 11], [1, 1]])
    assert x != "auto" and x not in ["auto", "scale"]
    assert len(x) == 2 and 3 in x and x in {x}
    assert type(x > 2) is np.ndarray


def test_a_product_with_a_series_keeps_the_gradient(x):
    (x[0] @ pd.Series([5.0, 6.0])).backward()
    assert_array_equal(x.grad, [[5, 6], [0, 0]])


def test_grad_can_be_set_only_to_its_own_shape(x):
    with pytest.raises(ValueError, match="shape"):
        x.grad = np.ones(3)


def test_a_frozen_leaf_gets_no_gradient(x):
    other = tg.tensor(2.0, requires_grad=True)
    x.requires_grad = False
    np.sum(x * other).backward()
    assert x.grad is None and other.grad == 10
    with pytest.raises(RuntimeError, match="detach"):
        (other * 2).requires_grad = False


def test_keywords_are_matched_as_numpy_matches_them(x):
    assert_array_equal(np.sum(x, 0, None, None, True).numpy(), [[4, 6]])
    assert_array_equal(np.sum(a=x, axis=1, out=None).numpy(), [3, 7])
    with pytest.raises(TypeError, match=r"add with where=.*@tg\.op"):
        np.add(x, 1, where=np.eye(2, dtype=bool))


def test_entries_of_a_constant_count_by_value_and_tracked_ones_by_identity():
    assert len(set(tg.tensor([1.0, 2.0, 1.0]))) == 2
    assert len({tg.tensor(1.0, requires_grad=True), tg.tensor(1.0, requires_grad=True)}) == 2


def test_a_scalar_formats_and_rounds_as_a_number():
    t = tg.tensor(2.75, requires_grad=True)
    assert f"{t}" == "2.75"
    assert round(t) == 3 and type(round(t)) is int
    assert round(t, 1).item() == 2.8


def test_flat_reads_and_writes_in_row_order_whatever_the_layout():
    def program(x):
        h = (x * 1).T
        h.flat[::4] += x[0]
        return h * h.flat[1] + sum(h.flat)

    x = np.arange(9.0).reshape(3, 3)
    np.testing.assert_array_equal(program(tg.tensor(x)), program(x))
    tg.gradcheck(program, x)


def test_astype_honours_order_and_casting():
    t = tg.tensor(np.ones((2, 3)))
    assert t.astype(np.float32, order="F").strides == (4, 8)
    with pytest.raises(TypeError, match="safe"):
        t.astype(np.float32, casting="safe")
