"""Summing out the states of linked rows, whose table is laid out as `density.coupling` says."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import logsumexp

from bayesmix.density.coupling import CHAIN, Coupling
from bayesmix.runtime.numerics import Tensor


class Order(NamedTuple):
    """The `Steps` [N]. Padding is a step that is not seen."""

    slot: Tensor  # among those of the blocks
    first: Tensor
    copies: Tensor
    weight: Tensor


def log_likelihoods(coupling: Coupling, table: Tensor, order: Order) -> Tensor:
    """[N]: each row's, given the rows before it in its unit."""
    if coupling.kind == CHAIN:
        return _chain(*coupling.split(table), order, jnp.ones(coupling.n_states))[0]
    return _nest(*coupling.split(table), order, jnp.zeros((2, coupling.n_states)))[0][-1]


def smooth(coupling: Coupling, table: Tensor, order: Order, messages: Tensor) -> tuple[Tensor, Tensor]:
    """As `Density.smoothed`, for one draw and with every entry."""
    densities, start, step = coupling.split(table)
    if coupling.kind != CHAIN:
        return _nest(densities, start, step, order, messages)

    def total(start: Tensor, step: Tensor, before: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        by_row, last = _chain(densities, start, step, order, before)
        return by_row.sum() + jnp.log(last @ jnp.exp(messages[1])), (by_row, last)

    slopes, (by_row, last) = jax.grad(total, (0, 1, 2), has_aux=True)(start, step, jnp.exp(messages[0]))
    start, step = start * slopes[0], step * slopes[1]
    return _joined(start + step.sum(0), start, step, by_row), jnp.log(jnp.stack([last, slopes[2]]))


def _joined(components: Tensor, start: Tensor, step: Tensor, by_row: Tensor) -> Tensor:
    return jnp.concatenate([components, start, step.reshape(-1, len(by_row)), by_row[None]])


def _chain(densities: Tensor, start: Tensor, step: Tensor, order: Order, before: Tensor) -> tuple[Tensor, Tensor]:
    """The forward recursion: each row's log-likelihood, and the probabilities of the last row's z.

    Its steps are matrices, so about sqrt(N) stretches can be multiplied out side by side, and then joined.
    """
    densities = jnp.where(order.copies > 0, densities, 0.0)
    shift, size = lax.stop_gradient(densities.max(0)), len(before)
    matrices = jnp.where(order.first, start, step) * jnp.exp(densities - shift)
    n_stretches = max(n for n in range(1, int(len(shift) ** 0.5) + 1) if len(shift) % n == 0)
    stretches = jnp.moveaxis(matrices.reshape(size, size, n_stretches, -1), -1, 0)

    def multiply(product: Any, matrix: Any) -> tuple[Any, None]:
        product = (product[:, :, None] * matrix).sum(1)
        return product / lax.stop_gradient(product.max((0, 1))), None

    def advance(state: Any, matrix: Any) -> tuple[Any, tuple[Any, Any]]:
        joint = (state[:, None] * matrix).sum(0)
        return joint / joint.sum(0), (state, joint.sum(0))

    products, _ = lax.scan(multiply, stretches[0], stretches[1:])
    last, (entering, _) = lax.scan(advance, before / lax.stop_gradient(before.sum()), jnp.moveaxis(products, -1, 0))
    _, (_, scales) = lax.scan(advance, entering.T, stretches)
    return shift + jnp.log(scales.T.ravel()), last


def _nest(densities: Tensor, start: Tensor, step: Tensor, order: Order, messages: Tensor) -> tuple[Tensor, Tensor]:
    """As `smooth`."""
    shift, unit = lax.stop_gradient(densities.max(0)), jnp.cumsum(order.first) - order.first[0]
    joint = step * jnp.exp(densities - shift)
    logs = order.copies * jnp.log(joint.sum(1))
    terms = (logs + jnp.where(order.first, jnp.log(start), 0.0)).at[:, 0].add(jnp.where(order.first[0], 0, messages[0]))
    of_units = jax.ops.segment_sum(terms.T, unit, len(unit)).T
    running = jnp.cumsum(terms, 1) - (jnp.cumsum(of_units, 1) - of_units)[:, unit]
    totals = logsumexp(running, 0)
    by_row = order.copies * shift + totals - jnp.where(order.first, 0.0, jnp.roll(totals, 1).at[0].set(0.0))
    states = jax.nn.softmax(of_units.at[:, unit[-1]].add(messages[1]), 0)[:, unit]
    pairs = states[:, None] * joint / joint.sum(1, keepdims=True)
    after = jnp.where(unit == 0, logs, 0.0).sum(1) + jnp.where(unit[-1] == 0, messages[1], 0.0)
    return _joined(pairs.sum(0), states * order.first, pairs, by_row), jnp.stack([running[:, -1] - totals[-1], after])
