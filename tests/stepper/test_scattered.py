import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tinygrad_lc.stepper.excerpts import statistics
from tinygrad_lc.stepper.scattered import Scattered, entries_of

MASK = np.arange(24).reshape(2, 3, 4) % 5 == 0
INDICES = [1, (0, -1, 2), [1, 1, 0], (..., slice(None, None, -2)), MASK, (None, 0, [2, 2]), [], ...]


@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_a_scattered_total_reads_as_the_written_out_one(index):
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    trace = tg.explain(lambda x: np.sum(x[index] ** 2) + x[1, 2].sum(), x)
    received = trace[-1].inputs[0]
    total = received._compact_total
    assert isinstance(total, Scattered)
    assert_allclose(entries_of(total, np.arange(24)), received.total.ravel())
    assert statistics(total) == statistics(received.total)


READS = {
    "rows": lambda table, i: table[[i]],
    "one row again and again": lambda table, i: table[[0, 0]],
    "entries": lambda table, i: table[0, 0],
    "diagonals": lambda table, i: np.diagonal(table),
}


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("name", READS)
def test_no_view_keeps_a_copy_of_a_table_for_each_read(name, is_tied):
    table = np.ones((4000, 32))

    def loss(table):
        reads = sum(READS[name](table, i).sum() for i in range(15))
        return reads + table.sum() if is_tied else reads

    tracemalloc.start()
    trace = tg.explain(loss, table)
    str(trace), trace.to_html(entries=16), str(trace.why("table", (0, 0)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * table.nbytes
