"""Whole models in everyday NumPy, for test_programs.py.

Each takes the module to use as `np`, then its parameters, and returns a number.
"""

import itertools

import numpy

PROGRAMS = {}
rng = numpy.random.default_rng(0)
POINTS = rng.normal(size=(8, 2))
TIMES = numpy.linspace(0, 2, 8)
SIGNAL = numpy.sin(2 * TIMES) + 0.1 * rng.normal(size=8)
TOKENS = numpy.array([0, 2, 1, 1, 0, 2, 2, 1])


def program(*shapes, plain=True):
    """`plain` says whether it runs on tensors without `import tinygrad_lc.numpy as np`."""

    def register(function):
        PROGRAMS[function.__name__] = function, shapes, plain
        return function

    return register


@program((), (), plain=False)
def kalman_filter(np, dt, log_noise):
    F = np.array([[1, dt], [0, 1]])
    H = np.array([[1.0, 0.0]])
    Q, R = np.exp(log_noise) * np.eye(2), np.array([[0.5]])
    x, P, nll = np.zeros(2), np.eye(2), 0
    for z in SIGNAL:
        x = F @ x
        P = F.dot(P).dot(F.T) + Q
        y = z - H @ x
        S = H @ P @ H.T + R
        K = P @ H.T @ np.linalg.inv(S)
        x += K @ y
        P = (np.identity(2) - K @ H) @ P
        nll += 0.5 * (np.log(np.linalg.det(S)) + y.T @ np.linalg.solve(S, y))
    return nll


@program(3, (3, 2), (3, 2, 2), plain=False)
def gaussian_mixture(np, logits, means, factors):
    weights = np.exp(logits) / np.exp(logits).sum()
    densities = np.zeros((len(POINTS), 3))
    for k, (mean, factor) in enumerate(zip(means, factors, strict=True)):
        cov = factor @ factor.T + 0.5 * np.eye(2)
        d = POINTS - mean
        distance = np.einsum("ni,ij,nj->n", d, np.linalg.inv(cov), d)
        scale = np.sqrt(np.linalg.det(2 * np.pi * cov))
        densities[:, k] = weights[k] * np.exp(-distance / 2) / scale
    return -np.log(densities.sum(1)).mean()


@program(4, 2, plain=False)
def predator_prey_by_runge_kutta(np, rates, start):
    a, b, c, d = np.abs(rates)

    def f(state):
        prey, predators = state
        return np.array([a * prey - b * prey * predators, d * prey * predators - c * predators])

    h, path = 0.1, [np.exp(start)]
    for _ in range(7):
        y = path[-1]
        k1 = f(y)
        k2 = f(y + h / 2 * k1)
        k3 = f(y + h / 2 * k2)
        path.append(y + h / 6 * (k1 + 2 * k2 + 2 * k3 + f(y + h * k3)))
    return np.mean((np.asarray(path)[:, 0] - SIGNAL) ** 2)


@program(3)
def gaussian_process(np, theta):
    length, height, noise = np.exp(theta)
    K = height * np.exp(-0.5 * np.subtract.outer(TIMES, TIMES) ** 2 / length**2)
    K[np.diag_indices_from(K)] += noise
    L = np.linalg.cholesky(K)
    alpha = np.linalg.solve(L.T, np.linalg.solve(L, SIGNAL))
    return 0.5 * np.dot(SIGNAL, alpha) + np.sum(np.log(np.diag(L)))


@program((2, 2), (2, 3), plain=False)
def hidden_markov_model(np, transitions, emissions):
    A, B = np.exp(transitions), np.exp(emissions)
    A = A / A.sum(axis=1, keepdims=True)
    B /= B.sum(axis=1)[:, np.newaxis]
    alpha = np.empty((len(TOKENS), 2))
    alpha[0] = 0.5 * B[:, TOKENS[0]]
    for t in range(1, len(TOKENS)):
        for j in range(2):
            alpha[t, j] = alpha[t - 1].dot(A[:, j]) * B[j, TOKENS[t]]
    return np.log(alpha[-1].sum())


@program((3, 3), (8, 3))
def conditional_random_field(np, transitions, scores):
    alpha = scores[0]
    for row in scores[1:]:
        alpha = np.logaddexp.reduce(alpha[:, None] + transitions, axis=0) + row
    gold = scores[range(8), TOKENS].sum() + transitions[TOKENS[:-1], TOKENS[1:]].sum()
    return np.logaddexp.reduce(alpha) - gold


@program((3, 4), (4, 12))
def causal_attention(np, embedding, W):
    x = embedding[TOKENS]
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    q, k, v = (t.reshape(8, 2, 2).transpose(1, 0, 2) for t in np.split(x @ W, 3, axis=-1))
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    scores = np.where(np.tril(np.ones((8, 8))), scores, -np.inf)
    weights = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return np.tanh(np.hstack(list(weights @ v))).std()


@program((5, 2))
def sinkhorn(np, x):
    C = ((x[:, None] - POINTS[None]) ** 2).sum(-1)
    K = np.exp(-C / C.max() / 0.2)
    a, b = np.full(5, 1 / 5), np.ones(8) / 8
    u = np.ones_like(a)
    for _ in range(10):
        v = b / (K.T @ u)
        u = a / np.dot(K, v)
    return np.trace((np.diag(u) @ K @ np.diag(v)).T @ C)


@program((4, 2), ())
def springs(np, start, stiffness):
    position, velocity = start.copy(), np.zeros_like(start)
    for _ in range(4):
        force = np.zeros_like(position)
        for i, j in [(0, 1), (1, 2), (2, 3), (0, 2)]:
            d = position[j] - position[i]
            pull = stiffness * (np.linalg.norm(d) - 1) * d / np.linalg.norm(d)
            force[i] += pull
            force[j] -= pull
        force[:, 1] -= 9.8
        velocity += 0.05 * force
        velocity[0] = 0
        position += 0.05 * velocity
    return np.sum(position**2)


@program((4, 3), 4)
def gravity(np, position, log_mass):
    mass = np.exp(log_mass)
    distance = np.linalg.norm(position[:, None] - position, axis=-1)
    np.fill_diagonal(distance, np.inf)
    spin = np.cross(position, np.roll(position, 1, axis=0))
    return -0.5 * np.sum(np.outer(mass, mass) / distance) + np.average(spin[:, 2], weights=mass)


@program(3, plain=False)
def robot_arm(np, angles):
    T = np.eye(3)
    for angle in angles:
        c, s = np.cos(angle), np.sin(angle)
        link = np.eye(3)
        link[:2, :2] = np.array([[c, -s], [s, c]])
        link[:2, 2] = [c, s]
        T = T.dot(link)
    return np.linalg.norm(T[:2, 2] - [1, 1]) + np.arctan2(T[1, 0], T[0, 0])


@program(3, 3, plain=False)
def camera(np, axis, shift):
    angle = np.linalg.norm(axis)
    x, y, z = axis / angle
    K = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    R = np.eye(3) + np.sin(angle) * K + (1 - np.cos(angle)) * np.linalg.matrix_power(K, 2)
    seen = np.c_[POINTS, np.ones(8)] @ R.T + np.r_[shift[:2], shift[2] + 9]
    return np.hypot(*(seen[:, :2] / seen[:, 2:] - POINTS).T).sum()


@program((6, 3))
def principal_components(np, X):
    X = X - X.mean(axis=0)
    values, vectors = np.linalg.eigh(np.cov(X, rowvar=False))
    order = values.argsort()[::-1]
    values, vectors = values[order], vectors[:, order]
    whitened = X.dot(vectors[:, :2]) / np.sqrt(values[:2])
    return np.mean(whitened**4) + np.cumsum(values)[1] / values.sum()


@program((8, 2))
def rigid_alignment(np, P):
    P, Q = P - P.mean(0), POINTS - POINTS.mean(0)
    U, _, Vt = np.linalg.svd(P.T @ Q)
    if np.linalg.det(Vt.T @ U.T) < 0:
        Vt[-1, :] *= -1
    return np.sqrt(np.mean(np.square(P @ U @ Vt - Q)))


@program(5, 5, plain=False)
def cubic_spline(np, steps, y):
    x = np.cumsum(np.exp(steps)) - np.exp(steps[0]) - 0.1
    h, n = np.diff(x), len(x)
    A, rhs = np.eye(n), np.zeros(n)
    for i in range(1, n - 1):
        A[i, i - 1 : i + 2] = h[i - 1], 2 * (h[i - 1] + h[i]), h[i]
        rhs[i] = 6 * ((y[i + 1] - y[i]) / h[i] - (y[i] - y[i - 1]) / h[i - 1])
    M = np.linalg.solve(A, rhs)
    i = np.clip(np.searchsorted(x, TIMES) - 1, 0, n - 2)
    t = (TIMES - x[i]) / h[i]
    bend = h[i] ** 2 / 6 * (((1 - t) ** 3 - (1 - t)) * M[i] + (t**3 - t) * M[i + 1])
    return np.trapezoid((np.interp(TIMES, x, y) + bend - SIGNAL) ** 2, TIMES)


@program((5, 8), 8, (2, 3))
def lstm(np, W, b, readout):
    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    h, c, loss = np.zeros(2), np.zeros(2), 0.0
    for token, target in itertools.pairwise(TOKENS):
        i, f, o, g = np.split(np.concatenate((np.eye(3)[token], h)) @ W + b, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        p = np.exp(h @ readout)
        loss -= np.log(p[target] / sum(p))
    return loss


@program((4, 4), (3, 3), plain=False)
def convolution_by_loops(np, image, kernel):
    padded, out = np.pad(image, 1), np.zeros(image.shape)
    for i, j in np.ndindex(*out.shape):
        out[i, j] = np.sum(padded[i : i + 3, j : j + 3] * kernel)
    out[out < 0] *= 0.1
    return out.reshape(2, 2, 2, 2).max(axis=(1, 3)).mean()


@program((4, 5), ())
def heat_equation(np, start, rate):
    u = start.copy()
    for _ in range(4):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.1 * rate * (around - 4 * u[1:-1, 1:-1])
        u[0], u[:, -1] = u[1], 0
    dy, dx = np.gradient(u, 0.5)
    return (dx**2 + dy**2).sum()


@program(4, plain=False)
def finite_elements(np, log_stiffness):
    K, load = np.zeros((5, 5)), np.ones(5)
    for e, k in enumerate(np.exp(log_stiffness)):
        K[np.ix_([e, e + 1], [e, e + 1])] += k * np.array([[1, -1], [-1, 1]])
    u = np.zeros(5)
    u[1:] = np.linalg.solve(K[1:, 1:], load[1:])
    return load.dot(u) + np.sqrt(np.linalg.eigvalsh(K[1:, 1:])[0])


@program((2, 2), (2, 1))
def linear_quadratic_regulator(np, A, B):
    P = Q = np.eye(2)
    for _ in range(5):
        K = np.linalg.pinv(1 + B.T @ P @ B) @ B.T @ P @ A
        P = Q + np.linalg.multi_dot([A.T, P, A - B @ K])
    closed = A - B @ K
    gramian = np.linalg.solve(np.eye(4) - 0.1 * np.kron(closed, closed), Q.flatten())
    return P.trace() + np.linalg.norm(np.block([[A, B], [K, gramian[None, :1]]]), 2)


@program(3, plain=False)
def garch(np, theta):
    omega, alpha, beta = 1 / (1 + np.exp(-theta))
    variances = [np.var(SIGNAL)]
    for r in SIGNAL[:-1]:
        variances.append(omega + alpha * r**2 + beta * variances[-1])
    return np.sum([np.log(v) + r**2 / v for v, r in zip(variances, SIGNAL, strict=True)])


@program(2, (8, 2))
def portfolio(np, logits, returns):
    w = np.exp(logits) / np.sum(np.exp(logits))
    daily = 0.1 * returns @ w
    wealth = np.cumprod(1 + daily)
    drawdown = np.max(1 - wealth / np.maximum.accumulate(wealth))
    risk = np.sqrt(w @ np.cov(returns.T) @ w) + np.corrcoef(returns.T)[0, 1]
    return daily.mean() / daily.std(ddof=1) - drawdown - risk + np.percentile(daily, 5)


@program((3, 2), (5, 2))
def graph_network(np, W, edge_features):
    source, target = np.array([0, 1, 2, 2, 3]), np.array([1, 2, 0, 3, 1])
    nodes = np.eye(3)[TOKENS[:4]] @ W
    messages = np.zeros_like(nodes)
    np.add.at(messages, target, nodes[source] * edge_features)
    degree = np.bincount(target, weights=np.exp(edge_features[:, 0]))
    return np.sum(np.maximum(0, nodes + messages / degree[:, None]) ** 2)


@program((8, 2))
def neighbour_embedding(np, Y):
    squares = np.sum(np.square(Y), 1)
    closeness = 1.0 / (1.0 + np.add(np.add(-2.0 * np.dot(Y, Y.T), squares).T, squares))
    closeness[range(8), range(8)] = 0.0
    Q = np.maximum(closeness / np.sum(closeness), 1e-12)
    return -np.sum(np.equal.outer(TOKENS, TOKENS) * np.log(Q))


@program(3, 2)
def smoothing_and_detrending(np, taps, decay):
    smooth = np.convolve(SIGNAL, taps / np.abs(taps).sum(), mode="same")
    rest = smooth - np.polyval(np.polyfit(TIMES, smooth, 1), TIMES)
    basis = np.column_stack([np.exp(-decay[0] * TIMES), np.cos(decay[1] * TIMES), np.ones(8)])
    _, residuals, _, _ = np.linalg.lstsq(basis, rest, rcond=None)
    return residuals[0] + np.median(np.correlate(rest, rest, "full")[7:])


@program((), ())
def kepler_orbit_by_newton(np, eccentricity, anomaly):
    e = 0.8 * np.tanh(abs(eccentricity))
    E = anomaly
    while abs(step := (E - e * np.sin(E) - anomaly) / (1 - e * np.cos(E))) > 1e-14:
        E = E - step
    return max(1 - e * np.cos(E), 0.1) + np.sqrt(1 - e**2) * np.sin(E)
