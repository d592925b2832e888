"""Trajectories of a score with a floor and a ceiling: the censored normal model of group-based trajectory analysis.

    pi ~ Dirichlet(4)
    coef_k ~ Normal(0, 5), an intercept and a slope
    sigma_k ~ HalfNormal(2)
    z_i ~ Categorical(pi), once for each subject
    y_it = clip(Normal(coef[z_i, 0] + coef[z_i, 1] time_it, sigma[z_i]), lower, upper), for each visit that is present

The arrays are [subjects, visits], padded where `present` is False. Its built-in twin takes the long table, with
`groups="subject"`:

    priors = {"coef": dist.Normal(0, 5), "sigma": dist.HalfNormal(2)}
    bm.Mixture(2, bm.Regression("y ~ time", bm.Censored(bm.Gaussian(), lower=-1, upper=1), priors=priors))

Fit it with `bm.fit(bm.from_numpyro(model, dims=DIMS), {"time": time, "y": y, "present": present})`.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr

DIMS = {"pi": ["component"], "coef": ["component", "term"], "sigma": ["component"]}


def model(time, y, present, lower=-1.0, upper=1.0, n_components=2):
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(n_components, 4.0)))
    with numpyro.plate("component", n_components):
        coef = numpyro.sample("coef", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        sigma = numpyro.sample("sigma", dist.HalfNormal(2.0))
    with numpyro.plate("subject", len(y)):
        z = numpyro.sample("z", dist.Categorical(pi))
        mean, sd = coef[z, 0][..., None] + coef[z, 1][..., None] * time, sigma[z][..., None]
        visits = jnp.where(y <= lower, log_ndtr((lower - mean) / sd), dist.Normal(mean, sd).log_prob(y))
        visits = jnp.where(y >= upper, log_ndtr((mean - upper) / sd), visits)
        numpyro.factor("y", jnp.where(present > 0, visits, 0.0).sum(-1))
