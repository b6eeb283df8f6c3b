"""Layers that slide a window over images of shape (N, C, H, W)."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc import ops
from tinygrad_lc._checks import pair, whole
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.nn.inputs import floats, shape_error
from tinygrad_lc.nn.module import Module
from tinygrad_lc.nn.parameter import uniform
from tinygrad_lc.ops.images import NO_PADDING, Padding, Pair, window_counts

Size = int | Pair

NUMPY_PAD_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _Sliding(Module):
    """The geometry of the windows, and the check that an input has room for one."""

    _shown: tuple[str, ...] = ("kernel_size", "stride", "padding", "dilation")

    def __init__(self, kernel_size: Size, stride: Size | None, padding: Size | str, dilation: Size):
        self.kernel_size = pair("kernel_size", kernel_size)
        self.stride = self.kernel_size if stride is None else pair("stride", stride)
        self.dilation = pair("dilation", dilation)
        self.padding: Any = padding if padding in ("same", "valid") else pair("padding", padding, 0)
        if self.padding == "same" and self.stride != (1, 1):
            raise ValueError("padding='same' needs stride=1. Give the padding as a number.")

    def extra_repr(self) -> str:
        """Write a square's size once, and leave out what is as usual."""
        usual = {"padding": 0, "dilation": 1, "groups": 1, "padding_mode": "zeros"}
        settings = {name: getattr(self, name) for name in self._shown}
        for name, value in settings.items():
            if isinstance(value, tuple) and value[0] == value[1]:
                settings[name] = value[0]
        return ", ".join(f"{k}={v!r}" for k, v in settings.items() if v != usual.get(k))

    @property
    def _margins(self) -> Padding:
        if self.padding == "valid":
            return NO_PADDING
        if self.padding == "same":
            down, across = (self.dilation[a] * (self.kernel_size[a] - 1) for a in (0, 1))
        else:
            down, across = 2 * self.padding[0], 2 * self.padding[1]
        return (down // 2, down - down // 2), (across // 2, across - across // 2)

    def _as_batch(self, x: Array, channels: int | None = None) -> Array:
        """The input with a batch axis, if one image came without."""
        expected = f"(N, {channels or 'C'}, H, W)"
        if x.ndim not in (3, 4) or channels not in (None, x.shape[-3]):
            hint = ""
            if x.ndim == 4 and x.shape[-1] == channels:
                hint = "For images with the channels last, pass x.transpose(0, 3, 1, 2)."
            elif x.ndim == 3 and channels == 1:
                hint = "For grey images, add the channel axis with x[:, None]."
            raise shape_error(self, expected, x, hint)
        batch = x if x.ndim == 4 else x[None]
        geometry = self.kernel_size, self.stride, self.dilation, self._margins
        if min(window_counts(batch.shape, *geometry)) < 1:
            raise shape_error(self, expected, x, "That is smaller than the window.")
        return batch


class Conv2d(_Sliding):
    """Each window of the input times each filter. The weight is (out, in / groups, H, W)."""

    _shown = ("in_channels", "out_channels", *_Sliding._shown, "groups", "padding_mode")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(kernel_size, pair("stride", stride), padding, dilation)
        self.in_channels = whole("in_channels", in_channels)
        self.out_channels = whole("out_channels", out_channels)
        self.groups = whole("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups={groups} must divide both in_channels={in_channels} and "
                f"out_channels={out_channels}."
            )
        if padding_mode not in (modes := ["zeros", *NUMPY_PAD_MODES]):
            raise ValueError(f"padding_mode must be one of {modes}, not {padding_mode!r}.")
        self.padding_mode = padding_mode
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        fan_in = shape[1] * shape[2] * shape[3]
        self.weight = uniform(shape, fan_in, dtype)
        self.bias = uniform((out_channels,), fan_in, dtype) if bias else None

    def forward(self, x: Any) -> Array:
        x = floats(x, self.weight.dtype)
        batch, margins = self._as_batch(x, self.in_channels), self._margins
        if self.padding_mode != "zeros":
            batch = np.pad(batch, (*NO_PADDING, *margins), NUMPY_PAD_MODES[self.padding_mode])
            margins = NO_PADDING
        maps = ops.conv2d(
            batch,
            self.weight,
            stride=self.stride,
            dilation=self.dilation,
            padding=margins,
            groups=self.groups,
        )
        if self.bias is not None:
            maps = maps + self.bias.reshape(-1, 1, 1)
        return maps if x.ndim == 4 else maps[0]


class _Pool(_Sliding):
    def __init__(
        self, kernel_size: Size, stride: Size | None = None, padding: Size = 0, dilation: Size = 1
    ) -> None:
        super().__init__(kernel_size, stride, pair("padding", padding, 0), dilation)
        if any(2 * self.padding[axis] > self.kernel_size[axis] for axis in (0, 1)):
            raise ValueError(f"padding={padding} must be at most half of {kernel_size=}.")

    def _windows(self, x: Array, fill: float = 0) -> Array:
        """As `unfold` gives them: (C, pixels of a window, rows, columns, N)."""
        batch = self._as_batch(x)
        if self.kernel_size == batch.shape[2:] and self.padding == (0, 0):  # each image is one
            pixels = batch.reshape(*batch.shape[:2], math.prod(self.kernel_size), 1, 1)
            return pixels.transpose(1, 2, 3, 4, 0)
        return ops.unfold(
            batch,
            size=self.kernel_size,
            stride=self.stride,
            dilation=self.dilation,
            padding=self._margins,
            fill=fill,
        )


def _as_images(maps: Array, like: Array) -> Array:
    """From `unfold`'s order of axes, (C, H, W, N), back to the input's."""
    return maps.transpose(3, 0, 1, 2) if like.ndim == 4 else maps[..., 0]


class MaxPool2d(_Pool):
    """The largest pixel of each window. Pixels that tie share the gradient evenly."""

    def forward(self, x: Any) -> Array:
        x = floats(x)
        return _as_images(ops.window_max(self._windows(x, fill=-np.inf)), x)


class AvgPool2d(_Pool):
    """The mean of each window."""

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        *,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, 1)
        self.count_include_pad = count_include_pad

    def forward(self, x: Any) -> Array:
        x = floats(x)
        means = self._windows(x).mean(axis=1)
        if not self.count_include_pad:
            image = np.ones((1, 1, *x.shape[-2:]), x.dtype)
            means = means / self._windows(image).mean(axis=1)
        return _as_images(means, x)
