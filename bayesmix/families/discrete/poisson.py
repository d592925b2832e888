"""Counts."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import sparse, special

from bayesmix.data.domains import COUNT
from bayesmix.data.scales import Scales
from bayesmix.density import conditionals
from bayesmix.density.rules import Rule
from bayesmix.families.base import Parameter
from bayesmix.families.exponential import ExponentialFamily, Natural, sketch
from bayesmix.runtime.numerics import Array, Matrix, Params, standardise


def mean_count(scales: Scales) -> Parameter:
    """A mean count. Its prior is scaled to the largest count, since one at the mean would shrink a rare, busy group."""
    return Parameter(dist.Gamma(1.0, 1 / jnp.maximum(scales.high, 1.0)), unit=scales.mean + 0.01)


def embed_counts(y: Matrix) -> Array:
    """The square root of a count has about the same variance at any mean."""
    return sketch(y.sqrt()) if sparse.issparse(y) else standardise(np.sqrt(y))


class Poisson(ExponentialFamily):
    """Poisson components, for counts. Sparse matrices are taken as they are.

        y_d ~ Poisson(mu_d)

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        A NumPyro distribution for "mu", in place of Gamma(1, 1 / max_d). A Gamma keeps the closed-form update.
    fixed : dict, optional
        Known values of "mu", which may be 0.

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson([2] * 300 + [15] * 100)
    >>> fit = bm.fit(bm.Mixture(2, bm.Poisson()), counts, "em")
    >>> fit.posterior["mu"].values.squeeze().round(0)
    array([ 2., 15.])
    """

    domain = COUNT
    light_tailed = True
    reaches_bounds = True
    prior_names = fixed_names = ("mu",)
    takes_sparse = True

    def parameters(self) -> dict[str, Parameter]:
        return {"mu": mean_count(self.scales)}

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.Poisson(params["mu"])

    def log_base(self, y: Array) -> Array:
        return -special.gammaln(y + 1)

    def coefficients(self, params: Params) -> Natural:
        return Natural(jnp.log(params["mu"]), -params["mu"])

    @property
    def conjugate(self) -> bool:
        return "mu" not in self.priors or type(self.priors["mu"]) is dist.Gamma

    def update(self, params: Params, statistics: Natural, rule: Rule) -> Params:
        prior = self.prior("mu")
        events = rule.prior_weight * prior.concentration + statistics.eta
        return {"mu": rule.pick("mu", conditionals.Gamma(events, rule.prior_weight * prior.rate + statistics.constant))}

    def embed(self, y: Array) -> Array:
        return embed_counts(y)
