"""A Metropolis move that splits one cluster or merges two (Jain and Neal 2007).

Gibbs sweeps open a new cluster only when a draw from the prior happens to land on some rows, which in
several dimensions almost never happens. This move proposes one from the rows themselves.

Two random rows anchor it. Three slots stand for the first anchor's cluster, the second's, and their union.
A few scans over those clusters' rows, begun afresh, launch a last scan that proposes the state the chain
is not in and scores the one that it is in.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesmix.numerics import Array, Params, Tree
from bayesmix.target.blocks import Blocks

_N_SCANS = 6


def split_or_merge(target: Any, key: Array, params: Params, z: Array, blocks: Blocks) -> tuple[Params, Array]:
    """The next parameters and z [blocks, B], for a target whose K is unknown."""
    anchor_key, scan_key, accept_key = jax.random.split(key, 3)
    weight, z = blocks.weight.ravel(), z.ravel()
    counts = (z == np.arange(target.n_components)[:, None]) @ weight
    anchors = _two_rows(anchor_key, weight)
    first, second = z[anchors]
    splitting = first == second
    involved = weight * ((z == first) | (z == second))
    is_anchor = np.arange(len(z)) == anchors[:, None]
    slots = target.with_slots(3)
    current = target.gather(params, jnp.array([first, second, first]))
    keep = jnp.array([~splitting, ~splitting, splitting])

    def tables(trio: Params) -> tuple[Array, Any]:
        """log p(y_n | theta) [3, N], and the map from memberships [3, N] to sufficient statistics."""

        def of(coefficients: Tree) -> Array:
            kernel = slots.restrict(coefficients, None)
            table = jax.vmap(lambda features: slots.log_joint(kernel, features), out_axes=1)(blocks.features)
            return table.reshape(3, -1)

        return jax.vjp(of, slots.coefficients(trio))

    def scan(number: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        trio, statistics, sizes, _, _ = state
        update_key, side_key = jax.random.split(jax.random.fold_in(scan_key, number))
        last = number == _N_SCANS
        proposed, log_ratios = slots.propose(update_key, trio, statistics, current, last, keep)
        trio = jax.tree.map(lambda new, old: jnp.where(number > 0, new, old), proposed, trio)
        table, to_statistics = tables(trio)
        log_odds = table[1] - table[0] + jnp.log(sizes[1] / sizes[0])
        drawn = jax.random.uniform(side_key, z.shape) < jax.nn.sigmoid(log_odds)
        side = jnp.where(last & ~splitting, z == second, (drawn | is_anchor[1]) & ~is_anchor[0])
        free = involved * ~is_anchor.any(0)
        # Scan 0 sees the anchors alone, so that each side begins around its own.
        members = jnp.stack([~side, side, jnp.ones_like(side)]) * jnp.where(number > 0, involved, involved - free)
        log_proposal = free @ jax.nn.log_sigmoid(jnp.where(side, log_odds, -log_odds))
        gain = np.array([1, 1, -1]) @ (log_ratios + (members * table).sum(1)) - log_proposal
        return trio, to_statistics(members)[0], members.sum(1), side, gain

    trio = slots.fresh(current)
    start = trio, jax.tree.map(jnp.zeros_like, slots.coefficients(trio)), jnp.ones(3), z < 0, jnp.zeros(())
    trio, _, sizes, side, gain = lax.fori_loop(0, _N_SCANS + 1, scan, start)

    other = jnp.where(splitting, jnp.argmin(counts), second)
    apart, together = (
        counts.at[other].set(sizes[1]).at[first].set(sizes[0]),
        counts.at[other].set(0).at[first].set(sizes[2]),
    )
    gain += target.log_partition_prior(apart) - target.log_partition_prior(together)
    possible = (anchors[0] != anchors[1]) & (~splitting | (counts.min() == 0))
    accept = possible & (jnp.log(jax.random.uniform(accept_key)) < jnp.where(splitting, gain, -gain))

    moved = target.scatter(
        params, jnp.array([other, first]), target.gather(trio, jnp.array([1, jnp.where(splitting, 0, 2)]))
    )
    new_z = jnp.where(involved > 0, jnp.where(splitting & side, other, first), z)
    params, z = jax.tree.map(lambda new, old: jnp.where(accept, new, old), (moved, new_z), (params, z))
    return params, z.reshape(blocks.weight.shape).astype(jnp.int32)


def _two_rows(key: Array, weight: Array) -> Array:
    """Positions of two random rows that are not padding."""
    cumulative = jnp.cumsum(weight)
    return (cumulative <= jax.random.uniform(key, (2, 1)) * cumulative[-1]).sum(1)
