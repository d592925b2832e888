"""A mixture of K classes, each answering D yes/no questions independently.

    pi ~ Dirichlet(4)
    mu_kd ~ Beta(1, 1)
    z_n ~ Categorical(pi)
    y_nd ~ Bernoulli(mu[z_n, d])

Answers are correlated overall only because they share z. With fewer than three questions, even two
classes can't be identified.

Its built-in twin is `bm.Mixture(2, bm.Bernoulli())`.

Fit it with `bm.fit(bm.from_numpyro(model, dims=DIMS), {"y": answers, "n_components": 2})`.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

DIMS = {"pi": ["component"], "mu": ["component", "feature"]}


def model(y, n_components=2):
    n_rows, n_columns = y.shape
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(n_components, 4.0)))
    with numpyro.plate("component", n_components):
        mu = numpyro.sample("mu", dist.Beta(1.0, 1.0).expand([n_columns]).to_event(1))
    with numpyro.plate("row", n_rows):
        z = numpyro.sample("z", dist.Categorical(pi))
        numpyro.sample("y", dist.Bernoulli(mu[z]).to_event(1), obs=y)
