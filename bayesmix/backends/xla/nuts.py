"""NumPyro's NUTS, in compiled runs of a fixed length."""

import jax
import jax.numpy as jnp
from jax import lax
from numpyro.infer import hmc_util

from bayesmix.backends.base import MAX_DEPTH, RUN_LENGTH, ChainState, Controls, Preconditioner, Trace
from bayesmix.backends.xla.compiled import Compiled
from bayesmix.backends.xla.kernel import log_density
from bayesmix.density.base import Target
from bayesmix.density.blocks import Blocks
from bayesmix.density.splitmix import fast_key
from bayesmix.runtime.numerics import Tensor


@Compiled
def advance(
    target: Target,
    blocks: tuple[Blocks, ...],
    preconditioner: Preconditioner,
    state: ChainState,
    controls: Controls,
    momenta: Tensor,
    keys: Tensor,
) -> tuple[ChainState, Trace]:
    def kinetic(_mass: Tensor, momentum: Tensor) -> Tensor:
        return momentum @ momentum / 2

    _, leapfrog = hmc_util.velocity_verlet(
        lambda x: -log_density(target, preconditioner.position(x), blocks)[0], kinetic
    )
    _, average = hmc_util.dual_averaging()

    def iterate(i: Tensor, carry: tuple[ChainState, Trace]) -> tuple[ChainState, Trace]:
        state, trace = carry
        tree = hmc_util.build_tree(
            leapfrog,
            kinetic,
            hmc_util.IntegratorState(state.x, momenta[i], state.potential, state.gradient),
            jnp.ones(target.size),
            jnp.exp(jnp.where(controls.adapt, state.averaging[0], state.averaging[1])),
            fast_key(keys[i]),
            max_tree_depth=(controls.depth, MAX_DEPTH),
        )
        acceptance = tree.sum_accept_probs / tree.num_proposals
        adapted = average(controls.target_accept - acceptance, state.averaging)
        averaging = jax.tree.map(lambda new, old: jnp.where(controls.adapt, new, old), adapted, state.averaging)
        x, potential, gradient = tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad
        entry = Trace(x, gradient, -potential, tree.z_proposal_energy, tree.num_proposals, acceptance, tree.diverging)
        trace = jax.tree.map(lambda column, value: column.at[i].set(value), trace, entry)
        return ChainState(x, potential, gradient, averaging), trace

    scalars = (jnp.zeros(RUN_LENGTH, kind) for kind in (float, float, int, float, bool))
    empty = Trace(jnp.zeros_like(momenta), jnp.zeros_like(momenta), *scalars)
    return lax.fori_loop(0, controls.n_iterations, iterate, (state, empty))
