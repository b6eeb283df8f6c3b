"""Tune a linear SVM on CIFAR-10, test the best one, and plot what it learned."""

import argparse
import sys
from pathlib import Path

import numpy as np

import tinygrad_lc as tg


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="CIFAR-10's folder or .tar.gz (default: download)")
    parser.add_argument("--out", type=Path, default=Path(), help="where to write the plots")
    parser.add_argument("--iters", type=int, default=1500, help="steps for each cell")
    options = parser.parse_args()

    try:  # find out now, and not after training, if something is missing
        plot = tg.plot
        options.out.mkdir(parents=True, exist_ok=True)
        images = tg.datasets.cifar10(options.path)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(str(error))
    data = tg.datasets.prepare(*images, num_val=max(len(images[0]) // 50, 1))

    search = tg.linear.grid_search(
        data.X_train,
        data.y_train,
        data.X_val,
        data.y_val,
        learning_rates=[1e-7, 5e-5],
        regs=[2.5e4, 5e4],
        num_iters=options.iters,
        seed=0,
        verbose=True,
    )
    print(search)
    print(f"Best validation accuracy: {search.results[search.best_cell][1]:.3f}")
    print(f"Test accuracy: {np.mean(search.best.predict(data.X_test) == data.y_test):.3f}")

    figures = {
        "svm_loss.png": plot.loss_curve(search.histories[search.best_cell]),
        "svm_grid.png": plot.grid_accuracies(search),
        "svm_weights.png": plot.class_weights(search.best, tg.datasets.CIFAR10_CLASSES),
    }
    for name, figure in figures.items():
        figure.savefig(options.out / name)
        print(f"Wrote {options.out / name}")


if __name__ == "__main__":
    main()
