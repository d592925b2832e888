"""Positive amounts, such as waiting times."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from bayesmix.data.domains import POSITIVE
from bayesmix.families.base import Parameter
from bayesmix.families.exponential import ExponentialFamily, Natural
from bayesmix.families.priors.bounded import concentration_parameter
from bayesmix.runtime.numerics import Array, Params, standardise


class Gamma(ExponentialFamily):
    """Gamma components, for positive amounts such as waiting times.

        y_d ~ Gamma(shape=concentration_d, rate=concentration_d / mu_d)

    The mean is `mu` and the variance is mu^2 / concentration. By default log mu_d is normal about the midrange of
    log y_d, with that range as its sd, and `concentration` has a wide log-normal prior.

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        NumPyro distributions for "mu" or "concentration", in place of the defaults.
    fixed : dict, optional
        Known values of "mu" or "concentration".

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2, bm.Gamma()), bm.datasets.faithful()["waiting"], "em")
    >>> fit.posterior["mu"].values.squeeze().round(0)
    array([80., 55.])
    """

    domain = POSITIVE
    light_tailed = True
    prior_names = fixed_names = ("mu", "concentration")

    def parameters(self) -> dict[str, Parameter]:
        scales = self.scales
        low, high = jnp.log(scales.low), jnp.log(scales.high)
        return {
            "mu": Parameter(dist.LogNormal((low + high) / 2, high - low), unit=scales.mean),
            "concentration": concentration_parameter(self, (scales.mean / scales.sd) ** 2),
        }

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.Gamma(params["concentration"], params["concentration"] / params["mu"])

    def statistics(self, y: Array) -> list[Array]:
        return [np.log(y / self.scales.mean), y / self.scales.mean]

    def log_base(self, y: Array) -> Array:
        return -np.log(y)

    def coefficients(self, params: Params) -> Natural:
        shape = params["concentration"]
        rate = shape * self.scales.mean / params["mu"]
        return Natural(jnp.concatenate([shape, -rate]), shape * jnp.log(rate) - gammaln(shape))

    def embed(self, y: Array) -> Array:
        return standardise(np.log(y))
