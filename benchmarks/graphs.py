"""Time one round of messages over a graph's edges, forwards and backwards, beside PyTorch.

    python benchmarks/graphs.py

Each edge adds its source's features to its target's. The method is that of layers.py.
"""

import os
import warnings

os.environ |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")

import numpy as np
import torch
from layers import best_times
from scipy import sparse

import tinygrad_lc as tg

NODES, EDGES = 3000, 30_000
rng = np.random.default_rng(0)
GRAPHS = {
    "even": rng.integers(NODES, size=(2, EDGES)),
    "with hubs": (NODES * rng.random((2, EDGES)) ** 3).astype(np.int64),
}


def steps_for(source, target, x):
    adjacency = sparse.csr_array((np.ones(EDGES, x.dtype), (target, source)), (NODES, NODES))
    their_source, their_target = torch.tensor(source), torch.tensor(target)
    with warnings.catch_warnings(action="ignore"):  # that its CSR format is in beta
        their_adjacency = torch.tensor(adjacency.toarray()).to_sparse_csr()

    def by_index(x):
        total = np.zeros_like(x)
        np.add.at(total, target, x[source])
        return np.sum(total * total)

    def by_product(x):
        total = tg.ops.matmul(adjacency, x)
        return np.sum(total * total)

    def in_torch(aggregate):
        leaf = torch.tensor(x, requires_grad=True)
        return lambda: torch.autograd.grad(aggregate(leaf).square().sum(), leaf)[0].numpy()

    def added(x, messages):
        return torch.zeros_like(x).index_add_(0, their_target, messages)

    compiled = tg.compile(tg.grad(by_index))
    return {
        "By index": lambda: tg.grad(by_index)(x),
        "Compiled": lambda: compiled(x),
        "PyTorch, `x[source]`": in_torch(lambda x: added(x, x[their_source])),
        "PyTorch, `index_select`": in_torch(lambda x: added(x, x.index_select(0, their_source))),
        "Sparse product": lambda: tg.grad(by_product)(x),
        "PyTorch's": in_torch(lambda x: their_adjacency @ x),
    }


if __name__ == "__main__":
    rows = []
    for name, edges in GRAPHS.items():
        for features in (16, 32, 64):
            steps = steps_for(*edges, rng.random((NODES, features), np.float32))
            for step in steps.values():
                np.testing.assert_allclose(step(), steps["By index"](), rtol=1e-4)
            times = [f"{1e3 * seconds:.1f}" for seconds in best_times([*steps.values()])]
            rows.append([name, str(features), *times])
    headings = ["Graph", "Features", *steps]
    for cells in [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]:
        print(f"| {' | '.join(cells)} |")
