"""Write an op, check its rule, and fit a line with it in a loss that outliers cannot sway."""

import numpy as np

import tinygrad_lc as tg


@tg.op(elementwise=True)
def huber(error, *, delta=1.0):
    """Half the square up to `delta`, and a straight line beyond."""
    inner = np.minimum(np.abs(error), delta)
    return inner * (np.abs(error) - inner / 2)


@huber.backward("error")
def _(g, out, error, *, delta=1.0):
    return g * np.clip(error, -delta, delta)


def huber_loss(predictions, targets):
    with tg.stage("Huber loss"):
        return np.mean(huber(predictions - targets, delta=0.2))


rng = np.random.default_rng(0)
tg.gradcheck(huber, 2 * rng.standard_normal(10), order=2)

x = rng.uniform(-1, 1, (200, 1))
y = 2 * x + 1 + 0.1 * rng.standard_normal(x.shape)
y[:20] += 20  # a tenth of the measurements are wild
print("Truth: slope 2.00, intercept 1.00")

tg.seed(0)
for name, loss in [("Squared error", tg.losses.mean_squared_error), ("Huber", huber_loss)]:
    line = tg.nn.Linear(1, 1)
    optimizer = tg.optim.Adam(line.parameters(), lr=0.1)
    tg.fit(line, x, y, loss=loss, optimizer=optimizer, epochs=150, batch_size=200, progress=False)
    print(f"{name}: slope {line.weight:.2f}, intercept {line.bias:.2f}")
