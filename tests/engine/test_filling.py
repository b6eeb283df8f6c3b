"""Loops that write and read by index, which do so in place (arrays/drafts.py)."""

import operator
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lc as tg
from tests.engine.test_stateful import VIEWS_AND_COPIES, bounded, indices
from tinygrad_lc.arrays import drafts
from tinygrad_lc.engine.graph import ancestors
from tinygrad_lc.engine.tensor import node_of


def op_names(result):
    return [node.op.name for node in ancestors([node_of(result)]) if node.op]


def copying():
    """Every write copies, as it does for a small array."""
    return mock.patch.object(drafts, "SMALL", np.inf)


# ---- random programs

# The filled array is the first, so favour it and the newest.
names = st.sampled_from([0, 0, 0, -1, -1, -2, 1, 2, 3])


class Fills(RuleBasedStateMachine):
    """Builds a program on NumPy's arrays. Tensors run it only at the end, since to look at one
    between two writes would end its draft."""

    statements = None

    @initialize(
        shape=st.sampled_from([(5,), (3, 4), (2, 3, 2)]),
        order=st.sampled_from("CF"),
        is_constant=st.booleans(),
        copied_writes=st.integers(1, 2),
        few_parents=st.sampled_from([1, 16]),
    )
    def start(self, shape, order, is_constant, copied_writes, few_parents):
        self.limits = {"SMALL": 0, "COPIED_WRITES": copied_writes, "FEW_PARENTS": few_parents}
        self.point, self.direction = np.random.default_rng(0).normal(size=(2, *shape))
        self.begin = lambda x: [(np.ones_like(x) if is_constant else x).copy(order), x * 1]
        self.arrays, self.statements = self.begin(self.point), []
        for _ in range(2):
            self.play(lambda x: x.__setitem__((0,) * x.ndim, 0.5), 0)

    def play(self, statement, *names):
        def run(arrays):
            result = statement(*[arrays[name % len(arrays)] for name in names])
            if result is not None:
                arrays.append(result)

        self.statements.append(run)
        run(self.arrays)

    def array(self, name):
        return self.arrays[name % len(self.arrays)]

    def index_for(self, name, data):
        shape = self.array(name).shape
        entries = st.tuples(*[st.integers(-n, n - 1) for n in shape if n])
        return data.draw(entries | indices(shape) if 0 not in shape else indices(shape))

    def writable(self, name):
        return name if isinstance(self.array(name), np.ndarray) else 0

    @rule(name=names, how=st.sampled_from(list(VIEWS_AND_COPIES)))
    def derive(self, name, how):
        self.play(VIEWS_AND_COPIES[how], self.writable(name))

    @rule(name=names, data=st.data(), is_used=st.booleans())
    def read(self, name, data, is_used):
        index = self.index_for(name := self.writable(name), data)
        self.play(lambda x: np.sin(x[index]) if is_used else x[index], name)

    @rule(data=st.data(), row=st.integers(-2, 1), is_written=st.booleans())
    def index_twice(self, data, row, is_written):
        if self.point.ndim > 1:
            index = data.draw(indices(self.point.shape[1:]))

            def statement(x, y):
                if is_written:
                    x[row][index] += np.sin(y[row][index])
                return x[row][index]

            self.play(statement, 0, 1)

    @rule(name=names, other=names, data=st.data(), is_broadcast=st.booleans())
    def assign(self, name, other, data, is_broadcast):
        index = self.index_for(name := self.writable(name), data)
        source = self.index_for(other := self.writable(other), data)
        shape = () if is_broadcast else self.array(name)[index].shape
        self.play(lambda x, y: x.__setitem__(index, bounded(y[source], shape)), name, other)

    @rule(name=names, data=st.data())
    def assign_a_number(self, name, data):
        index = self.index_for(name := self.writable(name), data)
        self.play(lambda x: x.__setitem__(index, 1), name)

    @rule(name=names, data=st.data())
    def assign_an_overlapping_view(self, name, data):
        name = self.writable(name)
        index = data.draw(hnp.basic_indices(self.array(name).shape))
        self.play(lambda x: x.__setitem__(index, np.flip(x[index])), name)

    @rule(name=names, data=st.data(), update=st.sampled_from([operator.iadd, operator.imul]))
    def update_a_part(self, name, data, update):
        index = self.index_for(name := self.writable(name), data)

        def statement(x, y):
            x[index] = update(x[index], bounded(y, x[index].shape))

        self.play(statement, name, 1)

    def run(self, x):
        arrays = self.begin(x)
        for statement in self.statements:
            statement(arrays)
        return arrays

    def loss(self, arrays):
        rng = np.random.default_rng(1)
        return sum(np.sum(np.sin(x + rng.normal(size=x.shape))) for x in reversed(arrays))

    def gradients_of_all(self):
        arrays = self.run(tg.tensor(self.point, requires_grad=True))
        self.loss(arrays).backward()
        return arrays, [np.zeros(x.shape) if x.grad is None else x.grad for x in arrays]

    def teardown(self):
        if self.statements is None:
            return
        x, v, f = self.point, self.direction, lambda x: self.loss(self.run(x))
        with mock.patch.multiple(drafts, **self.limits):
            arrays, gradients = self.gradients_of_all()
            slope, curvature = np.sum(tg.grad(f)(x) * v), tg.hvp(f, (x,), (v,))
        for ours, numpys in zip(arrays, self.arrays, strict=True):
            assert_allclose(ours.numpy(), numpys, atol=1e-12, strict=True)
        assert_allclose(slope, (f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6, atol=1e-6, rtol=1e-6)
        with copying():
            assert_allclose(curvature, tg.hvp(f, (x,), (v,)), atol=1e-9)
            for ours, copied in zip(gradients, self.gradients_of_all()[1], strict=True):
                assert_allclose(ours, copied, atol=1e-9)


TestFills = Fills.TestCase
TestFills.settings = settings(max_examples=2 * settings().max_examples, stateful_step_count=20)


# ---- loops as people write them


def euler(k, n):
    y = np.zeros_like(k, shape=n)
    y[0] = 1
    for i in range(n - 1):
        y[i + 1] = y[i] - k * np.sin(y[i]) / n
    return y[-1]


def rows(k, n):
    y = np.ones_like(k, shape=(n, 2))
    for i in range(n - 1):
        y[i + 1] = y[i] + k * np.sin(y[i, ::-1]) / n
    return np.sum(y[-1] ** 2)


def long_rows_by_two_indices(k, n):
    y = np.ones_like(k, shape=(2, n))
    for i in range(n - 1):
        y[0][i + 1] = y[0][i] + y[1][i] / n
        y[1][i + 1] -= k * y[0][i]
    return np.mean(y * y)


def columns_in_place(k, n):
    y = np.ones_like(k, shape=(3, n))
    for i in range(1, n):
        y[:, i] += k * np.cos(y[:, i - 1])
    return np.mean(y)


def through_a_kept_view(k, n):
    y = np.ones_like(k, shape=(n // 4, 4)) * k
    flat = y.reshape(-1)
    for i in range(3, n):
        flat[i] *= np.cos(flat[i - 3 : i].sum())
    return np.mean(y)


def each_row_in_a_loop(k, n):
    y = k + np.arange(2.0 * n).reshape(n, 2) / n
    for row in y:
        row /= row.sum()
    return np.mean(y**2)


def reading_what_was_not_written(k, n):
    force, y = np.sin(k * np.ones((2, n))), np.zeros_like(k, shape=n)
    for i in range(1, n):
        y[i] = y[i - 1] + force[1][i] / n
    return y[-1]


def two_entries_many_times(k, n):
    counts = np.zeros_like(k, shape=80)
    for i in range(n):
        counts[i % 2] += np.sin(k * i / n) / n
    return counts[0] * counts[1]


LOOPS = [
    euler, rows, long_rows_by_two_indices, columns_in_place, through_a_kept_view,
    each_row_in_a_loop, reading_what_was_not_written, two_entries_many_times,
]  # fmt: skip


@pytest.mark.parametrize("loop", LOOPS)
def test_three_orders_of_derivative_are_finite_differences(loop):
    def f(k):
        return loop(k, 100)

    assert "assemble" in op_names(f(tg.tensor(0.3, requires_grad=True)))
    assert tg.value_and_grad(f)(0.3)[0] == pytest.approx(f(np.float64(0.3)), rel=1e-12)
    for _ in range(3):
        central = (f(np.float64(0.3 + 1e-6)) - f(np.float64(0.3 - 1e-6))) / 2e-6
        f = tg.grad(f)
        assert f(0.3) == pytest.approx(central, rel=1e-5, abs=1e-8)


def peak_bytes(f, *args):
    tracemalloc.start()
    try:
        f(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("loop", LOOPS)
def test_memory_is_linear(loop):
    small, large = (peak_bytes(tg.grad(loop), 0.3, n) for n in (160, 640))
    assert large < 5 * small


def test_memory_is_linear_for_a_second_derivative():
    small, large = (peak_bytes(tg.grad(tg.grad(euler)), 0.3, n) for n in (160, 640))
    assert large < 5 * small


@pytest.mark.parametrize("requires_grad", [False, True])
def test_constants_and_parameters_are_not_copied_for_each_write(requires_grad):
    X = tg.tensor(np.zeros((50, 2000)), requires_grad=requires_grad)
    kept = X[3]

    def fill(rows):
        with tg.no_grad():
            for i in rows:
                X[i][0] = i
                X[i, 1:3] += X[i][0]

    fill(range(5))
    assert peak_bytes(fill, range(5, 50)) < 2000 * 8
    assert_array_equal(X.numpy()[:, :4], np.outer(range(50), [1, 1, 1, 0]))
    assert kept[2] == 3 and X.is_leaf and X.requires_grad == requires_grad


@pytest.mark.parametrize("loop", LOOPS)
def test_such_loops_compile(loop):
    gradient = tg.grad(lambda k: loop(k, 80))
    assert tg.compile(gradient)(np.array(0.3)) == pytest.approx(gradient(0.3), rel=1e-10)


def filled(k, n=100):
    y = np.zeros_like(k, shape=n)
    for i in range(n):
        y[i] = k * i
    return y


def test_reads_after_the_last_write_count_in_grad_and_earlier_ones_do_not():
    k = tg.tensor(2.0, requires_grad=True)
    y = filled(k)
    early = y[7]
    y[0] = 1
    tail = y[-2:]
    (early + 3 * y[5] + tail[0]).backward()
    assert_array_equal(y.grad, 3 * np.eye(100)[5] + np.eye(100)[98])
    assert_array_equal(tail.grad, [1, 0])
    assert k.grad == 7 + 15 + 98
    assert np.asarray(y)[5] == 10  # the pass freed it, so there is no gradient to lose


def test_a_row_that_is_kept_gets_its_grad_and_one_that_is_not_leaves_the_graph():
    x = tg.tensor(np.ones((2, 100)), requires_grad=True)
    row = x[1]
    kept, dropped = row[3], x[0][4]
    assert (op_names(kept), op_names(dropped)) == (["getitem"] * 2, ["getitem"])
    (kept + 2 * dropped).backward()
    assert_array_equal(row.grad, np.eye(100)[3])
    assert_array_equal(x.grad, [2 * np.eye(100)[4], np.eye(100)[3]])


@pytest.mark.parametrize("order", "CF")
@given(hnp.basic_indices((4, 5, 6)), st.sampled_from(["flat", "ravel"]))
def test_the_same_reshapes_of_a_drafts_views_are_views(order, index, how):
    ours, numpys = tg.tensor(np.zeros((4, 5, 6), order=order)), np.zeros((4, 5, 6), order=order)
    for x in (ours, numpys):
        for i in range(6):
            x[0, 0, i] = i
        if (part := x[index]).ndim:
            VIEWS_AND_COPIES[how](part)[...] = 7
    assert_array_equal(ours.numpy(), numpys)


def test_what_was_taken_from_a_draft_never_changes():
    k = tg.tensor(2.0, requires_grad=True)
    y = filled(k)
    part, square = y[10:12].numpy(), np.sum(y[10:12] ** 2)
    y[10] = 0
    whole = y.detach()
    y[11] = 0
    square.backward()
    assert (part.tolist(), whole[10:12].tolist(), k.grad) == ([20, 22], [0, 22], 4 * (100 + 121))


def test_a_changed_plain_value_or_index_changes_nothing():
    k = tg.tensor(2.0, requires_grad=True)
    y, index = filled(k), np.array([20, 21])
    picked = y[index]
    index[:] = 30
    y[index] = 0
    (picked.sum() + y.sum()).backward()
    assert k.grad == 41 + 4950 - 30


def test_refused_writes_leave_a_draft_as_it_was():
    k = tg.tensor(2.0, requires_grad=True)
    y = filled(k)
    with pytest.raises(IndexError):
        y[[0, 100]] = k
    with pytest.raises(ValueError, match="broadcast"):
        y[:2] = k * np.ones(3)
    with pytest.raises(RuntimeError, match="detach"), tg.no_grad():
        y[1] = 0
    y.sum().backward()
    assert (k.grad, y.numpy().sum()) == (4950, 9900)


def test_read_only_views_follow_a_draft_and_stay_read_only():
    k = tg.tensor(2.0, requires_grad=True)
    y = k * np.ones((10, 10))
    diagonal = np.diagonal(y)
    for i in range(10):
        y[i, i] = k * i
    with pytest.raises(ValueError, match="read-only"):
        diagonal[0] = 1
    entry = diagonal[5]
    y[5, 5] = 0
    entry.backward()
    assert (entry.item(), k.grad) == (10, 5)


def test_values_of_another_dtype_are_rounded_as_numpy_does():
    k = tg.tensor(0.1, requires_grad=True)
    y = tg.tensor(np.zeros(100, np.float32))
    for i in range(1, 10):
        y[i] = y[i - 1] + k
    y[9].backward()
    assert y.dtype == y.grad.dtype == np.float32 and k.grad.dtype == np.float64 and k.grad == 9


def test_a_read_of_many_writes_costs_a_copy_and_not_a_parent_each():
    k, n = tg.tensor(0.5, requires_grad=True), 300
    y = np.ones_like(k, shape=n)
    for i in range(1, n):
        y[i] = k * np.mean(y[:i])
    assert sum(len(node.parents) for node in ancestors([node_of(y)])) < 30 * n


@pytest.mark.parametrize("read", [np.sum, lambda work: work[3] * work[9] + work[8:10].sum()])
def test_a_work_buffer_serves_one_gradient_after_another(read):
    work = tg.tensor(np.zeros(100))

    def f(x, work=work):
        for i in range(10):
            work[i] = x * x * i
        return read(work)

    for x in (1.0, 2.0, 3.0):
        slope = tg.grad(f)(x)
        assert not isinstance(slope, tg.Tensor)
        assert slope == pytest.approx(f(x + 1e-20j, np.zeros(100, complex)).imag * 1e20)


def test_a_buffer_that_is_only_indexed_can_be_overwritten_after_each_backward_pass():
    k, work = tg.tensor(2.0, requires_grad=True), tg.tensor(np.zeros(100))
    for _ in range(8):
        work[:] = k * k
        work[3].backward()
    assert k.grad == 8 * 4


def test_an_infinite_slope_that_was_overwritten_does_not_count():
    def f(x):
        y = np.zeros_like(x)
        for i in range(300):
            y[i] = np.sqrt(x[299 - i])
        y[-1] = 0
        return y.sum()

    x = np.arange(300.0)
    assert_allclose(tg.grad(f)(x), [0, *0.5 / np.sqrt(x[1:])])


def test_a_gradient_inside_the_loop_leaves_the_draft_open():
    def descend(start):
        y = np.zeros_like(start, shape=100)
        y[0] = start
        for i in range(99):
            y[i + 1] = y[i] - 0.01 * tg.grad(lambda x: x * x)(y[i])
        return y[-1]

    assert tg.grad(descend)(1.0) == pytest.approx(0.98**99)
    assert op_names(descend(tg.tensor(1.0, requires_grad=True))).count("assemble") == 1


@pytest.mark.parametrize("loop", [euler, rows, through_a_kept_view])
def test_the_stepper_and_the_checker_follow_such_graphs(loop, tmp_path):
    k = tg.tensor(0.3, requires_grad=True)
    trace = tg.explain(loop(k, 80))
    assert "assemble" in str(trace)
    trace.to_html(tmp_path / "page.html")
    assert tg.gradcheck(lambda k: loop(k, 80), np.array(0.3))


@pytest.mark.parametrize("loop", [reading_what_was_not_written, long_rows_by_two_indices])
def test_the_second_derivative_of_a_long_loop(loop):
    k = tg.tensor(0.3, requires_grad=True)
    tg.grad(loop)(k, 600).backward()
    central = (tg.grad(loop)(0.3 + 1e-6, 600) - tg.grad(loop)(0.3 - 1e-6, 600)) / 2e-6
    assert k.grad == pytest.approx(central, rel=1e-5)
