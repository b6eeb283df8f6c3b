"""Train a network with two convolutions on Fashion-MNIST."""

import argparse

import numpy as np

import tinygrad_lc as tg
from tinygrad_lc import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", nargs="?", help="the folder of the four IDX files (default: download)")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--save", help="an .npz file for the trained weights")
options = parser.parse_args()

x_train, y_train, x_test, y_test = tg.datasets.fashion_mnist(options.path)
x_train, x_test = (x[:, None].astype(np.float32) / 255 for x in (x_train, x_test))  # one channel

tg.seed(0)
model = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding=1),
    nn.MaxPool2d(2),
    nn.ReLU(),  # the same result as before the pooling, on a quarter of the pixels
    nn.Conv2d(16, 32, 3, padding=1),
    nn.MaxPool2d(2),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(32 * 7 * 7, 128),
    nn.ReLU(),
    nn.Linear(128, 10),
)
print(model)
optimizer = tg.optim.Adam(model.parameters(), lr=2e-3)
scheduler = tg.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs)
tg.fit(model, x_train, y_train, optimizer=optimizer, scheduler=scheduler, epochs=options.epochs)

print(f"Test accuracy: {np.mean(tg.predict(model, x_test).argmax(axis=1) == y_test):.3f}")
if options.save:
    tg.save(options.save, model)
