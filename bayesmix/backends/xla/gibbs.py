"""Rounds of a Gibbs sampler's steps, in compiled runs."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from bayesmix.backends.base import Round, Step, run_length
from bayesmix.backends.xla.compiled import Compiled
from bayesmix.backends.xla.kernel import block_at, on_each_device, table_and_pull_back
from bayesmix.density.base import Target
from bayesmix.density.blocks import Blocks
from bayesmix.density.splitmix import fast_key
from bayesmix.runtime.numerics import Array, Params, Tree


def _pass(
    step: Step, blocks: Blocks, device: Array, view: Target, kernel: Tree, state: Tree, key: Array
) -> tuple[Params, Tree]:
    """What each row carries on, and the sums: the kernel's gradient under the members, and the step's terms."""

    def of_block(position: Array) -> tuple[Params, Tree]:
        block = block_at(blocks, position)
        features, rows = block.features
        table, pull_back = table_and_pull_back(view, kernel, block._replace(features=features, label=None))
        own_key = jax.random.fold_in(key, device * len(blocks.weight) + position)
        members, rows, terms = step.assign(
            state, table, rows, jax.random.uniform(own_key, table.shape[1:], minval=1e-300)
        )
        return rows, (pull_back(members), jax.tree.map(lambda term: term.sum(-1), terms))

    def add_block(position: Array, carry: tuple[Params, Tree]) -> tuple[Params, Tree]:
        rows, sums = of_block(position)
        carried = jax.tree.map(lambda column, own: column.at[position].set(own), carry[0], rows)
        return carried, jax.tree.map(jnp.add, carry[1], sums)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_block, 0)[1])
    return lax.fori_loop(0, blocks.count, add_block, (blocks.features[1], zeros))


@Compiled
def advance(
    target: Target, blocks: Blocks, round: Round, state: tuple[Tree, Tree], key: Array, n_kept: Array, thin: Array
) -> tuple[Tree, Tree]:
    """See `Density.gibbs`. The records are `run_length` long."""

    def take(step: Step, key: Array, number: Array, carry: tuple[Tree, Params]) -> tuple[Tree, Params]:
        before, during, after = jax.random.split(jax.random.fold_in(key, number), 3)
        (state, params), view = step.before(before, target, carry[0]), step.view(target)
        kernel, to_statistics = jax.vjp(lambda own: view.restrict(own, None), view.coefficients(params))
        carrying = blocks._replace(features=(blocks.features, carry[1]))
        rows, (gradient, totals) = on_each_device(partial(_pass, step), carrying, view, kernel, state, during)
        return step.after(after, target, state, to_statistics(gradient)[0], totals), rows

    def one_round(number: Array, carry: tuple[Tree, Params, Tree]) -> tuple[Tree, Params, Tree]:
        state, rows, records = carry
        keys = jax.random.split(jax.random.fold_in(fast_key(key), number), len(round.steps))
        for (step, times), own_key in zip(round.steps, keys, strict=True):
            state, rows = lax.fori_loop(0, times, partial(take, step, own_key), (state, rows))
        return state, rows, jax.tree.map(lambda column, new: column.at[number // thin].set(new), records, state[0])

    weight = blocks.weight.astype(float)
    rows = {"number": jnp.cumsum(weight > 0).reshape(weight.shape) - 1.0, "weight": weight}
    rows |= {} if blocks.label is None else {"label": blocks.label.astype(float)}
    rows |= dict.fromkeys(round.carried, jnp.zeros_like(weight))
    empty = jax.tree.map(lambda value: jnp.zeros((run_length(target), *value.shape)), state[0])
    state, _, records = lax.fori_loop(0, n_kept * thin, one_round, (state, rows, empty))
    return records, state
