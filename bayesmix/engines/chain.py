"""One NUTS chain, advanced in short compiled runs so that it can report progress and be stopped."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.infer import hmc_util

from bayesmix.backends.xla.compiled import Compiled
from bayesmix.backends.xla.kernel import density_and_gradient, log_density
from bayesmix.engines.base import random_key
from bayesmix.engines.laplace import Frame
from bayesmix.numerics import Array, Tree
from bayesmix.runtime import Progress, checkpoint
from bayesmix.target.base import Target
from bayesmix.target.blocks import Blocks
from bayesmix.target.splitmix import fast_key

DEEPEST_TREE = 12
_RUN_LENGTH = 100
_WORK_BETWEEN_CHECKS = 3e9  # rows x parameters x leapfrog steps


class Trace(NamedTuple):
    """One entry for each iteration."""

    x: Array
    gradient: Array
    lp: Array
    energy: Array
    n_steps: Array
    acceptance_rate: Array
    diverging: Array


class _State(NamedTuple):
    x: Array
    potential: Array
    gradient: Array
    averaging: Tree  # of the log step size; frozen once warm-up ends


class _Controls(NamedTuple):
    n_iterations: Array
    adapt: Array
    target_accept: Array
    depth: Array


@Compiled
def _advance(
    target: Target, blocks: Blocks, frame: Frame, state: _State, controls: _Controls, momenta: Array, keys: Array
) -> tuple[_State, Trace]:
    def kinetic(_mass: Array, momentum: Array) -> Array:
        return momentum @ momentum / 2

    _, leapfrog = hmc_util.velocity_verlet(lambda x: -log_density(target, frame.position(x), blocks)[0], kinetic)
    _, average = hmc_util.dual_averaging()

    def iterate(i: Array, carry: tuple[_State, Trace]) -> tuple[_State, Trace]:
        state, trace = carry
        tree = hmc_util.build_tree(
            leapfrog,
            kinetic,
            hmc_util.IntegratorState(state.x, momenta[i], state.potential, state.gradient),
            jnp.ones(target.size),
            jnp.exp(jnp.where(controls.adapt, state.averaging[0], state.averaging[1])),
            fast_key(keys[i]),
            max_tree_depth=(controls.depth, DEEPEST_TREE),
        )
        acceptance = tree.sum_accept_probs / tree.num_proposals
        adapted = average(controls.target_accept - acceptance, state.averaging)
        averaging = jax.tree.map(lambda new, old: jnp.where(controls.adapt, new, old), adapted, state.averaging)
        x, potential, gradient = tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad
        entry = Trace(x, gradient, -potential, tree.z_proposal_energy, tree.num_proposals, acceptance, tree.diverging)
        trace = jax.tree.map(lambda column, value: column.at[i].set(value), trace, entry)
        return _State(x, potential, gradient, averaging), trace

    scalars = (jnp.zeros(_RUN_LENGTH, kind) for kind in (float, float, int, float, bool))
    empty = Trace(jnp.zeros_like(momenta), jnp.zeros_like(momenta), *scalars)
    return lax.fori_loop(0, controls.n_iterations, iterate, (state, empty))


class Chain:
    """NumPyro's NUTS with a unit metric, in the coordinates of a frame that warm-up may replace."""

    def __init__(
        self, target: Target, blocks: Blocks, frame: Frame, rng: np.random.Generator, progress: Progress
    ) -> None:
        self.target, self.blocks, self.frame, self.rng, self.progress = target, blocks, frame, rng, progress
        self._steps_per_draw = 32.0
        # Start as spread out as the posterior is thought to be, or nearer if that lands far below the mode.
        x = rng.normal(size=target.size)
        lowest = self._state_at(0 * x).potential + 2 * target.size + 10
        states = (self._state_at(shrink * x) for shrink in (1, 0.5, 0.25, 0.1, 0))
        self.state = next(state for state in states if state.potential <= lowest)
        self.restart_step_size(self.ideal_step_size)

    def _state_at(self, x: Array) -> _State:
        height, _, gradient = density_and_gradient(self.target, self.frame.position(x), self.blocks, 1.0)
        return _State(x, -height, -self.frame.pull(gradient), None)

    @property
    def ideal_step_size(self) -> float:
        """About what a standard normal of this dimension allows."""
        return 1.3 * self.target.size**-0.25

    @property
    def step_size(self) -> float:
        return float(np.exp(self.state.averaging[1]))

    def restart_step_size(self, step_size: float) -> None:
        log_step = np.log(np.float64(step_size))
        averaging = log_step, log_step, np.float64(0), np.int64(0), log_step + np.log(2)
        self.state = self.state._replace(averaging=averaging)

    def move_to(self, frame: Frame) -> None:
        u, step_size = self.frame.position(self.state.x), self.step_size
        self.frame = frame
        self.state = self._state_at(frame.coordinates(u))
        self.restart_step_size(max(step_size, self.ideal_step_size / 4))

    def run(self, n_iterations: int, depth: int, target_accept: float | None = None) -> Trace:
        """With `target_accept`, the step size adapts."""
        pieces, frame = [], jax.device_put(self.frame)
        while n_iterations:
            cost = self.blocks.weight.size * self.target.size * self._steps_per_draw
            n = int(np.clip(_WORK_BETWEEN_CHECKS / cost, 1, min(n_iterations, _RUN_LENGTH)))
            momenta = np.zeros((_RUN_LENGTH, self.target.size))
            momenta[:n] = self.rng.normal(size=(n, self.target.size))
            controls = _Controls(n, target_accept is not None, target_accept or 0.0, depth)
            keys = random_key(self.rng, _RUN_LENGTH)
            advance = partial(self._advance, frame, controls, momenta, keys)
            self.state, trace = checkpoint.step(keys, advance, (self.state, Trace(*Trace._fields)))
            pieces.append(trace)
            self._steps_per_draw = float(pieces[-1].n_steps.mean())
            n_iterations -= n
            self.progress.advance(n)
        return Trace(*map(np.concatenate, zip(*pieces, strict=True)))

    def _advance(self, frame: Frame, controls: _Controls, momenta: Array, keys: Array) -> tuple[_State, Trace]:
        state, trace = _advance(self.target, self.blocks, frame, self.state, controls, momenta, keys)
        return state, Trace(*(column[: controls.n_iterations] for column in trace))


def compile_chain(target: Target, blocks: Blocks, dense: bool) -> None:
    """One throwaway iteration, so that the real chains find their code ready."""
    frame = Frame(np.zeros(target.size), 1e-3 * (np.eye(target.size) if dense else np.ones(target.size)))
    Chain(target, blocks, frame, np.random.default_rng(0), Progress(False)).run(1, 1)
