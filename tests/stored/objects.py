"""Objects that users store, each with a use that shows whether it came back whole.

Running this file under a release writes that release's folder: `python tests/stored/objects.py`.
A folder is never written again, since it stands for the files that users already have.
"""

import pickle
from pathlib import Path

import numpy as np

import tinygrad_lc as tg
from tinygrad_lc import nn, optim

X = np.sin(np.arange(48.0) ** 2).reshape(12, 4)
LABELS = np.arange(12) % 3
IMAGES = X.reshape(3, 1, 4, 4)


def leaf():
    w = tg.tensor([1.0, -2.0], requires_grad=True, name="w")
    np.sum(w * w).backward()
    return w


def parameter():
    return nn.Parameter(np.float32([[1, 2], [3, 4]]), name="p")


def describe(tensor):
    facts = [type(tensor).__name__, tensor.name, tensor.requires_grad, tensor.is_leaf]
    found = [np.array(repr(facts)), tensor.numpy()]
    if tensor.requires_grad and tensor.is_leaf:
        np.sum(3 * tensor).backward()  # adds to the stored gradient
        found.append(tensor.grad)
    return found


def dense():
    return nn.Sequential(
        nn.Linear(4, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Dropout(0.25), nn.Linear(5, 3)
    )


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.LeakyReLU(0.2), nn.MaxPool2d(2)),
        *(nn.AvgPool2d(1), nn.Flatten(), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3)),
    )


def recurrent():
    return nn.Sequential(nn.Embedding(3, 4), nn.LSTM(4, 2))


def run_model(inputs):
    def run(model):
        found = [np.array(repr(model)), np.array(model.training)]
        for training in (False, True):
            out = model.train(training)(inputs)
            out = out[0] if isinstance(out, tuple) else out
            np.sum(np.sin(out)).backward()
            found.append(out.numpy())
        return [*found, *model.state_dict().values(), *(p.grad for p in model.parameters())]

    return run


def new_run(kind, **settings):
    model = nn.Sequential(nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3), nn.Dropout(0.25))
    optimizer = kind(model.parameters(), lr=0.05, **settings)
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def train(run):
    for _ in range(2):
        run["optimizer"].zero_grad()
        tg.losses.cross_entropy(run["model"](X), LABELS).backward()
        run["optimizer"].step()
        run["scheduler"].step()
    return list(run["model"].state_dict().values())


def train_classifier(classifier):
    losses = classifier.train(X, LABELS, learning_rate=0.1, num_iters=5, batch_size=6)
    return [np.array(losses), classifier.W, classifier.predict(X)]


def estimator(name):
    return getattr(tg.sklearn, name)(random_state=0).fit(X, np.array(["a", "b", "c"])[LABELS])


def run_estimator(fitted):
    return [fitted.coef_, fitted.intercept_, fitted.decision_function(X), fitted.predict(X)]


# These are used once before they are stored, so that they have state. tg.save can keep them too.
WITH_STATE = {
    "dense": (dense, run_model(X)),
    "convolutional": (convolutional, run_model(IMAGES)),
    "lstm": (recurrent, run_model(LABELS.reshape(4, 3))),
    "rnn": (lambda: nn.RNN(4, 2), run_model(X.reshape(4, 3, 4))),
    "sgd": (lambda: new_run(optim.SGD, momentum=0.9), train),
    "rmsprop": (lambda: new_run(optim.RMSprop), train),
    "adam": (lambda: new_run(optim.Adam), train),
    "adamw": (lambda: new_run(optim.AdamW, weight_decay=0.1), train),
    "linear_svm": (lambda: tg.linear.LinearSVM(seed=0), train_classifier),
    "linear_softmax": (lambda: tg.linear.SoftmaxClassifier(seed=0), train_classifier),
}
OBJECTS = {
    "leaf": (leaf, describe),
    "constant": (lambda: tg.tensor([[1, 2, 3]], name="c"), describe),
    "scalar": (lambda: np.sum(tg.tensor([1.5, 2.0])), describe),
    "computed": (lambda: np.tanh(leaf()), describe),
    "parameter": (parameter, describe),
    "frozen": (lambda: parameter().requires_grad_(False), describe),
    "svm_estimator": (lambda: estimator("SVMClassifier"), run_estimator),
    "softmax_estimator": (lambda: estimator("SoftmaxClassifier"), run_estimator),
    **WITH_STATE,
}


def use_pickled(name, folder):
    found = pickle.loads((folder / f"{name}.pickle").read_bytes())
    tg.seed(1)
    return OBJECTS[name][1](found)


def use_saved(name, folder):
    make, use = WITH_STATE[name]
    tg.seed(2)  # other weights than were saved. An optimiser's state then moves the stream back
    found = make()
    tg.load(folder / f"{name}.npz", into=found)
    return use(found)


def write(folder):
    folder.mkdir()
    results = {}
    for name, (make, use) in OBJECTS.items():
        tg.seed(0)
        found = make()
        if name in WITH_STATE:
            use(found)
            tg.save(folder / f"{name}.npz", found)
            results[f"saved {name}"] = use_saved(name, folder)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(found))
        results[f"pickled {name}"] = use_pickled(name, folder)
    plain = {key: [np.array(item) for item in items] for key, items in results.items()}
    (folder / "results.pickle").write_bytes(pickle.dumps(plain))


if __name__ == "__main__":
    write(Path(__file__).with_name(tg.__version__))
