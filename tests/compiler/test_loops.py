"""A compiled scan is a loop, and gives what the eager one does."""

import numpy as np
import pytest

import tinygrad_lc as tg
from tests.compiler.agreement import assert_agree, pasted
from tinygrad_lc import nn
from tinygrad_lc.compiler.program import Repeat

rng = np.random.default_rng(0)
W, h0, xs = rng.normal(size=(3, 3)) / 2, rng.normal(size=3), rng.normal(size=(5, 3))


def rnn(W, h0, xs, reverse=False):
    def cell(h, x):
        h = np.tanh(h @ W.T + x)
        return h, h * x

    h, ys = tg.scan(cell, h0, xs, reverse=reverse)
    return np.sum(ys * np.arange(5.0)[:, None]) + np.sum(h**2)


def backwards(W, h0, xs):
    return rnn(W, h0, xs, reverse=True)


def nested_data(W, h0, xs):
    def step(carry, x):
        h = np.sin(W @ carry["h"]) * x["scale"] + x["rows"][0]
        total = carry["total"] + h[carry["n"] % 3]
        return {"n": carry["n"] + 1, "total": total, "h": h}, (h > 0, [total, None])

    init, rows = {"h": h0, "total": 0, "n": 0}, {"rows": (xs,), "scale": xs[:, 0]}
    last, (signs, (totals, _)) = tg.scan(step, init, rows)
    return last["total"] * last["n"] + np.sum(signs * totals[:, None])


def nested_loops(W, h0, xs):
    def outer(h, x):
        scaled = W * x
        h, ys = tg.scan(
            lambda c, _: (np.sin(scaled @ c + h) / 2, c @ h0), h, length=3, reverse=True
        )
        return h, ys

    h, ys = tg.scan(outer, h0, xs)
    return np.sum(h) + np.sum(ys**2)


def swaps(W, h0, xs):
    """The last carry is tracked only from the third step on, and some results ignore the step."""

    def step(carry, x):
        a, b, c, _ = carry
        return (np.cos(W @ c + x), a, b, h0), (W, a, a, 2.0)

    last, ys = tg.scan(step, (np.ones(3), np.zeros(3), np.ones(3), np.zeros(3)), xs)
    return sum(np.sum(part**3) for part in (*last, *ys))


def no_carry(W, h0, xs):
    return np.sum(tg.scan(lambda _, x: (None, np.exp(W @ x) * h0), None, xs)[1])


def writes(W, h0, xs):
    def step(h, x):
        x *= 0.5
        h *= 0.5
        h = h + np.sin(W @ h) * x
        h[0] = h[1] * h[2]
        return h, h

    return np.sum(np.sin(tg.scan(step, h0, xs)[1])) + np.sum(h0 * xs)


def gradient_inside(W, h0, xs):
    def step(h, x):
        return h - 0.1 * tg.grad(lambda v: np.sum(np.sin(W @ v + x)))(h), None

    return np.sum(tg.scan(step, h0, xs)[0] ** 2)


def several_results(W, h0, xs):
    def step(h, x):
        values, vectors = np.linalg.eigh(W @ W.T + np.diag(h * h))
        return np.sin(values + x) + vectors[0] ** 2, np.linalg.norm(h)

    return np.sum(tg.scan(step, h0, xs)[1])


@tg.op
def cube(x):
    return x**3


@cube.backward("x")
def _(g, out, x):
    return 3 * g * x**2


def own_op(W, h0, xs):
    return np.sum(tg.scan(lambda h, x: (cube(np.sin(W @ h + x)), None), h0, xs)[0])


LOSSES = [
    rnn, backwards, nested_data, nested_loops, swaps, no_carry, writes, gradient_inside,
    several_results, own_op,
]  # fmt: skip


def loops_of(step):
    return [t.function for t in step._entries[0].program if type(t.function) is Repeat]


def check(function, backend, *args):
    step = tg.compile(function, backend)
    for given in (args, [np.cos(x) for x in args]):
        expected = function(*given)
        assert_agree(step(*given), expected)
    assert (step.traces, step.eager_calls) == (1, 0)
    assert loops_of(step)
    if "cube" not in step.source:
        assert_agree(pasted(step)(*given), expected)
    return step


@pytest.mark.parametrize("loss", LOSSES)
def test_values_and_gradients(loss, backend):
    check(loss, backend, W, h0, xs)
    check(tg.value_and_grad(loss, (0, 1, 2)), backend, W, h0, xs)
    check(tg.grad(loss), backend, W, h0, xs)


@pytest.mark.parametrize("loss", LOSSES)
def test_second_derivatives(loss):
    def slope(*args):
        return sum(np.sum(np.sin(g)) for g in tg.grad(loss, (0, 1, 2))(*args))

    check(tg.grad(slope, (0, 1, 2)), "numpy", W, h0, xs)


def total(gradients):
    return sum(np.sum(g**2) for g in gradients)


ALL = (0, 1, 2)
MAPPED = {
    "value": lambda f, axes: tg.vmap(f, axes),
    "grad outside": lambda f, axes: tg.grad(lambda *a: total(tg.vmap(f, axes)(*a)), ALL),
    "grad inside": lambda f, axes: tg.vmap(tg.grad(f, ALL), axes),
    "both": lambda f, axes: tg.grad(lambda *a: total(tg.vmap(tg.grad(f, ALL), axes)(*a)), ALL),
    "one of each": lambda f, axes: tg.grad(lambda *a: total(tg.vmap(tg.grad(f, 1), axes)(*a))),
    "two inside": lambda f, axes: tg.vmap(tg.grad(lambda *a: total(tg.grad(f, ALL)(*a))), axes),
}


def samples(axes, count=2):
    pairs = zip((W, h0, xs), axes, strict=True)
    return [
        x if axis is None else np.stack([x / (n + 1) for n in range(count)]) for x, axis in pairs
    ]


@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 0)])
@pytest.mark.parametrize("loss", [nested_data, nested_loops, swaps, no_carry])
@pytest.mark.parametrize("way", MAPPED)
def test_under_vmap_all_samples_share_one_loop(way, loss, axes):
    function = MAPPED[way](loss, axes)
    few = check(function, "numpy", *samples(axes))
    more = tg.compile(function, "numpy")
    more(*samples(axes, 4))
    assert len(loops_of(more)) == len(loops_of(few))


def test_under_two_vmaps_and_around_one(backend):
    twice = tg.vmap(tg.vmap(tg.grad(rnn), (None, 0, None)), (None, None, 0))
    assert len(loops_of(check(twice, backend, *samples((None, 0, 0))))) == 2

    def around(W, hs, xs):
        def step(hs, x):
            return hs - tg.vmap(tg.grad(lambda h: rnn(W, h * x, xs)))(hs) / 100, None

        return np.sum(np.sin(tg.scan(step, hs, xs)[0]))

    assert len(loops_of(check(tg.grad(around), backend, *samples((None, 0, None))))) == 2


def test_the_rows_of_a_jacobian_share_one_loop(backend):
    def path(W, h0, xs):
        return tg.scan(lambda h, x: (np.tanh(W @ h + x), h), h0, xs)[1]

    assert len(loops_of(check(tg.jacobian(path), backend, W, h0, xs))) == 2
    check(tg.grad(lambda *args: total(tg.jacobian(path)(*args))), backend, W, h0, xs[:2])


def test_a_write_to_a_samples_array_is_refused():
    def counts_up(row):
        tg.scan(lambda c, _: (c, row.__setitem__(0, row[0] + 1)), None, length=3)
        return row

    with pytest.raises(tg.CompileError, match="changes `row`"):
        tg.compile(tg.vmap(counts_up))(xs)


def test_each_samples_gradient_of_a_module_with_dropout(backend):
    cell = nn.Sequential(nn.Linear(3, 3, dtype=float), nn.Dropout(0.3))

    def loss(cell, xs):
        return np.sum(tg.scan(lambda h, x: (np.tanh(cell(h + x)), None), np.zeros(3), xs)[0])

    function, data = tg.vmap(tg.grad(loss), (None, 0)), np.stack([xs, -xs, xs])
    step, outcomes = tg.compile(function, backend), []
    for run in (step, function):
        tg.seed(0)
        outcomes.append(run(cell, data))
    assert_agree(*outcomes)
    assert (len(loops_of(step)), step.eager_calls) == (2, 0)


def test_third_derivatives_and_forward_mode(backend):
    def f(a):
        return tg.scan(lambda c, _: (np.sin(a * c), None), a, length=4)[0]

    check(tg.grad(tg.grad(tg.grad(f))), backend, np.float64(0.7))
    check(lambda W, *rest: tg.jvp(lambda W: rnn(W, *rest), (W,), (W * W,)), backend, W, h0, xs)
    check(tg.hessian(rnn, 1), backend, W, h0, xs)


def test_float32_stays_float32(backend):
    def f(a, xs):
        return tg.scan(lambda c, x: (a * x, c), 0.0, xs)

    single = np.float32(2), xs[:, 0].astype(np.float32)
    assert check(f, backend, *single)(*single)[1].dtype == np.float32


def test_a_long_sum_of_gradients_keeps_its_digits(backend):
    def f(a):
        return tg.scan(lambda c, _: (c + a * np.float32(0.1), None), np.float32(0), length=50_000)[
            0
        ]

    assert tg.compile(tg.grad(f), backend)(np.float32(1)) == pytest.approx(5000, rel=1e-6)


def decay(rate, steps):
    return tg.scan(lambda y, _: (y - np.sin(rate * y) / steps, y * 2), np.ones(2), length=steps)[0]


def test_the_program_does_not_grow_with_the_steps(backend):
    step, sources = tg.compile(tg.grad(lambda rate, n: decay(rate, n).sum()), backend), []
    for steps in (11, 2222):
        step(0.5, steps)
        sources.append(step.source.replace(str(steps), "N"))
    assert sources[0] == sources[1]
    assert "for step in range(N):" in sources[0]
    assert "for step in reversed(range(N)):" in sources[0]


def test_compiling_does_not_run_the_loop():
    def ignores_an_endless_loop(h):
        tg.scan(lambda c, _: (np.sin(c), None), h, length=10**15)
        return -h

    assert_agree(tg.compile(ignores_an_endless_loop)(h0), -h0)


def test_only_the_carries_are_kept_and_only_for_a_gradient():
    forward, gradient = tg.compile(decay), tg.compile(tg.grad(lambda a: decay(a, 9).sum()))
    forward(0.5, 9), gradient(0.5)
    assert [loop.outputs[1] for loop in loops_of(forward)] == [()]
    first, second = loops_of(gradient)
    assert (first.outputs[1], second.outputs[1]) == (tuple(first.inputs[:1]), ())


def test_what_no_step_changes_is_computed_before_the_loop():
    step = tg.compile(lambda W: tg.scan(lambda h, _: (np.exp(W) @ h, None), h0, length=3)[0])
    step(W)
    assert step.source.index("np.exp") < step.source.index("for step")


def test_the_backward_pass_sees_closed_over_values_as_they_were(backend):
    def f(a, h0, xs):
        scale, table = a * 2, np.ones(3)
        last, _ = tg.scan(lambda h, x: (np.sin(h * scale * table + x), None), h0, xs)
        scale = a * 5
        table *= 3
        return np.sum(last * scale * table)

    check(tg.grad(f), backend, h0, h0, xs)


def test_a_bad_label_at_a_later_step_gives_the_eager_error(backend):
    def f(W, labels):
        def step(total, y):
            return total + tg.losses.cross_entropy(xs @ W, y), None

        return tg.scan(step, 0.0, labels)[0]

    step, labels = tg.compile(tg.grad(f), backend), np.ones((4, 5), int)
    assert_agree(step(W, labels), tg.grad(f)(W, labels))
    labels[3, 0] = -1
    with pytest.raises((ValueError, IndexError), match="-1"):
        step(W, labels)


def test_a_nan_inside_gets_the_careful_gradient(backend):
    def f(x):
        return tg.scan(lambda c, v: (c + np.where(v > 0, np.sqrt(v), 0), None), 0.0, x)[0]

    step = tg.compile(tg.grad(f), backend)
    np.testing.assert_array_equal(step(np.array([4.0, 0.0])), [0.25, 0])
    assert step.eager_calls == 1


@pytest.mark.parametrize("is_nested", [False, True])
def test_training_with_dropout_and_batch_statistics(is_nested, backend):
    data, outcomes = np.random.default_rng(1).normal(size=(4, 6, 3)), []
    for is_compiled in (False, True):
        tg.seed(0)
        cell = nn.Sequential(
            nn.Linear(3, 3, dtype=float), nn.BatchNorm1d(3, dtype=float), nn.Dropout(0.3)
        )
        optimizer = tg.optim.SGD(cell.parameters(), lr=0.1)

        def train(data, cell=cell, optimizer=optimizer):
            def step(h, x):
                return np.tanh(cell(h + x)), h

            def twice(h, x):
                return tg.scan(step, h, np.stack([x, -x]))

            optimizer.zero_grad()
            loss = np.mean(tg.scan(twice if is_nested else step, np.zeros((6, 3)), data)[1] ** 2)
            loss.backward()
            optimizer.step()
            return loss.numpy()

        run = tg.compile(train, backend) if is_compiled else train
        losses = [run(data) for _ in range(3)]
        assert cell[1].num_batches_tracked == 3 * 4 * (1 + is_nested)
        outcomes.append((losses, dict(cell.state_dict()), tg.randomness.uniform((2,))))
    assert_agree(*outcomes)
    assert (run.traces, run.eager_calls, len(loops_of(run))) == (1, 0, 2)


def counts(a):
    n = 0

    def step(c, _):
        nonlocal n
        n += 1
        return c, None

    tg.scan(step, a, length=3)
    return a * n


def appends(a):
    seen = []
    tg.scan(lambda c, _: (c, seen.append(1)), a, length=3)
    return a * len(seen)


def adds_to_an_array(a):
    total = np.zeros(3)
    tg.scan(lambda c, _: (c, np.add(total, 1, out=total)), a, length=3)
    return total


def takes_from_an_iterator(a):
    numbers = iter(range(9))
    return tg.scan(lambda c, _: (c + next(numbers), None), a, length=3)[0]


layer = nn.Linear(3, 1)


def calls_backward(a):
    return tg.scan(lambda c, _: (c, layer(a).sum().backward()), a, length=3)[0]


def switches_mode(a):
    return tg.scan(lambda c, _: (c, layer.eval() and None), a, length=3)[0]


@pytest.mark.parametrize(
    "f", [counts, appends, adds_to_an_array, takes_from_an_iterator, calls_backward, switches_mode]
)
def test_a_change_outside_the_step_is_refused(f):
    with pytest.raises(tg.CompileError, match=r"tg\.scan changes `[\w.]+` outside"):
        tg.compile(f)(h0)


def test_a_wrong_carry_gives_the_eager_error():
    with pytest.raises(TypeError, match="went in as"):
        tg.compile(lambda h: tg.scan(lambda c, _: (c[1:], None), h, length=2))(h0)
