"""Masses of intervals and boxes, and draws within them, against SciPy and quadrature."""

import itertools

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, special, stats

from bayesmix.backends import traced
from bayesmix.data.domains import COUNT, POSITIVE, REAL, UNIT
from bayesmix.families.gaussian.azzalini import SkewedCells
from bayesmix.families.integrals import intervals, normal, tails
from bayesmix.runtime import computing

CELLS = {
    "normal": (dist.Normal, (3.0, 0.01), stats.norm(3, 0.01), REAL),
    "t": (dist.StudentT, (2.5, 1.0, 3.0), stats.t(2.5, 1, 3), REAL),
    "t below 1 df": (dist.StudentT, (0.7, 0.0, 1.0), stats.t(0.7), REAL),
    "log-normal": (dist.LogNormal, (-9.0, 2.0), stats.lognorm(2, scale=np.exp(-9)), POSITIVE),
    "weibull": (dist.Weibull, (50.0, 3.0), stats.weibull_min(3, scale=50), POSITIVE),
    "gamma": (dist.Gamma, (0.3, 1e-6), stats.gamma(0.3, scale=1e6), POSITIVE),
    "narrow gamma": (dist.Gamma, (900.0, 2.0), stats.gamma(900, scale=0.5), POSITIVE),
    "beta": (dist.Beta, (2.0, 30.0), stats.beta(2, 30), UNIT),
    "skew-normal": (SkewedCells, (1.0, 2.0, 4.0, None), stats.skewnorm(4, 1, 2), REAL),
    "logistic": (dist.Logistic, (500.0, 0.1), stats.logistic(500, 0.1), REAL),
}
COUNTS = {
    "poisson": (dist.Poisson, (2.5,), stats.poisson(2.5)),
    "negative binomial": (dist.NegativeBinomial2, (8.0, 1.5), stats.nbinom(1.5, 1.5 / 9.5)),
    "binomial": (lambda p: dist.Binomial(20, p), (0.3,), stats.binom(20, 0.3)),
}


def run(function, *args):
    with computing():
        return traced(function)(*args)


@pytest.mark.parametrize("name", CELLS)
def test_an_interval_has_its_mass_and_quantiles(name):
    kind, arguments, theirs, domain = CELLS[name]
    far, levels = 1e-7 if name in ("logistic", "t below 1 df") else 1e-11, np.array([[0.01], [0.5], [0.97]])
    # In each tail, across the middle, and open at either end.
    lower = np.r_[theirs.ppf([far, 0.2, 0.6]), theirs.isf(100 * far), -np.inf, theirs.isf(1e-5)]
    upper = np.r_[theirs.ppf([100 * far, 0.9, 0.61]), theirs.isf(far), theirs.ppf(1e-5), np.inf]
    found = run(lambda: intervals.log_between(kind(*arguments), lower, upper, domain))
    np.testing.assert_allclose(np.exp(found), [99 * far, 0.7, 0.01, 99 * far, 1e-5, 1e-5], rtol=2e-6)
    values = run(lambda: intervals.quantile_between(kind(*arguments), lower, upper, levels, domain))
    upper_half = lower > theirs.median()
    below = np.where(upper_half, theirs.sf(lower) - theirs.sf(values), theirs.cdf(values) - theirs.cdf(lower))
    np.testing.assert_allclose(below / np.exp(found), np.broadcast_to(levels, below.shape), atol=1e-3)
    mean = run(lambda: intervals.mean_between(kind(*arguments), lower[1], upper[1], domain))
    assert mean == pytest.approx(
        theirs.expect(lb=lower[1], ub=upper[1], conditional=True), abs=1e-4 * (upper - lower)[1]
    )


@pytest.mark.parametrize("name", COUNTS)
def test_an_interval_of_counts_holds_both_its_ends(name):
    kind, arguments, theirs = COUNTS[name]
    lower, upper, counts = np.array([1, 0, 2.5, 19, -np.inf]), np.array([np.inf, 0, 7, 40, 3]), np.arange(900)[:, None]
    mass = theirs.pmf(counts) * ((lower <= counts) & (counts <= upper))
    found = run(lambda: intervals.log_between(kind(*arguments), lower, upper, COUNT))
    np.testing.assert_allclose(found, np.log(mass.sum(0)), atol=1e-6)
    for level in 0.03, 0.5, 0.99:
        values = run(lambda level=level: intervals.quantile_between(kind(*arguments), lower, upper, level, COUNT))
        np.testing.assert_array_equal(values, (mass.cumsum(0) > level * mass.sum(0)).argmax(0))


def log_integral(log_density, start, end):
    """By adaptive quadrature, on pieces that grow away from the integrand's peak."""
    grid = np.linspace(max(start, -200), min(end, 200), 400_001)
    peak = grid[log_density(grid).argmax()]
    steps, top = np.geomspace(1e-5, 1e9, 90), log_density(peak)
    edges = np.unique(np.clip([*(peak - steps), peak, *(peak + steps)], start, end))
    pieces = itertools.pairwise(edges)
    return top + np.log(
        sum(integrate.quad(lambda x: np.exp(log_density(x) - top), *own, epsabs=1e-14)[0] for own in pieces)
    )


@pytest.mark.parametrize("df", [None, 2.5, 30.0])
@pytest.mark.parametrize("alpha", [0.0, -1.5, 40.0])
def test_skewed_tails_are_accurate_far_out(alpha, df):
    def log_density(z):
        if df is None:
            return np.log(2) + stats.norm.logpdf(z) + special.log_ndtr(alpha * z)
        return (
            np.log(2)
            + stats.t.logpdf(z, df)
            + np.log(special.stdtr(df + 1, alpha * z * np.sqrt((df + 1) / (df + z**2))))
        )

    bounds = np.array([-4, -0.3, 0.01, 0.6, 25])
    own = SkewedCells(0.0, 1.0, alpha, df)
    np.testing.assert_allclose(run(lambda: own.log_prob(bounds)), log_density(bounds), atol=1e-8)
    found = run(lambda: tails.log_tail(own, bounds, bounds > 0.1))
    expected = [log_integral(log_density, *((bound, np.inf) if bound > 0.1 else (-np.inf, bound))) for bound in bounds]
    np.testing.assert_allclose(found, expected, atol=1e-6)


BOXES = [
    ([-1, -0.5], [2, 0.7]),
    ([0, -np.inf], [np.inf, -1]),
    ([9, 8], [np.inf, 8.5]),
    ([-np.inf, 12], [-15, np.inf]),
    ([0.3, -6], [0.31, 6]),
    ([-np.inf, -np.inf], [np.inf, 5]),
]


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize("r", [-0.999, -0.6, 0.0, 0.3, 0.95])
def test_a_box_has_its_mass_far_out_and_at_any_correlation(r):
    sd, mean, (lower, upper) = np.array([2.0, 0.01]), np.array([1.0, 5.0]), np.array(BOXES).swapaxes(0, 1)
    cov = np.array([[1, r], [r, 1]]) * sd * sd[:, None]
    found = run(normal.log_inside, mean, cov, mean + sd * lower, mean + sd * upper)
    for (a, c), (b, d), own in zip(lower, upper, found, strict=True):

        def log_density(x, c=c, d=d):
            low, high = (c - r * x) / np.sqrt(1 - r**2), (d - r * x) / np.sqrt(1 - r**2)
            near, far = special.log_ndtr(np.where(low > 0, [-low, -high], [high, low]))
            return stats.norm.logpdf(x) + near + np.log(-np.expm1(far - near))

        expected = log_integral(log_density, a, b)
        assert own == pytest.approx(expected, abs=1e-6 if expected > -100 else -1e-3 * expected)


@pytest.mark.parametrize(("r", "box"), [(0.95, 0), (-0.6, 1), (0.99, 4), (0.3, 1)])
def test_draws_in_a_box_and_their_mean_are_those_of_rejection(r, box):
    (lower, upper), cov = np.array(BOXES[box], float), np.array([[1, r], [r, 1]])
    tries = np.random.default_rng(0).multivariate_normal([0, 0], cov, 1_000_000)
    kept = tries[((lower < tries) & (tries < upper)).all(1)]
    drawn = run(lambda: normal.draw_inside(jax.random.key(0), np.zeros((5000, 2)), cov, lower, upper))
    assert min(stats.ks_2samp(drawn @ way, kept @ way).pvalue for way in ([1, 0], [0, 1], [1, 1], [1, -1])) > 1e-4
    mean = run(lambda: normal.draw_inside(None, np.zeros(2), cov, lower, upper))
    assert (abs(mean - kept.mean(0)) < 4 * stats.sem(kept)).all()
