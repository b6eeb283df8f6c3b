"""Starting values for weights. Each function fills its argument in place, and returns it.

A weight's fans are how many inputs each output sums, and how many outputs each input feeds. As in
PyTorch they are read from a shape of (out, in, *window), but a `Linear`'s weight is (in, out).
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from tinygrad_lc import ops, randomness
from tinygrad_lc._checks import number
from tinygrad_lc.arrays.views import View
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.nn.parameter import is_parameter, linear_weights
from tinygrad_lc.scopes import no_grad

Generator = np.random.Generator | None  # None is the stream that `tg.seed` fixes

_LINEAR = ["linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))]
_GAINS = {
    **dict.fromkeys(_LINEAR, 1.0),
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": 2**0.5,
    "selu": 0.75,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """How much larger weights should be, to make up for it. `param` is leaky_relu's slope."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else _finite("The slope", param)
        return (2 / (1 + slope**2)) ** 0.5
    if nonlinearity not in _GAINS:
        known = [*_GAINS, "leaky_relu"]
        raise ValueError(f"nonlinearity must be one of {known}, not {nonlinearity!r}.")
    return _GAINS[nonlinearity]


def constant_(tensor: Array, val: float) -> Array:
    return _fill(tensor, np.full(_shape(tensor), val, float))


def zeros_(tensor: Array) -> Array:
    return constant_(tensor, 0)


def ones_(tensor: Array) -> Array:
    return constant_(tensor, 1)


def eye_(tensor: Array) -> Array:
    if len(shape := _shape(tensor)) != 2:
        raise ValueError(f"eye_ fills a matrix, not shape {shape}.")
    return _fill(tensor, np.eye(shape[0], shape[1]))


def uniform_(tensor: Array, a: float = 0.0, b: float = 1.0, generator: Generator = None) -> Array:
    bounds = _finite("a", a), number("b", b, a)
    return _fill(tensor, _stream(generator).uniform(*bounds, _shape(tensor)))


def normal_(
    tensor: Array, mean: float = 0.0, std: float = 1.0, generator: Generator = None
) -> Array:
    mean, std = _finite("mean", mean), number("std", std)
    return _fill(tensor, _stream(generator).normal(mean, std, _shape(tensor)))


def trunc_normal_(
    tensor: Array,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator = None,
) -> Array:
    """A normal distribution, cut off at the values `a` and `b`. They are not in units of `std`."""
    mean, std = _finite("mean", mean), number("std", std)
    # Probabilities near 0 keep their digits and those near 1 do not, so an upper tail is mirrored.
    step = -std if a > mean else std
    low, high = sorted(math.erfc((mean - x) / step / 2**0.5) / 2 for x in (a, b)) if std else (0, 0)
    if not (a < b and low < high):
        raise ValueError(f"With {mean=} and {std=}, there is nothing to draw from {a=} to {b=}.")
    shares = _stream(generator).uniform(low, high, _shape(tensor))
    shares = np.clip(shares, np.nextafter(0, 1), np.nextafter(1, 0))
    standard = np.vectorize(NormalDist().inv_cdf, otypes=[float])(shares)
    return _fill(tensor, np.clip(mean + step * standard, a, b))


def xavier_uniform_(tensor: Array, gain: float = 1.0, generator: Generator = None) -> Array:
    """Uniform, with a variance of `gain ** 2` over the mean of the two fans."""
    bound = 3**0.5 * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Array, gain: float = 1.0, generator: Generator = None) -> Array:
    return normal_(tensor, 0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Array,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator = None,
) -> Array:
    """Uniform, with a variance of the gain squared over one fan. `a` is leaky_relu's slope."""
    bound = 3**0.5 * _kaiming_std(tensor, mode, calculate_gain(nonlinearity, a))
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Array,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator = None,
) -> Array:
    std = _kaiming_std(tensor, mode, calculate_gain(nonlinearity, a))
    return normal_(tensor, 0, std, generator)


def orthogonal_(tensor: Array, gain: float = 1.0, generator: Generator = None) -> Array:
    """Orthonormal rows, or columns if they are fewer, times `gain`. Later axes count as one."""
    shape = _weight_shape(tensor)
    rows, columns = shape[0], math.prod(shape[1:])
    q, r = np.linalg.qr(_stream(generator).normal(size=(max(rows, columns), min(rows, columns))))
    q *= _finite("gain", gain) * np.sign(np.diag(r))  # QR's own signs are not random
    return _fill(tensor, (q.T if rows < columns else q).reshape(shape))


def _xavier_std(tensor: Array, gain: float) -> float:
    return number("gain", gain) * (2 / max(sum(_fans(tensor).values()), 1)) ** 0.5


def _kaiming_std(tensor: Array, mode: str, gain: float) -> float:
    if mode not in (fans := _fans(tensor)):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}.")
    return gain / max(fans[mode], 1) ** 0.5


def _fans(tensor: Array) -> dict[str, int]:
    outputs, inputs, *window = _weight_shape(tensor)
    weight, steps = _base_and_steps(tensor)
    is_turned = sum(step.op is ops.transpose for step in steps) % 2
    if id(weight) in linear_weights and not is_turned:
        outputs, inputs = inputs, outputs
    return {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}


def _base_and_steps(tensor: Array) -> tuple[Array, list[Any]]:
    """What this is a view of, or else itself, and the ops that lead here from that."""
    view = getattr(tensor, "link", None)
    return (view.base, view.steps()) if type(view) is View else (tensor, [])


def _shape(tensor: Array) -> tuple[int, ...]:
    """The shape to fill, if filling it would not be lost on a copy of the weight that was meant."""
    if isinstance(tensor, Tensor):
        can_fill = is_parameter(_base_and_steps(tensor)[0])
    else:
        can_fill = isinstance(tensor, np.ndarray) and tensor.flags.writeable
    if not can_fill or tensor.dtype.kind != "f":
        raise TypeError(
            "nn.init fills a parameter, a slice of one, or a writable NumPy array of floats. Pass "
            "layer.weight itself: a write to its .detach() or .numpy() would not reach the layer."
        )
    return tensor.shape


def _weight_shape(tensor: Array) -> tuple[int, ...]:
    if len(shape := _shape(tensor)) < 2:
        raise ValueError(
            f"This start needs two axes or more, not shape {shape}. For a bias, use zeros_."
        )
    return shape


def _fill(tensor: Array, values: np.ndarray) -> Array:
    with no_grad():
        tensor[...] = values
    return tensor


def _finite(name: str, value: float) -> float:
    return number(name, value, -math.inf)


def _stream(generator: Generator) -> np.random.Generator:
    if not isinstance(generator, np.random.Generator | None):
        raise TypeError(f"generator must come from np.random.default_rng, not be {generator!r}.")
    return generator or randomness.initialisation
