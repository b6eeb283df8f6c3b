"""Linear classifiers, trained by minibatch descent on gradients from the engine."""

from tinygrad_lc.linear.classifiers import (
    LinearClassifier,
    LinearSVM,
    SoftmaxClassifier,
    softmax_loss,
    svm_loss,
)
from tinygrad_lc.linear.descent import DivergenceError
from tinygrad_lc.linear.search import Search, grid_search

__all__ = [
    "DivergenceError",
    "LinearClassifier",
    "LinearSVM",
    "Search",
    "SoftmaxClassifier",
    "grid_search",
    "softmax_loss",
    "svm_loss",
]
