"""A cure model: some subjects have the event after a Weibull time, and the rest never do.

    pi ~ Dirichlet(4)
    scale ~ LogNormal(1, 1)
    concentration ~ LogNormal(0, 0.5)
    z_n ~ Categorical(pi)
    time_n = min(Weibull(scale, concentration), end_n) if z_n = 0, and end_n if z_n = 1

`end` is when follow-up stops. Its built-in twin:

    priors = {"scale": dist.LogNormal(1, 1), "concentration": dist.LogNormal(0, 0.5)}
    bm.Mixture(2, [bm.Censored(bm.Weibull(priors=priors), upper="end"), bm.PointMass(np.inf)])

Fit it with `bm.fit(bm.from_numpyro(model, dims=DIMS), {"time": time, "end": end})`.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

DIMS = {"pi": ["component"]}


def model(time, end):
    pi = numpyro.sample("pi", dist.Dirichlet(jnp.full(2, 4.0)))
    scale = numpyro.sample("scale", dist.LogNormal(1.0, 1.0))
    concentration = numpyro.sample("concentration", dist.LogNormal(0.0, 0.5))
    with numpyro.plate("row", len(time)):
        z = numpyro.sample("z", dist.Categorical(pi))
        seen = time < end
        at_risk = jnp.where(seen, dist.Weibull(scale, concentration).log_prob(time), -((end / scale) ** concentration))
        numpyro.factor("time", jnp.where(z == 0, at_risk, jnp.where(seen, -jnp.inf, 0.0)))
