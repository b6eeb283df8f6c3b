import torch
import torch.nn.functional as F
import workloads


def hinge(xp, params, X, y):
    (W,) = params
    scores = X @ W
    margins = F.relu(scores - scores.gather(1, y[:, None]) + 1)
    return margins.sum() / len(y) - 1 + workloads.REG * (W * W).sum()


def fused_hinge(xp, params, X, y):
    (W,) = params
    return F.multi_margin_loss(X @ W, y) * W.shape[1] + workloads.REG * (W * W).sum()


def fused_rnn(xp, params, inputs, h):
    Wx, Wh, b = params
    weights = [Wx.T, Wh.T, b, torch.zeros_like(b)]
    h = torch.rnn_tanh(inputs, h[None], weights, True, 1, 0.0, True, False, False)[1]  # nn.RNN
    return (h * h).sum()


def mlp(xp, params, X, y):
    W1, b1, W2, b2 = params
    return F.cross_entropy(torch.addmm(b2, F.relu(torch.addmm(b1, X, W1)), W2), y)


def conv(xp, params, X, y):
    K1, b1, K2, b2, W, b = params
    hidden = F.max_pool2d(F.relu(F.conv2d(X, K1, b1, padding=1)), 2)
    hidden = F.max_pool2d(F.relu(F.conv2d(hidden, K2, b2, padding=1)), 2)
    return F.cross_entropy(torch.addmm(b, hidden.flatten(1), W), y)


LOSSES = {**workloads.LOSSES, "hinge": hinge, "mlp": mlp, "conv": conv}
FUSED = {"hinge": fused_hinge, "rnn": fused_rnn}


def stepper(work, loss):
    params = [torch.tensor(param, requires_grad=True) for param in work.params]
    data = [torch.from_numpy(array) for array in work.data]
    if loss is LOSSES["rnn"]:
        data[0] = list(data[0])
    optimizer = work.trains and torch.optim.Adam(params, lr=workloads.LEARNING_RATE, fused=True)

    def step():
        for param in params:
            param.grad = None
        loss(torch, params, *data).backward()
        if optimizer:
            optimizer.step()
        return [param.grad for param in params]

    return step


def eager(work):
    return stepper(work, LOSSES[work.kind]) if work.kind in LOSSES else None


def fused(work):
    """With PyTorch's one C++ op for the whole loss or layer, where it has one."""
    return stepper(work, FUSED[work.kind]) if work.kind in FUSED else None


def compiled(work):
    if work.kind == "chain" or work.kind not in LOSSES:
        return None  # torch.compile spends minutes on the chain
    return stepper(work, torch.compile(LOSSES[work.kind]))
