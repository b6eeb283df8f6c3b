from functools import partial

import jax
import jax.numpy as jnp
import workloads


def conv(xp, params, X, y):
    K1, b1, K2, b2, W, b = params
    hidden = X.transpose(0, 2, 3, 1)  # XLA's CPU convolutions prefer channels last
    for kernel, bias in ((K1, b1), (K2, b2)):
        layout = ("NHWC", "OIHW", "NHWC")
        hidden = jax.lax.conv_general_dilated(hidden, kernel, (1, 1), "SAME", None, None, layout)
        n, height, width, channels = hidden.shape
        windows = jax.nn.relu(hidden + bias).reshape(n, height // 2, 2, width // 2, 2, channels)
        hidden = windows.max(axis=(2, 4))
    return workloads.cross_entropy(jnp, hidden.transpose(0, 3, 1, 2).reshape(n, -1) @ W + b, y)


def scanned_rnn(xp, params, inputs, h):
    Wx, Wh, b = params
    h, _ = jax.lax.scan(lambda h, x: (jnp.tanh(x @ Wx + h @ Wh + b), None), h, inputs)
    return jnp.sum(h * h)


LAYERS = (
    jax.nn.softmax,
    jax.nn.standardize,
    jax.nn.relu,
    partial(workloads.cross_entropy, jnp),
)
LOSSES = {
    **workloads.LOSSES,
    "conv": conv,
    "curvature": partial(workloads.curvature, jax.grad),
    "transformer": partial(workloads.transformer, LAYERS),
}


def stepper(work, wrap, losses):
    jax.config.update("jax_enable_x64", work.params[0].dtype == float)
    value_and_grad = jax.value_and_grad(partial(losses[work.kind], jnp))
    params = [jnp.asarray(param) for param in work.params]
    data = work.data if work.plain_data else [jnp.asarray(array) for array in work.data]
    if not work.trains:
        function = wrap(value_and_grad)
        return lambda: ready(function(params, *data)[1])

    @wrap
    def train(state, *data):
        params, means, squares, steps = state
        gradients = value_and_grad(params, *data)[1]
        means = jax.tree.map(lambda m, g: m + 0.1 * (g - m), means, gradients)
        squares = jax.tree.map(lambda v, g: v + 0.001 * (g * g - v), squares, gradients)
        rate, correction = workloads.LEARNING_RATE / (1 - 0.9**steps), 1 - 0.999**steps
        params = [
            param - rate * mean / (jnp.sqrt(square / correction) + 1e-8)
            for param, mean, square in zip(params, means, squares, strict=True)
        ]
        return (params, means, squares, steps + 1), gradients

    zeros = [jnp.zeros_like(param) for param in params]
    state = (params, zeros, zeros, jnp.float32(1))

    def step():
        nonlocal state
        state, gradients = train(state, *data)
        ready(state[0])
        return gradients

    return step


def ready(arrays):
    arrays[-1].block_until_ready()
    return arrays


def eager(work):
    return stepper(work, lambda function: function, LOSSES)


def compiled(work):
    return stepper(work, jax.jit, LOSSES)


def scanned(work):
    return stepper(work, jax.jit, {"rnn": scanned_rnn}) if work.kind == "rnn" else None
