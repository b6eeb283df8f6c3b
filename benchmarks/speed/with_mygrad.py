import mygrad as mg
import workloads
from mygrad.nnet import conv_nd, max_pool, multiclass_hinge, relu, softmax_crossentropy

mg.turn_memory_guarding_off()  # its documented way to go faster


def fused_hinge(xp, params, X, y):
    (W,) = params
    return multiclass_hinge(X @ W, y) + workloads.REG * mg.sum(W * W)


def mlp(xp, params, X, y):
    W1, b1, W2, b2 = params
    return softmax_crossentropy(relu(X @ W1 + b1) @ W2 + b2, y)


def conv(xp, params, X, y):
    K1, b1, K2, b2, W, b = params
    for kernel, bias in ((K1, b1), (K2, b2)):
        X = conv_nd(X, kernel, stride=1, padding=1) + bias.reshape(-1, 1, 1)
        X = max_pool(relu(X), (2, 2), 2)
    return softmax_crossentropy(X.reshape(len(y), -1) @ W + b, y)


def stepper(work, loss):
    params = [mg.tensor(param) for param in work.params]
    optimizer = work.trains and workloads.AdamInPlace([param.data for param in params])

    def step():
        loss(mg, params, *work.data).backward()
        gradients = [param.grad for param in params]
        if optimizer:
            optimizer.step(gradients)
        return gradients

    return step


def eager(work):
    losses = {**workloads.LOSSES, "mlp": mlp, "conv": conv}
    return stepper(work, losses[work.kind]) if work.kind in losses else None


def fused(work):
    return stepper(work, fused_hinge) if work.kind == "hinge" else None
