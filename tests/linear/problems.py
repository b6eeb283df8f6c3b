import numpy as np


def blobs(rows=90, seed=0, dtype=np.float64):
    """Three overlapping classes in four features and a column of ones."""
    random = np.random.default_rng(seed)
    y = np.arange(rows) % 3
    X = np.column_stack([3 * np.eye(3, 4)[y] + random.normal(size=(rows, 4)), np.ones(rows)])
    return X.astype(dtype), y
