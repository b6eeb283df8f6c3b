"""Teach an LSTM to predict the next character of a text, then let it write."""

import argparse
from pathlib import Path

import numpy as np

import tinygrad_lc as tg
from tinygrad_lc import nn

LENGTH, BATCH = 32, 16
NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
COUNTING = "".join(f"after {NUMBERS[n]} comes {NUMBERS[n + 1]}.\n" for n in range(8)) * 4


class CharRNN(nn.Module):
    def __init__(self, characters, hidden=64):
        self.embedding = nn.Embedding(characters, 16)
        self.lstm = nn.LSTM(16, hidden, batch_first=True)
        self.output = nn.Linear(hidden, characters)

    def forward(self, codes, state=None):
        hidden, state = self.lstm(self.embedding(codes), state)
        return self.output(hidden), state


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", nargs="?", type=Path, help="a UTF-8 text (default: a counting rhyme)")
parser.add_argument("--steps", type=int, default=500)
options = parser.parse_args()
text = options.path.read_text("utf-8-sig") if options.path else COUNTING
if len(text) <= LENGTH:
    parser.error(f"the text needs more than {LENGTH} characters")
alphabet, codes = np.unique(list(text), return_inverse=True)
passages = np.lib.stride_tricks.sliding_window_view(codes, LENGTH + 1)

tg.seed(0)
rng = np.random.default_rng(0)
model = CharRNN(len(alphabet))
optimizer = tg.optim.Adam(model.parameters(), lr=0.01)
for step in range(options.steps):
    batch = passages[rng.integers(len(passages), size=BATCH)]
    scores, _ = model(batch[:, :-1])
    loss = tg.losses.cross_entropy(scores.reshape(-1, len(alphabet)), batch[:, 1:].ravel())
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    if step % 100 == 0:
        print(f"step {step}: loss {loss:.3f}")

written, state = [codes[0]], None
with tg.no_grad():
    for _ in range(200):
        scores, state = model([[written[-1]]], state)
        chances = tg.ops.softmax(2 * scores[0, 0]).numpy()  # doubled scores take fewer risks
        written.append(rng.choice(len(alphabet), p=chances))
print("".join(alphabet[written]))
