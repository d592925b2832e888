"""Trajectories of counts, in which each subject has its own rate.

    pi ~ Dirichlet(4)
    coef_k ~ Normal(0, 1), an intercept and a slope
    random_sd ~ HalfNormal(1)
    z_i ~ Categorical(pi) and b_i ~ Normal(0, random_sd), once for each subject
    y_it ~ Poisson(exp(coef[z_i, 0] + b_i + coef[z_i, 1] time_it)), for each visit t that is present

b_i is summed out over a fine grid, which serves while counts are small. The arrays are [subjects, visits], padded with
zeros where `present` is False. Its built-in twin takes the long table, and adapts the grid to each subject:

    priors = {"coef": dist.Normal(0, 1), "random_sd": dist.HalfNormal(1)}
    bm.Mixture(2, bm.Regression("y ~ time + (1 | subject)", bm.Poisson(), priors=priors))

Fit it with `bm.fit(bm.from_numpyro(model, dims=DIMS), {"time": time, "y": y, "present": present})`.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp

DIMS = {"pi": ["component"], "coef": ["component", "term"]}
SCORES, STEP = np.linspace(-7, 7, 141, retstep=True)


def model(time, y, present, n_components=2):
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(n_components, 4.0)))
    with numpyro.plate("component", n_components):
        coef = numpyro.sample("coef", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
    random_sd = numpyro.sample("random_sd", dist.HalfNormal(1.0))
    with numpyro.plate("subject", len(y)):
        z = numpyro.sample("z", dist.Categorical(pi))
        eta = coef[z, 0][..., None] + coef[z, 1][..., None] * time
        visits = dist.Poisson(jnp.exp(eta[..., None] + random_sd * SCORES)).log_prob(y[..., None])
        given_score = jnp.where(present[..., None] > 0, visits, 0.0).sum(-2)
        numpyro.factor("y", logsumexp(given_score + dist.Normal().log_prob(SCORES), -1) + np.log(STEP))
