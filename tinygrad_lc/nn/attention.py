"""Attention: each query takes a mean of the values, weighted by how well their keys match it."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc import ops
from tinygrad_lc._checks import number, whole
from tinygrad_lc.arrays.operands import operand
from tinygrad_lc.arrays.standins import as_array, may_hold
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.nn import init
from tinygrad_lc.nn.inputs import floats
from tinygrad_lc.nn.layers import dropout
from tinygrad_lc.nn.module import Module
from tinygrad_lc.nn.parameter import Parameter, float_dtype, uniform


class OutputProjection(Module):
    """`x @ weight.T + bias`. The weight is square, so no shape could show it to be transposed."""

    def __init__(self, features: int, bias: bool, dtype: np.dtype) -> None:
        self.weight = uniform((features, features), features, dtype)
        self.bias = Parameter(np.zeros(features, dtype)) if bias else None

    def forward(self, x: Array) -> Array:
        out = x.reshape(-1, x.shape[-1]) @ self.weight.T
        return (out if self.bias is None else out + self.bias).reshape(x.shape)


class MultiheadAttention(Module):
    """`softmax(q @ k.T / sqrt(head_dim) + mask) @ v` in each head, between linear projections.

    All its weights are (out, in), as PyTorch's are, so those load unchanged from any source.
    """

    _shown = ("embed_dim", "num_heads", "batch_first")

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.embed_dim = whole("embed_dim", embed_dim)
        self.num_heads = whole("num_heads", num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"{num_heads=} must divide {embed_dim=}: the heads share it equally.")
        self.head_dim = self.embed_dim // self.num_heads
        self.kdim = self.embed_dim if kdim is None else whole("kdim", kdim)
        self.vdim = self.embed_dim if vdim is None else whole("vdim", vdim)
        self.dropout = number("dropout", dropout, 0, 1)
        self.add_zero_attn, self.batch_first = add_zero_attn, batch_first

        dtype = float_dtype(dtype)
        packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = _xavier(3 * embed_dim, embed_dim, dtype) if packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if packed else _xavier(embed_dim, width, dtype) for width in self._widths
        )
        self.in_proj_bias = Parameter(np.zeros(3 * embed_dim, dtype)) if bias else None
        self.bias_k, self.bias_v = (
            Parameter(init.xavier_normal_(np.empty((1, 1, embed_dim), dtype)))
            if add_bias_kv
            else None
            for _ in "kv"
        )
        self.out_proj = OutputProjection(self.embed_dim, bias, dtype)

    @property
    def _widths(self) -> tuple[int, int, int]:
        return self.embed_dim, self.kdim, self.vdim

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, Array | None]:
        """The output, shaped like `query`, and the weight that each query gave to each key.

        A mask is True where a key is hidden from a query, or holds floats to add to the scores.
        """
        inputs = [floats(x, self.out_proj.weight.dtype) for x in (query, key, value)]
        batched = inputs[0].ndim == 3
        inputs = self._as_batches(inputs)
        q, k, v = (self._project(x, part) for part, x in enumerate(inputs))
        scores = (q * self.head_dim**-0.5) @ k.swapaxes(2, 3)  # (N, heads, queries, keys)

        batch, queries, keys = len(q), q.shape[2], inputs[1].shape[1]
        masks = [np.triu(np.full((queries, keys), -np.inf, scores.dtype), 1)] if is_causal else []
        if attn_mask is not None:
            shapes = [(queries, keys), (batch * self.num_heads, queries, keys)]
            mask = self._additive("attn_mask", attn_mask, shapes, scores.dtype)
            masks.append(mask if mask.ndim == 2 else mask.reshape(*scores.shape[:3], keys))
        if key_padding_mask is not None:
            shape = (batch, keys) if batched else (keys,)
            mask = self._additive("key_padding_mask", key_padding_mask, [shape], scores.dtype)
            masks.append(mask.reshape(batch, 1, 1, keys))
        weights = _masked_softmax(scores, masks) if masks else ops.softmax(scores)
        weights = dropout(weights, self.dropout if self.training else 0)

        out = self.out_proj((weights @ v).swapaxes(1, 2).reshape(batch, queries, self.embed_dim))
        if not batched or not self.batch_first:
            out = out.swapaxes(0, 1) if batched else out[0]
        if not need_weights:
            return out, None
        weights = weights.mean(axis=1) if average_attn_weights else weights
        return out, (weights if batched else weights[0])

    def _as_batches(self, inputs: list[Array]) -> list[Array]:
        """The query, the key and the value, each as (N, length, features)."""
        if {x.ndim for x in inputs} in ({2}, {3}):
            q, k, v = batches = [
                x[None] if x.ndim == 2 else x if self.batch_first else x.swapaxes(0, 1)
                for x in inputs
            ]
            widths = tuple(x.shape[2] for x in batches)
            if widths == self._widths and len(q) == len(k) and k.shape[:2] == v.shape[:2]:
                return batches
        layout = "(N, {}, {})" if self.batch_first else "({}, N, {})"
        expected = ", ".join(map(layout.format, "LSS", self._widths))
        raise ValueError(
            f"{self._title} expects a query, key and value of shapes {expected}, or all without N, "
            f"but got {', '.join(str(x.shape) for x in inputs)}."
        )

    def _project(self, x: Array, part: int) -> Array:
        """Part 0, 1 or 2: the queries, keys or values, as (N, heads, length, head_dim)."""
        batch, length, width = x.shape
        rows = slice(part * self.embed_dim, (part + 1) * self.embed_dim)
        weight: Array = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)[part]
        if self.in_proj_weight is not None:
            weight = self.in_proj_weight[rows]
        x = x.reshape(-1, width) @ weight.T
        if self.in_proj_bias is not None:
            x = x + self.in_proj_bias[rows]
        x = x.reshape(batch, length, self.embed_dim)
        if (learned := (None, self.bias_k, self.bias_v)[part]) is not None:
            x = np.concatenate([x, np.broadcast_to(learned, (batch, 1, self.embed_dim))], axis=1)
        if part and self.add_zero_attn:
            x = np.pad(x, ((0, 0), (0, 1), (0, 0)))
        return x.reshape(*x.shape[:2], self.num_heads, self.head_dim).swapaxes(1, 2)

    def _additive(self, name: str, mask: Any, shapes: list[Any], dtype: np.dtype) -> Array:
        """A mask as what it adds to the scores."""
        mask = operand(mask)
        mask = mask if isinstance(mask, Tensor) else as_array(mask)
        if mask.dtype.kind not in "bf":
            raise TypeError(
                f"{name} must be True where a key is hidden, or hold floats to add to the scores, "
                f"not {mask.dtype}. If 0 marks what to hide, pass `mask == 0`."
            )
        if mask.shape not in shapes:
            raise ValueError(
                f"{self._title} expects {name} to have shape {' or '.join(map(str, shapes))} for "
                f"these inputs, but got {mask.shape}."
            )
        mask = np.where(mask, -np.inf, 0) if mask.dtype.kind == "b" else mask
        with np.errstate(over="ignore"):  # the lowest float64 means -inf
            return mask if mask.dtype == dtype else mask.astype(dtype)


def _masked_softmax(scores: Array, masks: list[Array]) -> Array:
    """Weights over the keys. A query that may see none gets zeros, where softmax would give NaN."""
    with np.errstate(over="ignore"):  # two masks may each hold the lowest float
        mask: Array = sum(masks[1:], masks[0])
    if added_keys := scores.shape[-1] - mask.shape[-1]:  # those of add_bias_kv and add_zero_attn
        mask = np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, added_keys)])
    sees_a_key = (mask != -np.inf).any(axis=-1, keepdims=True)
    if not may_hold((~sees_a_key).any()):
        return ops.softmax(scores + mask)
    return ops.softmax(scores + np.where(sees_a_key, mask, 0)) * sees_a_key


def _xavier(rows: int, columns: int, dtype: np.dtype) -> Parameter:
    return Parameter(init.xavier_uniform_(np.empty((rows, columns), dtype)))
