"""The sweep of the Gibbs sampler: z given the parameters, then the parameters given z."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from bayesmix.backends.base import Round, Step
from bayesmix.density.base import Target, pin
from bayesmix.density.rules import Sampler
from bayesmix.runtime.numerics import Array, Params, Tensor, Tree


class Sweeps(NamedTuple):
    params: Params
    counts: Array  # [K] rows in each component, in the z that the parameters were drawn from
    log_likelihood: Array  # of the parameters one sweep earlier, which the sweep computes anyway


# What is kept of a draw, and what other moves carry from step to step.
State = tuple[Sweeps, Tree]


def draw_z(table: Tensor, rows: Params, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """z [B] from a table [K, B], and each row's weighted log-likelihood."""
    table = pin(table, rows.get("label"))
    largest = table.max(0)
    *below, total = itertools.accumulate(jnp.unstack(jnp.exp(table - largest)))
    z = sum((partial_sum < uniform * total for partial_sum in below), jnp.zeros(total.shape))
    return z, rows["weight"] * (largest + jnp.log(total))


def members(z: Tensor, weight: Tensor, n_components: int) -> Tensor:
    """[K, B]: each row's weight in its own component."""
    return (z == np.arange(n_components)[:, None]) * weight


def at_current(_key: Array, _target: Target, state: State) -> tuple[State, Params]:
    return state, state[0].params


def _allocate(_state: State, table: Array, rows: Params, uniform: Array) -> tuple[Array, Params, Tree]:
    z, log_likelihood = draw_z(table, rows, uniform)
    chosen = members(z, rows["weight"], len(table))
    return chosen, rows, (chosen, log_likelihood)


def update(key: Array, target: Target, state: State, statistics: Tree, totals: tuple[Array, Array]) -> State:
    return Sweeps(target.update(state[0].params, statistics, Sampler(key)), *totals), state[1]


SWEEP = Step(at_current, _allocate, update)
PLAIN = Round(((SWEEP, 1),))
