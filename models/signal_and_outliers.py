"""Measurements of one quantity, of which a few went wrong.

    pi ~ Dirichlet(9, 1)
    mu ~ Normal(0, 10)
    sigma ~ HalfNormal(5)
    inflation ~ 3 + Exponential(1 / 10)
    z_n ~ Categorical(pi)
    y_n ~ Normal(mu, sigma)                if z_n = 0, the signal
    y_n ~ Normal(mu, inflation * sigma)    if z_n = 1, an outlier

The components share a centre and one's width is tied to the other's, which no built-in family does.
They have roles of their own, so they are never relabelled, and `assignments()` gives each
measurement's probability of being an outlier.

Fit it with `bm.fit(bm.from_numpyro(model, dims=DIMS), {"y": values})`.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

DIMS = {"pi": ["component"]}


def model(y):
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.array([9.0, 1.0])))
    mu = numpyro.sample("mu", dist.Normal(0.0, 10.0))
    sigma = numpyro.sample("sigma", dist.HalfNormal(5.0))
    inflation = numpyro.deterministic("inflation", 3 + numpyro.sample("excess", dist.Exponential(0.1)))
    with numpyro.plate("row", len(y)):
        z = numpyro.sample("z", dist.Categorical(pi))
        numpyro.sample("y", dist.Normal(mu, jnp.where(z == 0, sigma, inflation * sigma)), obs=y)
