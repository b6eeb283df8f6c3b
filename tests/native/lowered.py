"""Checking that a function runs as machine code, and gives NumPy's result."""

import ctypes
import mmap
import operator
import sys

import numpy as np
from hypothesis import strategies as st

import tinygrad_lc as tg
from tests.compiler.agreement import assert_agree
from tinygrad_lc.compiler.backends import prepared
from tinygrad_lc.compiler.native.kernels import Kernel
from tinygrad_lc.compiler.native.rules import is_view
from tinygrad_lc.compiler.program import CONSTANT, INPUT, RETURN

FLOATS = st.sampled_from(["f4", "f8"])
DTYPES = st.sampled_from(["f4", "f8", "f4", "f8", "i8", "i4", "u1", "i2", "u8", "?"])
SIZES = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 10, 16, 17, 33, 70])  # around each width of vector


def left_to_numpy(step):
    """The calls of the latest program that no kernel makes."""
    terms = prepared(step._entries[0].program, "native")
    return [
        term.function
        for term in terms
        if term.function not in (CONSTANT, INPUT, RETURN)
        and type(term.function) is not Kernel
        and not is_view(term)
        and not (term.function is operator.getitem and type(term.args[0].function) is Kernel)
    ]


def check(function, *args, left=()):
    step = tg.compile(function, backend="native")
    before = [np.copy(arg) for arg in args]
    expected = function(*args)
    for _ in range(2):  # the second call goes straight to the machine code
        assert_agree(step(*args), expected)
    np.testing.assert_equal(list(args), before)
    assert (step.backend, step.eager_calls, left_to_numpy(step)) == ("native", 0, list(left))
    return step


def fenced(array, at_end):
    """A copy beside a page that may not be touched, so that a stray read ends the process."""
    if sys.platform == "win32":
        return array.copy()
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (0, room + mmap.PAGESIZE):
        address, size = ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0
    start = mmap.PAGESIZE + (room - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@st.composite
def laid_out(draw, shape, dtype, low=None, high=None):
    """Random entries. The axes lie in any order, and run either way, with gaps or not at all."""
    dtype, rank = np.dtype(dtype), len(shape)
    order = draw(st.permutations(range(rank)))
    steps = [draw(st.sampled_from([1, 1, 1, 1, -1, 2, 0])) for _ in shape]
    stored = [(shape[axis] - 1) * abs(steps[axis]) + 1 for axis in order]
    random = np.random.default_rng(draw(st.integers(0, 99)))
    if dtype.kind == "f":
        values = random.uniform(0.5, 2, stored) * random.choice([-1, 1], stored)
    else:
        low = (-9 if dtype.kind == "i" else 0) if low is None else low
        values = random.integers(low, high or (2 if dtype.kind == "b" else 10), stored)
    array = fenced(np.array(values, dtype), draw(st.booleans())).transpose(np.argsort(order))
    array = array[(*[slice(None, None, step or 1) for step in steps], ...)]
    return np.broadcast_to(array, shape)


def shapes(least=0, most=3):
    return st.lists(SIZES, min_size=least, max_size=most).map(tuple)
