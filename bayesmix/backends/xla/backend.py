"""XLA as a `Backend`."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesmix.backends.base import BlockScorer
from bayesmix.backends.xla import lockstep
from bayesmix.backends.xla.compiled import Compiled
from bayesmix.backends.xla.density import XlaDensity
from bayesmix.backends.xla.linked import XlaLinked
from bayesmix.data.groups import width_of
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target, pin
from bayesmix.density.blocks import LONG_SUBJECT, arrange, plan
from bayesmix.runtime import tasks
from bayesmix.runtime.devices import Placement, on_accelerator
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree

_BATCH_OF_DRAWS = 200
_BATCH_FOR_LONG_SUBJECTS = 8  # each draw of a batch holds a value for every measurement of the block


@functools.cache
def _lightly_compiled(function: Callable[..., Any]) -> Compiled:
    return Compiled(function, light=True)


@functools.cache
def _over_draws(function: Callable[..., Tree]) -> Compiled:
    def mapped(target: Target, draws: Tree, *shared: Tree) -> Tree:
        # In batches: under one vmap, XLA would fold the priors' constants out to the size of all draws.
        # They are cut here, because the batch_size of lax.map fails on a result with no entries.
        n_draws = len(jax.tree.leaves(draws)[0])
        size = math.gcd(n_draws, _BATCH_OF_DRAWS)
        batches = jax.tree.map(lambda leaf: leaf.reshape(n_draws // size, size, *leaf.shape[1:]), draws)
        results = lax.map(jax.vmap(lambda draw: function(target, draw, *shared)), batches)
        return jax.tree.map(lambda leaf: leaf.reshape(n_draws, *leaf.shape[2:]), results)

    return Compiled(mapped, light=True)


@Compiled
def _score(
    target: Target, kernels: Tree, permutation: Tensor, features: Tree, label: Tensor | None, batch: Tensor
) -> tuple[Tensor, Tensor]:
    """Draws go as many at a time as `batch` is long, which is static."""

    def of_draw(draw: tuple[Tree, Tensor]) -> tuple[Tensor, Tensor]:
        table = pin(target.log_joint(draw[0], features), label)[draw[1]]
        largest = table.max(0)
        odds = jnp.exp(table - largest)
        total = odds.sum(0)
        return odds / total, largest + jnp.log(total)

    return lax.map(of_draw, (kernels, permutation), batch_size=math.gcd(len(permutation), len(batch)))


class Xla:
    name = "xla"
    compiles = True
    block_sizes: tuple[int, ...] = 6, 24, 96, 384, 1536

    def obstacle(self, rows: Rows, dry_run: Callable[[Rows], object]) -> tuple[str, bool]:
        return "", False

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return _lightly_compiled(function)(*args)

    def each_draw(self, function: Callable[..., Tree], target: Target, draws: Tree, *shared: Tree) -> Tree:
        return _over_draws(function)(target, draws, *shared)

    def density(
        self, target: Target, rows: Rows, like: Rows | None, placement: Placement, block_size: int | None
    ) -> XlaDensity:
        if target.linked:
            return XlaLinked.of(target, rows.steps())
        layouts = plan(target, rows, block_size, like, placement)
        return XlaDensity(target, arrange(target, rows, layouts), layouts)

    def scorer(self, target: Target, kernels: Tree, permutation: Array) -> BlockScorer:
        kernels = jax.device_put(kernels)

        def score(fields: Params, label: Array | None, gaps: bool) -> tuple[Array, Array]:
            batch = np.zeros(_BATCH_FOR_LONG_SUBJECTS if width_of(fields) > LONG_SUBJECT else _BATCH_OF_DRAWS)
            return _score(target, kernels, permutation, target.features(fields, gaps), label, batch)

        return score

    def map_chains(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """An accelerator takes them as one vectorised computation."""
        items, size = list(items), lockstep.MAX_MEMBERS
        if not on_accelerator() or len(items) < 2:
            return tasks.map_tasks(work, items)
        work = tasks.inheriting(work, 1, tasks.allowance().stop)
        teams = (items[start : start + size] for start in range(0, len(items), size))
        return [result for team in teams for result in lockstep.run(work, team)]


XLA = Xla()
