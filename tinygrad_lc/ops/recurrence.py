"""An LSTM's loop over time as one op, whose rule is backpropagation through time.

Composed of smaller ops, each time step would record over a dozen nodes, and make a gradient of the
weight all of its own.
"""

import numpy as np

from tinygrad_lc.arrays.dispatch import op
from tinygrad_lc.engine.graph import Array
from tinygrad_lc.ops.exponentials import sigmoid


@op(needs_values=True)
def lstm(from_inputs: Array, weight: Array, h: Array, c: Array) -> tuple[Array, Array, Array]:
    """`h`, `c` and the gates at each of T steps.

    `from_inputs` is (T, N, 4 * H), `weight` is (4 * H, H), and the first `h` and `c` are (N, H).
    The gates are (T, 4, N, H), in the order input, forget, candidate, output.
    """
    arrays = from_inputs, weight, h, c
    steps, (batch, size), dtype = len(from_inputs), h.shape, np.result_type(*arrays, 1.0)
    if from_inputs.shape[1:] != (batch, 4 * size) or weight.shape != (4 * size, size):
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise ValueError(f"lstm needs shapes (T, N, 4H), (4H, H), (N, H), (N, H), not {shapes}.")
    by_gate = weight.reshape(4, size, size).mT.astype(dtype, order="C")
    from_inputs = from_inputs.reshape(steps, batch, 4, size).swapaxes(1, 2)
    hs, cs = np.empty((steps, batch, size), dtype), np.empty((steps, batch, size), dtype)
    gates = np.empty((steps, 4, batch, size), dtype)
    for t in range(steps):
        total = h @ by_gate
        total += from_inputs[t]
        gates[t] = sigmoid.forward(total)
        let_in, keep, candidate, let_out = gates[t]
        np.tanh(total[2], out=candidate)
        c = np.add(keep * c, let_in * candidate, out=cs[t])
        h = np.multiply(let_out, np.tanh(c), out=hs[t])
    return hs, cs, gates


@lstm.backward("from_inputs", "weight", "h", "c")
def _(g: Array, out: Array, from_inputs: Array, weight: Array, h: Array, c: Array) -> Array:
    (g_hs, g_cs, g_gates), (hs, cs, gates) = g, out
    steps, batch, size = hs.shape
    let_in, keep, candidate, let_out = (gates[:, k] for k in range(4))

    # The local slopes do not depend on the gradient, so they are found for all steps at once.
    squashed = np.tanh(cs)
    h_by_c = let_out * (1 - squashed * squashed)
    is_tanh = np.array([0, 0, 1, 0], gates.dtype).reshape(4, 1, 1)
    slopes = (1 - gates) * (gates + is_tanh)  # s * (1 - s) for a sigmoid, and 1 - s * s for tanh
    earlier_c = np.concatenate([c[None], cs[:-1]])
    through_state = slopes * np.stack([candidate, earlier_c, let_in, squashed], axis=1)
    direct = slopes * g_gates

    dh: Array = 0
    dc: Array = 0
    d_totals = []
    for t in reversed(range(steps)):
        dh = dh + g_hs[t]
        dc = dc + g_cs[t] + dh * h_by_c[t]
        d_total = np.concatenate([dc, dc, dc, dh]).reshape(4, batch, size) * through_state[t]
        d_total = (d_total + direct[t]).swapaxes(0, 1).reshape(batch, 4 * size)
        d_totals.append(d_total)
        dh, dc = d_total @ weight, dc * keep[t]
    d_inputs = np.concatenate(d_totals[::-1])
    earlier_h = np.concatenate([h[None], hs[:-1]]).reshape(steps * batch, size)
    return d_inputs.reshape(steps, batch, 4 * size), d_inputs.T @ earlier_h, dh, dc
