"""`tinygrad_lc.scipy.special` and `.stats`, against SciPy's own."""

import numpy as np
import scipy.special
import scipy.stats
from hypothesis import strategies as st

from tests.ops.harness import Case
from tests.ops.strategies import scattered, with_axis
from tinygrad_lc.scipy import special, stats
from tinygrad_lc.testing import arrays

positive = arrays(3, low=0.5, high=4)
shape = st.sampled_from([0.5, 1.0, 3.25])  # Python's floats are not tracked
# Points on both sides of each support, which keep away from its ends as the tests scale them.
x = st.sampled_from([np.array([[-2.0], [0.45], [0.7]]), np.array([[0.55], [7.0]])])
loc, scale = arrays(3, low=-0.1, high=0.1), arrays((), low=1, high=2)
SHAPES = {"norm": 0, "t": 1, "gamma": 1, "chi2": 1, "beta": 2}
TAILS = ["cdf", "sf", "logcdf", "logsf"]


def of_special(name, *arguments, **keywords):
    reference = getattr(scipy.special, name)
    return Case(getattr(special, name), *arguments, reference=reference, **keywords)


def of_stats(distribution, method, *arguments, through=lambda f: f, **keywords):
    ours, theirs = (getattr(getattr(home, distribution), method) for home in (stats, scipy.stats))
    case = Case(ours, *arguments, call=through(ours), reference=through(theirs), **keywords)
    case.name = f"{distribution}.{method}"
    return case


def finite(f):
    """The tests take the sine of each result."""
    return lambda *args, **kwargs: np.maximum(f(*args, **kwargs), -1000)


def from_root(f):
    def call(*args, **kwargs):
        root = args[-1].astype(np.float64)
        return f(*args[:-1], root @ root.T + np.eye(len(root)), **kwargs)

    return call


def normalised(f):
    def call(x, alpha):
        x = x.astype(np.float64)
        return f(x / x.sum(axis=0), alpha.astype(np.float64))

    return call


points = arrays(st.sampled_from([(3,), (1, 3), (2, 3), (2, 2, 3)]))
CASES = [
    of_special("softmax", arrays()),
    of_special("log_softmax", with_axis(arrays())),
    of_special("logsumexp", with_axis(arrays((2, 3))), keepdims=st.booleans()),
    of_special("logsumexp", arrays((2, 3)), st.sampled_from([None, 0, -1]), positive),
    of_special("logsumexp", scattered((2, 3)), b=[1, -1, 0], axis=1, return_sign=True),
    of_special("polygamma", st.sampled_from([0, 2, [0, 1, 3]]), positive),
    of_special("multigammaln", arrays(low=2, high=5), st.integers(1, 3)),
    *[
        of_stats(name, method, x, *[positive] * count, loc, scale, through=finite)
        for name, count in SHAPES.items()
        for method in ("pdf", "logpdf")
    ],
    *[
        of_stats(name, method, x, *[shape] * count, loc, scale, through=finite)
        for name, count in SHAPES.items()
        for method in TAILS
    ],
    *[
        of_stats("poisson", method, np.array([[-1], [0], [4]]), positive, through=finite)
        for method in ("pmf", "logpmf", *TAILS)
    ],
    *[
        of_stats("multivariate_normal", method, points, arrays(3), cov, **keywords)
        for method, cov, keywords in [
            ("pdf", arrays((3, 3)), {"through": from_root}),
            ("logpdf", arrays((3, 3)), {"through": from_root, "allow_singular": st.booleans()}),
            ("logpdf", positive | scale, {}),
        ]
    ],
    of_stats("multivariate_normal", "entropy", arrays(3), arrays((3, 3)), through=from_root),
    of_stats("dirichlet", "pdf", positive, positive, through=normalised),
    of_stats("dirichlet", "logpdf", arrays((3, 2), low=0.5), positive, through=normalised),
]
