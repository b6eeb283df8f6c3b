import contextlib
import os
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinygrad_lc.datasets import pickles
from tinygrad_lc.datasets.pickles import read_arrays

DATA = np.arange(250, 256, dtype=np.uint8).reshape(2, 3)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("key", ["data", b"data"])
def test_agrees_with_pickle(protocol, key):
    values = [DATA, np.asfortranarray(DATA), DATA.astype(">i4"), [1, 300, -7], list(DATA[0]), [4]]
    for value in values:
        content = pickle.dumps({"names": ["a", "a", 0.5, None], key: value}, protocol)
        np.testing.assert_array_equal(read_arrays(content, "data")[0], value)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_runs_no_code(tmp_path, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(ValueError, match=r"mkdir.*no code from a file is run"):
        read_arrays(pickle.dumps({"data": DATA, "more": MakesAFolder()}, protocol), "data")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "value", [np.array([1, None]), np.ones(2), [[1]], ["1"], [2**70], "text", {}], ids=repr
)
def test_only_integers_are_read(value):
    with pytest.raises(ValueError, match="not a pickled dict with integer arrays"):
        read_arrays(pickle.dumps({"data": value}), "data")


@pytest.mark.parametrize(
    "content",
    [
        b"\x80\x02Nr\xff\xff\xff\x7f.",
        b"\x80\x04B\xff\xff\xff\x7f.",
        b"\x80\x02}U\x04datacnumpy\nndarray\nJ\xff\xff\xff\x7f\x85Rs.",
        b"\x80\x02})" + b"q\x00h\x00\x86" * 100 + b"Ns.",
    ],
    ids=["a huge memo", "a huge string", "a huge array", "a key of 2**100 parts"],
)
def test_a_small_file_claims_little(content):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError):
            read_arrays(content, "data")
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_a_long_program_is_refused(monkeypatch):
    monkeypatch.setattr(pickles, "MAX_INSTRUCTIONS", 100)
    with pytest.raises(ValueError, match="more than 100 instructions"):
        read_arrays(pickle.dumps({"data": [1] * 200}), "data")


@pytest.mark.filterwarnings("ignore:invalid .*escape")
@given(st.sampled_from([2, 4, 5]), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255))))
def test_damage_gives_integers_or_a_value_error(protocol, changes):
    content = bytearray(pickle.dumps({"data": DATA}, protocol))
    for place, byte in changes[:3]:
        content[place % len(content)] = byte
    with contextlib.suppress(ValueError):
        assert read_arrays(bytes(content), "data")[0].dtype.kind in "iu"
