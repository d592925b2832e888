"""Simulation-based calibration of the covariance forms, of factors and of shrinking, with priors drawn by SciPy."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import bayesmix as bm
from tests import calibration
from tests.helpers import ANYTHING, checked_fit

pytestmark = pytest.mark.slow

PRIORS = {"mu": dist.Normal(0, 2), "scale": dist.Gamma(10, 5)}
N_REPLICATES = 50
LEAST_P = 0.01 / 30  # one chance in a hundred that any of the 30 right answers fails


def copies(letter, make):
    return np.array([make(), make()] if letter == "V" else [make()] * 2)


def of_form(code, rng, size=3):
    scale = rng.gamma(10, 1 / 5, size)
    if code[1:] in ("EE", "VV"):
        shape = copies(code[1], lambda: stats.wishart(size + 3, np.diag(1 / (2 * scale))).rvs(random_state=rng))
    else:
        shape = copies(code[1], lambda: np.diag(rng.gamma(2, 1 / scale)))
        if code[2] != "I":
            rotation = copies(code[2], lambda: stats.ortho_group.rvs(size, random_state=rng))
            shape = rotation @ shape @ rotation.mT
    precision = copies(code[0], lambda: rng.gamma(2, 1 / stats.gmean(scale)))
    cov = np.linalg.inv(shape) * (np.linalg.det(shape) ** (1 / size) / precision)[:, None, None]
    return rng.normal(0, 2, (2, size)), cov


def of_factors(rng, size=5):
    def loadings():
        directions = stats.ortho_group.rvs(size, random_state=rng)[:, :2]
        return directions * np.sqrt(size * rng.gamma(0.25, 4, 2)) @ [[1, 0], [rng.normal(0, 0.3), 1]]

    noise, root = 1 / rng.gamma(2, 1 / rng.gamma(10, 1 / 5, size), (2, size)), copies("E", loadings)
    return rng.normal(0, 2, (2, size)), root @ root.mT + noise[:, None] * np.eye(size)


def of_shrinking(rng, size=4):
    mu, precision = rng.normal(0, 2, (2, size)), rng.gamma(2, 1 / rng.gamma(10, 1 / 5, size), (2, size))
    mu, precision = (np.where(rng.random(size) < rng.random(), own, own[0]) for own in (mu, precision))
    return mu, np.eye(size) / precision[:, None]


class UnscaledFactors(bm.Factors):
    """The loadings' prior is in the columns' sds, which calibration needs to know beforehand."""

    def bind(self, cells):
        family = super().bind(cells)
        return family.replace(scales=family.scales._replace(sd=np.ones(family.n_columns)))


def model(name):
    """The family, what draws from its prior, and the engine."""
    if name == "shrink":
        return bm.Gaussian("diag", shrink=True, priors=PRIORS), of_shrinking, bm.Gibbs(50, 2, 20, thin=20, starts=2)
    nuts = bm.NUTS(draws=200, chains=1, starts=2)
    if name == "factors":
        return UnscaledFactors(2, True, priors=PRIORS), of_factors, nuts
    return bm.Gaussian(name, priors=PRIORS), lambda rng: of_form(name, rng), nuts


def quantities(params, y):
    """Those of the other models, and the mean over rows of the log determinant and of one entry of the covariance."""
    pi, cov = params["pi"], params["cov"]
    usual = calibration.quantities({"pi": pi, "gaussian.mu": params["mu"], "gaussian.cov": cov}, {"gaussian": y})
    return np.column_stack([usual, (pi * np.linalg.slogdet(cov)[1]).sum(1), (pi * cov[..., 0, :2].sum(-1)).sum(1)])


def ranks(name, n_replicates):
    (family, from_prior, engine), found = model(name), []
    for seed in range(n_replicates):
        rng = np.random.default_rng(seed)
        truth = dict(zip(("pi", "mu", "cov"), (rng.dirichlet([4, 4]), *from_prior(rng)), strict=True))
        z = rng.choice(2, calibration.N_ROWS, p=truth["pi"])
        y = np.array([rng.multivariate_normal(truth["mu"][k], truth["cov"][k]) for k in z])
        posterior = checked_fit(bm.Mixture(2, family), y, engine, seed=seed, expect=ANYTHING).posterior
        draws = {key: posterior[key].to_numpy().reshape(-1, *value.shape) for key, value in truth.items()}
        kept = np.linspace(0, len(draws["pi"]) - 1, calibration.N_RANKED).astype(int)
        drawn = quantities({key: values[kept] for key, values in draws.items()}, y)
        true = quantities({key: value[None] for key, value in truth.items()}, y)
        # A shared mean makes ties, which are broken at random.
        found.append((drawn < true).sum(0) + rng.integers(1 + (drawn == true).sum(0)))
    return np.array(found)


@pytest.mark.parametrize("name", ["EVI", "VEE", "VEV", "factors", "shrink"])
def test_ranks_are_uniform(name):
    assert calibration.uniformity(ranks(name, N_REPLICATES)).min() > LEAST_P
