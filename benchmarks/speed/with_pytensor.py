import pytensor
import pytensor.tensor as pt
import workloads


def hinge(params, X, y):
    (W,), rows = params, y.type.shape[0]
    scores = X @ W
    margins = pt.maximum(scores - scores[pt.arange(rows), y][:, None] + 1, 0)
    return margins.sum() / W.type.numpy_dtype.type(rows) - 1 + workloads.REG * (W * W).sum()


def rnn(params, inputs, h):
    Wx, Wh, b = params
    for step in range(inputs.type.shape[0]):
        h = pt.tanh(inputs[step] @ Wx + h @ Wh + b)
    return (h * h).sum()


def scanned_rnn(params, inputs, h):
    Wx, Wh, b = params
    states = pytensor.scan(
        lambda x, h: pt.tanh(x @ Wx + h @ Wh + b), [inputs], [h], return_updates=False
    )
    return (states[-1] * states[-1]).sum()


def stepper(work, losses):
    if work.kind not in losses:
        return None
    arrays = [*work.params, *work.data]
    pytensor.config.floatX = work.params[0].dtype.name
    symbols = [pt.tensor(dtype=array.dtype.name, shape=array.shape) for array in arrays]
    params = symbols[: len(work.params)]
    loss = losses[work.kind](params, *symbols[len(params) :])
    outputs = [loss, *pytensor.grad(loss, params)]
    function = pytensor.function(symbols, outputs, mode="NUMBA", trust_input=True)
    return lambda: function(*arrays)[1:]


def compiled(work):
    return stepper(work, {"hinge": hinge, "rnn": rnn})


def scanned(work):
    return stepper(work, {"rnn": scanned_rnn})
