"""A short tour: train a linear classifier, then watch one backward pass through its loss."""

import argparse

import numpy as np

import tinygrad_lc as tg

STEPS, LEARNING_RATE = 40, 0.2


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tinygrad_lc", description=__doc__)
    parser.add_argument("--step", action="store_true", help="take the pass one step at a time")
    options = parser.parse_args()

    x_train, y_train, x_test, y_test = tg.datasets.one_hot_toy()
    # These weights get two rows right by more than the margin, so the clip has work to do.
    start = [[1.5, 0.0], [0.0, 0.5], [0.25, 0.0], [-1.0, 1.0]]
    W = tg.tensor(start, requires_grad=True, dtype=np.float32, name="W")

    def loss_of(rows: np.ndarray, labels: np.ndarray) -> tg.Tensor:
        scores = rows @ W
        return tg.losses.hinge_loss(scores, labels)

    first_pass = tg.explain(loss_of(x_test, y_test))

    print("A linear SVM learns which half of a one-hot row holds the 1.\n")
    print("step   loss  test rows right")
    for step in range(STEPS + 1):
        loss = loss_of(x_train, y_train)
        if step % 8 == 0:
            right = np.sum(np.argmax(x_test @ W, axis=1) == y_test)
            print(f"{step:4} {loss:6.3f}  {right} of {len(y_test)}")
        loss.backward()
        with tg.no_grad():
            W -= LEARNING_RATE * W.grad
        W.grad = None

    print("\nEach step took its gradient from a backward pass like this one, which is for the")
    print("four test rows and the weights before training.\n")
    if options.step:
        first_pass.interact()
    else:
        print(first_pass)
        print("\nRun this again with --step to take the pass one step at a time.")


if __name__ == "__main__":
    main()
