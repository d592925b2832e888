"""Latent class analysis: categorical items that are independent given a respondent's class.

    pi ~ Dirichlet(4)
    probs[k, d] ~ Dirichlet(1)                 for each class k and item d
    z[n] ~ Categorical(pi)
    y[n, d] ~ Categorical(probs[z[n], d])      wherever the item was answered

`y` is [rows, items], with answers coded from 0 and -1 for none. An unanswered item is masked, which sums
it out. The built-in twin is `bm.Mixture(3, bm.Categorical())`.

    program = bm.from_numpyro(model, dims=DIMS)
    fit = bm.fit(program, {"y": codes, "n_components": 3, "n_levels": 4})
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

DIMS = {"pi": ["component"], "probs": ["component", "feature", "level"]}


def model(y, n_components=3, n_levels=4):
    n_rows, n_items = y.shape
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(n_components, 4.0)))
    with numpyro.plate("component", n_components):
        probs = numpyro.sample("probs", dist.Dirichlet(jnp.ones((n_items, n_levels))).to_event(1))

    with numpyro.plate("row", n_rows):
        z = numpyro.sample("z", dist.Categorical(pi))
        answers = dist.Categorical(probs[z]).expand((n_rows, n_items)).mask(y >= 0)
        # A masked cell is still evaluated, so it needs a valid code.
        numpyro.sample("y", answers.to_event(1), obs=jnp.maximum(y, 0))
