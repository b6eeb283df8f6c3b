"""Teach a small causal transformer to sort digits: it reads eight, then writes them in order."""

import argparse

import numpy as np

import tinygrad_lc as tg
from tinygrad_lc import nn

DIGITS, WIDTH, HEADS, BATCH = 8, 32, 4, 32


class Block(nn.Module):
    def __init__(self):
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x):
        normed = self.norm(x)
        x = x + self.attention(normed, normed, normed, need_weights=False, is_causal=True)[0]
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self):
        self.digits, self.places = nn.Embedding(10, WIDTH), nn.Embedding(2 * DIGITS, WIDTH)
        self.layers = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 10))

    def forward(self, text):
        """Scores for the digit that follows each one, as (batch, time, 10)."""
        return self.layers(self.digits(text) + self.places(np.arange(text.shape[1])))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1000)
steps = parser.parse_args().steps

tg.seed(0)
numbers = np.random.default_rng(0).choice(10**DIGITS, 1000 + steps * BATCH, replace=False)
questions = numbers[:, None] // 10 ** np.arange(DIGITS) % 10
test, train = np.split(np.hstack([questions, np.sort(questions)]), [1000])

model = Transformer()
optimizer = tg.optim.Adam(model.parameters(), lr=0.01)
schedule = tg.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)


@tg.compile
def step(text):
    scores = model(text[:, :-1])[:, -DIGITS:]  # only the answer can be foretold
    loss = tg.losses.cross_entropy(scores, text[:, DIGITS:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


for count, text in enumerate(tg.minibatches(train, batch_size=BATCH)):
    loss = step(text)
    schedule.step()
    if count % 100 == 0:
        print(f"step {count}: loss {loss:.3f}")

written = test[:, :DIGITS]
for _ in range(DIGITS):
    written = np.column_stack([written, tg.predict(model, written)[:, -1].argmax(axis=1)])
print(written[0, :DIGITS], "->", written[0, DIGITS:])
print(f"Unseen lists sorted without a fault: {(written == test).all(axis=1).mean():.3f}")
