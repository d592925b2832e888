"""How a closed-form update picks a value from a parameter's conditional posterior.

A family writes its conjugate update once, in terms of standard Gamma and normal variates. A rule
that returns their centres makes it the M-step of EM.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import lax

from bayesmix.numerics import Array

COMPONENT_AXIS = "component"

# Maximum likelihood keeps this much of the prior, so that an outcome never seen has a finite log
# probability. It moves the log-likelihood by less than any tolerance in use.
TRACE_OF_PRIOR = 1e-8


@dataclass
class Rule:
    """Takes the peak of each conditional, with positive parameters on the log scale."""

    prior_weight: Array

    @property
    def floor_weight(self) -> Array:
        """1 when the prior no longer keeps a variance from zero, and 0 when it does."""
        return 1 - self.prior_weight

    def pool(self, value: Array) -> Array:
        """The sum over components, for a parameter that they share."""
        return lax.psum(value, COMPONENT_AXIS)

    def gamma(self, shape: Array, shared: bool = False) -> Array:
        """Stands for a Gamma(shape, 1) variate."""
        return shape

    def log_gamma(self, shape: Array) -> Array:
        """Stands for the logarithm of one, which stays finite however small the shape."""
        return jnp.log(shape)

    def normal(self, shape: tuple[int, ...], shared: bool = False) -> Array:
        """Stands for standard normal variates."""
        return jnp.zeros(shape)

    def gamma_above(self, floor: Array, shape: Array, rate: Array, current: Array) -> Array:
        """Stands for a Gamma(shape, rate) variate above `floor`, which the components share."""
        return floor + shape / rate

    def bartlett(self, df: Array, size: int, shared: bool = False) -> Array:
        """Stands for the Cholesky factor of a Wishart(df, I) variate."""
        return jnp.sqrt(df) * jnp.eye(size)

    def dirichlet(self, concentration: Array) -> Array:
        """Stands for a Dirichlet variate along the last axis, kept off the simplex's edge."""
        parts = self.gamma(concentration)
        parts = jnp.maximum(parts, 1e-13 * parts.sum(-1, keepdims=True))
        return parts / parts.sum(-1, keepdims=True)
