"""What the generic cases of `tinygrad_lc.scipy.special` and `.stats` do not reach: the edges."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import tinygrad_lc as tg
from tinygrad_lc.scipy import special, stats

TAILS = ["cdf", "sf", "logcdf", "logsf"]
SHAPES = [
    ("norm", ()), ("t", (0.7,)), ("t", (1e9,)), ("t", (np.inf,)), ("gamma", (0.5,)),
    ("gamma", (1,)), ("gamma", (3,)), ("chi2", (1,)), ("chi2", (2,)), ("chi2", (5,)),
    ("beta", (0.5, 1)), ("beta", (1, 3)), ("beta", (2, 0.5)), ("gamma", (-1,)), ("t", (0,)),
]  # fmt: skip
POINTS = np.array([-np.inf, -1e3, -30, -1, 0, 1e-30, 0.3, 1 - 1e-12, 1, 30, 200, 1e3, np.nan])
quietly = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def tracked(x):
    return tg.tensor(np.array(x, float), requires_grad=True)


@quietly
@pytest.mark.parametrize("method", ["pdf", "logpdf", *TAILS])
@pytest.mark.parametrize(("name", "shapes"), SHAPES)
def test_tails_ends_and_invalid_parameters_are_scipys(name, shapes, method):
    scale = np.array([[1], [2.5], [0], [-1]])
    x = np.append(POINTS, [np.inf] * (method in TAILS))
    expected = getattr(getattr(scipy.stats, name), method)(x, *shapes, scale=scale)
    distribution = getattr(stats, name)
    got = getattr(distribution, method)(tracked(x), *shapes, scale=scale)
    assert_allclose(got.numpy(), expected, rtol=1e-11, strict=True)
    frozen = getattr(distribution(*shapes, scale=tracked(scale)), method)
    assert_allclose(frozen(x).numpy(), expected, rtol=1e-11, strict=True)


@quietly
@pytest.mark.parametrize("method", ["pmf", "logpmf", *TAILS])
def test_poissons_edges_are_scipys(method):
    k, mu = np.array([-2, 0, 1, 1.5, 2, 40, np.nan]), np.array([[-1], [0], [0.5], [300]])
    got = getattr(stats.poisson, method)(k, tracked(mu), loc=-1)
    expected = getattr(scipy.stats.poisson, method)(k, mu, loc=-1)
    assert_allclose(got.numpy(), expected, rtol=1e-11, atol=1e-15)


@pytest.mark.parametrize(
    ("f", "at", "slope"),
    [
        (lambda s: stats.norm.cdf([-np.inf, np.inf], 1, s).sum(), 2.0, 0),
        (lambda x: stats.norm.logcdf(x), -1e4, 1e4 + 1e-4),
        (lambda s: stats.gamma.pdf(-1, 2, scale=s), 2.0, 0),
        (lambda s: stats.gamma.pdf(0, 2, scale=s), 2.0, 0),
        (lambda a: stats.gamma.pdf(0, a), 2.5, 0),
        (lambda a: stats.beta.pdf([0, 1], a, 3).sum(), 2.5, 0),
        (lambda s: stats.gamma.cdf(0, 0.5, scale=s), 2.0, 0),
        (lambda s: stats.gamma.logpdf(0, 1, scale=s), 2.0, -0.5),
        (lambda mu: stats.poisson.pmf(0, mu), 0.0, -1),
        (lambda mu: stats.poisson.pmf(1, mu), 0.0, 1),
        (lambda mu: stats.poisson.pmf(2, mu), 0.0, 0),
        (lambda mu: stats.poisson.cdf(0, mu), 0.0, -1),
        (special.rgamma, -3.0, -6),
        (special.j1, 0.0, 0.5),
        (lambda x: special.gammainc(2, x), np.inf, 0),
        (lambda b: special.logsumexp([0.0, 1.0], b=[1, b]), 0.0, np.e),
        (lambda a: special.logsumexp([a, 1e4, np.inf], b=[2, 0, 0]), 1.0, 1),
    ],
)
@quietly
def test_slopes_at_the_edges(f, at, slope):
    assert tg.grad(f)(at) == pytest.approx(slope, rel=1e-12)


@quietly
@pytest.mark.parametrize("b", [[1, 2], [0, 0], [1, -1], [-1, -2], [1, 0]])
@pytest.mark.parametrize("a", [[1e3, 1e3], [-np.inf, -np.inf], [-1e3, 5.0], [np.inf, 0]])
def test_weighted_logsumexp_at_the_edges(a, b):
    is_zero = b == [0, 0] or (b == [1, -1] and a[0] == a[1])  # SciPy may meet 0 * inf there
    expected = -np.inf if is_zero else scipy.special.logsumexp(a, b=b)
    assert_allclose(special.logsumexp(tracked(a), b=b).numpy(), expected, rtol=1e-14)


def test_a_singular_normal_lives_on_its_plane():
    root = np.array([[1.0, 0.5], [0.2, 2.0], [1.0, -1.0]])
    x = np.array([root @ [0.3, -1], [1, 1, 1]])
    theirs = scipy.stats.multivariate_normal(np.zeros(3), root @ root.T, allow_singular=True)
    ours = stats.multivariate_normal(cov=tracked(root @ root.T), allow_singular=True, seed=0)
    assert theirs.logpdf(x)[1] == -np.inf
    assert_allclose(ours.logpdf(x).numpy(), theirs.logpdf(x))
    assert_allclose(ours.entropy().numpy(), theirs.entropy())
    with pytest.raises(np.linalg.LinAlgError):
        stats.multivariate_normal.logpdf(tracked(x), np.zeros(3), root @ root.T)

    def on_the_plane(root, z):
        return stats.multivariate_normal.logpdf(root @ z, None, root @ root.T, allow_singular=True)

    assert tg.gradcheck(on_the_plane, root, np.array([0.3, -1]), order=2)


@pytest.mark.parametrize(
    ("name", "x", "parameters"),
    [
        ("multivariate_normal", 0.5, ()),
        ("multivariate_normal", [0.5, 1, 2], (1, 2)),
        ("multivariate_normal", 0.5, ([1, 2], [[2, 1], [1, 2]])),
        ("multivariate_normal", [[0.5, 1]], ([1, 2], scipy.stats.Covariance.from_diagonal([1, 2]))),
        ("dirichlet", [0.2, 0.3], ([1, 2, 3],)),
        ("dirichlet", [0, 0.3, 0.7], ([1, 2, 3],)),
    ],
)
def test_the_forms_of_multivariate_arguments(name, x, parameters):
    expected = getattr(scipy.stats, name).logpdf(x, *parameters)
    assert_allclose(
        getattr(stats, name).logpdf(tracked(x), *parameters).numpy(), expected, strict=True
    )


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda a: special.gammainc(a, 1.0), NotImplementedError, "gammainc.*'a'"),
        (lambda v: special.yn(v, 1.0), NotImplementedError, "'v'"),
        (lambda df: stats.t.cdf(1.0, df), NotImplementedError, "'df'"),
        (lambda n: special.polygamma(n, 1.0), tg.UnsupportedError, "by n in polygamma"),
        (lambda k: stats.poisson.logpmf(k, 1.0), tg.UnsupportedError, "by k in poisson"),
        (
            lambda k: tg.vmap(lambda k: stats.poisson.logpmf(k, 1.0))(k * np.ones(2)).sum(),
            tg.UnsupportedError,
            "by k in poisson",
        ),
        (lambda a: special.multigammaln(a, 5), ValueError, "must be above"),
        (lambda a: stats.dirichlet.pdf([0.5, 0.6], [a, 1]), ValueError, "sum to 1"),
        (lambda x: scipy.stats.norm.logpdf(x), tg.LostGradientError, r"tinygrad_lc\.scipy"),
        (lambda x: scipy.stats.norm(x).logpdf(0), tg.LostGradientError, r"tinygrad_lc\.scipy"),
        (lambda x: scipy.special.softmax(x), tg.LostGradientError, r"tinygrad_lc\.scipy"),
        (lambda x: stats.laplace.logpdf(x), tg.LostGradientError, "@tg.op"),
        (lambda x: stats.gamma(x).rvs(), tg.LostGradientError, "@tg.op"),
    ],
)
def test_what_has_no_derivative_is_an_error(f, error, message):
    with pytest.raises(error, match=message):
        tg.grad(f)(2.0)


def test_without_tensors_it_is_scipy():
    assert tg.scipy.optimize is scipy.optimize and stats.laplace is scipy.stats.laplace
    assert type(stats.norm.logpdf(0.5)) is np.float64
    assert stats.gamma(2, scale=3).ppf(0.3) == scipy.stats.gamma(2, scale=3).ppf(0.3)
    assert stats.norm(1, 2).entropy() == scipy.stats.norm(1, 2).entropy()
    ours, theirs = (home.dirichlet([1, 2], seed=0) for home in (stats, scipy.stats))
    assert_allclose([ours.rvs(), ours.rvs()], [theirs.rvs(), theirs.rvs()])


def test_compiled_code_follows_a_frozen_distributions_parameters_and_refuses_draws():
    loc = tg.tensor(0.5)
    prior = stats.t(3, loc)

    def f(x):
        likelihood = tg.scipy.stats.norm(x, 2).logpdf(1.0) + stats.norm.pdf(0.5)
        return special.logsumexp(prior.logpdf(x) + likelihood) + special.j0(x).sum()

    step, x = tg.compile(tg.value_and_grad(f)), np.array([0.1, 2.0])
    for _ in range(2):
        for got, expected in zip(step(x), tg.value_and_grad(f)(x), strict=True):
            assert_allclose(tg.tensor(got).numpy(), tg.tensor(expected).numpy())
        loc += 1
    for draw in lambda x: x + stats.norm.rvs(), lambda x: x + stats.norm(0, 1).rvs():
        with pytest.raises(tg.CompileError):
            tg.compile(draw)(x)
