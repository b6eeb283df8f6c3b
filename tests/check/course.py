"""Layers as courses write them, `out, cache = forward(...)` and `backward(dout, cache)`.

Each backward takes the name of a fault to plant.
"""

import numpy as np

rng = np.random.default_rng(3)
N, D, H = 8, 5, 4
X, Y = rng.normal(size=(N, D)), rng.integers(0, D, N)


def affine_forward(x, w, b):
    return x.reshape(len(x), -1) @ w + b, (x, w)


def affine_backward(dout, cache, fault=None):
    x, w = cache
    db = dout.mean(axis=0) if fault == "mean for sum" else dout.sum(axis=0)
    return (dout @ w.T).reshape(x.shape), x.reshape(len(x), -1).T @ dout, db


def leaky_forward(x):
    return np.where(x > 0, x, 0.1 * x), x


def leaky_backward(dout, x, fault=None):
    return dout * np.where(x > 0, 1, {"no leak": 0, "wrong leak": 0.01}.get(fault, 0.1))


def clip_forward(x):
    return x.clip(-1, 1), x


def clip_backward(dout, x, fault=None):
    return dout if fault == "no mask" else dout * (np.abs(x) < 1)


def cube_forward(x):
    return x**3, x


def cube_backward(dout, x, fault=None):
    dx = 3 * x**2 * (1 if fault == "no upstream" else dout)
    return dx.clip(-2, 2) if fault == "clipped" else dx


def batchnorm_forward(x, gamma, beta, bn_param):
    mean, std = x.mean(axis=0), np.sqrt(x.var(axis=0) + bn_param["eps"])
    bn_param["running_mean"] = 0.9 * bn_param["running_mean"] + 0.1 * mean
    return gamma * (x - mean) / std + beta, ((x - mean) / std, std, gamma)


def batchnorm_backward(dout, cache, fault=None):
    normed, std, gamma = cache
    d = dout * gamma / std
    dx = d - (fault != "no mean") * d.mean(axis=0)
    dx -= (fault != "no variance") * normed * np.mean(d * normed, axis=0)
    return dx, np.sum(dout * normed, axis=0), dout.sum(axis=0)


def dropout_forward(x, dropout_param):
    np.random.seed(dropout_param["seed"])
    kept = np.random.rand(*x.shape) < dropout_param["p"]
    return x * kept / dropout_param["p"], (kept, dropout_param["p"])


def dropout_backward(dout, cache, fault=None):
    kept, p = cache
    return {"no mask": dout, "no scale": dout * kept}.get(fault, dout * kept / p)


def embedding_forward(words, table):
    return table[words], (words, table.shape)


def embedding_backward(dout, cache, fault=None):
    words, shape = cache
    dtable = np.zeros(shape)
    if fault == "+=":
        dtable[words] += dout
    else:
        np.add.at(dtable, words, dout)
    return dtable


def gate_forward(x, prev_c, w):
    gate = 1 / (1 + np.exp(-x @ w))
    next_c = gate * prev_c
    return np.tanh(next_c), next_c, (x, prev_c, w, gate)


def gate_backward(dnext_h, dnext_c, cache, fault=None):
    x, prev_c, w, gate = cache
    dc = dnext_c + dnext_h * (1 - np.tanh(gate * prev_c) ** 2)
    dz = dc * prev_c * gate * (1 - gate)
    return dz @ w.T, (-1 if fault == "sign" else 1) * dc * gate, x.T @ dz


def svm_forward(scores, y):
    margins = np.maximum(scores - scores[np.arange(len(y)), y][:, None] + 1, 0)
    margins[np.arange(len(y)), y] = 0
    return margins.sum() / len(y), (margins, y)


def svm_backward(dout, cache, fault=None):
    margins, y = cache
    d = (margins > 0) * 1.0
    d[np.arange(len(y)), y] = -1 if fault == "-1 for -count" else -d.sum(axis=1)
    return dout * d / (1 if fault == "no / N" else len(y))


def softmax_forward(scores, y):
    p = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    return -np.log(p[np.arange(len(y)), y]).mean(), (p, y)


def softmax_backward(dout, cache, fault=None):
    p, y = cache
    p[np.arange(len(y)), y] -= fault != "no -1"
    return dout * p / len(y)


def normal(*shape):
    return rng.normal(size=shape)


BN_PARAM = {"mode": "train", "eps": 1e-5, "running_mean": np.zeros(D)}
LAYERS = {
    "affine": ((affine_forward, affine_backward), (normal(N, 2, 3), normal(6, H), normal(H))),
    "leaky": ((leaky_forward, leaky_backward), (X,)),
    "clip": ((clip_forward, clip_backward), (X,)),
    "cube": ((cube_forward, cube_backward), (X,)),
    "batchnorm": ((batchnorm_forward, batchnorm_backward), (X, normal(D), normal(D), BN_PARAM)),
    "dropout": ((dropout_forward, dropout_backward), (X, {"p": 0.8, "seed": 1})),
    "embedding": ((embedding_forward, embedding_backward), (Y.reshape(2, 4), normal(D, H))),
    "gate": ((gate_forward, gate_backward), (X, normal(N, H), normal(D, H))),
    "svm": ((svm_forward, svm_backward), (X, Y)),
    "softmax": ((softmax_forward, softmax_backward), (X, Y)),
}
