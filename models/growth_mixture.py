"""A growth mixture: each subject has a straight line of its own, scattered around that of its class.

    pi ~ Dirichlet(4)
    coef_k ~ Normal(0, 5), an intercept and a slope
    sigma_k ~ HalfNormal(2)
    random_sd ~ HalfNormal(2) and random_corr ~ LKJ(2), which make the covariance G of all classes
    z_i ~ Categorical(pi), once for each subject
    y_i ~ Normal(X_i coef[z_i], X_i G X_i' + sigma[z_i]^2 I), where X_i has a row (1, time) for each visit

The last line has the subject's own intercept and slope integrated out. The arrays are [subjects, visits], padded with
zeros where `present` is False. Its built-in twin takes the long table:

    priors = {"coef": dist.Normal(0, 5), "sigma": dist.HalfNormal(2)}
    priors |= {"random_sd": dist.HalfNormal(2), "random_corr": dist.LKJCholesky(2, 2)}
    bm.Mixture(2, bm.Regression("y ~ time + (1 + time | subject)", bm.Gaussian(), priors=priors))

Fit it with `bm.fit(bm.from_numpyro(model, dims=DIMS), {"time": time, "y": y, "present": present})`.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

DIMS = {"pi": ["component"], "coef": ["component", "term"], "sigma": ["component"], "random_sd": ["term"]}


def model(time, y, present, n_components=2):
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(n_components, 4.0)))
    with numpyro.plate("component", n_components):
        coef = numpyro.sample("coef", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        sigma = numpyro.sample("sigma", dist.HalfNormal(2.0))
    random_sd = numpyro.sample("random_sd", dist.HalfNormal(2.0).expand([2]).to_event(1))
    random_corr = numpyro.sample("random_corr", dist.LKJCholesky(2, 2.0))
    x = jnp.stack([jnp.ones_like(time), time], -1) * (present > 0)[..., None]
    loadings = x @ (random_sd[:, None] * random_corr)
    with numpyro.plate("subject", len(y)):
        z = numpyro.sample("z", dist.Categorical(pi))
        # A padded visit is 0 with a density of exactly 1.
        noise = jnp.where(present > 0, sigma[z][..., None] ** 2, 1 / (2 * jnp.pi))
        cov = loadings @ loadings.mT + noise[..., None] * jnp.eye(y.shape[1])
        numpyro.sample("y", dist.MultivariateNormal((x * coef[z][..., None, :]).sum(-1), cov), obs=y)
