"""Forward and backward passes written by hand: no graph, no checks."""

import numpy as np
import workloads
from numpy.lib.stride_tricks import sliding_window_view


def hinge(params, X, y):
    (W,), rows = params, np.arange(len(y))
    scores = X @ W
    margins = np.maximum(scores - scores[rows, y][:, None] + 1, 0)
    loss = margins.sum() / len(y) - 1 + workloads.REG * np.vdot(W, W)
    d_scores = np.sign(margins)
    d_scores[rows, y] -= d_scores.sum(axis=1)
    return loss, [(d_scores.T @ X).T / len(y) + 2 * workloads.REG * W]


def rnn(params, inputs, h):
    Wx, Wh, b = params
    states = [h]
    for projected in inputs @ Wx + b:
        states.append(np.tanh(projected + states[-1] @ Wh))
    d_h, d_sums = 2 * states[-1], []
    for h in states[:0:-1]:
        d_sums.append(d_h * (1 - h * h))
        d_h = d_sums[-1] @ Wh.T
    d_sum, earlier = np.concatenate(d_sums[::-1]), np.concatenate(states[:-1])
    d_Wx = inputs.reshape(len(d_sum), -1).T @ d_sum
    return np.vdot(states[-1], states[-1]), [d_Wx, earlier.T @ d_sum, d_sum.sum(axis=0)]


def chain(params):
    x, slope = params[0][()], params[0].dtype.type(1)
    for _ in range(150):
        x, slope = x + 0.01 * np.sin(x), slope * (1 + 0.01 * np.cos(x))
    return x, [slope]


def cross_entropy(scores, y):
    rows = np.arange(len(y))
    chances = np.exp(scores - scores.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    loss = -np.log(chances[rows, y]).sum() / len(y)
    chances[rows, y] -= 1
    return loss, chances / len(y)


def mlp(params, X, y):
    W1, b1, W2, b2 = params
    hidden = np.maximum(X @ W1 + b1, 0)
    loss, d_scores = cross_entropy(hidden @ W2 + b2, y)
    d_hidden = (d_scores @ W2.T) * (hidden > 0)
    return loss, [X.T @ d_hidden, d_hidden.sum(0), hidden.T @ d_scores, d_scores.sum(0)]


CORNERS = [(..., slice(i, None, 2), slice(j, None, 2), slice(None)) for i in (0, 1) for j in (0, 1)]


def conv_block(x, kernel, bias):
    """Convolve, clip and pool images laid out (channels, height, width, batch)."""
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2)).transpose(0, 4, 5, 1, 2, 3)
    columns, filters = windows.reshape(kernel[0].size, -1), kernel.reshape(len(kernel), -1)
    mixed = (filters @ columns + bias[:, None]).reshape(len(kernel), *x.shape[1:])
    a, b, c, d = (mixed[corner] for corner in CORNERS)
    pooled = np.maximum(np.maximum(a, b), np.maximum(c, d))

    def backward(g, needs_input):
        g, d_mixed = g * (pooled > 0), np.empty_like(mixed)
        for corner in CORNERS:
            d_mixed[corner] = g * (mixed[corner] == pooled)
        d_mixed, d_padded = d_mixed.reshape(len(kernel), -1), np.zeros_like(padded)
        if needs_input:
            d_windows = (filters.T @ d_mixed).reshape(windows.shape)
            for i, j in np.ndindex(3, 3):
                d_padded[:, i : i + x.shape[1], j : j + x.shape[2]] += d_windows[:, i, j]
        d_kernel = (d_mixed @ columns.T).reshape(kernel.shape)
        return d_padded[:, 1:-1, 1:-1], d_kernel, d_mixed.sum(axis=1)

    return np.maximum(pooled, 0), backward


def conv(params, X, y):
    K1, b1, K2, b2, W, b = params
    first, first_backward = conv_block(X.transpose(1, 2, 3, 0), K1, b1)
    second, second_backward = conv_block(first, K2, b2)
    features = second.reshape(-1, len(y))
    loss, d_scores = cross_entropy(features.T @ W + b, y)
    d_first, d_K2, d_b2 = second_backward((W @ d_scores.T).reshape(second.shape), True)
    _, d_K1, d_b1 = first_backward(d_first, False)
    return loss, [d_K1, d_b1, d_K2, d_b2, features @ d_scores, d_scores.sum(0)]


def by_hand(work):
    functions = {"hinge": hinge, "rnn": rnn, "chain": chain, "mlp": mlp, "conv": conv}
    if not (function := functions.get(work.kind)):
        return None
    optimizer = work.trains and workloads.AdamInPlace(work.params)

    def step():
        gradients = function(work.params, *work.data)[1]
        if optimizer:
            optimizer.step(gradients)
        return gradients

    return step
