"""Times until an event."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from bayesmix.data.domains import POSITIVE
from bayesmix.families.base import Family, Parameter
from bayesmix.families.integrals.tails import MAX_LOG_HAZARD
from bayesmix.families.priors.bounded import bounded
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree, standardise

SD_OF_LOG = np.pi / np.sqrt(6)  # of a Weibull time, times its concentration


def shape_parameter(family: Family) -> Parameter:
    """log concentration ~ Normal(log pooled + 1/2, 1), where pooled is the column's mean over its sd."""
    pooled = family.scales.mean / family.scales.sd
    prior = dist.LogNormal(jnp.log(pooled) + 0.5, 1.0)
    return bounded(family, "concentration", prior, start=pooled, low=0.0, high=1e5 + 1e3 * pooled)


def log_weibull(concentration: Tensor, log_ratio: Tensor) -> Tensor:
    """The log density of log y, where `log_ratio` is log(y / scale)."""
    log_hazard = jnp.minimum(concentration * log_ratio, MAX_LOG_HAZARD)
    return jnp.log(concentration) + log_hazard - jnp.exp(log_hazard)


class Weibull(Family):
    """Weibull components, for times until an event. `Censored` allows for those that were not yet seen.

        P(y_d > t) = exp(-(t / scale_d)^concentration_d)

    The hazard rises with time if `concentration`, the shape, is above 1, and is constant at 1. The posterior also
    has the mean, `mu`. By default log scale_d is normal about the midrange of log y_d, with that range as its sd,
    and `concentration` has a wide log-normal prior.

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        NumPyro distributions for "scale" or "concentration", in place of the defaults.
    fixed : dict, optional
        Known values of "scale" or "concentration". `{"concentration": 1}` gives exponential times.

    Examples
    --------
    >>> lives = np.random.default_rng(0).weibull(3, 1000) * np.repeat([2, 20], [600, 400])
    >>> fit = bm.fit(bm.Mixture(2, bm.Weibull()), lives, "em")
    >>> fit.posterior["scale"].values.squeeze().round(0)
    array([ 2., 20.])
    """

    domain = POSITIVE
    prior_names = fixed_names = ("scale", "concentration")

    def parameters(self) -> dict[str, Parameter]:
        low, high = jnp.log(self.scales.low), jnp.log(self.scales.high)
        return {
            "scale": Parameter(dist.LogNormal((low + high) / 2, high - low), unit=self.scales.mean),
            "concentration": shape_parameter(self),
        }

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.Weibull(params["scale"], params["concentration"])

    def report(self, params: Params) -> Params:
        return {"mu": params["scale"] * jnp.exp(gammaln(1 + 1 / params["concentration"])), **super().report(params)}

    def from_report(self, reported: Params) -> Params:
        if "scale" in reported:
            return reported
        return reported | {"scale": reported["mu"] * jnp.exp(-gammaln(1 + 1 / reported["concentration"]))}

    def features(self, y: Array, gaps: bool) -> Tree:
        logs = np.log(y.T)
        return np.nan_to_num(logs), ~np.isnan(logs) if gaps else None, -np.nansum(logs, 0)

    def log_density(self, kernel: Params, features: Tree) -> Tensor:
        logs, observed, log_jacobian = features
        cells = log_weibull(kernel["concentration"][:, None], logs - jnp.log(kernel["scale"])[:, None])
        return (cells if observed is None else jnp.where(observed, cells, 0.0)).sum(0) + log_jacobian

    def spread(self, params: Params) -> Tensor:
        """To first order, since the exact variance loses its digits just when a component is narrow."""
        return SD_OF_LOG * params["scale"] / params["concentration"]

    def embed(self, y: Array) -> Array:
        return standardise(np.log(y))
