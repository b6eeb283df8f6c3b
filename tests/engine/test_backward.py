import gc
import inspect
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_lc as tg
from tinygrad_lc.engine.graph import ancestors
from tinygrad_lc.engine.tensor import node_of
from tinygrad_lc.engine.walk import call_rule, walk


def leaf(*values, **options):
    return tg.tensor(values, requires_grad=True, **options)


def test_leaves_accumulate_until_reset():
    x = leaf(1.0, 2.0)
    for _ in range(2):
        np.sum(x * x).backward()
    assert_array_equal(x.grad, [4, 8])
    x.grad = None
    np.sum(x).backward()
    assert_array_equal(x.grad, [1, 1])


def test_a_second_backward_adds_once_and_does_not_compound():
    x = leaf(1.0, 2.0)
    hidden = x * 3
    loss = np.sum(hidden * hidden)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_array_equal(x.grad, [36, 72])
    assert_array_equal(hidden.grad, [12, 24])


def test_every_grad_is_an_array_of_its_own():
    a, b, upstream = leaf(1.0, 2.0), leaf(3.0, 4.0), np.array([5.0, 6.0])
    total = a + b
    total.backward(upstream)
    arrays = [a.grad, b.grad, total.grad, upstream]
    for index, array in enumerate(arrays):
        assert_array_equal(array, [5, 6])
        assert array.flags.writeable
        assert not any(np.shares_memory(array, other) for other in arrays[:index])


def test_a_scalar_leaf_has_an_ndarray_grad():
    x = tg.tensor(3, requires_grad=True)
    (x * x).backward()
    assert type(x.grad) is np.ndarray
    assert (x.grad, x.grad.dtype) == (6, np.float64)


def test_a_gradient_keeps_the_dtype_of_its_tensor():
    x = leaf(1, 2, dtype=np.float32)
    assert (x * 2.5).dtype == np.float32
    np.sum(x * np.array([3.0, 4.0])).backward()
    assert x.grad.dtype == np.float32


def test_backward_twice_names_the_fix_and_changes_nothing():
    x = leaf(1.0)
    hidden = x * 2
    np.sum(hidden).backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        np.sum(hidden + x).backward()
    assert_array_equal(x.grad, [2])


def descend(W):
    return W - 0.1 * W.grad


@pytest.mark.parametrize("update", [descend, tg.no_grad()(descend)])
def test_rebinding_a_parameter_names_the_in_place_update(update):
    W = leaf(1.0, 2.0)
    with pytest.raises(RuntimeError, match=r"W -= lr \* W.grad") as caught:
        for _ in range(3):
            np.sum(W * W).backward()
            W = update(W)
    assert "no_grad" in str(caught.value)


def test_backward_refuses_what_it_cannot_start_from():
    with pytest.raises(ValueError, match=r"scalar.*\(2,\)"):
        leaf(1.0, 2.0).backward()
    with pytest.raises(ValueError, match=r"upstream gradient has shape \(3,\)"):
        leaf(1.0, 2.0).backward(np.ones(3))
    with pytest.raises(RuntimeError, match="requires_grad=True"):
        tg.tensor(1.0).backward()


def test_an_exception_in_a_rule_leaves_no_grad_and_a_usable_graph():
    failures = [KeyError("once")]

    @tg.op
    def fragile(x):
        return x

    @fragile.backward("x")
    def _(g, out, x):
        if failures:
            raise failures.pop()
        return g

    a, b = leaf(1.0), leaf(2.0)
    loss = np.sum(fragile(a) + b * 3)
    with pytest.raises(KeyError, match="rule of fragile for 'x'"):
        loss.backward()
    assert a.grad is None and b.grad is None and loss.grad is None
    loss.backward()
    assert (a.grad, b.grad) == (1, 3)


@pytest.mark.parametrize("differentiate", [True, False])
def test_a_long_chain_is_freed_without_recursion_or_the_collector(differentiate):
    x = leaf(1.0)
    gc.disable()
    try:
        y = x * 1
        first_array = weakref.ref(y._value)
        for step in range(60_000):
            y = y + x if step < 30_000 else y[:]
        if differentiate:
            y.backward()
            assert_array_equal(x.grad, [30_001])
        del y
        assert first_array() is None
    finally:
        gc.enable()


def test_backward_frees_saved_arrays_while_the_loss_is_still_held():
    hidden = leaf(1.0, 2.0) * 2
    saved = weakref.ref(hidden._value)
    loss = np.sum(hidden * hidden)
    del hidden
    assert saved() is not None
    loss.backward()
    assert saved() is None


def test_sparse_and_dense_contributions_add_up_in_any_order():
    x = leaf(1.0, 2.0, 3.0)
    (x[0] + np.sum(x * 10) + np.sum(x[[2, 2]]) + np.sum(x) + x[-1]).backward()
    assert_array_equal(x.grad, [12, 11, 14])


def test_no_grad_is_per_thread():
    x, entered, finished, seen = leaf(1.0), threading.Event(), threading.Event(), []

    def evaluate():
        with tg.no_grad():
            entered.set()
            finished.wait(10)
            seen.append((x * 2).requires_grad)

    thread = threading.Thread(target=evaluate)
    thread.start()
    entered.wait(10)
    seen.append((x * 2).requires_grad)
    finished.set()
    thread.join()
    assert seen == [True, False]


def test_threads_that_train_separate_models_match_training_alone():
    def train(target, results):
        w = leaf(0.0, 0.0)
        for _ in range(300):
            np.sum((w - target) * (w - target)).backward()
            with tg.no_grad():
                w -= 0.01 * w.grad
            w.grad = None
        results[target] = w.numpy().tolist()

    alone, together = {}, {}
    threads = [threading.Thread(target=train, args=(n, together)) for n in range(4)]
    for n, thread in enumerate(threads):
        thread.start()
        train(n, alone)
    for thread in threads:
        thread.join()
    assert together == alone


def test_no_grad_and_stage_end_with_their_block_even_on_an_error():
    x, outer = leaf(1.0), tg.stage("outer")
    with outer:
        with pytest.raises(KeyError), tg.no_grad(), outer, tg.stage("inner"):
            raise KeyError
        node = (x * 2)._node
    assert (node.stage.name, node.stage.outer) == ("outer", None)
    assert (x * 2)._node.stage is None


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
class TestNaN:
    def test_an_entry_that_is_masked_out_has_gradient_zero_to_second_order(self):
        def f(x):
            return np.sum(np.where(x > 0, x**0.5, 0))

        x = np.array([-1.0, 0.0, 4.0])
        assert_array_equal(tg.grad(f)(x), [0, 0, 0.25])
        assert_array_equal(tg.hessian(f)(x), np.diag([0, 0, -1 / 32]))
        assert tg.jvp(f, (x,), (np.ones(3),))[1] == 0.25

    def test_masking_keeps_second_derivatives_where_the_upstream_is_zero(self):
        def f(x):
            return (2 * x[0] - 2) ** 2 + np.where(x[1] > 0, x[1] ** 0.5, 0)

        assert_array_equal(tg.hessian(f)(np.array([1.0, -1.0])), [[8, 0], [0, 0]])

    def test_a_nan_gradient_of_a_finite_result_names_the_op_and_the_line(self):
        x = leaf(0.0, 1.0)
        squares, line = x * x, inspect.currentframe().f_lineno
        with pytest.raises(FloatingPointError, match=rf"multiply.*test_backward.py:{line}\)"):
            np.sum(squares**0.5).backward()
        assert x.grad is None

    def test_the_blame_skips_a_nan_that_was_masked_later(self):
        x = leaf(0.0)
        spoiled = np.sum((x * x) ** 0.5)
        harmless = np.sum((tg.ops.relu(x - 1) @ np.zeros((1, 1))) ** 0.5)
        with pytest.raises(FloatingPointError, match="multiply"):
            (spoiled + harmless).backward()

    def test_a_nan_gradient_of_a_nan_result_is_a_warning(self):
        x = leaf(-1.0)
        with pytest.warns(RuntimeWarning, match="gradient is NaN.*power"):
            np.sum(x**0.5).backward()
        assert np.isnan(x.grad).all()

    def test_an_infinite_slope_is_returned_as_it_is(self):
        assert tg.grad(lambda x: x**0.5)(0.0) == np.inf


def test_a_rule_for_a_great_many_arrays_is_handed_them_once():
    parts = [tg.tensor(float(n), requires_grad=True) for n in range(1000)]
    root, calls = node_of(np.stack(parts)), []

    def counting(*args):
        calls.append(args)
        return call_rule(*args)

    gradients = walk(ancestors([root]), {root: np.arange(1000.0)}, {node_of(parts[7])}, counting)
    assert (len(calls), *gradients.values()) == (1, 7)
