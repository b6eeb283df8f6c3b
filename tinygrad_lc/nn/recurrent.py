"""Layers that carry a state along a sequence.

Their weights have PyTorch's names and shapes, (out, in), so its saved weights load as they are.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc import ops
from tinygrad_lc._checks import number, whole
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.nn.inputs import floats, shape_error
from tinygrad_lc.nn.layers import dropout
from tinygrad_lc.nn.module import Module
from tinygrad_lc.nn.parameter import uniform

State = tuple[Array, ...]  # h, and for an LSTM also c


class _Recurrent(Module):
    """The loops over layers and directions. A subclass supplies the loop over time."""

    _shown = ("input_size", "hidden_size", "num_layers", "batch_first", "bidirectional")
    _gates: int
    _adds_biases = True  # whether bias_hh can join bias_ih, ahead of the loop over time
    weight_ih_l0: Array

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.input_size = whole("input_size", input_size)
        self.hidden_size = whole("hidden_size", hidden_size)
        self.num_layers = whole("num_layers", num_layers)
        self.bias, self.batch_first, self.bidirectional = bias, batch_first, bidirectional
        self.dropout = number("dropout", dropout, 0, 1)
        if dropout and num_layers == 1:
            raise ValueError(
                "dropout= acts between layers, so it needs num_layers above 1. To drop from the "
                "output, add a Dropout layer."
            )
        self._directions = ("", "_reverse") if bidirectional else ("",)
        rows = self._gates * hidden_size
        for layer in range(num_layers):
            inputs = len(self._directions) * hidden_size if layer else input_size
            shapes: dict[str, Any] = {"weight_ih": (rows, inputs), "weight_hh": (rows, hidden_size)}
            if bias:
                shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
            for direction in self._directions:
                for name, shape in shapes.items():
                    setattr(self, f"{name}_l{layer}{direction}", uniform(shape, hidden_size, dtype))

    def forward(self, x: Any, hx: Any = None) -> tuple[Array, Any]:
        """The last layer's `h` at every step, and every layer's last `h`."""
        output, (h,) = self._run(x, (hx,))
        return output, h

    def _steps(self, from_inputs: Array, state: State, suffix: str) -> tuple[Array, State]:
        """`h` at every step and the last state, given the inputs' share of each weighted sum."""
        raise NotImplementedError

    def _run(self, x: Any, start: State) -> tuple[Array, State]:
        x = given = floats(x, self.weight_ih_l0.dtype)
        batched = x.ndim == 3
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            axes = "N, T" if self.batch_first else "T, N"
            raise shape_error(self, f"({axes}, {self.input_size})", x)
        if not batched or self.batch_first:
            x = x.swapaxes(0, 1) if batched else x[:, None]
        if not len(x):
            raise ValueError(f"{self._title} needs at least one time step, not {given.shape}.")
        start = tuple(self._first_state(part, x, batched) for part in start)

        ends: list[State] = []
        for layer in range(self.num_layers):
            if layer and self.training:
                x = dropout(x, self.dropout)
            outputs = []
            for direction in self._directions:
                state = tuple(part[len(ends)] for part in start)
                output, state = self._sweep(x, state, f"l{layer}{direction}")
                outputs.append(output)
                ends.append(state)
            x = np.concatenate(outputs, axis=2) if self.bidirectional else outputs[0]

        end = tuple(np.stack(parts) for parts in zip(*ends, strict=True))
        if not batched:
            return x[:, 0], tuple(part[:, 0] for part in end)
        return (x.swapaxes(0, 1) if self.batch_first else x), end

    def _first_state(self, given: Any, x: Array, batched: bool) -> Array:
        shape = (self.num_layers * len(self._directions), x.shape[1], self.hidden_size)
        if given is None:
            return np.zeros(shape, x.dtype)
        given, expected = floats(given, x.dtype), shape if batched else shape[::2]
        if given.shape != expected:
            raise ValueError(
                f"{self._title} expects a first state of shape {expected}, but got {given.shape}. "
                "Its first axis counts layers and directions, even with batch_first."
            )
        return given if batched else given[:, None]

    def _sweep(self, x: Array, state: State, suffix: str) -> tuple[Array, State]:
        """Run one layer in one direction over (T, N, features)."""
        steps, batch, features = x.shape
        # The inputs' share does not depend on the state, so one product serves every step.
        from_inputs = x.reshape(-1, features) @ getattr(self, f"weight_ih_{suffix}").T
        if self.bias:
            bias = getattr(self, f"bias_ih_{suffix}")
            if self._adds_biases:
                bias = bias + getattr(self, f"bias_hh_{suffix}")
            from_inputs = from_inputs + bias
        from_inputs = from_inputs.reshape(steps, batch, self._gates * self.hidden_size)
        if not suffix.endswith("reverse"):
            return self._steps(from_inputs, state, suffix)
        outputs, state = self._steps(from_inputs[::-1], state, suffix)
        return outputs[::-1], state


class RNN(_Recurrent):
    """`h = tanh(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)` at each step."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}.")
        self.nonlinearity = nonlinearity
        sizes = input_size, hidden_size, num_layers
        super().__init__(*sizes, bias, batch_first, dropout, bidirectional, dtype=dtype)

    def _steps(self, from_inputs: Array, state: State, suffix: str) -> tuple[Array, State]:
        squash = ops.tanh if self.nonlinearity == "tanh" else ops.relu
        (h,), recurrent, outputs = state, getattr(self, f"weight_hh_{suffix}").T, []
        for t in range(len(from_inputs)):
            h = squash(from_inputs[t] + h @ recurrent)
            outputs.append(h)
        return np.stack(outputs), (h,)


class GRU(_Recurrent):
    """A gate mixes `h` with a candidate. The weights' rows are: reset, update, candidate."""

    _gates = 3
    _adds_biases = False  # the reset gate scales the candidate's bias_hh

    def _steps(self, from_inputs: Array, state: State, suffix: str) -> tuple[Array, State]:
        (h,), recurrent, outputs = state, getattr(self, f"weight_hh_{suffix}").T, []
        size = self.hidden_size
        to_gates, to_candidate = from_inputs[..., : 2 * size], from_inputs[..., 2 * size :]
        for t in range(len(from_inputs)):
            from_state = h @ recurrent
            if self.bias:
                from_state = from_state + getattr(self, f"bias_hh_{suffix}")
            gates = ops.sigmoid(to_gates[t] + from_state[:, : 2 * size])
            reset, update = gates[:, :size], gates[:, size:]
            candidate = ops.tanh(to_candidate[t] + reset * from_state[:, 2 * size :])
            h = candidate + update * (h - candidate)
            outputs.append(h)
        return np.stack(outputs), (h,)


class LSTM(_Recurrent):
    """A memory `c` behind three gates. The weights' rows are: input, forget, candidate, output."""

    _gates = 4

    def forward(self, x: Any, hx: Any = None) -> tuple[Array, State]:
        """The last layer's `h` at every step, and every layer's last `(h, c)`."""
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError(f"{self._title} takes its first state as a pair, (h, c).")
        return self._run(x, (None, None) if hx is None else tuple(hx))

    def _steps(self, from_inputs: Array, state: State, suffix: str) -> tuple[Array, State]:
        hs, cs, _ = ops.lstm(from_inputs, getattr(self, f"weight_hh_{suffix}"), *state)
        return hs, (hs[-1], cs[-1])
