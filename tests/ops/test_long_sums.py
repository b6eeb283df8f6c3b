"""Many terms in a narrow dtype give the gradient that float64 gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tinygrad_lc import losses, nn, ops

N = 200_000  # more than float16 can count, and enough to put a float32 running total 0.1% off
TOLERANCE = {np.float16: 4e-3, np.float32: 2e-5}
rng = np.random.default_rng(0)
# Few distinct values, so that the errors of a running total all lean one way.
ROWS = rng.choice([0.3, 0.7], size=(N, 2)).astype(np.float16)
LABELS = (np.arange(N) % 5 == 0).astype(int)
FIRST = np.zeros(N, int)


def written(w, rows):
    filled = rows * w[0]
    filled[:] = w
    return np.mean(filled * rows)


def added_at(w, rows):
    bins = 0 * w
    np.add.at(bins, FIRST, rows[:, 0] * w[0] / 8)
    return np.sum(np.log(bins + 1))


def batch_norm(w, rows):
    return np.mean(nn.BatchNorm1d(2, eps=0.1, affine=False)(rows * w) * rows)


def images(rows):
    return rows.reshape(-1, 1, 10, 10)


PROGRAMS = {
    "bias": lambda w, rows: np.mean(rows + w),
    "scale": lambda w, rows: np.mean(rows * w),
    "scalar": lambda w, rows: np.mean(rows * w[0]),
    "broadcast_to": lambda w, rows: np.mean(np.broadcast_to(w, rows.shape) * rows),
    "tile": lambda w, rows: np.mean(np.tile(w, (N, 1)) * rows),
    "repeat": lambda w, rows: np.mean(np.repeat(w, N) * rows.ravel()),
    "pad": lambda w, rows: np.mean(np.pad(w, N, "edge")),
    "index": lambda w, rows: np.mean(w[LABELS] * rows[:, 0]),
    "embedding": lambda w, rows: np.mean(w[None][np.zeros(N, int)] * rows),
    "write": written,
    "add.at": added_at,
    "sum": lambda w, rows: np.sum(np.log(np.sum(rows * w / 8, axis=0))),
    "strided sum": lambda w, rows: np.log(np.sum((np.hstack([rows, rows]) * w[0] / 16)[:, :2])),
    "mean": lambda w, rows: np.sum(np.mean(rows * w, axis=0) ** 2),
    "mean where": lambda w, rows: np.mean(rows * w, where=rows > 0.5) ** 2,
    "nanmean": lambda w, rows: np.sum(np.nanmean(rows * w, axis=0) ** 2),
    "average": lambda w, rows: np.sum(np.average(rows * w, axis=0, weights=rows[:, 0]) ** 2),
    "var": lambda w, rows: np.sum(np.var(rows * w, axis=0)),
    "std": lambda w, rows: np.sum(np.std(rows * w, axis=0)),
    "nanstd": lambda w, rows: np.sum(np.nanstd(rows * w, axis=0)),
    "max": lambda w, rows: np.sum(np.max(rows * w, axis=0)),
    "norm": lambda w, rows: np.sum(np.linalg.norm(rows * w, axis=0)) / 256,
    "norm 3": lambda w, rows: np.sum(np.linalg.norm(rows * w, 3, axis=0)) / 32,
    "cumsum": lambda w, rows: np.mean(np.cumsum(rows * w / 4096, axis=0)),
    "einsum": lambda w, rows: np.mean(np.einsum("ij,j->ij", rows, w)),
    "einsum of one": lambda w, rows: np.sum(np.log(np.einsum("ij->j", rows * w / 8))),
    "matrix by vector": lambda w, rows: np.mean(rows @ w),
    "matrix by column": lambda w, rows: np.mean(rows @ w[:, None]),
    "matrix by matrix": lambda w, rows: np.mean(rows @ np.outer(w, w)),
    "stack of products": lambda w, rows: np.mean(np.outer(w, w) @ rows[:, :, None]),
    "dot": lambda w, rows: np.log((rows[:, 0] * w[0] / 8) @ rows[:, 1]),
    "convolve": lambda w, rows: np.mean(np.convolve(rows[:, 0], w)),
    "conv2d": lambda w, rows: np.mean(ops.conv2d(images(rows), w.reshape(1, 1, 1, 2))),
    "logsumexp": lambda w, rows: np.sum(ops.logsumexp(rows * w, axis=0)),
    "softmax": lambda w, rows: np.sum(ops.softmax(rows * w, axis=0) * rows),
    "log_softmax": lambda w, rows: np.mean(ops.log_softmax(4 * rows * w, axis=0)),
    "batch norm": batch_norm,
    "cross entropy": lambda w, rows: losses.cross_entropy(rows * w, LABELS),
    "hinge": lambda w, rows: losses.hinge_loss(rows * w, LABELS),
    "squared error": lambda w, rows: losses.mean_squared_error(rows * w, 0 * rows),
    "logistic": lambda w, rows: losses.binary_cross_entropy_with_logits(rows * w, 0 * rows),
}


def gradient(program, dtype, transform=lambda f: f):
    scaled = tg.grad(lambda w, rows: 1024 * program(w, rows))
    return transform(scaled)(np.array([0.75, 1.25], dtype), ROWS.astype(dtype))


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_long_sum(name, dtype):
    found, wanted = gradient(PROGRAMS[name], dtype), gradient(PROGRAMS[name], np.float64)
    assert found.dtype == dtype
    assert_allclose(found, wanted, rtol=0, atol=TOLERANCE[dtype] * np.abs(wanted).max())


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    "name", ["bias", "embedding", "std", "log_softmax", "cumsum", "norm", "dot"]
)
def test_a_long_sum_in_compiled_code(name, dtype):
    found = gradient(PROGRAMS[name], dtype, tg.compile)
    assert found.dtype == dtype
    assert_allclose(found, gradient(PROGRAMS[name], np.float64), rtol=TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_a_long_sum_in_a_second_derivative(dtype):
    rows = ROWS.astype(dtype)
    hessian = tg.hessian(lambda b: 1024 * np.mean((rows + b) ** 2))(np.zeros(2, dtype))
    assert_allclose(hessian, 1024 * np.eye(2), rtol=TOLERANCE[dtype])


USES = {
    "whole": lambda w: w * 0.1,
    "by index": lambda w: w[:] * 0.1,
    "both ways": lambda w: w * 0.05 + w[:] * 0.05,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("dtype", "uses"), [(np.float16, 600), (np.float32, 8000)])
def test_an_array_that_is_used_many_times(use, dtype, uses):
    w = tg.tensor(np.ones(2, dtype), requires_grad=True)
    np.sum(np.stack([USES[use](w) for _ in range(uses)])).backward()
    assert w.grad.dtype == dtype
    assert_allclose(w.grad, 0.1 * uses, rtol=TOLERANCE[dtype])


def test_an_array_that_one_op_is_given_many_times():
    found = tg.grad(lambda w: np.sum(np.stack([w] * 20_000) * 0.1))(np.ones(2, np.float32))
    assert_allclose(found, 2000, rtol=TOLERANCE[np.float32])


def test_a_wide_total_under_each_tool():
    def f(w):
        path = np.zeros_like(np.outer(w, w))
        for step in range(40):
            path[step] = path[step - 1] + w * w / 8
        return np.sum(path[-1] + path[-1])

    w = np.ones(40, np.float16)
    for found in (tg.grad(f)(w), tg.compile(tg.grad(f))(w), tg.hvp(f, (w,), (w,))):
        assert found.dtype == np.float16
        assert_allclose(found, 20)
    tracked = tg.tensor(w, requires_grad=True, name="w")
    assert "20" in str(tg.explain(f(tracked)))
