"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018).

Parameters and data are drawn by SciPy from fixed priors. If an engine is right, the true value's rank among
its draws is uniform, for any quantity. Those used here don't depend on labels.
"""

import numpy as np
import numpyro.distributions as dist
from scipy import stats
from scipy.special import logsumexp

import bayesmix as bm
from tests.helpers import ANYTHING, checked_fit

N_ROWS, N_RANKED, N_REPLICATES = 30, 49, 200
GAUSSIAN = bm.Gaussian(priors={"mu": dist.Normal(0, 2), "scale": dist.Gamma(10, 5)})
MODELS = {
    "gaussian": {"gaussian": 2},
    "bernoulli": {"bernoulli": 5},
    "mixed": {"gaussian": 1, "bernoulli": 2, "poisson": 1},
}
FAMILIES = {"gaussian": GAUSSIAN, "bernoulli": bm.Bernoulli(), "poisson": bm.Poisson(priors={"mu": dist.Gamma(4, 1)})}
ENGINES = {
    "nuts": bm.NUTS(draws=200, chains=2),
    "gibbs": bm.Gibbs(draws=50, chains=2, warmup=20, thin=20),
    "svi": bm.SVI(draws=100),
}


def simulate(blocks, rng, k=2, concentration=4):
    params, columns = {"pi": rng.dirichlet([concentration] * k)}, []
    z = rng.choice(k, N_ROWS, p=params["pi"])
    for name, size in blocks.items():
        if name == "gaussian":
            mu = rng.normal(0, 2, (k, size))
            precision = stats.wishart(size + 3, np.diag(1 / (2 * rng.gamma(10, 1 / 5, size)))).rvs(k, rng)
            cov = params["gaussian.cov"] = np.linalg.inv(precision.reshape(k, size, size))
            columns.append([rng.multivariate_normal(mu[own], cov[own]) for own in z])
        else:
            mu = rng.random((k, size)) if name == "bernoulli" else rng.gamma(4, 1, (k, size))
            columns.append(rng.binomial(1, mu[z]) if name == "bernoulli" else rng.poisson(mu[z]))
        params[f"{name}.mu"] = mu
    return params, dict(zip(blocks, map(np.array, columns), strict=True))


def quantities(params, data):
    """The log-likelihood, the larger weight, the first column's mean, and its gap between components: [draws, 4]."""
    table = np.log(params["pi"])[:, None]
    for name, y in data.items():
        mu, y = params[f"{name}.mu"][:, None], y[:, None]
        if name == "gaussian":
            cov = params["gaussian.cov"]
            distance = np.einsum("snki,skij,snkj->snk", y - mu, np.linalg.inv(cov), y - mu)
            table = table - (distance + np.linalg.slogdet(cov)[1][:, None]) / 2
        else:
            table = table + (stats.bernoulli if name == "bernoulli" else stats.poisson).logpmf(y, mu).sum(-1)
    first, pi = params[f"{next(iter(data))}.mu"][..., 0], params["pi"]
    return np.column_stack([logsumexp(table, -1).sum(1), pi.max(1), (pi * first).sum(1), np.ptp(first, axis=1)])


def ranks(model, engine, sample_weight=None, k=2, concentration=4):
    """[replicates, 4], each from 0 to N_RANKED."""
    blocks, found = MODELS[model], []
    ends = np.cumsum(list(blocks.values())).tolist()
    family = bm.Columns(
        {tuple(range(end - size, end)): FAMILIES[n] for (n, size), end in zip(blocks.items(), ends, strict=True)}
    )
    for seed in range(N_REPLICATES):
        truth, data = simulate(blocks, np.random.default_rng(seed), k, concentration)
        y = np.column_stack(list(data.values()))
        mixture = bm.Mixture(k, family, weights=bm.Dirichlet(concentration))
        posterior = checked_fit(
            mixture, y, ENGINES[engine], seed=seed, sample_weight=sample_weight, expect=ANYTHING
        ).posterior
        draws = {name: posterior[name].to_numpy().reshape(-1, *value.shape) for name, value in truth.items()}
        kept = np.linspace(0, len(draws["pi"]) - 1, N_RANKED).astype(int)
        drawn = quantities({name: values[kept] for name, values in draws.items()}, data)
        found.append((drawn < quantities({name: value[None] for name, value in truth.items()}, data)).sum(0))
    return np.array(found)


def uniformity(found):
    """The chi-squared p-value of each quantity's ranks, in ten bins."""
    return np.array([stats.chisquare(np.bincount(column // 5, minlength=10)).pvalue for column in found.T])


def coverage(found):
    """How often each quantity's central 80% interval held the truth."""
    return ((found >= 5) & (found < 45)).mean(0)
