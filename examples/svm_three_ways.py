"""One SVM loss and its gradient, three ways: in loops, vectorised by hand, and by the engine."""

import argparse
import timeit

import numpy as np

import tinygrad_lc as tg


def in_loops(W, X, y, reg):
    total, dW = 0.0, np.zeros_like(W)
    for row, label in zip(X, y, strict=True):
        scores = row @ W
        for rival, score in enumerate(scores):
            violation = score - scores[label] + 1
            if rival != label and violation > 0:
                total += violation
                dW[:, rival] += row
                dW[:, label] -= row
    return total / len(X) + reg * np.sum(W * W), dW / len(X) + 2 * reg * W


def by_hand(W, X, y, reg):
    scores, true = X @ W, (np.arange(len(X)), y)
    violations = np.maximum(scores - scores[true][:, None] + 1, 0)
    violations[true] = 0
    # Each violation pushes its rival's score down and the true class's score up.
    dscores = (violations > 0).astype(W.dtype)
    dscores[true] = -dscores.sum(axis=1)
    return violations.sum() / len(X) + reg * np.sum(W * W), X.T @ dscores / len(X) + 2 * reg * W


WAYS = {"in loops": in_loops, "by hand": by_hand, "by the engine": tg.linear.svm_loss}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500)
    rows = parser.parse_args().rows

    random = np.random.default_rng(0)  # made-up data, of the size and spread of CIFAR-10's
    X, y = random.normal(0, 60, (rows, 3073)), random.integers(10, size=rows)
    problem = random.normal(0, 1e-4, (3073, 10)), X, y, 2.5e4

    expected_loss, expected_dW = in_loops(*problem)
    print(f"{'':14}{'loss':>12}{'largest dW error':>18}{'milliseconds':>14}")
    for name, way in WAYS.items():
        loss, dW = way(*problem)
        np.testing.assert_allclose(loss, expected_loss, rtol=1e-12)
        np.testing.assert_allclose(dW, expected_dW, atol=1e-10)
        seconds = min(timeit.repeat(lambda way=way: way(*problem), number=1, repeat=5))
        print(f"{name:14}{loss:12.6f}{np.abs(dW - expected_dW).max():18.1e}{seconds * 1e3:14.2f}")
    print("All three agree.")


if __name__ == "__main__":
    main()
