"""A mixture of K linear regressions.

    pi ~ Dirichlet(4)
    coef_k ~ Normal(0, 5), an intercept and a slope
    sigma_k ~ HalfNormal(2)
    z_n ~ Categorical(pi)
    y_n ~ Normal(coef[z_n, 0] + coef[z_n, 1] x_n, sigma[z_n])

The priors suit data of about unit scale. Its built-in twin is

    priors = {"coef": dist.Normal(0, 5), "sigma": dist.HalfNormal(2)}
    bm.Mixture(2, bm.Regression("y ~ x", priors=priors))

Fit it with `bm.fit(bm.from_numpyro(model, dims=DIMS), table)`, where the table has columns x and y.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

DIMS = {"pi": ["component"], "coef": ["component", "term"], "sigma": ["component"]}


def model(x, y, n_components=2):
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(n_components, 4.0)))
    with numpyro.plate("component", n_components):
        coef = numpyro.sample("coef", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        sigma = numpyro.sample("sigma", dist.HalfNormal(2.0))
    with numpyro.plate("row", len(y)):
        z = numpyro.sample("z", dist.Categorical(pi))
        numpyro.sample("y", dist.Normal(coef[z, 0] + coef[z, 1] * x, sigma[z]), obs=y)
