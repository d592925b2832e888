"""Every family against SciPy, through the published conformance suite."""

from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import bayesmix as bm
from bayesmix.data.domains import POSITIVE
from bayesmix.families.base import FamilySpec
from bayesmix.testing import check_family, check_mixture
from tests.families.test_latent_trait import graded
from tests.models.observation.oracles import skewed

MEANS = [[0.0, 10.0, 1.0], [5.0, 16.0, -4.0]]
COV = np.array([[[1, 0.6, 0.3], [0.6, 2, -0.5], [0.3, -0.5, 1]], [[1, -0.4, 0], [-0.4, 1, 0.2], [0, 0.2, 0.5]]])
SHARES = [[0.1, 0.2, 0.9, 0.8, 0.15], [0.85, 0.9, 0.2, 0.1, 0.7]]
THRESHOLDS = [[[-1, 1], [-0.5, 0.5], [-2, 2], [-1, 1]]] * 2
_RNG = np.random.default_rng(0)
MU = np.array([np.zeros(8), 5 * _RNG.normal(size=8)])
LOADINGS, NOISE = _RNG.normal(size=(2, 8, 2)), _RNG.uniform(0.6, 1.2, (2, 8))
LEVELS = [[[0.7, 0.2, 0.1]] * 4, [[0.1, 0.2, 0.7]] * 4]


def on_observed(log_density):
    """A joint density of each row's observed cells, from `log_density(cells, seen, **params)`."""

    def by_pattern(y, **params):
        patterns, kind = np.unique(~np.isnan(y), axis=0, return_inverse=True)
        result = np.zeros(len(y))
        for number, seen in enumerate(patterns):
            if seen.any():
                result[kind == number] = log_density(y[kind == number][:, seen], seen, **params)
        return result

    return by_pattern


@on_observed
def normal(y, seen, mu, cov, sigma):
    return stats.multivariate_normal(mu[seen], cov[np.ix_(seen, seen)]).logpdf(y)


@on_observed
def student(y, seen, mu, cov, sigma, df=5):
    return stats.multivariate_t(mu[seen], cov[np.ix_(seen, seen)], df).logpdf(y)


@on_observed
def low_rank(y, seen, mu, loadings, noise, **_):
    cov = loadings @ loadings.T + np.diag(noise**2)
    return stats.multivariate_normal(mu[seen], cov[np.ix_(seen, seen)]).logpdf(y)


@on_observed
def multinomial(y, seen, mu):
    return stats.multinomial.logpmf(y, y.sum(1), mu[seen] / mu[seen].sum())


def categorical(y, probs):
    return np.log(probs[np.arange(y.shape[1]), np.nan_to_num(y).astype(int)])


def ordinal(y, location, thresholds, probs):
    ends = np.pad(thresholds, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    return categorical(y, np.diff(stats.logistic.cdf(ends, location[:, None])))


def case(family, params, log_density, like=None):
    return pytest.param(family, {"pi": [0.6, 0.4], **params}, log_density, like, id=repr(family))


CASES = [
    case(bm.Gaussian(), {"mu": MEANS, "cov": COV}, normal),
    case(bm.Gaussian("tied"), {"mu": MEANS, "cov": COV[[0, 0]]}, normal),
    case(bm.Gaussian("diag"), {"mu": MEANS, "sigma": [[1, 2, 1], [0.5, 1, 2]]}, normal),
    case(bm.Gaussian("spherical"), {"mu": MEANS, "sigma": [1, 2]}, normal),
    case(bm.StudentT(), {"mu": MEANS, "cov": COV, "df": [4, 4]}, student),
    case(bm.StudentT(5), {"mu": [0, 12], "sigma": [1, 2]}, student),
    case(bm.SkewNormal(), {"xi": MEANS, "omega": COV, "alpha": [[4, -2, 0], [0, 1, 3]]}, skewed),
    case(bm.SkewT(), {"xi": MEANS, "omega": COV, "alpha": [[4, -2, 0], [0, 1, 3]], "df": [5, 5]}, skewed),
    case(bm.Factors(2), {"mu": MU, "loadings": LOADINGS, "noise": NOISE}, low_rank),
    case(bm.Factors(2, shared=True), {"mu": MU, "loadings": LOADINGS[[0, 0]], "noise": NOISE}, low_rank),
    case(bm.Bernoulli(), {"mu": SHARES}, lambda y, mu: stats.bernoulli.logpmf(y, mu)),
    case(bm.Binomial(7), {"mu": SHARES}, lambda y, mu: stats.binom.logpmf(y, 7, mu)),
    case(bm.Categorical(), {"probs": LEVELS}, categorical),
    case(bm.Ordinal(), {"location": [[2, -1.5, 1, 2], [-2, 2, -2, -1]], "thresholds": THRESHOLDS}, ordinal),
    case(
        bm.LatentTrait(bm.Bernoulli(), nodes=61),
        {"location": [[2, 2, -2, -2] * 2, [-2, -2, 2, 2] * 2], "loading": [[1, 1.5] * 4] * 2},
        lambda y, location, loading, mu=None: graded(y, location, loading),
    ),
    case(bm.Poisson(), {"mu": [[0.5, 20], [6, 9]]}, lambda y, mu: stats.poisson.logpmf(y, mu)),
    case(
        bm.Multinomial(),
        {"mu": [[0.6, 0.3, 0.05, 0.05], [0.1, 0.1, 0.3, 0.5]]},
        multinomial,
        np.random.default_rng(0).poisson(5, (200, 4)),
    ),
    case(
        bm.NegativeBinomial(),
        {"mu": [[2, 90], [40, 5]], "concentration": [3, 8]},
        lambda y, mu, concentration: stats.nbinom.logpmf(y, concentration, concentration / (concentration + mu)),
    ),
    case(
        bm.LogNormal(),
        {"meanlog": [[0, 9], [3, 7]], "sdlog": [0.5, 0.8]},
        lambda y, mu, meanlog, sdlog: stats.lognorm.logpdf(y, sdlog, scale=mu * np.exp(-(sdlog**2) / 2)),
    ),
    case(
        bm.Gamma(),
        {"mu": [[1, 5000], [20, 300]], "concentration": [2, 9]},
        lambda y, mu, concentration: stats.gamma.logpdf(y, concentration, scale=mu / concentration),
    ),
    case(
        bm.Weibull(),
        {"scale": [[1, 5000], [20, 300]], "concentration": [0.8, 6]},
        lambda y, mu, scale, concentration: stats.weibull_min.logpdf(y, concentration, scale=scale),
    ),
    case(
        bm.Beta(),
        {"mu": [[0.2, 0.9], [0.7, 0.4]], "concentration": [12, 30]},
        lambda y, mu, concentration: stats.beta.logpdf(y, mu * concentration, (1 - mu) * concentration),
    ),
    case(
        bm.VonMises(),
        {"mu": [[3.1, 0.5], [0, -2]], "concentration": [4, 10]},
        lambda y, mu, concentration: stats.vonmises.logpdf(y, concentration, mu),
    ),
]


@pytest.mark.parametrize(("family", "params", "log_density", "like"), CASES)
def test_family_conforms(family, params, log_density, like):
    check_family(family, params, log_density, like=like)


def test_a_wrong_formula_is_caught():
    with pytest.raises(AssertionError, match="differs from log_density"):
        check_family(bm.Poisson(), {"pi": [0.6, 0.4], "mu": [[0.5, 20], [6, 9]]}, lambda y, mu: y * np.log(mu) - mu)


@dataclass(frozen=True, repr=False)
class Logistic(bm.Family):
    width_when_sampling: float = 1.0

    def parameters(self):
        return {
            "mu": bm.Parameter(dist.Normal(self.scales.middle, self.scales.span), centre=self.scales.mean),
            "width": bm.Parameter(dist.HalfNormal(self.scales.sd)),
        }

    def distribution(self, params):
        return dist.Logistic(params["mu"], params["width"])

    def sample(self, key, params, n_rows):
        return super().sample(key, params | {"width": params["width"] * self.width_when_sampling}, n_rows)


class HastyPoisson(bm.Poisson):
    def update(self, params, statistics, rule):
        return {"mu": 1.01 * super().update(params, statistics, rule)["mu"]}


def test_a_sampler_that_disagrees_with_the_density_is_caught():
    params = {"pi": [0.6, 0.4], "mu": [0, 15], "width": [1, 1]}
    with pytest.raises(AssertionError, match="not recovered"):
        check_family(Logistic(1.5), params, lambda y, mu, width: stats.logistic.logpdf(y, mu, width))


def test_a_wrong_update_is_caught():
    params = {"pi": [0.6, 0.4], "mu": [[0.5, 20], [6, 9]]}
    with pytest.raises(AssertionError, match="stops"):
        check_family(HastyPoisson(), params, lambda y, mu: stats.poisson.logpmf(y, mu))


RNG = np.random.default_rng(0)
COUNTS = np.r_[RNG.poisson(3, 150), RNG.integers(0, 12, 50)]
AMOUNTS = np.r_[RNG.gamma(4, 1, 150), RNG.uniform(0, 30, 50)]
ANGLES = np.r_[RNG.vonmises(1, 8, 150), RNG.uniform(-2, 2, 50)]
UNLIKE = [
    ([bm.VonMises(), bm.Uniform()], ANGLES),
    ([bm.VonMises(), bm.Uniform(-4, 4)], ANGLES),
    ([bm.VonMises(), bm.Gaussian()], ANGLES),
    ([bm.Gaussian(), bm.Uniform()], AMOUNTS),
    ([bm.Gamma(), bm.Uniform()], AMOUNTS),
    ([bm.LogNormal(), bm.Gaussian()], AMOUNTS - 1),
    ([bm.Beta(), bm.Uniform()], 0.1 + AMOUNTS / 40),
    ([bm.Poisson(), bm.Uniform()], COUNTS),
    ([bm.Poisson(), bm.Uniform(0, 20.5)], COUNTS),
    ([bm.Binomial(15), bm.Uniform()], COUNTS),
    ([bm.PointMass(), bm.Poisson()], COUNTS * (RNG.random(200) > 0.3)),
    ([bm.PointMass(), bm.Gaussian()], ANGLES * (RNG.random(200) > 0.3)),
    ([bm.Truncated(bm.Gaussian(), 0.01), bm.Truncated(bm.Gamma(), 0.01)], AMOUNTS),
    ([bm.Poisson(), bm.Gaussian()], np.r_[COUNTS, AMOUNTS]),
]


@pytest.mark.parametrize(("families", "data"), UNLIKE, ids=[repr(families) for families, _ in UNLIKE])
def test_unlike_families_integrate_to_one(families, data):
    check_mixture(families, data)


def test_every_family_has_a_case():
    """A regression needs covariates, and is held to SciPy in test_covariate_densities.py. So are bounds and bins."""
    checked = [case.values[0] for case in CASES] + [family for families, _ in UNLIKE for family in families]
    exported = [value for value in vars(bm.families).values() if isinstance(value, type)]
    wanted = {kind for kind in exported if issubclass(kind, FamilySpec)} - {
        bm.Family,
        bm.Columns,
        bm.Regression,
        bm.Censored,
        bm.Binned,
    }
    assert {type(family) for family in checked} == wanted


class Leaky(Logistic):
    """A density on the whole line, which claims only the positive half."""

    domain = POSITIVE


def test_a_density_that_does_not_integrate_to_one_is_caught():
    with pytest.raises(AssertionError, match=r"integrates to 0\.9"):
        check_mixture([Leaky(), bm.Uniform()], np.random.default_rng(0).exponential(size=200))
