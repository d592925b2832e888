"""A target's density on XLA."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesmix.backends.base import RUN_LENGTH, ChainState, Controls, EmState, Minibatch, Preconditioner, Round, Trace
from bayesmix.backends.xla import gibbs, nuts
from bayesmix.backends.xla.compiled import Compiled
from bayesmix.backends.xla.kernel import block_table, density_and_gradient, log_density, minibatch, sweep
from bayesmix.density.base import Target
from bayesmix.density.blocks import Blocks, FirstOrderCorrection, Layout
from bayesmix.runtime.numerics import Array, Params, Tree, log_normalise


@Compiled
def _em_steps(target: Target, blocks: Blocks, state: EmState, prior_weight: Array, until: Array, tol: Array) -> EmState:
    def step(state: EmState) -> EmState:
        params, log_prior = target.constrain(state.following)
        log_likelihood, statistics = sweep(target, target.coefficients(params), blocks)
        objective = log_likelihood + jnp.where(prior_weight > 0, log_prior, 0.0)
        n_steady = jnp.where(jnp.abs(objective - state.objective) < tol, state.n_steady + 1, 0)
        following = target.maximise(params, statistics, prior_weight)
        return EmState(state.following, following, objective, log_likelihood, n_steady, state.iterations + 1)

    return lax.while_loop(lambda s: (s.iterations < until) & (s.n_steady < 2) & ~jnp.isnan(s.objective), step, state)


@Compiled
def _gradients(target: Target, u: Array, blocks: Blocks, key: Array | None, slots: Array | None) -> tuple[Array, Array]:
    """With a key, each device reads one random block for each of the `slots`, whose length is static."""
    if key is not None and slots is not None:
        blocks = minibatch(jax.random.wrap_key_data(key, impl="threefry2x32"), blocks, len(slots))
    return jax.vmap(jax.value_and_grad(lambda u: log_density(target, u, blocks)[0]))(u)


@partial(Compiled, light=True)
def _tables(target: Target, point: Array | Params, blocks: Blocks) -> Array:
    params = point if isinstance(point, dict) else target.constrain(point)[0]
    return jnp.moveaxis(lax.map(lambda block: block_table(target, params, block), blocks._replace(count=None)), 0, 1)


@Compiled
def _statistics(target: Target, u: Array, blocks: Blocks) -> list[Tree]:
    coefficients = target.coefficients(target.constrain(u)[0])
    return [coefficients, *sweep(target, coefficients, blocks)]


@Compiled
def _log_likelihoods(target: Target, params: Params, blocks: Blocks) -> Array:
    return lax.map(lambda draw: sweep(target, target.coefficients(draw), blocks)[0], params)


@dataclass(frozen=True)
class XlaDensity:
    """See `Density`."""

    target: Target
    blocks: Blocks
    layout: Layout

    @property
    def n_slots(self) -> int:
        return self.blocks.weight.size

    def value_and_gradient(self, u: Array, prior_weight: float) -> tuple[Array, Array, Array]:
        return density_and_gradient(self.target, u, self.blocks, prior_weight)

    def gradients(self, u: Array, batch: Minibatch | None) -> tuple[Array, Array]:
        if batch is None:
            return _gradients(self.target, u, self.blocks, None, None)
        n_blocks = max(1, round(batch.n_rows / self.blocks.weight.shape[1]))
        return _gradients(self.target, u, self.blocks, batch.key, np.zeros(n_blocks))

    def em_steps(self, state: EmState, prior_weight: float, until: int, tol: float) -> EmState:
        return _em_steps(self.target, self.blocks, state, prior_weight, until, tol)

    def nuts(
        self, preconditioner: Preconditioner, state: ChainState, controls: Controls, momenta: Array, keys: Array
    ) -> tuple[ChainState, Trace]:
        padded = (np.pad(own, [(0, RUN_LENGTH - len(own)), (0, 0)]) for own in (momenta, keys))
        state, trace = nuts.advance(self.target, self.blocks, preconditioner, state, controls, *padded)
        return state, Trace(*(column[: len(momenta)] for column in trace))

    def gibbs(self, round: Round, state: tuple[Tree, Tree], key: Array, n_kept: int, thin: int) -> tuple[Tree, Tree]:
        records, state = gibbs.advance(self.target, self.blocks, round, state, key, n_kept, thin)
        return jax.tree.map(lambda column: column[:n_kept].copy(), records), state

    def responsibilities(self, u: Array) -> tuple[Array, Array]:
        source, real = self.layout.source, self.layout.real
        table = np.empty((self.target.n_components, real.sum()))
        table[:, source[real]] = _tables(self.target, u, self.blocks)[:, : len(real)][:, real]
        return log_normalise(table, 0)

    def responsibilities_given(self, params: Params) -> Array:
        return self.responsibilities(params)[0]

    def log_likelihoods(self, params: Params) -> Array:
        return _log_likelihoods(self.target, params, self.blocks)

    def statistics(self, u: Array) -> list[Tree]:
        return _statistics(self.target, u, self.blocks)

    def pinned(self, label: Array, weight: Array) -> Self:
        layout = self.layout
        label, weight = jax.device_put([layout.fill(layout.spread(label, -1)), layout.fill(layout.spread(weight, 0))])
        return replace(self, blocks=self.blocks._replace(label=label, weight=weight))

    def corrected(self, correction: FirstOrderCorrection | None) -> Self:
        return replace(self, blocks=self.blocks._replace(correction=correction))
