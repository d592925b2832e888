"""Proportions."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from scipy.special import logit

from bayesmix.data.domains import UNIT
from bayesmix.families.base import Parameter
from bayesmix.families.exponential import ExponentialFamily, Natural
from bayesmix.families.priors.bounded import bounded, concentration_parameter
from bayesmix.runtime.numerics import Array, Params, standardise


class Beta(ExponentialFamily):
    """Beta components, for proportions strictly between 0 and 1.

        y_d ~ Beta(mu_d concentration_d, (1 - mu_d) concentration_d)

    The mean is `mu` and the variance is mu (1 - mu) / (1 + concentration). By default mu_d ~ Beta(1, 1), and
    `concentration` has a wide log-normal prior.

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        NumPyro distributions for "mu" or "concentration", in place of the defaults.
    fixed : dict, optional
        Known values of "mu" or "concentration".

    Examples
    --------
    >>> proportions = np.random.default_rng(0).beta([2] * 300 + [32] * 100, 8)
    >>> fit = bm.fit(bm.Mixture(2, bm.Beta()), proportions, "em")
    >>> fit.posterior["mu"].values.squeeze().round(1)
    array([0.2, 0.8])
    """

    domain = UNIT
    prior_names = fixed_names = ("mu", "concentration")

    def parameters(self) -> dict[str, Parameter]:
        mean, sd = self.scales.mean, self.scales.sd
        return {
            "mu": bounded(self, "mu", dist.Beta(1.0, 1.0), start=mean, low=0.0, high=1.0),
            "concentration": concentration_parameter(self, jnp.maximum(mean * (1 - mean) / sd**2 - 1, 0.1)),
        }

    def _shapes(self, params: Params) -> tuple[Array, Array]:
        return params["mu"] * params["concentration"], (1 - params["mu"]) * params["concentration"]

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.Beta(*self._shapes(params))

    def statistics(self, y: Array) -> list[Array]:
        return [np.log(y), np.log1p(-y)]

    def coefficients(self, params: Params) -> Natural:
        a, b = self._shapes(params)
        return Natural(jnp.concatenate([a, b]) - 1, gammaln(a + b) - gammaln(a) - gammaln(b))

    def embed(self, y: Array) -> Array:
        return standardise(logit(y))
