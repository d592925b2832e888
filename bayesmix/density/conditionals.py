"""The conditional posteriors of conjugate updates. Each has a mode for EM, and draws and a density for Gibbs.

The mode is taken with positive parameters on the log scale and probabilities on the log-odds scale, which
never lies on the edge of the support. For a precision matrix it is the mode on the log-determinant scale, which
doesn't depend on the order of the columns.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln

from bayesmix.density.bijections import diagonal_of
from bayesmix.density.splitmix import is_fast
from bayesmix.runtime.numerics import LOG_TWO_PI, Tensor


class Conditional(Protocol):
    def mode(self) -> Tensor: ...
    def draw(self, key: Tensor) -> Tensor: ...
    def log_prob(self, value: Tensor) -> Tensor: ...


def log_gamma_variates(key: Tensor, shape: Tensor) -> Tensor:
    """log Gamma(shape, 1) variates by Marsaglia and Tsang's method, all at once.

    XLA runs JAX's own sampler one element at a time, which would cost more than the pass over the data. That
    is the back end that passes fast keys.
    """
    shape = jnp.asarray(shape, float)
    if not is_fast(key):
        return jax.random.loggamma(key, shape)
    offset = jnp.where(shape < 1, shape + 1, shape) - 1 / 3

    def attempt(state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        number, value, done = state
        uniform = jax.random.uniform(jax.random.fold_in(key, number), (2, *shape.shape), minval=1e-300)
        normal = np.sqrt(2) * lax.erf_inv(jnp.maximum(2 * uniform[0] - 1, 1e-16 - 1))
        cube = (1 + normal / jnp.sqrt(9 * offset)) ** 3
        log_cube = jnp.log(jnp.maximum(cube, 1e-300))
        accept = ~(jnp.log(uniform[1]) >= normal**2 / 2 + offset * (1 - cube + log_cube))  # NaN ends the loop too
        return number + 1, jnp.where(done, value, log_cube), done | accept

    start: Any = 1, jnp.zeros(shape.shape), jnp.zeros(shape.shape, bool)
    log_cube = lax.while_loop(lambda state: ~state[2].all(), attempt, start)[1]
    shrink = jnp.log(jax.random.uniform(jax.random.fold_in(key, 0), shape.shape, minval=1e-300)) / shape
    return jnp.log(offset) + log_cube + jnp.where(shape < 1, shrink, 0.0)


class Gamma(NamedTuple):
    shape: Tensor
    rate: Tensor

    def mode(self) -> Tensor:
        return jnp.maximum(self.shape / self.rate, 1e-300)

    def draw(self, key: Tensor) -> Tensor:
        shape = self.shape * jnp.ones_like(self.rate)
        return jnp.maximum(jnp.exp(log_gamma_variates(key, shape)) / self.rate, 1e-300)

    def log_prob(self, value: Tensor) -> Tensor:
        return (
            self.shape * jnp.log(self.rate * value) - jnp.log(value) - self.rate * value - gammaln(self.shape)
        ).sum()


class Dirichlet(NamedTuple):
    """Along the last axis."""

    concentration: Tensor

    def mode(self) -> Tensor:
        return _off_the_edge(self.concentration)

    def draw(self, key: Tensor) -> Tensor:
        return _off_the_edge(jax.nn.softmax(log_gamma_variates(key, self.concentration)))

    def log_prob(self, value: Tensor) -> Tensor:
        alpha = self.concentration
        return ((alpha - 1) * jnp.log(value) - gammaln(alpha)).sum() + gammaln(alpha.sum(-1)).sum()


def _off_the_edge(parts: Tensor) -> Tensor:
    parts = jnp.maximum(parts, 1e-13 * parts.sum(-1, keepdims=True))
    return parts / parts.sum(-1, keepdims=True)


class Beta(NamedTuple):
    yes: Tensor
    no: Tensor

    def _pair(self) -> Dirichlet:
        return Dirichlet(jnp.stack(self, -1))

    def mode(self) -> Tensor:
        return _off_the_ends(self.yes / (self.yes + self.no))

    def draw(self, key: Tensor) -> Tensor:
        yes, no = log_gamma_variates(key, jnp.stack(self))
        return _off_the_ends(jax.nn.sigmoid(yes - no))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._pair().log_prob(jnp.stack([value, 1 - value], -1))


def _off_the_ends(probability: Tensor) -> Tensor:
    return jnp.clip(probability, 1e-13, 1 - 1e-13)


class Bernoulli(NamedTuple):
    log_odds: Tensor

    def mode(self) -> Tensor:
        return jnp.where(self.log_odds > 0, 1.0, 0.0)

    def draw(self, key: Tensor) -> Tensor:
        return jnp.where(jax.random.uniform(key, self.log_odds.shape) < jax.nn.sigmoid(self.log_odds), 1.0, 0.0)

    def log_prob(self, value: Tensor) -> Tensor:
        return (value * self.log_odds - jax.nn.softplus(self.log_odds)).sum()


class Normal(NamedTuple):
    mean: Tensor
    sd: Tensor

    def mode(self) -> Tensor:
        return self.mean

    def draw(self, key: Tensor) -> Tensor:
        return self.mean + self.sd * jax.random.normal(key, self.mean.shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return -((((value - self.mean) / self.sd) ** 2 + LOG_TWO_PI) / 2 + jnp.log(self.sd)).sum()


class MultivariateNormal(NamedTuple):
    """`factor` is the lower Cholesky factor of the precision."""

    mean: Tensor
    factor: Tensor

    def mode(self) -> Tensor:
        return self.mean

    def draw(self, key: Tensor) -> Tensor:
        return self.mean + solve_triangular(self.factor, jax.random.normal(key, self.mean.shape), lower=True, trans="T")

    def log_prob(self, value: Tensor) -> Tensor:
        return (jnp.log(diagonal_of(self.factor)) - (((value - self.mean) @ self.factor) ** 2 + LOG_TWO_PI) / 2).sum()


class WishartCholesky(NamedTuple):
    """The lower Cholesky factor of a Wishart(df, (R' R)^-1) matrix, for a lower triangular `root` R.

    By Bartlett's decomposition R L has chi variates on its diagonal and standard normals below.
    """

    df: Tensor
    root: Tensor

    def _squares(self) -> Gamma:
        return Gamma((self.df - np.arange(len(self.root))) / 2, 0.5)

    def mode(self) -> Tensor:
        return solve_triangular(self.root, jnp.sqrt(self.df) * jnp.eye(len(self.root)), lower=True)

    def draw(self, key: Tensor) -> Tensor:
        first, second = jax.random.split(key)
        bartlett = jnp.tril(jax.random.normal(first, self.root.shape), -1) + jnp.diag(
            jnp.sqrt(self._squares().draw(second))
        )
        return solve_triangular(self.root, bartlett, lower=True)

    def log_prob(self, value: Tensor) -> Tensor:
        bartlett, size = self.root @ value, len(self.root)
        diagonal = diagonal_of(bartlett)
        below = -((jnp.tril(bartlett, -1) ** 2).sum() + size * (size - 1) / 2 * LOG_TWO_PI) / 2
        jacobian = jnp.log(2 * diagonal).sum() + jnp.log(diagonal_of(self.root)) @ np.arange(1.0, size + 1)
        return self._squares().log_prob(diagonal**2) + below + jacobian
