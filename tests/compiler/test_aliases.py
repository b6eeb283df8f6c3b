"""A program does not depend on where its arguments lie in memory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_lc as tg


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: a * (2 if a is b else 3),
        lambda a, b: a * (2 if np.shares_memory(a, b) else 3),
        lambda a, b: a * (2 if np.may_share_memory(a[1:], b) else 3),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_aliased_arguments_run_eagerly_where_the_function_can_tell(f, order):
    x, compiled = np.ones(2), tg.compile(f)
    for other in [x, x[:], np.ones(2)][::order]:
        assert_array_equal(compiled(x, other), f(x, other))
    assert (compiled.traces, compiled.eager_calls) == (1, 2)


def test_other_functions_compile_for_aliased_arguments():
    x, compiled = np.ones(2), tg.compile(lambda a, b, c=None: a + b if c is None else c)
    assert compiled(x, x).tolist() == [2, 2] and compiled(x, x * 2).tolist() == [3, 3]
    assert (compiled.traces, compiled.eager_calls) == (1, 0)


def test_base_is_refused():
    with pytest.raises(tg.CompileError, match="base"):
        tg.compile(lambda x: x * (x.base is None))(np.ones(2))


def test_a_memmap_is_an_array(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(6.0))
    data, compiled = np.load(tmp_path / "x.npy", mmap_mode="r"), tg.compile(lambda p: p["x"] * 2)
    assert [compiled({"x": data[n : n + 2]}).tolist() for n in (0, 2)] == [[0, 2], [4, 6]]
    assert (compiled.traces, compiled.eager_calls) == (1, 0)
