"""Separate three spiral arms, which one layer cannot do and two can. The loop is written out."""

import argparse

import numpy as np

import tinygrad_lc as tg
from tinygrad_lc import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--plot", help="a file for a picture of the decision boundary")
options = parser.parse_args()

tg.seed(0)
x_train, y_train, x_test, y_test = tg.datasets.spirals()
models = {
    "One layer": nn.Linear(2, 3),
    "Two layers": nn.Sequential(nn.Linear(2, 100), nn.ReLU(), nn.Linear(100, 3)),
}
for name, model in models.items():
    optimizer = tg.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(options.steps):
        optimizer.zero_grad()
        tg.losses.cross_entropy(model(x_train), y_train).backward()
        optimizer.step()
    accuracy = np.mean(tg.predict(model, x_test).argmax(axis=1) == y_test)
    print(f"{name}, test accuracy: {accuracy:.3f}")

if options.plot:
    tg.plot.decision_boundary(models["Two layers"], x_test, y_test).savefig(options.plot)
