"""Simulation-based calibration of random effects and censoring. NumPy draws the parameters, effects and data."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesmix as bm
from tests.calibration import N_RANKED, uniformity
from tests.helpers import ANYTHING, checked_fit

N_REPLICATES, N_SUBJECTS = 100, 24
SUBJECT = np.repeat(np.arange(N_SUBJECTS), np.resize([2, 3, 4], N_SUBJECTS))
TIME = np.random.default_rng(0).uniform(-1, 1, len(SUBJECT))
WIDTH = dist.LogNormal(-0.5, 0.4)


def growth(rng):
    priors = {"coef": dist.Normal(0, 1), "sigma": WIDTH, "random_sd": WIDTH, "random_corr": dist.LKJCholesky(2, 2.0)}
    pi, coef, (sigma, sd) = rng.dirichlet([4, 4]), rng.normal(size=(2, 2)), rng.lognormal(-0.5, 0.4, (2, 2))
    corr = 2 * rng.beta(2, 2) - 1
    cov, z = np.outer(sd, sd) * [[1, corr], [corr, 1]], rng.choice(2, N_SUBJECTS, p=pi)
    own = (coef[z] + rng.multivariate_normal([0, 0], cov, N_SUBJECTS))[SUBJECT]
    table = {"id": SUBJECT, "t": TIME, "y": rng.normal(own[:, 0] + own[:, 1] * TIME, sigma[z[SUBJECT]])}
    truth = {"pi": pi, "coef": coef, "sigma": sigma, "random_cov": np.array([cov, cov])}
    return bm.Regression("y ~ t + (1 + t | id)", bm.Gaussian(), priors=priors), table, truth


def counts(rng):
    pi, coef, sd = rng.dirichlet([4, 4]), rng.normal(size=(2, 2)), rng.lognormal(-0.5, 0.4)
    own = coef[rng.choice(2, N_SUBJECTS, p=pi)][SUBJECT]
    y = rng.poisson(np.exp(own[:, 0] + own[:, 1] * TIME + rng.normal(0, sd, N_SUBJECTS)[SUBJECT]))
    family = bm.Regression("y ~ t + (1 | id)", bm.Poisson(), priors={"coef": dist.Normal(0, 1), "random_sd": WIDTH})
    return family, {"id": SUBJECT, "t": TIME, "y": y}, {"pi": pi, "coef": coef, "random_sd": np.full((2, 1), sd)}


def censored(rng):
    pi, mu, shape = rng.dirichlet([4, 4]), rng.lognormal(1, 0.5, (2, 1)), rng.lognormal(1, 0.5, (2, 1))
    z = rng.choice(2, 60, p=pi)
    gamma = bm.Gamma(priors={"mu": dist.LogNormal(1, 0.5), "concentration": dist.LogNormal(1, 0.5)})
    table = {"y": rng.gamma(shape[z, 0], (mu / shape)[z, 0])}
    return bm.Censored(gamma, 1, 4), table, {"pi": pi, "mu": mu, "concentration": shape}


def cured(rng):
    pi, scale, shape = rng.dirichlet([4, 4]), rng.lognormal(1, 0.5, (1, 1)), rng.lognormal(0, 0.5, (1, 1))
    end = rng.uniform(2, 12, 60)
    event = np.where(rng.random(60) < pi[0], scale[0] * rng.weibull(shape[0], 60), np.inf)
    weibull = bm.Weibull(priors={"scale": dist.LogNormal(1, 0.5), "concentration": dist.LogNormal(0, 0.5)})
    truth = {"pi": pi, "weibull.scale": scale, "weibull.concentration": shape}
    return [bm.Censored(weibull, upper="end"), bm.PointMass(np.inf)], {"y": np.minimum(event, end), "end": end}, truth


def label_free(values):
    """[draws, any]: each entry's greatest and least over the components."""
    flat = [own.reshape(*own.shape[:2], -1) for own in values.values()]
    return np.concatenate([extreme for own in flat for extreme in (own.max(1), own.min(1))], 1)


@pytest.mark.slow
@pytest.mark.parametrize("simulate", [growth, counts, censored, cured])
def test_the_truth_has_a_uniform_rank(simulate):
    ranks = []
    for seed in range(N_REPLICATES):
        family, table, truth = simulate(np.random.default_rng(seed))
        engine = bm.NUTS(draws=150, chains=2, starts=2)
        posterior = checked_fit(
            bm.Mixture(2, family), pd.DataFrame(table), engine, seed=seed, expect=ANYTHING
        ).posterior
        kept = np.linspace(0, 299, N_RANKED).astype(int)
        draws = {name: posterior[name].to_numpy().reshape(-1, *value.shape)[kept] for name, value in truth.items()}
        ranks.append((label_free(draws) < label_free({name: value[None] for name, value in truth.items()})).sum(0))
    p_values = uniformity(np.array(ranks))
    assert p_values.min() > 0.01 / len(p_values), p_values
