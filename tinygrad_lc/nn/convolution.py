"""Layers that slide a window over images of shape (N, C, H, W), or signals of shape (N, C, L).

To the ops, a signal is an image that is one pixel wide.
"""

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

Size = int | tuple[int, ...]

NUMPY_PAD_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
USUAL = {"padding": 0, "output_padding": 0, "dilation": 1, "groups": 1, "padding_mode": "zeros"}


class _Sliding(Module):
    """The geometry of the windows, and the check that an input has room for one."""

    _shown: tuple[str, ...] = ("kernel_size", "stride", "padding", "dilation")
    _axes = "HW"  # those that the window slides along

    def __init__(self, kernel_size: Size, stride: Size | None, padding: Size | str, dilation: Size):
        self.kernel_size = self._sizes("kernel_size", kernel_size)
        self.stride = self.kernel_size if stride is None else self._sizes("stride", stride)
        self.dilation = self._sizes("dilation", dilation)
        is_named = padding in ("same", "valid")
        self.padding: Any = padding if is_named else self._sizes("padding", padding, 0)
        if self.padding == "same" and max(self.stride) > 1:
            raise ValueError("padding='same' needs stride=1. Give the padding as a number.")

    def _sizes(self, name: str, value: Any, least: int = 1) -> tuple[int, ...]:
        if len(self._axes) == 2:
            return pair(name, value, least)
        is_wrapped = isinstance(value, tuple | list) and len(value) == 1
        return (whole(name, value[0] if is_wrapped else value, least),)

    def extra_repr(self) -> str:
        """Write a square's size once, and leave out what is as usual."""
        settings = {name: getattr(self, name) for name in self._shown}
        for name, value in settings.items():
            if isinstance(value, tuple) and value[0] == value[-1]:
                settings[name] = value[0]
        return ", ".join(f"{k}={v!r}" for k, v in settings.items() if v != USUAL.get(k))

    @property
    def _margins(self) -> Padding:
        if self.padding == "valid":
            return NO_PADDING
        if self.padding == "same":
            size, dilation = _on_image(self.kernel_size), _on_image(self.dilation)
            down, across = (dilation[axis] * (size[axis] - 1) for axis in (0, 1))
        else:
            down, across = (2 * margin for margin in _on_image(self.padding, 0))
        return (down // 2, down - down // 2), (across // 2, across - across // 2)

    @property
    def _geometry(self) -> dict[str, Any]:
        stride, dilation = _on_image(self.stride), _on_image(self.dilation)
        return {"stride": stride, "dilation": dilation, "padding": self._margins}

    def _shape_error(self, x: Array, channels: int | None, hint: str) -> ValueError:
        return shape_error(self, f"(N, {channels or 'C'}, {', '.join(self._axes)})", x, hint)

    def _as_batch(self, x: Array, channels: int | None = None) -> Array:
        """The input as (N, C, H, W), though it came as one sample, or as signals."""
        rank = len(self._axes) + 2
        if x.ndim not in (rank - 1, rank) or channels not in (None, x.shape[1 - rank]):
            hint = ""
            if x.ndim == rank and x.shape[-1] == channels:
                hint = (
                    f"With the channels last, pass x.transpose{0, rank - 1, *range(1, rank - 1)}."
                )
            elif x.ndim == rank - 1 and channels == 1:
                hint = "With one channel, add its axis with x[:, None]."
            raise self._shape_error(x, channels, hint)
        batch = x if x.ndim == rank else x[None]
        return batch if rank == 4 else batch[..., None]

    def _with_room(self, x: Array, channels: int | None = None) -> Array:
        """As `_as_batch`, for an input that must hold a window."""
        batch = self._as_batch(x, channels)
        if min(window_counts(batch.shape, _on_image(self.kernel_size), **self._geometry)) < 1:
            raise self._shape_error(x, channels, "That is smaller than the window.")
        return batch


def _on_image(sizes: tuple[int, ...], across_a_signal: int = 1) -> Pair:
    return sizes[0], sizes[1] if len(sizes) == 2 else across_a_signal


class _Filters(_Sliding):
    """What a convolution and its transpose share: channels in groups, a weight and a bias."""

    _shown: tuple[str, ...] = ("in_channels", "out_channels", *_Sliding._shown, "groups")

    def _set_channels(self, in_channels: int, out_channels: int, groups: int) -> None:
        self.in_channels = whole("in_channels", in_channels)
        self.out_channels = whole("out_channels", out_channels)
        self.groups = whole("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups={groups} must divide both in_channels={in_channels} and "
                f"out_channels={out_channels}."
            )

    def _draw(self, filters: int, channels: int, bias: bool, dtype: DTypeLike | None) -> None:
        shape = (filters, channels // self.groups, *self.kernel_size)
        self.weight = uniform(shape, math.prod(shape[1:]), dtype)
        self.bias = uniform((self.out_channels,), math.prod(shape[1:]), dtype) if bias else None

    def _finish(self, maps: Array, like: Array) -> Array:
        """Add the bias, and go back to the input's axes."""
        if self.bias is not None:
            maps = maps + self.bias.reshape(-1, 1, 1)
        maps = maps if len(self._axes) == 2 else maps[..., 0]
        return maps if maps.ndim == like.ndim else maps[0]


class _Convolution(_Filters):
    _shown = (*_Filters._shown, "padding_mode")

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
        super().__init__(kernel_size, self._sizes("stride", stride), padding, dilation)
        self._set_channels(in_channels, out_channels, groups)
        if padding_mode not in (modes := ["zeros", *NUMPY_PAD_MODES]):
            raise ValueError(f"padding_mode must be one of {modes}, not {padding_mode!r}.")
        self.padding_mode = padding_mode
        self._draw(out_channels, in_channels, bias, dtype)

    def forward(self, x: Any) -> Array:
        x = floats(x, self.weight.dtype)
        batch, geometry = self._with_room(x, self.in_channels), self._geometry
        if self.padding_mode != "zeros":
            margins = (*NO_PADDING, *geometry.pop("padding"))
            batch = np.pad(batch, margins, NUMPY_PAD_MODES[self.padding_mode])
        filters = self.weight if len(self._axes) == 2 else self.weight[..., None]
        return self._finish(ops.conv2d(batch, filters, groups=self.groups, **geometry), x)


class Conv1d(_Convolution):
    """Each window of a signal times each filter. The weight is (out, in / groups, L)."""

    _axes = "L"


class Conv2d(_Convolution):
    """Each window of an image times each filter. The weight is (out, in / groups, H, W)."""


class ConvTranspose2d(_Filters):
    """Each pixel adds its filter, scaled, to a window of the output: `Conv2d`'s backward pass.

    The weight is (in, out / groups, H, W). With a stride, `Conv2d` takes images of several sizes to
    the same size, and `output_padding` says which of them to come back to.
    """

    _shown = (*_Filters._shown, "output_padding")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        padding_mode: str = "zeros",
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(kernel_size, pair("stride", stride), pair("padding", padding, 0), dilation)
        self._set_channels(in_channels, out_channels, groups)
        if padding_mode != "zeros":
            raise ValueError(
                f"ConvTranspose2d has only padding_mode='zeros', not {padding_mode!r}."
            )
        self.output_padding = pair("output_padding", output_padding, 0)
        if np.any(self.output_padding >= np.maximum(self.stride, self.dilation)):
            raise ValueError(f"{output_padding=} must be less than {stride=} or {dilation=}.")
        self._draw(in_channels, out_channels, bias, dtype)

    def forward(self, x: Any, output_size: Any = None) -> Array:
        """`output_size`, as (H, W) or a whole shape, takes the place of `output_padding`."""
        x = floats(x, self.weight.dtype)
        maps = self._as_batch(x, self.in_channels)
        least = [
            (maps.shape[2 + axis] - 1) * self.stride[axis]
            + self.dilation[axis] * (self.kernel_size[axis] - 1)
            + (1 - 2 * self.padding[axis])
            for axis in (0, 1)
        ]
        size = least[0] + self.output_padding[0], least[1] + self.output_padding[1]
        if output_size is not None:
            size = pair("output_size", output_size[-2:] if np.ndim(output_size) else output_size)
            most = [least[axis] + self.stride[axis] - 1 for axis in (0, 1)]
            if not all(least[axis] <= size[axis] <= most[axis] for axis in (0, 1)):
                raise ValueError(
                    f"From shape {x.shape}, {self._title} can give an output_size from {least} to "
                    f"{most}, not {output_size}."
                )
        if min(*size, *maps.shape[2:]) < 1:
            raise self._shape_error(x, self.in_channels, "That leaves no pixel of output.")
        down, across = ((size[axis] - least[axis]) // self.stride[axis] for axis in (0, 1))
        if down or across:  # the output has room for more windows, to which nothing is added
            maps = np.pad(maps, (*NO_PADDING, (0, down), (0, across)))
        shape, geometry = (len(maps), self.out_channels, *size), self._geometry
        images = ops.conv2d_transpose(
            maps, self.weight, shape=shape, groups=self.groups, **geometry
        )
        return self._finish(images, x)


class _Pool(_Sliding):
    def __init__(
        self, kernel_size: Size, stride: Size | None = None, padding: Size = 0, dilation: Size = 1
    ) -> None:
        super().__init__(kernel_size, stride, pair("padding", padding, 0), dilation)
        if any(2 * self.padding[axis] > self.kernel_size[axis] for axis in (0, 1)):
            raise ValueError(f"padding={padding} must be at most half of {kernel_size=}.")

    def _windows(self, x: Array, fill: float = 0) -> Array:
        """As `unfold` gives them: (C, pixels of a window, rows, columns, N)."""
        batch = self._with_room(x)
        if self.kernel_size == batch.shape[2:] and self.padding == (0, 0):  # each image is one
            pixels = batch.reshape(*batch.shape[:2], math.prod(self.kernel_size), 1, 1)
            return pixels.transpose(1, 2, 3, 4, 0)
        return ops.unfold(batch, size=self.kernel_size, fill=fill, **self._geometry)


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
