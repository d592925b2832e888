"""Positive amounts with a long right tail, such as incomes."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.data.domains import POSITIVE
from bayesmix.families.base import Cells, Component, Family
from bayesmix.families.independent import IndependentGaussian
from bayesmix.numerics import Array, Params, Tree

_GAUSSIAN_NAMES = {"meanlog": "mu", "sdlog": "sigma", "scale": "scale"}


class LogNormal(Component):
    """log y_d ~ Normal(meanlog_d, sdlog_d), under the priors of `Gaussian("diag")` on the logarithms.

    The reported `mu` is the mean of y_d itself, exp(meanlog_d + sdlog_d^2 / 2).
    """

    domain = POSITIVE
    prior_names = tuple(_GAUSSIAN_NAMES)

    def bind(self, cells: Cells) -> Family:
        priors = {_GAUSSIAN_NAMES[name]: prior for name, prior in self.priors.items()}
        return GaussianOfLogs(priors=priors).bind(cells._replace(y=np.log(cells.y)))


class GaussianOfLogs(IndependentGaussian):
    """Its parameters and `scales` are those of log y."""

    domain = POSITIVE

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.LogNormal(params["mu"], self.sigma(params))

    def report(self, params: Params) -> Params:
        meanlog, sdlog = params["mu"], self.sigma(params)
        return {"mu": jnp.exp(meanlog + sdlog**2 / 2), "meanlog": meanlog, "sdlog": sdlog}

    def from_report(self, reported: Params) -> Params:
        sdlog = reported["sdlog"]
        meanlog = reported["meanlog"] if "meanlog" in reported else jnp.log(reported["mu"]) - sdlog**2 / 2
        return super().from_report({"mu": meanlog, "sigma": sdlog})

    def features(self, y: Array, gaps: bool) -> Tree:
        logs = np.log(y)
        return super().features(logs, gaps), -np.nansum(logs, 1)

    def log_density(self, kernel: Tree, features: Tree) -> Array:
        of_logs, log_jacobian = features
        return super().log_density(kernel, of_logs) + log_jacobian

    def embed(self, y: Array) -> Array:
        return super().embed(np.log(y))
