"""A Dirichlet process mixture of normals, cut off at K components.

    v_k ~ Beta(1, concentration), for k < K
    pi_k = v_k prod_{j < k} (1 - v_j), with v_K = 1
    mu_k ~ Normal(0, 2)
    sigma_k ~ HalfNormal(2)
    z_n ~ Categorical(pi)
    y_n ~ Normal(mu[z_n], sigma[z_n])

The prior favours early sticks, so the program is not symmetric and its components keep their order. Its
built-in twin also relabels them, and stays finite when a weight underflows:

    priors = {"mu": dist.Normal(0, 2), "sigma": dist.HalfNormal(2)}
    bm.Mixture(6, bm.Gaussian(priors=priors), weights=bm.StickBreaking(1.0))

Fit it with `bm.fit(bm.from_numpyro(model, dims=DIMS), {"y": values})`.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

DIMS = {"pi": ["component"], "mu": ["component"], "sigma": ["component"]}


def model(y, n_components=6, concentration=1.0):
    with numpyro.plate("stick", n_components - 1):
        v = numpyro.sample("v", dist.Beta(1.0, concentration))
    pi = numpyro.deterministic("pi", jnp.append(v, 1.0) * jnp.append(1.0, jnp.cumprod(1 - v)))
    with numpyro.plate("component", n_components):
        mu = numpyro.sample("mu", dist.Normal(0.0, 2.0))
        sigma = numpyro.sample("sigma", dist.HalfNormal(2.0))
    with numpyro.plate("row", len(y)):
        z = numpyro.sample("z", dist.Categorical(pi))
        numpyro.sample("y", dist.Normal(mu[z], sigma[z]), obs=y)
