"""The one pass over the rows that serves every engine.

    log p(y | theta) = sum_n w_n logsumexp_k log_joint[k, n]

Its gradient is the table's, weighted by the responsibilities r[k, n]. Where the table is the product
eta @ T(y), that gradient is r @ T': the expected sufficient statistics that EM needs.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from bayesmix.numerics import Array, Params, Tree
from bayesmix.runtime import Compiled
from bayesmix.target.base import Target
from bayesmix.target.blocks import Blocks


def pin(table: Array, label: Array | None) -> Array:
    """Rule out every component of the table [K, B] but a row's known one.

    A row stays free if it has no label, or if a random start gave it one that can't produce it.
    """
    if label is None:
        return table
    pinned = jnp.where(label == jnp.arange(len(table))[:, None], table, -jnp.inf)
    return jnp.where(pinned.max(0) == -jnp.inf, table, pinned)


def block_at(blocks: Blocks, position: Array) -> Blocks:
    return jax.tree.map(lambda leaf: leaf[position], blocks._replace(count=None))


def block_table(target: Target, params: Params, block: Blocks) -> Array:
    """log_joint [K, B] of one block."""
    kernel = target.restrict(target.coefficients(params), block.pattern)
    return pin(target.log_joint(kernel, block.features), block.label)


def _block_pass(target: Target, kernel: Tree, block: Blocks) -> tuple[Array, Tree]:
    table, pull_back = jax.vjp(lambda kernel: target.log_joint(kernel, block.features), kernel)
    table = pin(table, block.label)
    peak = table.max(0)
    shares = jnp.exp(table - peak)
    total = shares.sum(0)
    (gradient,) = pull_back(shares * (block.weight / total))
    return block.weight @ (peak + jnp.log(total)), gradient


def sweep(target: Target, coefficients: Tree, blocks: Blocks) -> tuple[Array, Tree]:
    """The log-likelihood, and its gradient with respect to the coefficients."""
    shared = blocks.pattern is None

    def kernels_of(coefficients: Tree) -> Tree:
        if shared:
            return target.restrict(coefficients, None)
        return jax.vmap(lambda pattern: target.restrict(coefficients, pattern))(blocks.pattern)

    kernels, pull_back = jax.vjp(kernels_of, coefficients)

    def add_block(position: Array, totals: tuple[Array, Tree]) -> tuple[Array, Tree]:
        kernel = kernels if shared else jax.tree.map(lambda leaf: leaf[position], kernels)
        value, gradient = _block_pass(target, kernel, block_at(blocks, position))
        add = jnp.add if shared else lambda total, part: total.at[position].set(part)
        return totals[0] + value, jax.tree.map(add, totals[1], gradient)

    totals = jnp.zeros(()), jax.tree.map(jnp.zeros_like, kernels)
    if len(blocks.weight) == 1:
        value, gradient = add_block(0, totals)
    else:
        value, gradient = lax.fori_loop(0, blocks.count, add_block, totals)
    return value, pull_back(gradient)[0]


@jax.custom_vjp
def _summed_out(coefficients: Tree, target: Target, blocks: Blocks) -> Array:
    return sweep(target, coefficients, blocks)[0]


def _backward(gradient: Tree, cotangent: Array) -> tuple[Any, ...]:
    return jax.tree.map(lambda leaf: cotangent * leaf, gradient), None, None


# The pass yields the gradient as it goes, so nothing is stored for each row.
_summed_out.defvjp(lambda coefficients, target, blocks: sweep(target, coefficients, blocks), _backward)


def log_density(target: Target, u: Array, blocks: Blocks, prior_weight: Array = 1.0) -> tuple[Array, Array]:
    """log p(y | u) + prior_weight log p(u), and the log-likelihood alone."""
    params, log_prior = target.constrain(u)
    log_likelihood = _summed_out(target.coefficients(params), target, blocks)
    return log_likelihood + prior_weight * log_prior, log_likelihood


@Compiled
def density_and_gradient(target: Target, u: Array, blocks: Blocks, prior_weight: Array) -> tuple[Array, ...]:
    """`log_density`, the log-likelihood, and the former's gradient [P]."""
    values, gradient = jax.value_and_grad(log_density, 1, has_aux=True)(target, u, blocks, prior_weight)
    return *values, gradient
