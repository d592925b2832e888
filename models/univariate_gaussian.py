"""A mixture of K normal distributions on one column.

    pi ~ Dirichlet(5)
    mu_k ~ Normal(0, 2)
    sigma_k ~ HalfNormal(2)
    z_n ~ Categorical(pi)
    y_n ~ Normal(mu[z_n], sigma[z_n])

The priors suit data of about unit scale. Its built-in twin is

    priors = {"mu": dist.Normal(0, 2), "sigma": dist.HalfNormal(2)}
    bm.Mixture(2, bm.Gaussian(priors=priors), weights=bm.Dirichlet(5))

Fit it with `bm.fit(bm.from_numpyro(model, dims=DIMS), {"y": values, "n_components": 2})`.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

DIMS = {"pi": ["component"], "mu": ["component"], "sigma": ["component"]}


def model(y, n_components=2):
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(n_components, 5.0)))
    with numpyro.plate("component", n_components):
        mu = numpyro.sample("mu", dist.Normal(0.0, 2.0))
        sigma = numpyro.sample("sigma", dist.HalfNormal(2.0))
    with numpyro.plate("row", len(y)):
        z = numpyro.sample("z", dist.Categorical(pi))
        numpyro.sample("y", dist.Normal(mu[z], sigma[z]), obs=y)
