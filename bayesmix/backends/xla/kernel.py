"""The one pass over the rows that serves every engine.

    log p(y | theta) = sum_n w_n logsumexp_k log_joint[k, n]

Its gradient is the table's, weighted by the responsibilities r[k, n]. Where the table is the product
eta @ T(y), that gradient is r @ T': the expected sufficient statistics that EM needs.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

from bayesmix.backends.xla.compiled import Compiled
from bayesmix.backends.xla.coupling import log_likelihoods
from bayesmix.data.rows import UNLABELLED
from bayesmix.density.base import Target, pin
from bayesmix.density.blocks import Blocks
from bayesmix.runtime.devices import ROWS
from bayesmix.runtime.numerics import Params, Tensor, Tree


def block_at(blocks: Blocks, position: Tensor) -> Blocks:
    return jax.tree.map(lambda leaf: leaf[position], blocks._replace(count=None, correction=None, order=None))


def block_table(target: Target, params: Params, block: Blocks) -> Tensor:
    """log_joint [K, B] of one block."""
    kernel = target.restrict(target.coefficients(params), block.pattern)
    return pin(target.log_joint(kernel, block.features), block.label)


def linked_table(target: Target, coefficients: Tree, blocks: Blocks) -> Tensor:
    """[entries, steps], in order."""

    def of(position: Tensor) -> Tensor:
        block = block_at(blocks, jnp.minimum(position, blocks.count - 1))  # the rest may not be finite
        table, size = (
            target.log_joint(target.restrict(coefficients, block.pattern), block.features),
            target.n_components,
        )
        return jnp.concatenate([pin(table[:size], block.label), table[size:]])

    tables = jax.vmap(of, out_axes=1)(jnp.arange(len(blocks.weight)))
    return tables.reshape(len(tables), -1)[:, blocks.order.slot]


def _linked_log_likelihood(coefficients: Tree, target: Target, blocks: Blocks) -> Tensor:
    return blocks.order.weight @ log_likelihoods(
        target.coupling, linked_table(target, coefficients, blocks), blocks.order
    )


def on_each_device(work: Callable[..., tuple[Tree, Tree]], blocks: Blocks, *shared: Tree) -> tuple[Tree, Tree]:
    """`work(own blocks, device number, *shared)` returns what stays on its device, and what is summed over all."""
    mesh = blocks.placement.mesh
    if mesh is None:
        return work(blocks, 0, *shared)

    def on_one(own: Blocks, shared: tuple[Tree, ...]) -> tuple[Tree, Tree]:
        own = own._replace(count=own.count[0], placement=own.placement.replace(mesh=None))
        kept, terms = work(own, lax.axis_index(ROWS), *shared)
        return kept, lax.psum(terms, ROWS)

    specs = PartitionSpec(ROWS), PartitionSpec()
    return jax.shard_map(on_one, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=False)(blocks, shared)


def minibatch(key: Tensor, blocks: Blocks, n_blocks: int) -> Blocks:
    """Random blocks from each device's own, weighted up to all."""

    def draw(own: Blocks, device: Tensor, key: Tensor) -> tuple[Blocks, None]:
        positions = jax.random.randint(jax.random.fold_in(key, device), (n_blocks,), 0, own.count)
        chosen = block_at(own, positions)
        count = jnp.full(jnp.shape(blocks.count) and 1, n_blocks)
        return chosen._replace(weight=chosen.weight * own.count / n_blocks, count=count), None

    return on_each_device(draw, blocks, key)[0]._replace(placement=blocks.placement)


def table_and_pull_back(target: Target, kernel: Tree, block: Blocks) -> tuple[Tensor, Callable[[Tensor], Tree]]:
    """One block's table in the block's precision, and the map from weights on it to the kernel's gradient."""

    def table_of(kernel: Tree) -> Tensor:
        if not block.placement.single:
            return target.log_joint(kernel, block.features)
        with jax.default_matmul_precision("highest"):  # a GPU would otherwise keep just 10 bits
            return target.log_joint(jax.tree.map(lambda leaf: leaf.astype(jnp.float32), kernel), block.features)

    table, pull_back = jax.vjp(table_of, kernel)
    return pin(table, block.label), lambda weights: pull_back(weights.astype(table.dtype))[0]


def _block_pass(target: Target, kernel: Tree, block: Blocks) -> tuple[Tensor, Tree]:
    """Whatever the block's precision, both results are float64, and so are the sums over blocks."""
    table, pull_back = table_and_pull_back(target, kernel, block)
    largest = table.max(0)
    responsibilities = jnp.exp(table - largest)
    total = responsibilities.sum(0)
    gradient = pull_back(responsibilities * (block.weight.astype(table.dtype) / total))
    return block.weight @ (largest + jnp.log(total)), gradient


def _first_order(gradient: Tree, here: Tree, there: Tree) -> Tensor:
    """gradient . (there - here). A coefficient with no gradient may be infinite."""
    terms = jax.tree.map(lambda slope, a, b: jnp.where(slope == 0, 0.0, slope * (b - a)).sum(), gradient, here, there)
    return sum(jax.tree.leaves(terms))


def sweep(target: Target, coefficients: Tree, blocks: tuple[Blocks, ...]) -> tuple[Tensor, Tree]:
    """The log-likelihood, and its gradient with respect to the coefficients."""
    if target.coupled and not target.linked:
        (own,) = blocks
        label = None if own.label is None else jnp.where(own.weight > 0, own.label, UNLABELLED)
        return jax.value_and_grad(target.joint_log_likelihood)(coefficients, own.features, label)
    if target.linked:
        terms: list[Tree] = [jax.value_and_grad(_linked_log_likelihood)(coefficients, target, *blocks)]
    else:
        terms = [on_each_device(_sweep_own, own, target, coefficients)[1] for own in blocks]
    others, pull_back = jax.vjp(target.other_terms, coefficients)
    if others is not None:
        terms.append((others, *pull_back(jnp.ones(()))))
    for correction in (own.correction for own in blocks if own.correction is not None):
        change = _first_order(correction.gradient, correction.coefficients, coefficients)
        terms.append((correction.value + change, correction.gradient))
    return add_up(terms)


def add_up(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda first, *others: sum(others, first), *trees)


def _sweep_own(blocks: Blocks, _device: Tensor, target: Target, coefficients: Tree) -> tuple[None, tuple[Tensor, Tree]]:
    shared = blocks.pattern is None

    def kernels_of(coefficients: Tree) -> Tree:
        if shared:
            return target.restrict(coefficients, None)
        return jax.vmap(lambda pattern: target.restrict(coefficients, pattern))(blocks.pattern)

    kernels, pull_back = jax.vjp(kernels_of, coefficients)

    def add_block(position: Tensor, totals: tuple[Tensor, Tree]) -> tuple[Tensor, Tree]:
        kernel = kernels if shared else jax.tree.map(lambda leaf: leaf[position], kernels)
        value, gradient = _block_pass(target, kernel, block_at(blocks, position))
        add = jnp.add if shared else lambda total, part: total.at[position].set(part)
        return totals[0] + value, jax.tree.map(add, totals[1], gradient)

    totals = jnp.zeros(()), jax.tree.map(jnp.zeros_like, kernels)
    if len(blocks.weight) == 1:
        value, gradient = add_block(0, totals)
    else:
        value, gradient = lax.fori_loop(0, blocks.count, add_block, totals)
    if blocks.placement.single:
        # Rounding the kernel errs alike in every row, so that error would grow with N. The gradient undoes it.
        value += _first_order(gradient, jax.tree.map(lambda leaf: lax.reduce_precision(leaf, 8, 23), kernels), kernels)
    return None, (value, pull_back(gradient)[0])


@jax.custom_vjp
def _summed_out(coefficients: Tree, target: Target, blocks: tuple[Blocks, ...]) -> Tensor:
    return sweep(target, coefficients, blocks)[0]


def _backward(gradient: Tree, cotangent: Tensor) -> tuple[Any, ...]:
    return jax.tree.map(lambda leaf: cotangent * leaf, gradient), None, None


# The pass yields the gradient as it goes, so nothing is stored for each row.
_summed_out.defvjp(lambda coefficients, target, blocks: sweep(target, coefficients, blocks), _backward)


def log_density(
    target: Target, u: Tensor, blocks: tuple[Blocks, ...], prior_weight: Tensor = 1.0
) -> tuple[Tensor, Tensor]:
    """log p(y | u) + prior_weight log p(u), and the log-likelihood alone."""
    params, log_prior = target.constrain(u)
    log_likelihood = _summed_out(target.coefficients(params), target, blocks)
    return log_likelihood + prior_weight * log_prior, log_likelihood


@Compiled
def density_and_gradient(
    target: Target, u: Tensor, blocks: tuple[Blocks, ...], prior_weight: Tensor
) -> tuple[Tensor, ...]:
    """`log_density`, the log-likelihood, and the former's gradient [P]."""
    values, gradient = jax.value_and_grad(log_density, 1, has_aux=True)(target, u, blocks, prior_weight)
    return *values, gradient
