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
from bayesmix.density.splitmix import as_key
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree, log_normalise


@Compiled
def _em_steps(
    target: Target, blocks: tuple[Blocks, ...], state: EmState, prior_weight: Tensor, until: Tensor, tol: Tensor
) -> EmState:
    def step(state: EmState) -> EmState:
        params, log_prior = target.constrain(state.following)
        log_likelihood, statistics = sweep(target, target.coefficients(params), blocks)
        objective = log_likelihood + jnp.where(prior_weight > 0, log_prior, 0.0)
        n_steady = jnp.where(jnp.abs(objective - state.objective) < tol, state.n_steady + 1, 0)
        following = target.maximise(params, statistics, prior_weight)
        return EmState(state.following, following, objective, log_likelihood, n_steady, state.iterations + 1)

    return lax.while_loop(lambda s: (s.iterations < until) & (s.n_steady < 2) & ~jnp.isnan(s.objective), step, state)


@Compiled
def _gradients(
    target: Target, u: Tensor, blocks: tuple[Blocks, ...], key: Tensor | None, slots: list[Tensor] | None
) -> tuple[Tensor, Tensor]:
    """With a key, each device reads one random block for each of a width's `slots`, whose length is static."""
    if key is not None and slots is not None:
        key = as_key(key)
        keys = jax.random.split(key, len(blocks)) if len(blocks) > 1 else [key]
        blocks = tuple(map(minibatch, keys, blocks, map(len, slots)))
    return jax.vmap(jax.value_and_grad(lambda u: log_density(target, u, blocks)[0]))(u)


@partial(Compiled, light=True)
def _tables(target: Target, point: Tensor | Params, blocks: Blocks) -> Tensor:
    params = point if isinstance(point, dict) else target.constrain(point)[0]
    return jnp.moveaxis(lax.map(lambda block: block_table(target, params, block), blocks._replace(count=None)), 0, 1)


@Compiled
def _statistics(target: Target, u: Array, blocks: tuple[Blocks, ...]) -> list[Tree]:
    coefficients = target.coefficients(target.constrain(u)[0])
    return [coefficients, *sweep(target, coefficients, blocks)]


@Compiled
def _log_likelihoods(target: Target, params: Params, blocks: tuple[Blocks, ...]) -> Tensor:
    return lax.map(lambda draw: sweep(target, target.coefficients(draw), blocks)[0], params)


@dataclass(frozen=True)
class XlaDensity:
    """See `Density`. The tuples have an entry for each width of subject."""

    target: Target
    blocks: tuple[Blocks, ...]
    layouts: tuple[Layout, ...]

    @property
    def n_slots(self) -> int:
        return sum(own.weight.size for own in self.blocks)

    def value_and_gradient(self, u: Array, prior_weight: float) -> tuple[Array, Array, Array]:
        return density_and_gradient(self.target, u, self.blocks, prior_weight)

    def gradients(self, u: Array, batch: Minibatch | None) -> tuple[Array, Array]:
        if batch is None:
            return _gradients(self.target, u, self.blocks, None, None)
        # Each width gives the same share of its rows, and at least a block.
        counts = np.array([layout.real.sum() for layout in self.layouts])
        wanted = zip(batch.n_rows * (counts / counts.sum()), self.blocks, strict=True)
        slots = [np.zeros(max(1, round(n_rows / own.weight.shape[1]))) for n_rows, own in wanted]
        return _gradients(self.target, u, self.blocks, batch.key, slots)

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

    def responsibilities(self, u: Array | Params) -> tuple[Array, Array]:
        table = np.empty((self.target.n_components, sum(layout.real.sum() for layout in self.layouts)))
        for own, (source, real, *_) in zip(self.blocks, self.layouts, strict=True):
            table[:, source[real]] = _tables(self.target, u, own)[:, : len(real)][:, real]
        return log_normalise(table, 0)

    def responsibilities_given(self, params: Params) -> Array:
        return self.responsibilities(params)[0]

    def log_likelihoods(self, params: Params) -> Array:
        return _log_likelihoods(self.target, params, self.blocks)

    def statistics(self, u: Array) -> list[Tree]:
        return _statistics(self.target, u, self.blocks)

    def pinned(self, label: Array, weight: Array) -> Self:
        def of(blocks: Blocks, layout: Layout) -> Blocks:
            own = jax.device_put([layout.fill(layout.spread(label, -1)), layout.fill(layout.spread(weight, 0))])
            return blocks._replace(label=own[0], weight=own[1])

        return replace(self, blocks=tuple(map(of, self.blocks, self.layouts)))

    def corrected(self, correction: FirstOrderCorrection | None) -> Self:
        return replace(self, blocks=(self.blocks[0]._replace(correction=correction), *self.blocks[1:]))
