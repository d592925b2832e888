"""One NUTS chain, advanced in short runs so that it can report progress and be stopped."""

from functools import partial

import numpy as np

from bayesmix.backends.base import RUN_LENGTH, ChainState, Controls, Density, Preconditioner, Trace
from bayesmix.engines.base import random_key
from bayesmix.runtime import Progress, checkpoint
from bayesmix.runtime.numerics import Array

_WORK_BETWEEN_CHECKS = 3e9  # rows x parameters x leapfrog steps
_BETWEEN_JUMPS = 5  # iterations
_SHORTENING = 2.5


class Chain:
    """NUTS with a unit metric, in the coordinates of a preconditioner that warm-up may replace."""

    def __init__(
        self, density: Density, preconditioner: Preconditioner, rng: np.random.Generator, progress: Progress
    ) -> None:
        self.density, self.preconditioner, self.rng, self.progress = density, preconditioner, rng, progress
        self.size, self.wide = density.target.size, preconditioner.scale.ndim == 1
        self.steps_per_draw, self.retries = 32.0, 0
        # Start as spread out as the posterior is thought to be, or nearer if that lands far below the mode.
        x = rng.normal(size=self.size)
        lowest = self._state_at(0 * x).potential + 2 * self.size + 10
        states = (self._state_at(shrink * x) for shrink in (1, 0.5, 0.25, 0.1, 0))
        self.state = next(state for state in states if state.potential <= lowest)
        self.restart_step_size(self.ideal_step_size)

    def _state_at(self, x: Array) -> ChainState:
        height, _, gradient = self.density.value_and_gradient(self.preconditioner.position(x), 1.0)
        return ChainState(x, -height, -self.preconditioner.pull(gradient), None)

    @property
    def ideal_step_size(self) -> float:
        """About what a standard normal of this dimension allows."""
        return 1.3 * self.size**-0.25

    @property
    def step_size(self) -> float:
        return float(np.exp(self.state.averaging[1]))

    def restart_step_size(self, step_size: float) -> None:
        log_step = np.log(np.float64(step_size))
        averaging = log_step, log_step, np.float64(0), np.int64(0), log_step + np.log(2)
        self.state = self.state._replace(averaging=averaging)

    def move_to(self, preconditioner: Preconditioner) -> None:
        u, step_size = self.preconditioner.position(self.state.x), self.step_size
        self.preconditioner = preconditioner
        self.state = self._state_at(preconditioner.coordinates(u))
        self.restart_step_size(max(step_size, self.ideal_step_size / 4))

    def run(self, n_iterations: int, depth: int, target_accept: float | None = None, wary: bool = False) -> Trace:
        """With `target_accept`, the step size adapts and gradients are kept. A `wary` run stops at a divergence."""
        pieces, jumps = [], self.density.target.jumps
        while n_iterations:
            cost = self.density.n_slots * self.size * self.steps_per_draw
            n = int(np.clip(_WORK_BETWEEN_CHECKS / cost, 1, min(n_iterations, _BETWEEN_JUMPS if jumps else RUN_LENGTH)))
            momenta, keys = self.rng.normal(size=(n, self.size)), random_key(self.rng, RUN_LENGTH)
            controls = Controls(n, target_accept is not None, target_accept or 0.0, depth)
            advance = partial(self.density.nuts, self.preconditioner, self.state, controls, momenta, keys[:n])
            self.state, trace = checkpoint.step(keys, advance, (self.state, Trace(*Trace._fields)))
            if not target_accept:  # copies, so that the gradients' memory is freed
                trace = Trace(*map(np.array, trace._replace(gradient=np.zeros((n, 0)))))
            pieces.append(trace)
            if jumps:
                self._jump()
            self.steps_per_draw = float(pieces[-1].n_steps.mean())
            n_iterations -= n
            self.progress.advance(n)
            if wary and trace.diverging.any():
                break
        return Trace(*map(np.concatenate, zip(*pieces, strict=True)))

    def sample(self, n_iterations: int, depth: int) -> Trace:
        """A run that begins again with shorter steps if it diverges, for as long as it has `retries`."""
        while (trace := self.run(n_iterations, depth, wary=self.retries > 0)).diverging.any() and self.retries:
            self.retries -= 1
            self.progress.extend(len(trace.x))
            self.restart_step_size(self.step_size / _SHORTENING)
        return trace

    def _height(self, u: Array) -> float:
        return float(self.density.value_and_gradient(u, 1.0)[0])

    def _jump(self) -> None:
        before = self.preconditioner.position(self.state.x)
        after = self.density.target.jump(before, self._height, self.rng)
        if after is not before:
            self.state = self._state_at(self.preconditioner.coordinates(after))._replace(averaging=self.state.averaging)


def compile_chain(density: Density, dense: bool) -> None:
    """One throwaway iteration, so that the real chains find their code ready."""
    size = density.target.size
    preconditioner = Preconditioner(np.zeros(size), 1e-3 * (np.eye(size) if dense else np.ones(size)))
    Chain(density, preconditioner, np.random.default_rng(0), Progress(False)).run(1, 1)
