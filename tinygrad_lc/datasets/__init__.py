"""Data sets. Each comes as `x_train, y_train, x_test, y_test`."""

from tinygrad_lc.datasets.cifar import CIFAR10_CLASSES, cifar10
from tinygrad_lc.datasets.generated import one_hot_toy, spirals
from tinygrad_lc.datasets.idx import FASHION_MNIST_CLASSES, fashion_mnist, mnist, read_idx
from tinygrad_lc.datasets.preparation import Prepared, prepare

__all__ = [
    "CIFAR10_CLASSES",
    "FASHION_MNIST_CLASSES",
    "Prepared",
    "cifar10",
    "fashion_mnist",
    "mnist",
    "one_hot_toy",
    "prepare",
    "read_idx",
    "spirals",
]
