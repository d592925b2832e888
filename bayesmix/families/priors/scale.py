"""The hierarchical prior on a Gaussian component's width (Richardson and Green 1997, in D dimensions).

    scale_d ~ Gamma(0.2, 10 / range_d^2), shared by the components and kept above a floor
    precision_k ~ Wishart(D + 3, diag(1 / (2 scale)))

A scale tied to the whole table's variance would inflate tight, well separated groups. This one learns
the width that the components have in common.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from jax.scipy.special import gammaincc, gammaln
from numpyro.distributions import constraints
from scipy.special import multigammaln

from bayesmix.density.bijections import diagonal_of
from bayesmix.families.base import Parameter
from bayesmix.runtime.numerics import Array, Tensor

EXTRA_DF = 3


class FlooredGamma(dist.Distribution):
    """A Gamma distribution above `floor`. `log_prob` omits `log_constant`, which is costly."""

    pytree_data_fields = ("concentration", "rate", "floor")

    def __init__(self, concentration: Tensor, rate: Tensor, floor: Tensor) -> None:
        self.concentration, self.rate, self.floor = concentration, rate, floor
        super().__init__(lax.broadcast_shapes(*map(jnp.shape, (concentration, rate, floor))), validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.greater_than(self.floor)

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        tries = jax.random.gamma(key, self.concentration, (512, *sample_shape, *self.batch_shape)) / self.rate
        first = jnp.take_along_axis(tries, jnp.argmax(tries > self.floor, 0)[None], 0)[0]
        return jnp.maximum(first, 1.001 * self.floor)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1) * jnp.log(value * self.rate) + jnp.log(self.rate) - self.rate * value

    def log_constant(self, value: Tensor) -> Tensor:
        above = gammaln(self.concentration) + jnp.log(gammaincc(self.concentration, self.rate * self.floor))
        return -jnp.broadcast_to(above, value.shape).sum()


class WishartFactor(dist.Distribution):
    """The Cholesky factor L [D, D] of a Wishart(D + 3, diag(1 / (2 scale))) matrix.

    With a diagonal scale the density needs no solve, which NumPyro's general form would run at every step.
    """

    pytree_data_fields = ("scale",)
    support = constraints.lower_cholesky

    def __init__(self, scale: Array) -> None:
        self.scale = scale
        super().__init__(scale.shape[:-1], scale.shape[-1:] * 2, validate_args=False)

    def sample(self, key: Tensor, sample_shape: tuple[int, ...] = ()) -> Tensor:
        size = self.event_shape[0]
        standard = dist.WishartCholesky(float(size + EXTRA_DF), scale_tril=jnp.eye(size))
        return standard.sample(key, sample_shape + self.batch_shape) / jnp.sqrt(2 * self.scale)[..., None]

    def log_prob(self, value: Tensor) -> Tensor:
        size = self.event_shape[0]
        df = size + EXTRA_DF
        return (
            jnp.log(diagonal_of(value)) @ (df - 1.0 - np.arange(size))
            + (df / 2 * jnp.log(self.scale) - self.scale * (value**2).sum(-1)).sum(-1)
            + size * np.log(2)
            - multigammaln(df / 2, size)
        )


def shared_scale(prior: dist.Distribution | None, span: Tensor, sd: Tensor, resolution: Tensor, df: int) -> Parameter:
    """At the floor, the prior expects components as wide as the error of rounding to `resolution`."""
    prior = FlooredGamma(0.2, 10 / span**2, df / 2 * resolution**2 / 12) if prior is None else prior
    floor = scale_floor(prior)
    exp = dist.transforms.ExpTransform() if isinstance(prior, FlooredGamma) else None
    return Parameter(prior, jnp.shape(span), shared=True, hyper=True, centre=floor, unit=sd**2, bijection=exp)


def scale_floor(prior: dist.Distribution) -> Tensor:
    return prior.floor if isinstance(prior, FlooredGamma) else 0.0
