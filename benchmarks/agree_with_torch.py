"""Compare the layers, losses, optimisers and schedules with PyTorch, after `pip install torch`.

Both sides load PyTorch's float64 state_dict() and get the same inputs. Each line shows the largest
difference, relative to the largest entry, and the script fails if one is over TOLERANCE.
"""

import sys

import numpy as np
import torch

import tinygrad_lc as tg

TOLERANCE = 1e-10
STEPS = 20
rng = np.random.default_rng(0)


def call(name, *args, **settings):
    return name, args, settings


IMAGES, ROWS, SEQUENCES = (3, 4, 9, 8), (5, 6), (4, 3, 6)
ACTIVATIONS = ["ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Sigmoid", "Tanh", "Softplus"]
RECURRENT = ["RNN", "GRU", "LSTM"]
LAYERS = [
    *[(call(name), ROWS) for name in [*ACTIVATIONS, "Identity"]],
    (call("LeakyReLU", 0.3), ROWS),
    (call("ELU", 0.5), ROWS),
    (call("GELU", "tanh"), ROWS),
    (call("Softplus", 2.0), ROWS),
    (call("Softmax", 0), ROWS),
    (call("LogSoftmax", -1), SEQUENCES),
    *[(call("Linear", 6, 4), shape) for shape in [(6,), ROWS, SEQUENCES]],
    (call("Linear", 6, 6, bias=False), ROWS),
    (call("Flatten"), IMAGES),
    (call("Flatten", 0, 2), IMAGES),
    (call("Dropout", 0.0), ROWS),  # other rates depend on the random stream
    (call("Dropout", 1.0), ROWS),
    (call("Embedding", 7, 3), ROWS),
    (call("Embedding", 7, 3, padding_idx=-2), ROWS),
    (call("BatchNorm1d", 6), ROWS),
    (call("BatchNorm1d", 3, eps=0.1, momentum=None), SEQUENCES),
    (call("BatchNorm1d", 6, affine=False), ROWS),
    (call("BatchNorm2d", 4, momentum=0.3), IMAGES),
    (call("BatchNorm2d", 4, track_running_stats=False), IMAGES),
    (call("LayerNorm", 6), SEQUENCES),
    (call("LayerNorm", (9, 8), bias=False), IMAGES),
    (call("LayerNorm", 6, elementwise_affine=False), ROWS),
    (call("Conv2d", 4, 5, 3), IMAGES),
    (call("Conv2d", 4, 5, 1, bias=False), IMAGES[1:]),
    (call("Conv2d", 4, 5, (2, 3), stride=(2, 1), padding=(1, 2), dilation=(1, 2)), IMAGES),
    (call("Conv2d", 4, 5, 2, stride=3), IMAGES),
    (call("Conv2d", 4, 6, (3, 5), padding="same", groups=2), IMAGES),
    (call("Conv2d", 4, 4, 3, padding="valid", groups=4), IMAGES),
    (call("Conv2d", 8, 16, 3, padding=1), (40, 8, 20, 20)),
    *[
        (call("Conv2d", 4, 5, (3, 4), padding="same", padding_mode=mode), IMAGES)
        for mode in ["reflect", "replicate", "circular"]
    ],
    (call("Conv1d", 3, 5, 3, stride=2, padding=2), SEQUENCES),
    (call("Conv1d", 5, 5, (2,), dilation=3, groups=5, bias=False), ROWS),
    (call("Conv1d", 3, 2, 4, padding="same", padding_mode="reflect"), SEQUENCES),
    (call("ConvTranspose2d", 4, 5, 3, bias=False), IMAGES[1:]),
    (call("ConvTranspose2d", 4, 6, (4, 3), (2, 3), (1, 3), (1, 2), groups=2), IMAGES),
    (call("ConvTranspose2d", 4, 2, 2, stride=(1, 2), output_padding=2, dilation=3), IMAGES),
    (call("GroupNorm", 2, 4), IMAGES),
    (call("GroupNorm", 2, 6, eps=0.1, affine=False), ROWS),
    (call("GroupNorm", 3, 3, bias=False), SEQUENCES),
    (call("MaxPool2d", 2), IMAGES),
    (call("MaxPool2d", (3, 2), stride=(2, 1), padding=1), IMAGES),
    (call("MaxPool2d", 2, dilation=2), IMAGES[1:]),
    (call("AvgPool2d", 2), IMAGES),
    *[(call(name, IMAGES[2:]), IMAGES) for name in ["MaxPool2d", "AvgPool2d"]],
    (call("Conv2d", 8, 8, 3, padding=1, groups=8), (16, 8, 32, 32)),
    (call("AvgPool2d", 3, stride=2, padding=1), IMAGES),
    (call("AvgPool2d", 3, stride=2, padding=1, count_include_pad=False), IMAGES[1:]),
    (call("RNN", 6, 5, nonlinearity="relu", bias=False), SEQUENCES),
    *[(call(name, 6, 5), shape) for name in RECURRENT for shape in [ROWS, SEQUENCES]],
    *[
        (call(name, 6, 5, num_layers=2, batch_first=True, bidirectional=True), SEQUENCES)
        for name in RECURRENT
    ],
    (call("GRU", 6, 5, bias=False), SEQUENCES),
]
LATER = np.triu(np.ones((4, 4), bool), 1)
PADDING = np.arange(4) >= np.array([[4], [1], [3]])
ATTENTION = [  # each layer, the shape of its queries, and the arguments of its call
    (call("MultiheadAttention", 6, 2), SEQUENCES, {}),
    (call("MultiheadAttention", 6, 3, bias=False), (4, 6), {"key_padding_mask": PADDING[2]}),
    (
        call("MultiheadAttention", 6, 2),
        SEQUENCES,
        {"attn_mask": LATER, "is_causal": True, "need_weights": False},
    ),
    (
        call("MultiheadAttention", 6, 2, kdim=3, vdim=5, batch_first=True),
        (3, 4, 6),
        {"attn_mask": np.sin(np.arange(96.0)).reshape(6, 4, 4), "average_attn_weights": False},
    ),
    (
        call("MultiheadAttention", 6, 1, add_bias_kv=True, add_zero_attn=True),
        SEQUENCES,
        {"attn_mask": LATER, "key_padding_mask": PADDING},
    ),
    # The first queries of two samples see no key at all.
    (
        call("MultiheadAttention", 6, 2),
        SEQUENCES,
        {"attn_mask": LATER, "key_padding_mask": PADDING[:, ::-1], "need_weights": False},
    ),
]
OPTIMIZERS = [
    call("SGD", lr=0.1),
    call("SGD", lr=0.1, momentum=0.9, weight_decay=0.01),
    call("SGD", lr=0.1, momentum=0.9, dampening=0.3),
    call("SGD", lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.01),
    call("RMSprop"),
    call("RMSprop", alpha=0.9, eps=1e-3, weight_decay=0.01, momentum=0.5, centered=True),
    call("Adam"),
    call("Adam", lr=0.05, betas=(0.8, 0.7), eps=1e-3, weight_decay=0.1, amsgrad=True),
    call("AdamW"),
    call("AdamW", lr=0.05, weight_decay=0.3),
]
SCHEDULES = [
    call("StepLR", 3, gamma=0.5),
    call("ExponentialLR", 0.9),
    call("MultiStepLR", [2, 7, 7]),
    call("CosineAnnealingLR", 8, eta_min=0.01),
    call("LambdaLR", lambda epoch: min(1, (epoch + 1) / 5)),
]
CLIPS = [
    call("clip_grad_norm_", 0.1),
    call("clip_grad_norm_", 0.1, norm_type=np.inf),
    call("clip_grad_value_", 0.05),
]
CLASS_WEIGHTS = rng.uniform(0.1, 2, 6)
LOSSES = [  # each with the shape of its outputs, and the kind of its targets
    (call(name, **settings, reduction=reduction), shape, kind)
    for reduction in ["mean", "sum", "none"]
    for name, settings, shape, kind in [
        *[
            ("cross_entropy", {**weight, **smoothing, **ignoring}, shape, kind)
            for weight in [{}, {"weight": CLASS_WEIGHTS}]
            for smoothing in [{}, {"label_smoothing": 0.2}]
            for shape in [ROWS, SEQUENCES]
            for kind, ignoring in [("labels", {}), ("labels", {"ignore_index": 1}), ("soft", {})]
        ],
        ("hinge_loss", {"weight": CLASS_WEIGHTS, "margin": 0.5}, ROWS, "labels"),
        ("squared_hinge_loss", {"weight": CLASS_WEIGHTS}, ROWS, "labels"),
        ("l1_loss", {}, ROWS, "soft"),
        ("mse_loss", {}, ROWS, "soft"),
        ("huber_loss", {"delta": 0.7}, ROWS, "soft"),
    ]
]


def build(namespace, spec, *first):
    name, args, settings = spec
    return getattr(namespace, name)(*first, *args, **settings)


def title(spec):
    name, args, settings = spec
    shown = [*map(repr, args), *(f"{key}={value!r}" for key, value in settings.items())]
    return f"{name}({', '.join(shown)})"


def tracked(library, array):
    return library.tensor(array, requires_grad=True)


def flat(results):
    return [leaf for r in results for leaf in flat(r)] if type(results) is tuple else [results]


def attend(library, layer, x, arguments):
    arrays = {k: library.tensor(v.copy()) for k, v in arguments.items() if type(v) is np.ndarray}
    results = layer(x, x[..., : layer.kdim] ** 2, 1 - x[..., : layer.vdim], **arguments | arrays)
    return tuple(result for result in results if result is not None)


def run_layer(library, spec, x, state, arguments):
    """The outputs, gradients and state of two passes in training mode and one in evaluation."""
    layer = build(library.nn, spec).to(np.float64 if library is tg else torch.float64)

    def laid_out(name, array):  # our Linear.weight is the transpose of PyTorch's
        is_linear = (spec[0], name) == ("Linear", "weight")
        return array.T if library is torch and is_linear else array

    layer.load_state_dict(state)
    found, upstreams = [], np.random.default_rng(1)
    for scale, training in [(1, True), (2, True), (3, False)]:
        given = library.tensor(x) if x.dtype.kind == "i" else tracked(library, scale * x)
        layer.train(training).zero_grad()
        outputs = flat(
            layer(given) if arguments is None else attend(library, layer, given, arguments)
        )
        sum(
            (out * library.tensor(upstreams.standard_normal(out.shape))).sum() for out in outputs
        ).backward()
        found += [out.detach() for out in outputs]
        found += [given.grad] if given.requires_grad else []
        found += [laid_out(name, p.grad) for name, p in layer.named_parameters()]
    return found + [laid_out(name, value) for name, value in layer.state_dict().items()]


def run_training(library, start, optimizer, schedule=None, clip=None):
    """The parameters after each step. One has its own rate, and sits out every third step."""
    X, W, b = (tracked(library, array) for array in start)
    optimizer = build(library.optim, optimizer, [{"params": [X, W]}, {"params": [b], "lr": 0.02}])
    schedule = schedule and build(library.optim.lr_scheduler, schedule, optimizer)
    found = []
    for step in range(STEPS):
        optimizer.zero_grad()
        ((X @ W + (b if step % 3 else 1)) ** 2).mean().backward()
        if clip:
            build(library.nn.utils, clip, [X, W, b])
        optimizer.step()
        if schedule:
            schedule.step()
        found += [parameter.detach().numpy().copy() for parameter in (X, W, b)]
    return found


def run_loss(library, spec, outputs, targets):
    """The loss, and its gradients for the outputs and for any targets that are not labels."""
    name, _, settings = spec
    settings = {k: library.tensor(v) if k == "weight" else v for k, v in settings.items()}
    x = tracked(library, outputs)
    t = library.tensor(targets, requires_grad=targets.dtype.kind == "f")
    if library is tg:
        loss = getattr(tg.losses, name)(x, t, **settings, **({"axis": -1} if x.ndim > 2 else {}))
    elif "hinge" in name:  # PyTorch divides by the number of classes
        power = 2 if "squared" in name else 1
        loss = torch.nn.functional.multi_margin_loss(x, t, power, **settings) * x.shape[1]
    else:
        classes_second = [a.movedim(-1, 1) if a.ndim == x.ndim else a for a in (x, t)]
        loss = getattr(torch.nn.functional, name)(*classes_second, **settings)
    (loss**2).sum().backward()
    return [loss.detach(), x.grad, *([t.grad] if t.requires_grad else [])]


def difference(run, *args):
    errors = []
    for ours, theirs in zip(run(tg, *args), run(torch, *args), strict=True):
        ours, theirs = np.asarray(ours), theirs.numpy() if torch.is_tensor(theirs) else theirs
        if ours.shape != theirs.shape:
            return np.inf
        errors.append(np.abs(ours - theirs).max() / (np.abs(theirs).max() or 1))
    return np.max(errors)


def comparisons():
    for spec, shape, arguments in [*[(*row, None) for row in LAYERS], *ATTENTION]:
        x = rng.integers(0, 7, shape) if spec[0] == "Embedding" else rng.standard_normal(shape)
        theirs = build(torch.nn, spec).double().requires_grad_(False)
        for parameter in theirs.parameters():
            parameter.copy_(torch.tensor(0.5 * rng.standard_normal(parameter.shape)))
        yield spec, difference(run_layer, spec, x, theirs.state_dict(), arguments)
    for spec, shape, kind in LOSSES:
        labels = np.resize(rng.permutation(shape[-1]), shape[:-1])
        targets = labels if kind == "labels" else rng.dirichlet(np.ones(shape[-1]), shape[:-1])
        yield spec, difference(run_loss, spec, rng.standard_normal(shape), targets)
    start = [rng.standard_normal(shape) for shape in [(5, 4), (4, 3), (3,)]]
    for spec in OPTIMIZERS:
        yield spec, difference(run_training, start, spec)
    for spec in SCHEDULES:
        yield spec, difference(run_training, start, OPTIMIZERS[0], spec)
    for spec in CLIPS:
        yield spec, difference(run_training, start, OPTIMIZERS[0], None, spec)


if __name__ == "__main__":
    errors = []
    for spec, error in comparisons():
        print(f"{error:8.1e}  {title(spec)}")
        errors.append(error)
    print(f"{len(errors)} comparisons; the largest difference is {np.max(errors):.1e}.")
    sys.exit(0 if np.max(errors) <= TOLERANCE else 1)
