"""Time, memory and accuracy of the estimators on a sparse table like that of a text classifier.

Words follow Zipf's law, and each class favours some of its own. Times are of the processor, for a
first fit, compiling included. Memory is the peak that `tracemalloc` sees in a second fit, which
leaves out what `LinearSVC` allocates in C.
"""

import argparse
import time
import tracemalloc

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from tinygrad_lc.sklearn import SoftmaxClassifier, SVMClassifier

TOPICAL_SHARE = 0.05
TEST_ROWS = 5000


def documents(rows, columns, classes, length=100):
    """Counts of words, and each document's class."""
    random = np.random.default_rng(0)
    y = random.integers(classes, size=rows)
    owners = np.repeat(np.arange(rows), random.poisson(length, rows))
    frequencies = 1 / np.arange(3, columns + 3)
    words = random.choice(columns, len(owners), p=frequencies / frequencies.sum())
    topics = random.integers(100, columns // 5, (classes, 500))
    topical = random.random(len(owners)) < TOPICAL_SHARE
    words[topical] = topics[y[owners[topical]], random.integers(500, size=topical.sum())]
    indices = owners.astype(np.int32), words.astype(np.int32)
    return sparse.csr_array((np.ones(len(words)), indices), (rows, columns)), y


def measure(model, X, y):
    start = time.process_time()
    model.fit(X, y)
    seconds = time.process_time() - start
    tracemalloc.start()
    model.fit(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--columns", type=int, default=100_000)
    parser.add_argument("--classes", type=int, default=2)
    parser.add_argument("--counts", action="store_true", help="raw counts in place of tf-idf")
    options = parser.parse_args()
    X, y = documents(options.rows + TEST_ROWS, options.columns, options.classes)
    X = X if options.counts else TfidfTransformer().fit_transform(X)
    X, y, X_test, y_test = X[TEST_ROWS:], y[TEST_ROWS:], X[:TEST_ROWS], y[:TEST_ROWS]
    print(f"{X.shape}: {X.nnz:,} entries in {(X.data.nbytes + X.indices.nbytes) / 1e6:.0f} MB")
    for model in [SVMClassifier(), LinearSVC(), SoftmaxClassifier(), LogisticRegression()]:
        seconds, megabytes = measure(model, X, y)
        accuracy = model.score(X_test, y_test)
        print(f"{type(model).__name__:20}{seconds:7.1f} s{megabytes:7.0f} MB{accuracy:8.3f}")
