"""Train a network with one hidden layer on CIFAR-10."""

import argparse

import numpy as np

import tinygrad_lc as tg
from tinygrad_lc import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", nargs="?", help="CIFAR-10's folder or .tar.gz (default: download)")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--plot", help="a file for a picture of the learning curves")
options = parser.parse_args()

images = tg.datasets.cifar10(options.path)
data = tg.datasets.prepare(*images, num_val=max(len(images[0]) // 50, 1), num_test=None, bias=False)
for X in (data.X_train, data.X_val, data.X_test):
    X /= 64  # about the pixels' standard deviation

tg.seed(0)
model = nn.Sequential(nn.Linear(32 * 32 * 3, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = tg.optim.AdamW(model.parameters(), lr=5e-4, weight_decay=0.1)
history = tg.fit(
    model,
    data.X_train,
    data.y_train,
    optimizer=optimizer,
    scheduler=tg.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs),
    epochs=options.epochs,
    batch_size=200,
    validation=(data.X_val, data.y_val),
)

print(f"Validation accuracy: {history['val_accuracy'][-1]:.3f}")
print(f"Test accuracy: {np.mean(tg.predict(model, data.X_test).argmax(axis=1) == data.y_test):.3f}")
if options.plot:
    tg.plot.history(history).savefig(options.plot)
