"""Parameters that maximum likelihood can drive to infinity, bounded so that their densities stay accurate."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from bayesmix.families.base import Family, Parameter
from bayesmix.runtime.numerics import Tensor

DF_BOUNDS = 1.0, 1e6


class Logistic:
    """From the real line to (0, 1), with 0 going to `start`. Well below 1 it is a log scale."""

    bounded = True

    def __init__(self, start: Tensor) -> None:
        self.shift = jnp.log(start) - jnp.log1p(-start)

    def __call__(self, u: Tensor) -> Tensor:
        return jax.nn.sigmoid(u + self.shift)

    def inv(self, value: Tensor) -> Tensor:
        return jnp.log(value) - jnp.log1p(-value) - self.shift

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def log_abs_det_jacobian(self, u: Tensor, value: Tensor) -> Tensor:
        return u + self.shift - 2 * jax.nn.softplus(u + self.shift)


def bounded(family: Family, name: str, prior: dist.Distribution, start: Tensor, low: Tensor, high: Tensor) -> Parameter:
    """A parameter between `low` and `high`. A prior from the user brings its own support instead."""
    if name in family.priors:
        return Parameter(prior, unit=start)
    return Parameter(prior, centre=low, unit=high - low, bijection=Logistic((start - low) / (high - low)))


def concentration_parameter(family: Family, pooled: Tensor) -> Parameter:
    """log concentration ~ Normal(log pooled + 1, 2), as a component is tighter than the whole column.

    On the log scale the prior's pull is slight, even on groups a thousand times tighter than that.
    """
    prior = dist.LogNormal(jnp.log(pooled) + 1, 2.0)
    return bounded(family, "concentration", prior, start=pooled, low=0.0, high=1e7 + 1e3 * pooled)


def count_concentration_parameter(family: Family) -> Parameter:
    """A negative binomial's concentration ~ LogNormal(2, 2). At its bound the counts are as good as Poisson."""
    return bounded(family, "concentration", dist.LogNormal(2.0, 2.0), start=2.0, low=0.0, high=1e6)


def df_parameter(family: Family) -> Parameter:
    """A t's df ~ Gamma(2, 0.1), above 1.

    Components share it. With one each, the posterior has a mode for every choice of the one that owns the outliers.
    """
    low, high = DF_BOUNDS
    return bounded(family, "df", dist.Gamma(2.0, 0.1), start=4.0, low=low, high=high)._replace(shape=(), shared=True)
