"""A linear classifier on four one-hot inputs, as in the notebook "Linear Classifier 01".

The notebook writes each backward pass by hand. Here the engine does, and the numbers are the same.
Then come two things that it leaves undone: shuffling the batches, and a second layer.
"""

import numpy as np

import tinygrad_lc as tg

x_train, y_train, x_test, y_test = tg.datasets.one_hot_toy()


class Linear:
    def __init__(self, random, inputs=4, outputs=2):
        self.w = tg.tensor(random.random((inputs, outputs)), requires_grad=True, dtype=np.float32)
        self.b = tg.tensor(random.random(outputs), requires_grad=True, dtype=np.float32)
        self.parameters = [self.w, self.b]

    def __call__(self, x):
        return x @ self.w + self.b


class TwoLayers:
    def __init__(self, random, hidden=8):
        self.first, self.second = Linear(random, 4, hidden), Linear(random, hidden, 2)
        self.parameters = self.first.parameters + self.second.parameters

    def __call__(self, x):
        return self.second(tg.ops.relu(self.first(x)))


def loss_of(model, x, y):
    # The notebook counts the true class's own margin, so its loss cannot fall below 1.
    return tg.losses.hinge_loss(model(x), y, include_true_class=True)


def train(model, pick_rows, steps=100, step_size=0.1):
    """For each step, the batch's loss before the update and the test loss after it."""
    log = []
    for _ in range(steps):
        rows = pick_rows()
        loss = loss_of(model, x_train[rows], y_train[rows])
        loss.backward()
        with tg.no_grad():
            for parameter in model.parameters:
                parameter -= step_size * parameter.grad
                parameter.grad = None
            log.append((loss.item(), loss_of(model, x_test, y_test).item()))
    return log


def show(title, *arrays):
    print(f"\n{title}", *arrays, sep="\n")


def report(name, model):
    right = np.sum(model(x_test).numpy().argmax(axis=1) == y_test)
    print(f"\n{name}: {right} of 4 test rows right")


def main():
    random = np.random.RandomState(101)
    random.randint(0, 4, 12)  # the notebook's first draw, which made x_train

    show("Scores of the training rows", Linear(random)(x_train).numpy())

    model = Linear(random)
    loss = loss_of(model, x_test, y_test)
    loss.backward()
    show("Scores and loss of the test rows", model(x_test).numpy(), loss.numpy())
    show("dw and db", model.w.grad, model.b.grad)
    show("w and b", model.w.numpy(), model.b.numpy())

    # The notebook draws a permutation but never uses it, so it only ever sees rows 0 to 3.
    model = Linear(random)
    log = train(model, lambda: np.arange(4))
    rows = [f"{step} {batch:.7f} {test:.7f}" for step, (batch, test) in enumerate(log)]
    show("Step, training loss, test loss", *rows)
    show("Trained w and b", model.w.numpy(), model.b.numpy())
    report("Always the first four rows", model)

    for name, model in [("Shuffled", Linear(random)), ("Two layers", TwoLayers(random))]:
        train(model, lambda: random.permutation(len(x_train))[:4])
        report(name, model)


if __name__ == "__main__":
    main()
