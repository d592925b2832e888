"""The compiled steps of the Gibbs sampler: z given the parameters, then the parameters given z."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesmix.backends.xla.compiled import Compiled
from bayesmix.backends.xla.kernel import block_at, block_table, on_each_device, table_and_pull_back
from bayesmix.engines.base import as_key
from bayesmix.engines.split_merge import split_or_merge
from bayesmix.numerics import Array, Params, Tree
from bayesmix.target.base import Target
from bayesmix.target.blocks import Blocks
from bayesmix.target.rules import Sampler
from bayesmix.target.splitmix import fast_key

_MOST_NUMBERS_IN_RUN = 500_000
_SWEEPS_AROUND_JUMP = 3  # one that proposes it, one that takes up its z, and a free one


class Record(NamedTuple):
    params: Params
    counts: Array  # [K] rows in each component, in the z that the parameters were drawn from
    log_likelihood: Array  # of the parameters one sweep earlier, which the sweep computes anyway


def run_length(target: Target) -> int:
    return int(np.clip(_MOST_NUMBERS_IN_RUN // target.size, 1, 100))


def sweeps_in_round(target: Target) -> int:
    """With K unknown the number of clusters moves mostly by jumps, so every round has one."""
    return _SWEEPS_AROUND_JUMP if target.open_ended else 1


def draw_z(key: Array, table: Array) -> tuple[Array, Array]:
    """z [B] from a table [K, B] by one uniform for each row, and each row's log-likelihood."""
    peak = table.max(0)
    cumulative = np.tri(len(table)) @ jnp.exp(table - peak)
    threshold = jax.random.uniform(key, peak.shape, minval=1e-300) * cumulative[-1]
    return (cumulative < threshold).sum(0, jnp.int32), peak + jnp.log(cumulative[-1])


def members(target: Target, z: Array, weight: Array) -> Array:
    """[K, B]: each row's weight in its own component, which takes the place of the responsibilities."""
    return (z == np.arange(target.n_components)[:, None]) * weight


def allocate(target: Target, key: Array, params: Params, blocks: Blocks) -> tuple[Array, Array, Tree, Array]:
    """One pass: z [blocks, B], the counts [K] and sufficient statistics under it, and the log-likelihood."""
    kernel, to_statistics = jax.vjp(lambda c: target.restrict(c, None), target.coefficients(params))
    z, (counts, gradient, log_likelihood) = on_each_device(_allocate_own, blocks, target, key, kernel)
    return z, counts, to_statistics(gradient)[0], log_likelihood


def _allocate_own(blocks: Blocks, device: Array, target: Target, key: Array, kernel: Tree) -> tuple[Array, Tree]:
    def add_block(position: Array, state: tuple[Array, Tree]) -> tuple[Array, Tree]:
        block = block_at(blocks, position)
        table, pull_back = table_and_pull_back(target, kernel, block)
        z, log_likelihood = draw_z(jax.random.fold_in(key, device * len(blocks.weight) + position), table)
        chosen = members(target, z, block.weight)
        terms = chosen.sum(1), pull_back(chosen), block.weight @ log_likelihood
        return state[0].at[position].set(z), jax.tree.map(jnp.add, state[1], terms)

    zeros = jnp.zeros(target.n_components), jax.tree.map(jnp.zeros_like, kernel), jnp.zeros(())
    return lax.fori_loop(0, blocks.count, add_block, (jnp.zeros(blocks.weight.shape, jnp.int32), zeros))


@Compiled
def advance(target: Target, blocks: Blocks, params: Params, key: Array, n_kept: Array, thin: Array) -> Record:
    """`n_kept` records, one after every `thin` rounds, in arrays of `run_length` entries."""

    period = thin * sweeps_in_round(target)

    def update(key: Array, params: Params, z: Array, statistics: Tree) -> tuple[Params, Array | None]:
        return target.update(params, statistics, Sampler(key)), blocks.label

    def jump(key: Array, params: Params, z: Array, statistics: Tree) -> tuple[Params, Array]:
        return split_or_merge(target, key, params, z, blocks)

    def sweep(number: Array, state: tuple[Params, Array | None, Record]) -> tuple[Params, Array | None, Record]:
        params, label, records = state
        z_key, move_key = jax.random.split(jax.random.fold_in(fast_key(key), number))
        z, counts, statistics, log_likelihood = allocate(target, z_key, params, blocks._replace(label=label))
        if target.open_ended:
            # A jump changes z, so it hands z to the next sweep as labels. Rows pinned to a start stay put.
            jumping = (number % _SWEEPS_AROUND_JUMP == 0) & (jnp.max(jnp.asarray(blocks.label)) < 0)
            params, label = lax.cond(jumping, jump, update, move_key, params, z, statistics)
        else:
            params, label = update(move_key, params, z, statistics)
        record = Record(params, counts, log_likelihood)
        return params, label, jax.tree.map(lambda column, new: column.at[number // period].set(new), records, record)

    example = Record(params, jnp.zeros(target.n_components), jnp.zeros(()))
    empty = jax.tree.map(lambda value: jnp.zeros((run_length(target), *value.shape)), example)
    return lax.fori_loop(0, n_kept * period, sweep, (params, blocks.label, empty))[2]


@Compiled
def fill_gaps(target: Target, blocks: Blocks, y: Array, params: Params, key: Array) -> tuple[Array, Array]:
    """The rows y [blocks, B, D] with the gaps of their correlated columns drawn, and the log-likelihood.

    z is drawn with the gaps integrated out. Drawn from filled rows alone, it could never leave its component.
    """

    def fill_own(own: Blocks, device: Array, target: Target, params: Params, key: Array) -> tuple[Array, Array]:
        def fill(position: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            block = block_at(own._replace(features=own.features[0]), position)
            z_key, cell_key = jax.random.split(jax.random.fold_in(as_key(key), device * len(own.weight) + position))
            z, log_likelihood = draw_z(z_key, block_table(target, params, block))
            cells = state[0][position]
            filled = target.complete(cell_key, params, {"y": cells})[z, np.arange(len(z))]
            cells = jnp.where(jnp.asarray(block.pattern), cells, filled)
            return state[0].at[position].set(cells), state[1] + block.weight @ log_likelihood

        return lax.fori_loop(0, own.count, fill, (own.features[1], jnp.zeros(())))

    return on_each_device(fill_own, blocks._replace(features=(blocks.features, y)), target, params, key)
