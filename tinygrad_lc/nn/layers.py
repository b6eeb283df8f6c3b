"""The layers of a plain network."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc import ops, randomness
from tinygrad_lc._checks import number, whole
from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.arrays.standins import as_array, holds
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.nn.inputs import floats, shape_error, unmasked
from tinygrad_lc.nn.module import Module
from tinygrad_lc.nn.parameter import Parameter, float_dtype, linear_weights, uniform


class _Table(Module):
    """A layer whose weight is one matrix."""

    def _before_replacing(self, name: str, old: Any, value: Any) -> None:
        shape = getattr(value, "shape", ())
        if name == "weight" and shape[::-1] == old.shape != shape:
            raise ValueError(
                f"The weight of {self._title} has shape {old.shape}, not {shape}: Linear.weight is "
                "(in, out), the transpose of PyTorch's. Transpose it. To tie a Linear to an "
                "Embedding, write `x @ embedding.weight.T` in forward, in place of the Linear."
            )
        super()._before_replacing(name, old, value)


class Linear(_Table):
    """`x @ weight + bias`. The weight is (in, out): the transpose of PyTorch's."""

    _shown = ("in_features", "out_features")
    _transposed = ("weight",)

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_features = whole("in_features", in_features)
        self.out_features = whole("out_features", out_features)
        self.weight = uniform((in_features, out_features), in_features, dtype)
        self.bias = uniform((out_features,), in_features, dtype) if bias else None

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self._note_weight()

    def __setstate__(self, state: dict[str, Any]) -> None:  # of a copy, or from a pickle
        vars(self).update(state)
        self._note_weight()

    def _note_weight(self) -> None:
        if isinstance(weight := vars(self).get("weight"), Tensor):
            linear_weights[id(weight)] = weight

    def forward(self, x: Any) -> Array:
        x = floats(x, self.weight.dtype, may_be_sparse=True)
        shape = x.shape
        if not shape or shape[-1] != self.in_features:
            hint = f"Its weight has shape {self.weight.shape}."
            if math.prod(shape[1:]) == self.in_features and len(shape) > 2:
                hint += " Put a Flatten() before it."
            raise shape_error(self, f"(..., {self.in_features})", x, hint)
        if len(shape) > 2:  # one large product is much faster than a stack of small ones
            x = x.reshape(-1, self.in_features)
        out = ops.matmul(x, self.weight)
        if self.bias is not None:
            out = ops.add(out, self.bias)
        return out.reshape(*shape[:-1], self.out_features) if len(shape) > 2 else out


class Embedding(_Table):
    """Row `i` of the weight for each index `i`. The row at `padding_idx` starts at 0 and stays."""

    _shown = ("num_embeddings", "embedding_dim")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_embeddings = whole("num_embeddings", num_embeddings)
        self.embedding_dim = whole("embedding_dim", embedding_dim)
        rows = randomness.initialisation.standard_normal((num_embeddings, embedding_dim))
        if padding_idx is not None:
            if whole("padding_idx", padding_idx, -num_embeddings) >= num_embeddings:
                raise ValueError(f"padding_idx must be below {num_embeddings}, not {padding_idx}.")
            padding_idx %= num_embeddings
            rows[padding_idx] = 0
        self.padding_idx = padding_idx
        self.weight = Parameter(rows, dtype=float_dtype(dtype))

    def forward(self, indices: Any) -> Array:
        if isinstance(indices, Tensor) and not indices.requires_grad:
            indices = indices.numpy()
        indices = as_array(unmasked(indices))
        if indices.dtype.kind not in "iuf":
            raise TypeError(f"{self._title} takes whole numbers, not {indices.dtype}.")
        valid = (indices >= 0) & (indices < self.num_embeddings)
        if indices.dtype.kind == "f":
            valid &= indices == np.floor(indices)
        if not holds(valid.all()):
            place = np.argwhere(~valid)[0].tolist()
            raise IndexError(
                f"{self._title} takes whole numbers from 0 to {self.num_embeddings - 1}, but the "
                f"index at {place} is {indices[tuple(place)]}."
            )
        rows = self.weight[indices.astype(np.intp, copy=False)]
        if self.padding_idx is None:
            return rows
        return np.where((indices == self.padding_idx)[..., None], rows.detach(), rows)


class Dropout(Module):
    """In training, zero each entry with probability `p` and scale the rest to keep the mean."""

    _shown = ("p",)

    def __init__(self, p: float = 0.5) -> None:
        self.p = number("Dropout's p", p, 0, 1)

    def forward(self, x: Any) -> Array:
        return dropout(floats(x), self.p if self.training else 0)


def dropout(x: Array, p: float) -> Array:
    if not p:
        return x
    tool = interpreter.get()
    noise = tool.draw(randomness.uniform, x.shape) if tool else randomness.uniform(x.shape)
    scale = (noise >= p).astype(x.dtype)
    if p < 1:
        scale *= 1 / (1 - p)
    return ops.multiply(x, scale)


class Flatten(Module):
    """Merge the axes from `start_dim` to `end_dim`: by default, all but the batch's."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Any) -> Array:
        x = operand(x)
        axes = range(np.ndim(x))
        if not all(-len(axes) <= dim < len(axes) for dim in (self.start_dim, self.end_dim)) or (
            axes[self.start_dim] > axes[self.end_dim]
        ):
            expected = f"(N, ...) with axes {self.start_dim} to {self.end_dim}"
            raise shape_error(self, expected, floats(x), "For one sample, pass x[None].")
        start, stop = axes[self.start_dim], axes[self.end_dim] + 1
        return x.reshape((*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


class Identity(Module):
    """A placeholder that returns its input."""

    def forward(self, x: Any) -> Any:
        return x
