"""A latent class growth model: each subject follows one of K straight lines through all of its visits.

    pi ~ Dirichlet(4)
    coef_k ~ Normal(0, 5), an intercept and a slope
    sigma_k ~ HalfNormal(2)
    z_i ~ Categorical(pi), once for each subject
    y_it ~ Normal(coef[z_i, 0] + coef[z_i, 1] time_it, sigma[z_i]), for each visit t that is present

There are no random effects, so the subjects of a class differ only by noise. `growth_mixture.py` adds them.

The arrays are [subjects, visits]. Pad short series with any finite number, and mark the padding False in
`present`. Its built-in twin takes the long table, with `groups="subject"`:

    priors = {"coef": dist.Normal(0, 5), "sigma": dist.HalfNormal(2)}
    bm.Mixture(2, bm.Regression("y ~ time", priors=priors))

Fit it with `bm.fit(bm.from_numpyro(model, dims=DIMS), {"time": time, "y": y, "present": present})`.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

DIMS = {"pi": ["component"], "coef": ["component", "term"], "sigma": ["component"]}


def model(time, y, present, n_components=2):
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(n_components, 4.0)))
    with numpyro.plate("component", n_components):
        coef = numpyro.sample("coef", dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        sigma = numpyro.sample("sigma", dist.HalfNormal(2.0))
    with numpyro.plate("subject", len(y)):
        z = numpyro.sample("z", dist.Categorical(pi))
        visits = dist.Normal(coef[z, 0][..., None] + coef[z, 1][..., None] * time, sigma[z][..., None])
        numpyro.sample("y", visits.mask(present > 0).to_event(1), obs=y)
