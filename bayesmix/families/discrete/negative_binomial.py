"""Counts that vary more than Poisson ones."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from scipy import special

from bayesmix.data.domains import COUNT
from bayesmix.families.base import Family, Parameter
from bayesmix.families.discrete.poisson import embed_counts, mean_count
from bayesmix.families.priors.bounded import count_concentration_parameter
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree


class NegativeBinomial(Family):
    """Negative binomial components, for counts that vary more than Poisson ones.

    The mean is `mu` and the variance is mu + mu^2 / concentration. By default mu_d ~ Gamma(1, 1 / max_d) and
    concentration_d ~ LogNormal(2, 2).

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        NumPyro distributions for "mu" or "concentration", in place of the defaults.
    fixed : dict, optional
        Known values of "mu" or "concentration".

    Examples
    --------
    >>> counts = np.random.default_rng(0).negative_binomial(10, [0.8] * 300 + [0.2] * 100)
    >>> fit = bm.fit(bm.Mixture(2, bm.NegativeBinomial()), counts, "em")
    >>> fit.posterior["mu"].values.squeeze().round(0)
    array([ 3., 35.])
    """

    domain = COUNT
    light_tailed = True
    prior_names = fixed_names = ("mu", "concentration")

    def parameters(self) -> dict[str, Parameter]:
        return {"mu": mean_count(self.scales), "concentration": count_concentration_parameter(self)}

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.NegativeBinomial2(params["mu"], params["concentration"])

    def features(self, y: Array, gaps: bool) -> Tree:
        counts, observed = np.nan_to_num(y.T), (~np.isnan(y.T)).astype(float)
        return counts, observed, -special.gammaln(counts + 1).sum(0)

    def log_density(self, kernel: Params, features: Tree) -> Tensor:
        """Only one term needs a special function for each cell, and it is 0 for a gap."""
        counts, observed, log_base = features
        mu, size = kernel["mu"], kernel["concentration"]
        rising = (gammaln(counts + size[:, None]) - gammaln(size[:, None])).sum(0)
        return rising + jnp.log(mu / (mu + size)) @ counts - (size * jnp.log1p(mu / size)) @ observed + log_base

    def embed(self, y: Array) -> Array:
        return embed_counts(y)
