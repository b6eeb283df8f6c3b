"""Layers that bring their input to mean 0 and variance 1, then learn a scale and a shift."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc import ops
from tinygrad_lc._checks import number, whole
from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import value_of
from tinygrad_lc.nn.inputs import floats, shape_error
from tinygrad_lc.nn.module import Module
from tinygrad_lc.nn.parameter import Parameter, float_dtype
from tinygrad_lc.ops.batching import is_mapping


def _first_scale_and_shift(
    shape: int | tuple[int, ...], affine: bool, bias: bool, dtype: DTypeLike | None
) -> tuple[Parameter | None, Parameter | None]:
    ones = np.ones(shape, float_dtype(dtype))
    return Parameter(ones) if affine else None, Parameter(0 * ones) if affine and bias else None


def _scale_and_shift(x: Array, weight: Array, bias: Array) -> Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


class BatchNorm(Module):
    """Normalise each channel: by the batch in training, and by running averages in `eval()`."""

    _shown = ("num_features",)
    _layouts: ClassVar[dict[int, str]]  # for each allowed number of axes
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_features = whole("num_features", num_features)
        self.eps = number("eps", eps)
        self.momentum = None if momentum is None else number("momentum", momentum, 0, 1)
        self.track_running_stats = track_running_stats
        ones = np.ones(num_features, float_dtype(dtype))
        self.weight, self.bias = _first_scale_and_shift(num_features, affine, True, dtype)
        start = {"running_mean": 0 * ones, "running_var": ones, "num_batches_tracked": np.int64(0)}
        for name, value in start.items():
            self.register_buffer(name, value if track_running_stats else None)

    def forward(self, x: Any) -> Array:
        x = floats(x)
        if x.ndim not in self._layouts or x.shape[1] != self.num_features:
            raise shape_error(
                self, " or ".join(self._layouts.values()).format(self.num_features), x
            )
        weight, bias = _by_channel(self.weight, x), _by_channel(self.bias, x)
        if not self.training and self.running_mean is not None:
            scale = (_by_channel(self.running_var, x) + self.eps) ** -0.5
            centred = x - _by_channel(self.running_mean, x)
            return _scale_and_shift(centred, scale if weight is None else scale * weight, bias)
        if is_mapping.get():
            raise RuntimeError(
                f"{self._title} takes statistics over a batch, but inside tg.vmap it sees one "
                "sample at a time. Call model.eval() to use its running averages, or use LayerNorm."
            )
        count = x.size // self.num_features
        if count < 2:
            raise ValueError(
                f"{self._title} needs more than one value for each channel in training, but "
                f"got shape {x.shape}. Use a larger batch, or call model.eval() to predict."
            )
        standard, mean, variance = ops.standardize(x, axis=(0, *range(2, x.ndim)), eps=self.eps)
        if self.training and self.track_running_stats:
            self._track(value_of(mean), value_of(variance) * (count / (count - 1)))
        return _scale_and_shift(standard, weight, bias)

    def _track(self, mean: np.ndarray, variance: np.ndarray) -> None:
        if not holds(np.isfinite(variance).all()):
            return  # the optimiser will refuse this batch, and it must not spoil the averages
        self.num_batches_tracked = self.num_batches_tracked + 1
        share = 1 / self.num_batches_tracked.item() if self.momentum is None else self.momentum
        for name, new in (("running_mean", mean), ("running_var", variance)):
            old = getattr(self, name)
            setattr(self, name, ((1 - share) * old + share * new.ravel()).astype(old.dtype))


def _by_channel(vector: Array, x: Array) -> Array:
    return vector if vector is None or x.ndim == 2 else vector.reshape(-1, *[1] * (x.ndim - 2))


class BatchNorm1d(BatchNorm):
    _layouts: ClassVar = {2: "(N, {0})", 3: "(N, {0}, L)"}


class BatchNorm2d(BatchNorm):
    _layouts: ClassVar = {4: "(N, {0}, H, W)"}


class LayerNorm(Module):
    """Normalise each sample over its last axes, which must be `normalized_shape`."""

    _shown = ("normalized_shape",)

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self.normalized_shape = tuple(whole("normalized_shape", size) for size in sizes)
        self.eps = number("eps", eps)
        shape = self.normalized_shape
        self.weight, self.bias = _first_scale_and_shift(shape, elementwise_affine, bias, dtype)

    def forward(self, x: Any) -> Array:
        x, count = floats(x), len(self.normalized_shape)
        if x.shape[-count:] != self.normalized_shape:
            raise shape_error(self, f"(..., {', '.join(map(str, self.normalized_shape))})", x)
        standard, _, _ = ops.standardize(x, axis=tuple(range(-count, 0)), eps=self.eps)
        return _scale_and_shift(standard, self.weight, self.bias)


class GroupNorm(Module):
    """Normalise each sample over each group of its channels, and all of their pixels."""

    _shown = ("num_groups", "num_channels")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        bias: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_groups = whole("num_groups", num_groups)
        self.num_channels = whole("num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(f"{num_groups=} must divide {num_channels=}.")
        self.eps = number("eps", eps)
        self.weight, self.bias = _first_scale_and_shift(num_channels, affine, bias, dtype)

    def forward(self, x: Any) -> Array:
        x = floats(x)
        if x.ndim < 2 or x.shape[1] != self.num_channels:
            raise shape_error(self, f"(N, {self.num_channels}, ...)", x)
        groups = x.reshape(len(x), self.num_groups, math.prod(x.shape[1:]) // self.num_groups)
        standard, _, _ = ops.standardize(groups, eps=self.eps)
        weight, bias = _by_channel(self.weight, x), _by_channel(self.bias, x)
        return _scale_and_shift(standard.reshape(x.shape), weight, bias)
