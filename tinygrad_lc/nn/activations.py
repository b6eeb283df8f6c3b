"""Nonlinear functions as layers."""

import math
from typing import Any

import numpy as np

from tinygrad_lc import ops
from tinygrad_lc._checks import number
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.nn.inputs import floats
from tinygrad_lc.nn.module import Module


class ReLU(Module):
    def forward(self, x: Any) -> Array:
        return ops.relu(floats(x))


class LeakyReLU(Module):
    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = number("negative_slope", negative_slope, -math.inf)

    def forward(self, x: Any) -> Array:
        x = floats(x)
        positive = (x > 0).astype(x.dtype)
        return x * (positive + (1 - positive) * self.negative_slope)


class ELU(Module):
    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = number("alpha", alpha, -math.inf)

    def forward(self, x: Any) -> Array:
        return ops.elu(floats(x), self.alpha)


class GELU(Module):
    """`x` times the normal distribution function of `x`, or its usual approximation by tanh."""

    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        if approximate not in ("none", "tanh"):
            raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")
        self.approximate = approximate

    def forward(self, x: Any) -> Array:
        x = floats(x)
        if self.approximate == "tanh":
            slope = 2 * math.sqrt(2 / math.pi)  # since (1 + tanh(u)) / 2 is sigmoid(2 * u)
            return x * ops.sigmoid(x * (slope + slope * 0.044715 * np.square(x)))
        return x * ops.normal_cdf(x)


class SiLU(Module):
    def forward(self, x: Any) -> Array:
        x = floats(x)
        return x * ops.sigmoid(x)


class Sigmoid(Module):
    def forward(self, x: Any) -> Array:
        return ops.sigmoid(floats(x))


class Tanh(Module):
    def forward(self, x: Any) -> Array:
        return np.tanh(floats(x))


class Softplus(Module):
    _shown = ("beta",)

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = number("beta", beta, 1e-30)

    def forward(self, x: Any) -> Array:
        x = floats(x)
        return ops.softplus(x) if self.beta == 1 else ops.softplus(x * self.beta) / self.beta


class Softmax(Module):
    _shown = ("dim",)

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Array:
        return ops.softmax(floats(x), axis=self.dim)


class LogSoftmax(Softmax):
    def forward(self, x: Any) -> Array:
        return ops.log_softmax(floats(x), axis=self.dim)
