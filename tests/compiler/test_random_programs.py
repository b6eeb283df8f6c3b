"""Compiled against eager, on random programs whose values are reused, viewed and written to."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_lc as tg
from tests.compiler.agreement import assert_agree, pasted

# Each makes a square matrix from earlier ones (a, b), the labels y and the float r.
EXPRESSIONS = [
    "a + b", "a - b * r", "np.tanh(a * b)", "a / (2 + b * b)", "-a", "1 * a", "a.copy()", "a.T",
    "a[::-1]", "np.sin(a @ b)", "np.dot(a, b.T) / n", "np.maximum(a, 0.1)", "tg.ops.relu(a)",
    "np.where(a > 0.1, b, 0)", "a * np.where(b > 0.1, 1.5, -0.5)", "np.tanh(a) ** 2",
    "a + b[0]", "a * np.cos(b[:, :1])", "a - np.mean(b, axis=0)", "a + np.sum(b, axis=-1) / n",
    "a - np.max(b, axis=1, keepdims=True)", "a + np.tanh(np.sum(a * b))", "a + b.mean()",
    "a + b.sum(axis=0, keepdims=True) / n", "a + np.broadcast_to(b[0], (n, n))", "a[y]",
    "a + b[np.arange(n), y]", "a * (y.reshape(-1, 1) == np.arange(n))", "a.astype(np.float64)",
    "a - tg.ops.gather(b, y, keepdims=True)", "a + np.tanh(tg.losses.hinge_loss(b, y, r))",
    "a + np.tanh(tg.losses.cross_entropy(b, y))", "tg.ops.softmax(a)", "a * np.ones((n, n))",
    "np.concatenate([a[1:], b[:1]])", "a.reshape(-1)[::-1].reshape(n, n) + 0",
    "np.zeros_like(a) + b[0, 0]",
]  # fmt: skip
# Each changes a new matrix v, of which there may be views by then.
WRITES = ["v[0] = b[1]", "v += b", "v[:, 1] *= r", "v[np.arange(n), y] = 0", "v[1:] = v[:-1]"]
WRITES += ["v[1] += v[0]", "v[y] += b", "v[0, 0] += r", "v[1:] += v[:-1]"]
WRITES += ["v.T[0] = b[1]", "v.reshape(-1)[1] += r"]


@st.composite
def programs(draw):
    lines, names = [], ["p", "q"]
    for step in range(draw(st.integers(1, 10))):
        lines.append(f"a, b = {draw(st.sampled_from(names))}, {draw(st.sampled_from(names))}")
        if draw(st.integers(0, 4)):
            lines.append(f"v{step} = {draw(st.sampled_from(EXPRESSIONS))}")
        else:
            lines.append(
                f"v = (a + b) / 2; v{step} = {draw(st.sampled_from(['v', 'v.T', 'v + 1']))}"
            )
            lines += draw(st.lists(st.sampled_from(WRITES), min_size=1, max_size=3))
        names.append(f"v{step}")
    results = draw(st.lists(st.sampled_from(names), max_size=2))
    lines.append(f"return np.mean(np.sin({names[-1]}) * p), [{', '.join(results)}]")
    return "\n    ".join(["def f(p, q, y, r, n):", *lines])


@settings(max_examples=10 * settings().max_examples)
@given(programs(), st.sampled_from([2, 3, 30]), st.sampled_from([None, 0, (0, 1, 3)]), st.data())
def test_compiled_and_pasted_agree_with_eager(backend, text, n, argnums, data):
    scope = {"np": np, "tg": tg}
    exec(text, scope)
    f = scope["f"] if argnums is None else tg.value_and_grad(scope["f"], argnums, has_aux=True)
    step, rng = tg.compile(f, backend), np.random.default_rng(data.draw(st.integers(0, 99)))
    orders = data.draw(st.sampled_from(["CC", "CF", "FF"]))
    for _ in range(2):
        p, q = (rng.normal(size=(n, n)).copy(order) for order in orders)
        args = p, q, rng.integers(0, n, n), rng.uniform(0.5, 1.5), n
        for array in args[:3]:
            array.flags.writeable = False
        expected = f(*args)
        assert_agree(step(*args), expected)
        assert_agree(pasted(step)(*args), expected)
    assert (step.backend, step.traces, step.eager_calls) == (backend, 1, 0)
