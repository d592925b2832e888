"""Rounds of a Gibbs sampler's steps, in compiled runs."""

from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from bayesmix.backends.base import Round, Step, run_length
from bayesmix.backends.xla.compiled import Compiled
from bayesmix.backends.xla.kernel import add_up, block_at, on_each_device, table_and_pull_back
from bayesmix.density.base import Target
from bayesmix.density.blocks import Blocks
from bayesmix.density.splitmix import fast_key
from bayesmix.runtime.numerics import Params, Tensor, Tree


def _pass(
    step: Step, blocks: Blocks, device: Tensor, view: Target, kernel: Tree, state: Tree, key: Tensor
) -> tuple[Params, Tree]:
    """What each row carries on, and the sums: the kernel's gradient under the members, and the step's terms."""

    def of_block(position: Tensor) -> tuple[Params, Tree]:
        block = block_at(blocks, position)
        features, rows = block.features
        table, pull_back = table_and_pull_back(view, kernel, block._replace(features=features, label=None))
        own_key = jax.random.fold_in(key, device * len(blocks.weight) + position)
        members, rows, terms = step.assign(
            state, table, rows, jax.random.uniform(own_key, table.shape[1:], minval=1e-300)
        )
        return rows, (pull_back(members), jax.tree.map(lambda term: term.sum(-1), terms))

    def add_block(position: Tensor, carry: tuple[Params, Tree]) -> tuple[Params, Tree]:
        rows, sums = of_block(position)
        carried = jax.tree.map(lambda column, own: column.at[position].set(own), carry[0], rows)
        return carried, jax.tree.map(jnp.add, carry[1], sums)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_block, 0)[1])
    return lax.fori_loop(0, blocks.count, add_block, (blocks.features[1], zeros))


def _carried(blocks: tuple[Blocks, ...], round: Round) -> Iterator[Params]:
    """What the rows of each width carry at the start of a run. Their numbers run on from one width to the next."""
    last: Tensor = -1.0
    for own in blocks:
        weight = own.weight.astype(float)
        rows = {"number": last + jnp.cumsum(weight > 0).reshape(weight.shape), "weight": weight}
        rows |= {} if own.label is None else {"label": own.label.astype(float)}
        last += (weight > 0).sum()
        yield rows | dict.fromkeys(round.carried, jnp.zeros_like(weight))


@Compiled
def advance(
    target: Target,
    blocks: tuple[Blocks, ...],
    round: Round,
    state: tuple[Tree, Tree],
    key: Tensor,
    n_kept: Tensor,
    thin: Tensor,
) -> tuple[Tree, Tree]:
    """See `Density.gibbs`. The records are `run_length` long."""

    def take(step: Step, key: Tensor, number: Tensor, carry: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
        before, during, after = jax.random.split(jax.random.fold_in(key, number), 3)
        (state, params), view = step.before(before, target, carry[0]), step.view(target)
        kernel, to_statistics = jax.vjp(lambda own: view.restrict(own, None), view.coefficients(params))
        keys = jax.random.split(during, len(blocks)) if len(blocks) > 1 else [during]
        passes = [
            on_each_device(partial(_pass, step), own._replace(features=(own.features, rows)), view, kernel, state, key)
            for own, rows, key in zip(blocks, carry[1], keys, strict=True)
        ]
        rows, (gradient, totals) = [rows for rows, _ in passes], add_up([sums for _, sums in passes])
        return step.after(after, target, state, to_statistics(gradient)[0], totals), rows

    def one_round(number: Tensor, carry: tuple[Tree, Tree, Tree]) -> tuple[Tree, Tree, Tree]:
        state, rows, records = carry
        keys = jax.random.split(jax.random.fold_in(fast_key(key), number), len(round.steps))
        for (step, times), own_key in zip(round.steps, keys, strict=True):
            state, rows = lax.fori_loop(0, times, partial(take, step, own_key), (state, rows))
        return state, rows, jax.tree.map(lambda column, new: column.at[number // thin].set(new), records, state[0])

    rows = list(_carried(blocks, round))
    empty = jax.tree.map(lambda value: jnp.zeros((run_length(target), *value.shape)), state[0])
    state, _, records = lax.fori_loop(0, n_kept * thin, one_round, (state, rows, empty))
    return records, state
