"""NUTS on the posterior with z summed out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from bayesmix import backends
from bayesmix.backends.base import MAX_DEPTH, Trace
from bayesmix.density.base import Target
from bayesmix.engines.base import (
    BUDGET,
    MAX_DRAWS,
    Draws,
    Engine,
    Run,
    Stats,
    constrain_draws,
    pass_seconds,
    reported,
    require_room_for_draws,
    require_smooth,
)
from bayesmix.engines.convergence import largest_rhat
from bayesmix.engines.feed import Feed, gradients_at
from bayesmix.engines.mixing import measure_mixing
from bayesmix.engines.modes.laplace import MAX_DENSE, Modes, weigh_modes
from bayesmix.engines.modes.pooling import Pool, thinned
from bayesmix.engines.nuts import warmup
from bayesmix.engines.nuts.chain import Chain, compile_chain
from bayesmix.engines.scoring import spaced
from bayesmix.engines.starts import Settings, require_starts, search
from bayesmix.engines.whitening import with_low_rank
from bayesmix.errors import require_between, require_count, warn
from bayesmix.findings import Kind, UseEngine
from bayesmix.findings.remedies import BY_EM, BY_GIBBS, BY_SVI
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import on_accelerator
from bayesmix.runtime.numerics import Array, Params
from bayesmix.runtime.random import Purpose, generator
from bayesmix.runtime.tasks import in_background

MAX_PRACTICAL_SIZE = 10_000  # parameters, whose draws then take over 2 GB
_MAX_PRACTICAL_WORK = 5e7  # rows x parameters: about ten minutes on two cores
# The largest of dozens of R-hats can pass 1.01 by chance. Within this range, twice the iterations settle it.
_BORDERLINE = 1.008, 1.05
_HIGH_ACCEPT = 0.98
_RETRIES = 2  # with shorter steps, of a chain that diverges
_WIDE_LENGTH = 3.3  # of a trajectory, at which draws and their squares are both least correlated
_MAX_WATCHED = 1000  # entries of one variable
_MAX_GROWTH = 8  # of chains that are lengthened to settle the shares of several modes


@dataclass(frozen=True)
class NUTS(Engine):
    """The No-U-Turn sampler, started at the posterior's modes and whitened by the curvature there.

    It takes any model with a fixed number of components.

    Parameters
    ----------
    draws : int
        Draws kept from each chain.
    chains : int
        The number of chains. Where there are several modes, more are run, and their draws are pooled into this many.
    warmup : int, optional
        Iterations of warm-up for each chain. By default 150, and 650 more for a chain that shows the need.
    target_accept : float, optional
        By default 0.8, and 0.9 after the fuller warm-up. Higher means smaller steps and fewer divergences.
    max_tree_depth : int
        A draw takes fewer than `2 ** max_tree_depth` steps.
    starts : int, optional
        How many starts the search for modes makes. By default it goes on until it has settled.

    Examples
    --------
    >>> fit = bm.fit(bm.Mixture(2), bm.datasets.faithful(), bm.NUTS(draws=500), progress=False)
    >>> fit.posterior["pi"].shape
    (4, 500, 2)
    """

    draws: int = 1000
    chains: int = 4
    warmup: int | None = None
    target_accept: float | None = None
    max_tree_depth: int = 8
    starts: int | None = None

    kind = "chains"
    has_chains = True

    def __post_init__(self) -> None:
        require_starts(self.starts)
        require_count("draws", self.draws, 4, MAX_DRAWS)
        require_count("chains", self.chains, most=1000)
        require_count("max_tree_depth", self.max_tree_depth, most=MAX_DEPTH)
        if self.warmup is not None:
            require_count("warmup", self.warmup, most=MAX_DRAWS)
        if self.target_accept is not None:
            require_between("target_accept", self.target_accept, 0, 1)

    def remedy(self, fault: Kind) -> UseEngine | None:
        if fault is Kind.DIVERGENCES and (self.target_accept or 0) < _HIGH_ACCEPT:
            return UseEngine("NUTS", {"target_accept": _HIGH_ACCEPT})
        if fault is Kind.DEPTH and self.max_tree_depth < MAX_DEPTH:
            return UseEngine("NUTS", {"max_tree_depth": min(self.max_tree_depth + 2, MAX_DEPTH)})
        return super().remedy(fault)

    def choose(self, target: Target, feed: Feed, seed: int, progress: Progress, budget: float = BUDGET) -> Run:
        return Run(self, self.run(target, feed, seed, progress, budget))

    def run(self, target: Target, feed: Feed, seed: int, progress: Progress, budget: float = BUDGET) -> Draws:
        return self.sample(self.find_modes(target, feed, seed, progress), seed, progress, budget)

    def find_modes(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Modes:
        require_smooth(target, "NUTS")
        if target.size > MAX_PRACTICAL_SIZE or target.size * feed.n_rows > _MAX_PRACTICAL_WORK:
            gibbs = f" {BY_GIBBS.text} gives the same posterior, and copes with many parameters."
            warn(
                f"With {target.size:,} parameters and {feed.n_rows:,} distinct rows, NUTS may take a very long time. "
                f"Interrupt it and use {BY_SVI.text} for an approximate posterior, or {BY_EM.text} for a point "
                "estimate." + (gibbs if target.conjugate else "")
            )
        require_room_for_draws(target, self.chains * self.draws)
        density, dense = feed.density(target), target.size <= MAX_DENSE
        ahead = backends.current().compiles and not (feed.placement.mesh is not None or on_accelerator())
        with in_background(lambda: compile_chain(density, dense) if ahead else None):
            found = search(feed, density, seed, progress, Settings(starts=self.starts))
            modes = weigh_modes(found, dense, seed, progress)
        return modes if dense else _with_low_rank(modes, seed, progress)

    def sample(self, modes: Modes, seed: int, progress: Progress, budget: float) -> Draws:
        def run(chain: Chain) -> _Run:
            return self._after_short_warmup(chain) or self._after_full_warmup(chain)

        pool = self._pool(run, modes, seed, progress)
        return self._collect(pool, pool.begun(), budget)

    def sample_if_easy(self, modes: Modes, seed: int, progress: Progress, budget: float) -> Draws | None:
        """The same draws, or None as soon as it is plain that a chain needs the fuller warm-up."""
        runs = self._pool(self._after_short_warmup, modes, seed, progress).begun()
        if None in runs:
            return None
        return self._collect(self._pool(self._after_full_warmup, modes, seed, progress), runs, budget)

    def _pool(self, run: Callable[[Chain], Any], modes: Modes, seed: int, progress: Progress) -> Pool:
        def start(number: int, mode: int) -> Any:
            progress.extend((self.warmup or warmup.SHORT) + self.draws)
            rng = generator(seed, Purpose.NUTS, number)
            return run(Chain(modes.found.density, modes.preconditioners[mode], rng, progress))

        progress.stage("Sampling")
        return Pool(modes, start, (self.chains, self.draws), seed, progress)

    @property
    def _further_warmup(self) -> int:
        return max(self.warmup - warmup.SHORT, 0) if self.warmup else warmup.FULL

    def _after_short_warmup(self, chain: Chain) -> "_Run | None":
        """None if the chain needs the fuller warm-up, or the user asked for it."""
        depth, n_iterations = self.max_tree_depth, min(warmup.SHORT, self.warmup or warmup.SHORT)
        enough = warmup.warm_up_briefly(chain, n_iterations, depth, self.target_accept or 0.8)
        if self._further_warmup and (self.warmup or not enough):
            return None
        if enough:
            depth = min(depth, warmup.depth_for_normal(chain.step_size))
            if chain.wide:  # longer trajectories mirror a draw, and among so many spreads some would then lag
                chain.restart_step_size(min(chain.step_size, _WIDE_LENGTH / (2**depth - 1)))
        trace = chain.run(self.draws, depth, wary=bool(self._further_warmup))
        run = _Run(chain, depth, trace, depth_suffices=enough and depth < self.max_tree_depth)
        if not self._further_warmup or (
            not trace.diverging.any() and all(map(warmup.mixed_well, run.watched.values()))
        ):
            return run
        chain.progress.extend(len(trace.x))  # the short warm-up was not enough after all, so these join it
        return None

    def _warm_up_fully(self, chain: Chain) -> None:
        chain.progress.extend(0 if self.warmup else warmup.FULL)
        warmup.warm_up_fully(chain, self._further_warmup, self.max_tree_depth, self.target_accept or 0.9)

    def _after_full_warmup(self, chain: Chain) -> "_Run":
        self._warm_up_fully(chain)
        chain.retries = _RETRIES if self.target_accept is None else 0
        return _Run(chain, self.max_tree_depth, chain.sample(self.draws, self.max_tree_depth))

    def _collect(self, pool: Pool, runs: list[Any], budget: float) -> Draws:
        modes, rhat = pool.modes, _largest_rhat(runs)
        if modes.n_visible > 1 or (len(modes.preconditioners) > 1 and (modes.confined or rhat > _BORDERLINE[0])):
            return pool.settled(runs, min(BUDGET, _MAX_GROWTH * sum(run.seconds for run in runs)), budget)
        if _BORDERLINE[0] < rhat < _BORDERLINE[1]:
            runs = backends.current().map_chains(lambda run: run.lengthened(2), runs)
        return pool.unpooled(runs)


def _largest_rhat(runs: list["_Run"]) -> float:
    if not runs[0].chain.wide:
        return largest_rhat(np.array([run.positions for run in runs]))
    watched = jax.tree.map(lambda *own: np.concatenate(own), *(run.watched for run in runs))
    return measure_mixing(watched, (len(runs), len(runs[0].trace.x))).max_rhat


def _with_low_rank(modes: Modes, seed: int, progress: Progress) -> Modes:
    """For the modes in which chains start."""

    def evaluate(u: Array) -> tuple[Array, Array]:
        return gradients_at(modes.found.sample, u, 1.0, progress)

    rng, visible = generator(seed, Purpose.CURVATURE), modes.preconditioners[: modes.n_visible]
    refined = [with_low_rank(diagonal, evaluate, rng) for diagonal in visible]
    return modes._replace(preconditioners=[*refined, *modes.preconditioners[modes.n_visible :]])


@dataclass(frozen=True)
class _Run:
    chain: Chain
    depth: int
    trace: Trace
    depth_suffices: bool = False  # it was lowered to what a normal posterior needs, so reaching it is no fault
    thin: int = 1

    @property
    def positions(self) -> Array:
        return self.chain.preconditioner.position(self.trace.x)

    @cached_property
    def watched(self) -> Params:
        """What must mix [draw, any]. A wide model's metric leaves a symmetry slow, so what that moves is left out."""
        if not self.chain.wide:
            return {"x": self.trace.x}
        target, watched = self.chain.density.target, {}
        values = reported(target, self.params)
        few = {name: own[:2] for name, own in values.items()}
        for name in (name for name, own in target.aligned(few).items() if own is few[name]):
            flat = values[name].reshape(len(self.trace.x), -1)
            watched[name] = flat[:, spaced(flat.shape[1], _MAX_WATCHED)]
        return watched

    @cached_property
    def _constrained(self) -> tuple[Params, Array]:
        return jax.tree.map(lambda values: values[0], constrain_draws(self.chain.density.target, self.positions[None]))

    @property
    def params(self) -> Params:
        return self._constrained[0]

    @property
    def seconds(self) -> float:
        density = self.chain.density
        return self.thin * self.trace.n_steps.sum() * pass_seconds(density.n_slots, density.target.size)

    @property
    def stats(self) -> Stats:
        trace = self.trace
        return {
            "total_log_likelihood": trace.lp - self._constrained[1],
            "lp": trace.lp,
            "energy": trace.energy,
            "n_steps": trace.n_steps,
            "acceptance_rate": trace.acceptance_rate,
            "diverging": trace.diverging,
            "reached_max_treedepth": (trace.n_steps >= 2**self.depth - 1) & (not self.depth_suffices),
            "step_size": np.full(len(trace.x), self.chain.step_size),
        }

    def lengthened(self, factor: float) -> "_Run":
        """A divergence in an iteration that is dropped stays on record, with the next that is kept."""
        n_draws, thin = len(self.trace.x), max(round(self.thin * factor), self.thin + 1)
        n_new = n_draws - len(kept := thinned(n_draws, thin / self.thin))
        self.chain.progress.extend(n_new * thin)
        both = Trace(*map(np.concatenate, zip(self.trace, self.chain.sample(n_new * thin, self.depth), strict=True)))
        kept = np.r_[kept, n_draws - 1 + thin * np.arange(1, n_new + 1)]
        diverging = np.diff(np.cumsum(both.diverging)[kept], prepend=0) > 0
        return replace(self, trace=Trace(*(column[kept] for column in both))._replace(diverging=diverging), thin=thin)
