"""Simulation-based calibration, as in `tests.calibration`: truths and data come from NumPy and SciPy alone."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import bayesmix as bm
from tests.calibration import N_RANKED, N_REPLICATES, uniformity
from tests.helpers import ANYTHING, checked_fit

pytestmark = pytest.mark.slow

N, LEAST_P = 30, 0.01 / 24
PRIORS = {"mu": dist.Normal(0, 1), "scale": dist.Gamma(10, 5)}


def gaussians(rng, size):
    precision = stats.wishart(size + 3, np.diag(1 / (2 * rng.gamma(10, 1 / 5, size)))).rvs(2, rng)
    return {
        "pi": rng.dirichlet([4, 4]),
        "mu": rng.normal(size=(2, size)),
        "cov": np.linalg.inv(precision.reshape(2, size, size)),
    }


def rows(truth, rng, n=N):
    z, roots = rng.choice(2, n, p=truth["pi"]), np.linalg.cholesky(truth["cov"])
    return truth["mu"][z] + (roots[z] @ rng.normal(size=(n, len(roots[0]), 1)))[..., 0]


def noisy(rng):
    truth, sd, shared = gaussians(rng, 2), rng.uniform(0.3, 2, N), rng.normal(size=(N, 1))
    y = rows(truth, rng) + sd[:, None] * (shared + rng.normal(size=(N, 2))) / np.sqrt(2)
    y[::6, 1] = np.nan
    errors = {"x": "sd", "y": "sd", ("x", "y"): 0.5}
    return truth, bm.Gaussian(errors=errors, priors=PRIORS), pd.DataFrame(y, columns=["x", "y"]).assign(sd=sd)


def truncated(rng):
    truth, kept = gaussians(rng, 2), np.zeros((0, 2))
    while len(kept) < N:
        y = rows(truth, rng, 5000)
        kept = np.r_[kept, y[(y[:, 0] > -0.5) & (y[:, 1] < 1)]]
    return truth, bm.Truncated(bm.Gaussian(priors=PRIORS), {"x0": -0.5}, {"x1": 1}), kept[:N]


def binned(rng):
    truth, edges = gaussians(rng, 1), np.array([-np.inf, -2, -0.5, 0, 1, 2.5, np.inf])
    place = np.searchsorted(edges, rows(truth, rng)[:, 0])
    return (
        truth,
        bm.Binned(bm.Gaussian(priors=PRIORS), "a", "b"),
        pd.DataFrame({"a": edges[place - 1], "b": edges[place]}),
    )


def leaning(rng, heavy):
    truth, skew = gaussians(rng, 1), rng.standard_t(4, 2)
    alpha, df = 1.5 * np.cbrt(skew) + 3 * skew, 0.0
    while df <= 2:
        df = rng.gamma(2, 10)
    scale = np.sqrt(truth["cov"].ravel() / stats.skewnorm.var(alpha))
    z, wider = rng.choice(2, N, p=truth["pi"]), stats.invgamma(df / 2, scale=df / 2)
    widths, mean_width = (wider.rvs(N, rng) ** 0.5, wider.expect(np.sqrt)) if heavy else (1, 1)
    xi = truth["mu"][:, 0] - scale * stats.skewnorm.mean(alpha) * mean_width
    y = xi[z] + scale[z] * stats.skewnorm.rvs(alpha[z], random_state=rng) * widths
    truth = {"pi": truth["pi"], "mu": truth["mu"], "omega": scale[:, None, None] ** 2, "alpha": alpha[:, None]}
    return truth, (bm.SkewT if heavy else bm.SkewNormal)(priors=PRIORS), y


def quantities(values):
    """Four [draws, 4] that no labelling changes."""
    first, pi, width = values["mu"][..., 0], values["pi"], values.get("cov", values.get("omega"))
    last = values["alpha"].sum((1, 2)) if "alpha" in values else pi.max(1)
    return np.column_stack([np.ptp(first, axis=1), (pi * first).sum(1), (pi * width[..., 0, -1]).sum(1), last])


CASES = {
    "errors": noisy,
    "truncated": truncated,
    "binned": binned,
    "skew-normal": lambda rng: leaning(rng, False),
    "skew-t": lambda rng: leaning(rng, True),
}


@pytest.mark.parametrize("name", CASES)
def test_ranks_are_uniform(name):
    ranks = []
    for seed in range(N_REPLICATES):
        truth, family, table = CASES[name](np.random.default_rng(seed))
        engine = bm.NUTS(draws=200, chains=2, starts=4)
        posterior = checked_fit(bm.Mixture(2, family), table, engine, seed=seed, expect=ANYTHING).posterior
        draws = {name: posterior[name].to_numpy().reshape(-1, *value.shape) for name, value in truth.items()}
        kept = np.linspace(0, len(draws["pi"]) - 1, N_RANKED).astype(int)
        drawn = quantities({name: values[kept] for name, values in draws.items()})
        ranks.append((drawn < quantities({name: value[None] for name, value in truth.items()})).sum(0))
    print(name, "p:", uniformity(np.array(ranks)).round(3))
    assert uniformity(np.array(ranks)).min() > LEAST_P
