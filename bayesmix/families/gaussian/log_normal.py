"""Positive amounts with a long right tail, such as incomes."""

from typing import Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesmix.data.domains import POSITIVE
from bayesmix.errors import ModelError
from bayesmix.families.base import Cells, Family, FamilySpec
from bayesmix.families.fixed import known, positive
from bayesmix.families.gaussian.independent import IndependentGaussian, Whitener, held_width
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree

_GAUSSIAN_NAMES = {"meanlog": "mu", "sdlog": "sigma", "scale": "scale"}


class LogNormal(FamilySpec):
    """Log-normal components, for positive amounts with a long right tail, such as incomes.

        log y_d ~ Normal(meanlog_d, sdlog_d)

    The posterior has `meanlog`, `sdlog`, and the mean of y_d itself, `mu` = exp(meanlog + sdlog^2 / 2). The default
    priors are those of `Gaussian("diag")` on the logarithms.

    Parameters
    ----------
    priors : dict of str to Distribution, optional
        NumPyro distributions for "meanlog", and for "scale" or "sdlog".
    fixed : dict, optional
        Known values of "mu", "meanlog" or "sdlog".

    Examples
    --------
    >>> incomes = np.random.default_rng(0).lognormal([1] * 300 + [4] * 100, 0.3)
    >>> fit = bm.fit(bm.Mixture(2, bm.LogNormal()), incomes, "em")
    >>> fit.posterior["meanlog"].values.squeeze().round(1)
    array([1., 4.])
    """

    domain = POSITIVE
    prior_names = tuple(_GAUSSIAN_NAMES)
    fixed_names = ("mu", "meanlog", "sdlog")

    def bind(self, cells: Cells) -> Family:
        priors = {_GAUSSIAN_NAMES[name]: prior for name, prior in self.priors.items()}
        return GaussianOfLogs(priors=priors).bind(cells._replace(y=np.log(cells.y)))


class GaussianOfLogs(IndependentGaussian):
    """Its parameters and `scales` are those of log y."""

    domain = POSITIVE

    normal = False
    mean_known = False  # the parameter "mu" is then the log of the mean of y, and not the mean of log y

    def _meanlog(self, params: Params) -> Array:
        return params["mu"] - self.sigma(params) ** 2 / 2 if self.mean_known else params["mu"]

    def distribution(self, params: Params) -> dist.Distribution:
        return dist.LogNormal(self._meanlog(params), self.sigma(params))

    def report(self, params: Params) -> Params:
        meanlog, sdlog = self._meanlog(params), self.sigma(params)
        return {"mu": jnp.exp(meanlog + sdlog**2 / 2), "meanlog": meanlog, "sdlog": sdlog}

    def from_report(self, reported: Params) -> Params:
        sdlog = reported["sdlog"]
        meanlog = reported["meanlog"] if "meanlog" in reported else jnp.log(reported["mu"]) - sdlog**2 / 2
        return super().from_report({"mu": meanlog, "sigma": sdlog})

    def fix(self, reported: Params) -> Self:
        given = known(reported)
        log_mean = np.log(positive("mu", given["mu"])) if "mu" in given else None
        if log_mean is not None and "meanlog" in given:
            if np.any(log_mean <= given["meanlog"]):
                raise ModelError('A log-normal mean "mu" is above exp(meanlog). Correct the fixed values, or drop one.')
            given["sdlog"] = np.sqrt(2 * (log_mean - given["meanlog"]))
        elif log_mean is not None and "sdlog" in given:
            given["meanlog"] = log_mean - given["sdlog"] ** 2 / 2
        held = held_width(self, positive("sdlog", given["sdlog"])) if "sdlog" in given else {}
        location = given.get("meanlog", log_mean)
        held |= {} if location is None else {"mu": location}
        return self.replace(held=held, mean_known=location is not None and "meanlog" not in given)

    @property
    def conjugate(self) -> bool:
        return super().conjugate and not self.mean_known

    def coefficients(self, params: Params) -> Whitener:
        return super().coefficients(params | {"mu": self._meanlog(params)})

    def features(self, y: Array, gaps: bool) -> Tree:
        logs = np.log(y)
        return super().features(logs, gaps), -np.nansum(logs, 1)

    def log_density(self, kernel: Tree, features: Tree) -> Tensor:
        of_logs, log_jacobian = features
        return super().log_density(kernel, of_logs) + log_jacobian

    def embed(self, y: Array) -> Array:
        return super().embed(np.log(y))
