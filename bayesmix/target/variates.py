"""The rule that draws from each conditional, which makes a family's update a Gibbs step."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesmix.numerics import Array
from bayesmix.target.rules import COMPONENT_AXIS, Rule


def log_gamma_variates(key: Array, shape: Array) -> Array:
    """log Gamma(shape, 1) variates by Marsaglia and Tsang's method, all at once.

    JAX's own sampler takes one element at a time on a CPU, and would cost more than the pass over the data.
    """
    shape = jnp.asarray(shape, float)
    offset = jnp.where(shape < 1, shape + 1, shape) - 1 / 3

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        number, value, done = state
        uniform = jax.random.uniform(jax.random.fold_in(key, number), (3, *shape.shape), minval=1e-300)
        normal = jax.scipy.special.ndtri(uniform[0])
        cube = (1 + normal / jnp.sqrt(9 * offset)) ** 3
        log_cube = jnp.log(jnp.maximum(cube, 1e-300))
        accept = ~(jnp.log(uniform[1]) >= normal**2 / 2 + offset * (1 - cube + log_cube))  # NaN ends the loop too
        proposal = jnp.log(offset) + log_cube + jnp.where(shape < 1, jnp.log(uniform[2]) / shape, 0.0)
        return number + 1, jnp.where(done, value, proposal), done | accept

    start = 0, jnp.zeros(shape.shape), jnp.zeros(shape.shape, bool)
    return lax.while_loop(lambda state: ~state[2].all(), attempt, start)[1]


class Sampler(Rule):
    """`active` [K] marks the components that exist, when K is unknown."""

    def __init__(self, key: Array) -> None:
        super().__init__(prior_weight=1.0)
        self.active: Array | None = None
        self._root, self._uses = key, itertools.count()

    def _key(self, shared: bool) -> Array:
        key = jax.random.fold_in(self._root, next(self._uses))
        return key if shared else jax.random.fold_in(key, lax.axis_index(COMPONENT_AXIS))

    def pool(self, value: Array) -> Array:
        if self.active is None:
            return super().pool(value)
        return super().pool(jnp.where(self.active[lax.axis_index(COMPONENT_AXIS)], value, 0.0))

    def gamma(self, shape: Array, shared: bool = False) -> Array:
        return jnp.maximum(jnp.exp(log_gamma_variates(self._key(shared), shape)), 1e-200)

    def log_gamma(self, shape: Array) -> Array:
        return log_gamma_variates(self._key(True), shape)

    def normal(self, shape: tuple[int, ...], shared: bool = False) -> Array:
        return jax.random.normal(self._key(shared), shape)

    def gamma_above(self, floor: Array, shape: Array, rate: Array, current: Array) -> Array:
        # Keeping the current value when the draw falls below the floor is an exact Metropolis step.
        proposal = self.gamma(shape * jnp.ones_like(rate), shared=True) / rate
        return jnp.where(proposal > floor, proposal, current)

    def bartlett(self, df: Array, size: int, shared: bool = False) -> Array:
        diagonal = jnp.sqrt(2 * self.gamma((df - np.arange(size)) / 2, shared))
        return jnp.tril(self.normal((size, size), shared), -1) + jnp.diag(diagonal)

    def choice(self, log_odds: Array) -> Array:
        return jax.random.categorical(self._key(True), log_odds)
