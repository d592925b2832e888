"""Customers described by a measurement, a yes/no answer, a count and a category, independent given z.

    pi ~ Dirichlet(4)
    mu[k] ~ Normal(0, 10)         sigma[k] ~ HalfNormal(5)
    share[k] ~ Beta(1, 1)         rate[k] ~ Gamma(1, 0.1)         probs[k] ~ Dirichlet(1)

    z[n] ~ Categorical(pi)
    score[n] ~ Normal(mu[z[n]], sigma[z[n]])
    member[n] ~ Bernoulli(share[z[n]])
    visits[n] ~ Poisson(rate[z[n]])
    region[n] ~ Categorical(probs[z[n]])

The arguments are the table's columns, with `region` coded from 0. The built-in twin is a `bm.Columns` of
`Gaussian`, `Bernoulli`, `Poisson` and `Categorical`, given the priors above through `priors=`.

    fit = bm.fit(bm.from_numpyro(model, dims=DIMS), customers)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

DIMS = {name: ["component"] for name in ("pi", "mu", "sigma", "share", "rate")} | {"probs": ["component", "level"]}


def model(score, member, visits, region, n_components=2, n_regions=3):
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(n_components, 4.0)))
    with numpyro.plate("component", n_components):
        mu = numpyro.sample("mu", dist.Normal(0.0, 10.0))
        sigma = numpyro.sample("sigma", dist.HalfNormal(5.0))
        share = numpyro.sample("share", dist.Beta(1.0, 1.0))
        rate = numpyro.sample("rate", dist.Gamma(1.0, 0.1))
        probs = numpyro.sample("probs", dist.Dirichlet(jnp.ones(n_regions)))

    with numpyro.plate("row", len(score)):
        z = numpyro.sample("z", dist.Categorical(pi))
        numpyro.sample("score", dist.Normal(mu[z], sigma[z]), obs=score)
        numpyro.sample("member", dist.Bernoulli(share[z]), obs=member)
        numpyro.sample("visits", dist.Poisson(rate[z]), obs=visits)
        numpyro.sample("region", dist.Categorical(probs[z]), obs=region)
