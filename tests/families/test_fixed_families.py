"""Every family holds a known value under every engine, and the other parameters are estimated given it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesmix as bm
from tests.helpers import checked_fit

N = 400
RNG = np.random.default_rng(0)
X = RNG.normal(size=N)
REAL, POSITIVE, SHARES = RNG.normal(3, 2, N), RNG.gamma(4, 0.5, N), RNG.beta(3, 7, N)
COUNTS, ANGLES = RNG.negative_binomial(3, 0.3, N), RNG.vonmises(1, 4, N)
PAIRS = RNG.normal([3, 0], [2, 1], (N, 2))
LINE = pd.DataFrame({"x": X, "y": 1 + 2 * X + RNG.normal(size=N), "n": RNG.poisson(np.exp(1 + X / 2))})
SECOND = RNG.random(N) < 0.4
ANSWERS = 1 * (RNG.random((N, 4)) < np.where(SECOND, 0.8, 0.2)[:, None])
LEVELS = np.where(SECOND, RNG.choice(3, N, p=[0.1, 0.2, 0.7]), RNG.choice(3, N, p=[0.7, 0.2, 0.1]))
WORDS = RNG.multinomial(6, np.where(SECOND[:, None], [0.1, 0.2, 0.7], [0.7, 0.2, 0.1]))
EVENTS, HITS = RNG.poisson(np.where(SECOND, 8, 2)), RNG.binomial(9, np.where(SECOND, 0.8, 0.2))


class Case(NamedTuple):
    """A model with one free parameter, the first entry of `free`, and its log-likelihood by SciPy."""

    model: bm.Mixture
    data: object
    free: str
    log_likelihood: object
    bounds: tuple = (0.05, 30)


def alone(kind, fixed, data, free, log_likelihood, *options):
    return Case(bm.Mixture(1, kind(*options, fixed=fixed)), data, free, log_likelihood)


def two_known(kind, name, values, data, log_density, *options):
    """For families with a single parameter, which leave only the weights."""
    table = np.array([log_density(value) for value in values])
    model = bm.Mixture(2, [kind(*options, fixed={name: value}) for value in values])
    return Case(model, data, "pi", lambda p: special.logsumexp(table, 0, [[p], [1 - p]]), (0.01, 0.99))


MIRRORED = [0.7, 0.2, 0.1], [0.1, 0.2, 0.7]
CASES = {
    "gaussian": alone(bm.Gaussian, {"mu": 3.5}, REAL, "sigma", lambda s: stats.norm.logpdf(REAL, 3.5, s)),
    "spherical": alone(
        bm.Gaussian, {"mu": [3, 1]}, PAIRS, "sigma", lambda s: stats.norm.logpdf(PAIRS, [3, 1], s), "spherical"
    ),
    "student": alone(bm.StudentT, {"mu": 4, "df": 5}, REAL, "sigma", lambda s: stats.t.logpdf(REAL, 5, 4, s)),
    "log-normal": alone(
        bm.LogNormal, {"meanlog": 0.25}, POSITIVE, "sdlog", lambda s: stats.lognorm.logpdf(POSITIVE, s, 0, np.e**0.25)
    ),
    "gamma": alone(
        bm.Gamma, {"mu": 2.5}, POSITIVE, "concentration", lambda c: stats.gamma.logpdf(POSITIVE, c, 0, 2.5 / c)
    ),
    "beta": alone(bm.Beta, {"mu": 0.4}, SHARES, "concentration", lambda c: stats.beta.logpdf(SHARES, 0.4 * c, 0.6 * c)),
    "negative binomial": alone(
        bm.NegativeBinomial, {"mu": 9}, COUNTS, "concentration", lambda c: stats.nbinom.logpmf(COUNTS, c, c / (c + 9))
    ),
    "von mises": alone(
        bm.VonMises, {"mu": 0.5}, ANGLES, "concentration", lambda c: stats.vonmises.logpdf(ANGLES, c, 0.5)
    ),
    "regression": alone(
        bm.Regression,
        {"coef": [1, 1.5]},
        LINE,
        "sigma",
        lambda s: stats.norm.logpdf(LINE["y"], 1 + 1.5 * X, s),
        "y ~ x",
    ),
    "poisson regression": alone(
        bm.Regression,
        {"coef": {"x": 0.8}},
        LINE,
        "coef",
        lambda b: stats.poisson.logpmf(LINE["n"], np.exp(b + 0.8 * X)),
        "n ~ x",
        bm.Poisson(),
    ),
    "poisson": two_known(bm.Poisson, "mu", [2, 8], EVENTS, lambda mu: stats.poisson.logpmf(EVENTS, mu)),
    "bernoulli": two_known(
        bm.Bernoulli, "mu", [0.2, 0.8], ANSWERS, lambda p: stats.bernoulli.logpmf(ANSWERS, p).sum(1)
    ),
    "binomial": two_known(bm.Binomial, "mu", [0.2, 0.8], HITS, lambda p: stats.binom.logpmf(HITS, 9, p), 9),
    "categorical": two_known(bm.Categorical, "probs", MIRRORED, LEVELS, lambda p: np.log(p)[LEVELS]),
    "multinomial": two_known(bm.Multinomial, "mu", MIRRORED, WORDS, lambda p: stats.multinomial.logpmf(WORDS, 6, p)),
}
NOT_CONJUGATE = "student", "gamma", "beta", "negative binomial", "von mises", "regression", "poisson regression"


def optimum(case):
    """The maximum-likelihood estimate, its standard error, and the log-likelihood there."""

    def loss(value):
        return -case.log_likelihood(value).sum()

    best = optimize.minimize_scalar(loss, bounds=case.bounds, options={"xatol": 1e-8})
    return best.x, 1e-3 / np.sqrt(loss(best.x - 1e-3) + loss(best.x + 1e-3) - 2 * best.fun), -best.fun


def free_draws(fit, case):
    draws = fit.posterior[case.free].to_numpy()
    return draws.reshape(draws.shape[0] * draws.shape[1], -1)[:, 0]


@pytest.mark.parametrize("name", CASES)
def test_em_reaches_scipys_optimum_and_counts_one_parameter(name):
    case = CASES[name]
    fit, (estimate, error, log_likelihood) = bm.fit(case.model, case.data, "em", progress=False), optimum(case)
    assert free_draws(fit, case).item() == pytest.approx(estimate, abs=error / 50)
    assert fit.bic == pytest.approx(-2 * log_likelihood + np.log(N), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "engine"),
    [(n, e) for n in CASES for e in ("nuts", "svi", "gibbs") if e != "gibbs" or n not in NOT_CONJUGATE],
)
def test_the_posterior_is_the_normal_one_about_that_optimum(name, engine):
    """With 400 rows, a weak prior and the skew move the mean by a small part of a standard error."""
    case = CASES[name]
    draws, (estimate, error, _) = (
        free_draws(checked_fit(case.model, case.data, engine, expect=["approximation", "mixing"]), case),
        optimum(case),
    )
    assert draws.mean() == pytest.approx(estimate, abs=0.4 * error)
    assert draws.std() == pytest.approx(error, rel=0.15)
