"""Time the default gradient check of a 3073 × 10 SVM on 200 rows, against PyTorch's.

    python benchmarks/gradcheck.py [--python PATH]

PATH is an interpreter that has PyTorch; by default, this one.
"""

import argparse
import subprocess
import sys
import timeit

import numpy as np

REG = 2.5e4
rng = np.random.default_rng(0)
X = np.hstack([rng.uniform(-128, 128, (200, 3072)), np.ones((200, 1))])
y = rng.integers(0, 10, 200)
W = 1e-3 * rng.normal(size=(3073, 10))


def time_torch():
    import torch

    torch.set_num_threads(1)
    data, labels = torch.tensor(X), torch.tensor(y)

    def loss(weights):
        hinge = 10 * torch.nn.functional.multi_margin_loss(data @ weights, labels)
        return hinge + REG * (weights * weights).sum()

    weights = torch.tensor(W, requires_grad=True)
    check = lambda: torch.autograd.gradcheck(loss, weights, raise_exception=False)  # noqa: E731
    print(timeit.timeit(check, number=1))


def time_ours():
    import tinygrad_lc as tg

    def loss(W):
        return tg.losses.hinge_loss(X @ W, y) + REG * np.sum(W * W)

    def one_wrong_entry(W):
        gradient = tg.grad(loss)(W)
        gradient[1234, 7] *= 1.001
        return gradient

    def find():
        report = tg.gradcheck(loss, W, grad=one_wrong_entry, raises=False)
        assert [entry.index for entry in report.entries] == [(1234, 7)], report

    checks = {
        "tg.gradcheck": lambda: tg.gradcheck(loss, W),
        "tg.gradcheck, hand-written": lambda: tg.gradcheck(
            tg.linear.svm_loss, W, X, y, REG, grad=True
        ),
        "tg.gradcheck, naming one entry 0.1% off": find,
    }
    return {name: min(timeit.repeat(check, number=1, repeat=5)) for name, check in checks.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--torch-only", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.torch_only:
        return time_torch()
    ours = time_ours()
    command = [options.python, __file__, "--torch-only"]
    peer = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"{'torch.autograd.gradcheck':40} {peer:8.3f} s")
    for name, seconds in ours.items():
        print(f"{name:40} {seconds:8.3f} s {peer / seconds:6.0f}× as fast")


if __name__ == "__main__":
    main()
