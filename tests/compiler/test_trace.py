"""Writes, views and users' ops, and a sweep over the cases of every built-in op."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_lc as tg
import tinygrad_lc.numpy as tnp
from tests.compiler.agreement import assert_agree, check, pasted
from tests.ops.harness import is_float, map_floats, quietly
from tests.ops.test_every_op import CASES
from tinygrad_lc.arrays.dispatch import IMPLEMENTATIONS
from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.compiler.mirror import Mirror
from tinygrad_lc.trees import leaves

A, B = np.random.default_rng(0).normal(size=(2, 3, 3))
y = np.array([2, 0, 1])


def one_hot(a, y):
    hot = np.zeros((3, 3))
    hot[np.arange(len(y)), y] = 1
    return a * hot + np.eye(3)[y]


def notebook_hinge(a, y):
    margins = a - a[np.arange(3), y][..., np.newaxis] + 1
    margins[margins < 0] = 0
    margins[np.arange(3), y] = 0
    return margins


def views_see_writes(a, y):
    b = a * 2
    before, row, flipped = b + 0, b[0], b.T
    b[0, 1] = 5
    row += a[1]
    b[:, 2] *= 3
    b[1:] = b[:-1]
    return before + flipped * row


def views_pass_writes_on(a, y):
    b = a * 2
    flat, flipped = b.reshape(-1), b.T
    flat[1] = a[2, 2]
    flipped[0] += a[1]
    np.flip(flipped[1:], 1)[0, :2] *= 3
    return b * flipped + flat[:3]


def copies_do_not(a, y):
    b = a * 2
    kept = b.copy()
    b[0] = 0
    other = kept.copy()
    other += 1
    return b + kept * other


def filled(a, y):
    rows, more = np.zeros_like(a), tnp.zeros(3)
    for i in range(3):
        rows[i] = np.sin(a[i]) + rows[i - 1]
        more[i] = a[i, i]
    return rows * more + tnp.array([a[0, 0], 1.0, a[1, 2]])


@pytest.mark.parametrize(
    "f", [one_hot, notebook_hinge, views_see_writes, views_pass_writes_on, copies_do_not, filled]
)
def test_writes_on_arrays_and_on_tensors(f):
    calls = (A, y), (B, np.array([1, 1, 0]))
    check(lambda a, y: np.asarray(f(a, y)), *calls)
    check(tg.value_and_grad(lambda a, y: np.sum(np.sin(f(a, y)))), *calls)


def test_numpys_other_ways_to_write_and_to_build():
    def f(a, y):
        a = np.asarray(a)
        total, counts = np.zeros(3, np.float32), np.empty(3, int)
        total += a[0]  # stays float32
        counts[:] = 0
        np.add.at(counts, y, 1)
        ratio = np.divide(1, counts, out=np.zeros(3), where=counts != 0)
        ordered = np.array([a[1, 1], a[0, 2], 0.0])
        ordered.sort()
        return total, ratio, ordered, np.full(2, a[0, 0]), np.mean([a[0], a[1]])

    check(f, (A, y), (B, np.array([1, 1, 0])))


def test_a_view_chosen_by_a_traced_index_writes_to_its_base():
    def f(a):
        table = np.zeros_like(a)
        row = table[np.argmax(a[0])]
        row += a[1]
        return np.sum(table * a)

    check(tg.value_and_grad(f), (A,), (-A,))


def test_a_view_of_a_constant_tensor_writes_to_its_base():
    def f(a):
        table = tg.tensor(np.ones((3, 3)).tolist())
        row = table[np.argmax(a[0])]
        row += a[1]
        return np.sum(table * a)

    check(tg.value_and_grad(f), (A,), (-A,))


def test_a_write_to_part_of_a_complex_number_is_refused():
    def f(a):
        b = a * 1j
        np.real(b)[0] = 1
        return b

    with pytest.raises(tg.CompileError, match="this kind of view"):
        tg.compile(f)(A)


def test_a_view_that_cannot_follow_a_write_is_refused():
    def f(a):
        b = a * 2
        same, _ = np.broadcast_arrays(b, a)
        b[0] = 0
        return same

    with pytest.raises(tg.CompileError, match="after its base was written"):
        tg.compile(f)(A)


@tg.op(elementwise=True)
def softplus(x, *, beta=1.0):
    return np.logaddexp(0, beta * x) / beta


@softplus.backward("x")
def _(g, out, x, *, beta=1.0):
    return g * -np.expm1(-beta * out)


@tg.op
def leaky(x):
    out = x.copy()
    out[x < 0] *= 0.1
    return out


@leaky.backward("x")
def _(g, out, x):
    return g if x.min() > 0 else np.where(x < 0, 0.1 * g, g)


def test_a_users_op_is_traced_through():
    def f(a, beta):
        return np.sum(softplus(a, beta=beta))

    assert "np.expm1" in check(tg.value_and_grad(f), (A, 1.0), (B, 2.0)).source
    check(tg.hessian(f), (A, 1.0), (B, 2.0))


def test_an_op_that_needs_values_stays_one_call():
    f = tg.value_and_grad(lambda a: np.sum(leaky(a) ** 2))
    step = tg.compile(f)
    for a in (abs(A), A, B):
        assert_agree(step(a), f(a))
        assert_agree(pasted(step, leaky=leaky)(a), f(a))
    assert (step.traces, step.eager_calls) == (1, 0)
    with pytest.raises(tg.CompileError, match="branch"):
        tg.compile(tg.hessian(lambda a: np.sum(leaky(a) ** 2)))(A)


def last_row_first(x):
    out = np.ndarray(x.shape)  # a plain array, into which NumPy cannot store a tracer
    out[...] = x
    out[0, 0] = x[-1, 0]
    return out


def summed_into(x):
    out = np.empty_like(x)
    np.cumsum(x, 0, None, out)
    return out


def from_memory(x):
    return np.frombuffer(x) + 0


@pytest.mark.parametrize(
    ("forward", "needs_values"),
    [
        (last_row_first, False),
        (summed_into, False),
        (lambda x: x.view(np.int64) >> 52, False),
        (from_memory, True),
        (lambda x: x * 2, True),
    ],
)
def test_an_op_stays_one_call_if_it_says_so_or_a_tracer_refuses(forward, needs_values):
    op = tg.op(needs_values=needs_values)(forward)
    step = tg.compile(lambda a: op(a))
    assert_agree([step(A), step(B)], [forward(A), forward(B)])
    assert (step.traces, step.eager_calls) == (1, 0)
    assert "needs real values" in step.source


def test_any_other_failure_to_trace_an_op_is_reported():
    with pytest.raises(tg.CompileError, match=r"(?s)bytes-like.*needs_values=True"):
        tg.compile(tg.op(from_memory))(A)


def test_an_op_defined_inside_the_function():
    def f(a):
        cube = tg.op(lambda x: np.power(x, 3))
        cube.backward("x")(lambda g, out, x: 3 * g * np.square(x))
        return np.sum(cube(a))

    step = tg.compile(tg.grad(f))
    assert_agree([step(A), step(B)], [3 * A**2, 3 * B**2])
    assert (step.traces, step.eager_calls) == (1, 0)


def test_an_impure_op_is_refused():
    noisy = tg.op(lambda x: x * float(x[0, 0]) * np.random.rand())
    declared = tg.op(needs_values=True)(lambda x: x * np.random.rand())
    for op in (noisy, declared):
        with pytest.raises(tg.CompileError, match="random"):
            tg.compile(op)(A)


def test_a_rule_reads_outside_data_afresh():
    same, slope = tg.op(lambda x: x), B.copy()
    same.backward("x")(lambda g, out, x: g * slope)
    step = tg.compile(tg.grad(lambda a: np.sum(same(a))))
    for _ in range(2):
        slope += 1
        assert_agree(step(A), slope)
    assert (step.traces, step.eager_calls) == (1, 0)


def test_a_new_rule_or_a_new_op_is_noticed(monkeypatch):
    monkeypatch.setitem(IMPLEMENTATIONS, np.sin, IMPLEMENTATIONS[np.sin])  # to be put back
    step = tg.compile(tg.grad(lambda a: np.sin(a)))
    assert step(0.0) == 1
    for slope in (2.0, 3.0):
        sine = tg.op(implements=np.sin)(lambda x: x)
        sine.backward("x")(lambda g, out, x, slope=slope: g * slope)
        assert step(1.0) == slope
    sine.backward("x")(lambda g, out, x: g * 4)
    assert step(1.0) == 4


# What each gives, or how it gets there, depends on values: a shape, a rank, a type or some text.
REFUSED = """
    argwhere array2string array_repr array_str flatnonzero lstsq min_scalar_type nanpercentile
    nanquantile nonzero odeint piecewise polyfit trim_zeros unique where
""".split()  # noqa: SIM905


@pytest.mark.parametrize("case", CASES)
def test_every_op_compiles_to_its_eager_value_and_gradient(case, backend, monkeypatch):
    # Without twins, the settings that the cases hold in arrays and lists stay constants.
    monkeypatch.setattr(Mirror, "twin_of", lambda self, function: function)

    @settings(max_examples=max(settings().max_examples // 10, 2))
    @given(st.composite(lambda draw: case.draw(draw))())
    def holds(call):
        matrices = {name: item for name, item in call[1].items() if is_sparse(item)}  # no constants

        def total(floats, matrices):
            supply = iter(floats)
            out = case.call(*map_floats(lambda _: next(supply), call[0]), **call[1] | matrices)
            return sum(np.sum(np.sin(part)) for part in leaves(out) if is_float(part)) + 0.0, out

        f = tg.value_and_grad(total, has_aux=True) if case.derivatives else total
        step, floats = tg.compile(f, backend), list(filter(is_float, leaves(call[0])))
        for values in (floats, [a * a.dtype.type(0.9) if a.ndim else a for a in floats]):
            try:
                got = step(values, matrices)
            except tg.CompileError:
                assert case.name.rpartition(".")[2] in REFUSED
                return
            assert_agree(got, f(values, matrices))
        # These two rightly run eagerly: to warn of a NaN, and for the careful pass over a / 0.
        if np.isnan(leaves(got)[0]) or case.covers == [np.divide, "out="]:
            return
        assert step.eager_calls == 0
        assert_agree(leaves(pasted(step)(values, matrices)), leaves(got))

    with quietly():
        holds()
