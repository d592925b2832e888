"""shrink=True, against exact posteriors and tables in which few columns matter."""

import itertools

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, special, stats
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from tests.helpers import checked_fit, mcse

pytestmark = pytest.mark.statistical

MAP = bm.EM(map=True)
CENTRES = np.array([[1, 0, -1, 0], [0, 1, 1, -1], [-1, -1, 0, 1]])


def few_that_matter(n_rows, n_columns, distance):
    """Three classes that differ in the last four columns."""
    rng = np.random.default_rng(0)
    z, y = rng.integers(3, size=n_rows), rng.normal(size=(n_rows, n_columns))
    y[:, -4:] += distance * CENTRES[z]
    return y, z


def differing(fit, name="differs"):
    return np.flatnonzero(fit.posterior[name].mean(["chain", "draw", "component"]) > 0.5).tolist()


def exact_inclusion(log_factors):
    """P(differs) of each column, from its log Bayes factor, with the Beta(1, 1) share summed out."""
    switches = np.array(list(itertools.product([0, 1], repeat=len(log_factors))))
    count = switches.sum(1)
    return special.softmax(switches @ log_factors + special.betaln(1 + count, 1 + len(log_factors) - count)) @ switches


def assert_inclusion(fit, expected):
    differs = fit.posterior["differs"].to_numpy()[:, :, 0]
    assert (np.abs(differs.mean((0, 1)) - expected) < 4 * mcse(differs) + 1e-3).all()


@pytest.mark.parametrize(("family", "n_levels"), [(bm.Bernoulli(shrink=True), 2), (bm.Categorical(shrink=True), 3)])
def test_with_known_classes_the_switches_have_their_exact_posterior(family, n_levels):
    rng, z = np.random.default_rng(0), np.arange(60) % 3
    y = np.where(
        rng.random((60, 5)) < np.linspace(0, 0.4, 5), z[:, None] % n_levels, rng.integers(n_levels, size=(60, 5))
    )
    y = np.where(rng.random(y.shape) < 0.1, np.nan, y)

    def evidence(rows):
        counts = (rows[..., None] == np.arange(n_levels)).sum(0)
        return (
            special.gammaln(1 + counts).sum(1) - special.gammaln(n_levels + counts.sum(1)) + special.gammaln(n_levels)
        )

    expected = exact_inclusion(sum(evidence(y[z == k]) for k in range(3)) - evidence(y))
    assert_inclusion(checked_fit(bm.Mixture(3, family), y, labels=z), expected)


def test_with_known_classes_a_gaussian_column_has_its_exact_posterior():
    """The four ways to share a mean and a variance, each integrated on a grid with the scale summed out."""
    z = np.arange(24) % 2
    y = np.random.default_rng(0).normal(0.7 * z, 1 + 0.5 * z)
    mu, log_precision = np.linspace(-6, 6, 401), np.linspace(-5, 4, 301)
    precision, mean_prior = np.exp(log_precision), stats.norm.pdf(mu, 0, 2) * (mu[1] - mu[0])
    first, second = (stats.norm.pdf(y[z == k, None, None], mu[:, None], precision**-0.5).prod(0) for k in range(2))
    by_precisions = [(first.T * mean_prior) @ second, np.outer(mean_prior @ first, mean_prior @ second)]

    def averaged(of_scale):
        return integrate.quad_vec(lambda scale: of_scale(scale) * stats.gamma.pdf(scale, 3, scale=0.5), 0, 30)[0]

    def weights(scale):
        return stats.gamma.pdf(precision, 2, scale=1 / scale) * precision * (log_precision[1] - log_precision[0])

    priors = np.diag(averaged(weights)), averaged(lambda scale: np.outer(weights(scale), weights(scale)))
    evidence = np.array([[(table * prior).sum() for prior in priors] for table in by_precisions])
    family = bm.Gaussian("diag", shrink=True, priors={"mu": dist.Normal(0, 2), "scale": dist.Gamma(3, 2)})
    fit = checked_fit(bm.Mixture(2, family), y, labels=z)
    assert_inclusion(fit, 1 - evidence[0, 0] / evidence.sum())
    for name, expected in ("mu", evidence[1].sum()), ("sigma", evidence[:, 1].sum()):
        apart = 1.0 * (np.ptp(fit.posterior[name].to_numpy()[..., 0], axis=-1) > 0)
        assert abs(apart.mean() - expected / evidence.sum()) < 4 * mcse(apart)


@pytest.mark.parametrize(
    ("covariance", "engine"),
    [
        ("diag", MAP),
        *(pytest.param(*own, marks=pytest.mark.slow) for own in [("diag", None), ("EEI", None), ("spherical", MAP)]),
    ],
)
def test_four_of_a_hundred_columns_are_found(covariance, engine):
    y, z = few_that_matter(300, 100, 2.0)
    fit = checked_fit(bm.Mixture(3, bm.Gaussian(covariance, shrink=True)), y, engine)
    assert fit.diagnostics.ok
    assert differing(fit) == [96, 97, 98, 99]
    assert adjusted_rand_score(z, fit.predict()) > 0.9


@pytest.mark.slow
def test_more_columns_than_rows_do_not_drown_the_four():
    y, z = few_that_matter(200, 500, 2.0)
    fit = checked_fit(bm.Mixture(3, bm.Gaussian("diag", shrink=True)), y, MAP)
    assert adjusted_rand_score(z, fit.predict()) > 0.9


@pytest.mark.slow
def test_numbers_and_categories_are_shrunk_together():
    y, z = few_that_matter(400, 40, 2.0)
    answers = np.random.default_rng(1).integers(np.repeat([3, 4], 30), size=(400, 60))
    answers[:200, 7] = z[:200]
    blocks = {range(40): bm.Gaussian("diag", shrink=True), range(40, 100): bm.Categorical(shrink=True)}
    fit = checked_fit(bm.Mixture(3, bm.Columns(blocks)), np.column_stack([y, answers]))
    assert fit.diagnostics.ok
    assert differing(fit, "gaussian.differs") == [36, 37, 38, 39]
    assert differing(fit, "categorical.differs") == [7]


def test_maximum_likelihood_shrinks_nothing():
    y, _ = few_that_matter(120, 6, 3.0)
    plain, shrunk = (
        checked_fit(bm.Mixture(3, bm.Gaussian("diag", shrink=own)), y, "em", expect=["ignored"])
        for own in (False, True)
    )
    assert shrunk.bic == pytest.approx(plain.bic)
    assert differing(shrunk) == list(range(6))


def test_what_shrinking_cannot_do_is_refused():
    y, family = few_that_matter(40, 5, 3.0)[0], bm.Gaussian("diag", shrink=True)
    beside_gamma = bm.Columns({(0, 1): family, 2: bm.Gamma()})
    attempts = {
        "ties the columns together": lambda: bm.Gaussian(shrink=True),
        "none can be fixed": lambda: bm.Bernoulli(shrink=True, fixed={"mu": 0.5}),
        "Binomial has no shrink": lambda: bm.Binomial(3, shrink=True),
        "NUTS follows gradients": lambda: checked_fit(bm.Mixture(2, family), y, "nuts"),
        "SVI follows gradients": lambda: checked_fit(bm.Mixture(2, family), y, "svi"),
        "a fixed number of components": lambda: checked_fit(bm.Mixture("auto", family), y),
        "closed-form updates throughout": lambda: checked_fit(bm.Mixture(2, beside_gamma), np.exp(y), MAP),
        "needs conjugate priors": lambda: checked_fit(
            bm.Mixture(2, bm.Gaussian("diag", shrink=True, priors={"mu": dist.Cauchy(0, 1)})), y
        ),
    }
    for message, attempt in attempts.items():
        with pytest.raises(bm.ModelError, match=message):
            attempt()
