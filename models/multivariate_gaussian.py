"""A mixture of K multivariate normal distributions, each with its own covariance.

    pi ~ Dirichlet(4)
    mu_kd ~ Normal(0, 3)
    sigma_kd ~ HalfNormal(2)
    corr_k ~ LKJCholesky(2)
    z_n ~ Categorical(pi)
    y_n ~ Normal(mu[z_n], L L'), where L = diag(sigma[z_n]) corr[z_n]

The priors suit standardised columns. Its built-in twin is

    priors = {"mu": dist.Normal(0, 3), "sigma": dist.HalfNormal(2), "corr": dist.LKJCholesky(D, 2)}
    bm.Mixture(3, bm.Gaussian(priors=priors))

Fit it with `bm.fit(bm.from_numpyro(model, dims=DIMS), {"y": matrix, "n_components": 3})`.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

DIMS = {
    "pi": ["component"],
    "mu": ["component", "feature"],
    "sigma": ["component", "feature"],
    "corr": ["component", "feature", "feature_2"],
}


def model(y, n_components=3):
    n_rows, n_columns = y.shape
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(n_components, 4.0)))
    with numpyro.plate("component", n_components):
        mu = numpyro.sample("mu", dist.Normal(0.0, 3.0).expand([n_columns]).to_event(1))
        sigma = numpyro.sample("sigma", dist.HalfNormal(2.0).expand([n_columns]).to_event(1))
        corr = numpyro.sample("corr", dist.LKJCholesky(n_columns, 2.0))
    root = sigma[..., None] * corr
    with numpyro.plate("row", n_rows):
        z = numpyro.sample("z", dist.Categorical(pi))
        numpyro.sample("y", dist.MultivariateNormal(mu[z], scale_tril=root[z]), obs=y)
