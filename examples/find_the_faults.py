"""Two faults from well-known teaching code, and how the checker finds them.

The loss layer of the notebook "Linear Classifier 01" ignores its upstream gradient. A blog post's
SVM returns before it adds the penalty. Both train, so neither fault shows by itself.
"""

import numpy as np

import tinygrad_lc as tg

rng = np.random.default_rng(0)
X, y, W = rng.normal(size=(8, 5)), rng.integers(0, 3, 8), rng.normal(size=(5, 3))
REG = 0.05


class Hinge:
    def forward(self, scores, labels):
        self.is_true = labels[:, None] == np.arange(scores.shape[1])
        self.margins = np.where(self.is_true, 0, scores - scores[self.is_true][:, None] + 1)
        return self.margins.clip(min=0).sum(axis=1).mean()

    def backward(self, upstream):
        shares = (self.margins > 0) / len(self.margins)
        return upstream * (shares - self.is_true * shares.sum(axis=1, keepdims=True))


class HingeThatIgnoresUpstream(Hinge):
    def backward(self, upstream):
        return super().backward(1.0)  # right only while nothing comes after the loss


def svm_without_penalty(W, X, y, reg):
    hinge = Hinge()
    return hinge.forward(X @ W, y), X.T @ hinge.backward(1.0)


def svm(W, X, y, reg):
    loss, gradient = svm_without_penalty(W, X, y, reg)
    return loss + reg * np.sum(W * W), gradient + 2 * reg * W


def reference(W, X, y, reg):
    """What the loss is meant to be. The engine supplies its gradient."""
    data_loss = tg.losses.hinge_loss(X @ W, y)
    with tg.stage("penalty"):
        penalty = reg * np.sum(W * W)
    return data_loss + penalty


def show(title, report):
    print(f"== {title}\n{report}\n")


show("A loss layer", tg.check_layer(HingeThatIgnoresUpstream(), X @ W, y, raises=False))
show("The layer, mended", tg.check_layer(Hinge(), X @ W, y))

# The penalty is missing from the value too, so the gradient is right for the wrong function.
# No finite difference can see that, but a reference can.
show("An SVM, by itself", tg.gradcheck(svm_without_penalty, W, X, y, REG, grad=True))
show(
    "The SVM, beside a reference",
    tg.gradcheck(svm_without_penalty, W, X, y, REG, grad=True, reference=reference, raises=False),
)
show("The SVM, mended", tg.gradcheck(svm, W, X, y, REG, grad=True, reference=reference))
