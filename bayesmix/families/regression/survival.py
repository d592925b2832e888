"""Weibull times to an event, whose covariates act on the time or on the hazard."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special

from bayesmix.data.domains import POSITIVE
from bayesmix.data.formulas.design import Design
from bayesmix.data.scales import Scales
from bayesmix.families.base import Cells, Parameter
from bayesmix.families.continuous.weibull import SD_OF_LOG, log_weibull, shape_parameter
from bayesmix.families.regression.base import Linear
from bayesmix.families.regression.responses import frozen
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree


class WeibullLinear(Linear):
    """y ~ Weibull(scale = exp(eta), concentration): the accelerated failure time model."""

    domain = POSITIVE
    noise_names = ("concentration",)

    def linked(self, y: Array) -> Array:
        return np.log(y)

    def _log_scale(self, params: Params, eta: Tensor, reported: bool = False) -> Tensor:
        return eta

    def noise_parameters(self) -> dict[str, Parameter]:
        one = self.replace(scales=Scales(*(own[0] for own in self.scales)))
        return {"concentration": shape_parameter(one)._replace(shape=())}

    def given(self, params: Params, eta: Tensor) -> dist.Distribution:
        return dist.Weibull(jnp.exp(self._log_scale(params, eta)), params["concentration"])

    def predictive(self, reported: Params, eta: Array) -> tuple[Array, Any]:
        shape, log_scale = reported["concentration"], self._log_scale(reported, eta, reported=True)
        return np.exp(log_scale + special.gammaln(1 + 1 / shape)), frozen("weibull_min", shape, 0, np.exp(log_scale))

    def mean_below(self, reported: Params, eta: Array, bound: Array) -> Array:
        shape = reported["concentration"]
        hazard = (np.maximum(bound, 0) / np.exp(self._log_scale(reported, eta, reported=True))) ** shape
        return self.predictive(reported, eta)[0] * special.gammainc(1 + 1 / shape, hazard)

    def design_features(self, y: Array, x: Array, gaps: bool) -> Tree:
        whitened, offset, _, seen = super().design_features(y, x, gaps)
        return whitened, offset, np.nan_to_num(y[:, 0], nan=self.domain.stand_in), seen

    def log_response(self, noise: Params, eta: Tensor, y: Tensor) -> Tensor:
        return log_weibull(noise["concentration"], jnp.log(y) - self._log_scale(noise, eta)) - jnp.log(y)

    def spread(self, params: Params) -> Tensor:
        return SD_OF_LOG * self.scales.mean / params["concentration"]


class HazardLinear(WeibullLinear):
    """Proportional hazards: the cumulative hazard is y^concentration exp(eta).

    That intercept is the log hazard up to time 1, which depends on the unit and moves with the concentration. So where
    it is free, the parameter is that up to a typical time, whose logarithm is `origin`.
    """

    traced = (*Linear.traced, "origin", "slope")
    dims: ClassVar = {**Linear.dims, "hazard_ratio": ("term",)}

    origin: Array
    slope: Array  # a rough concentration

    def bind_design(self, cells: Cells, design: Design, x: Array, shared: Array, prior: Any) -> Self:
        logs = Scales.of(np.log(cells.y), cells.weight)
        free = prior is None and "Intercept" in design.names and not shared[design.names.index("Intercept")]
        family = self.replace(origin=logs.mean[0] * free, slope=SD_OF_LOG / logs.sd[0])
        return Linear.bind_design(family, cells, design, x, shared, prior)

    def linked(self, y: Array) -> Array:
        return self.slope * (self.origin - np.log(y))

    def _log_scale(self, params: Params, eta: Tensor, reported: bool = False) -> Tensor:
        return (0.0 if reported else self.origin) - eta / params["concentration"]

    def _moved(self, params: Params) -> Tensor:
        """[P]: what the origin adds to the coefficients."""
        return params["concentration"] * self.origin * (np.array(self.terms) == "Intercept")

    def fix(self, reported: Params) -> Self:
        given = ~np.isnan(reported["coef"][np.array(self.terms) == "Intercept"])
        return Linear.fix(self.replace(origin=self.origin * (not given.any())), reported)

    def report(self, params: Params) -> Params:
        reported = super().report(params)
        coef = reported["coef"] - self._moved(params)
        return reported | {"coef": coef, "hazard_ratio": jnp.exp(coef)}

    def from_report(self, reported: Params) -> Params:
        return super().from_report(reported | {"coef": reported["coef"] + self._moved(reported)})
