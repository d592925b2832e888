"""NUTS on the posterior with z summed out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from bayesmix import backends
from bayesmix.backends.base import MAX_DEPTH, Trace
from bayesmix.density.base import Target
from bayesmix.engines.base import (
    MAX_DRAWS,
    Draws,
    Engine,
    Stats,
    constrain_draws,
    require_room_for_draws,
    require_smooth,
    share_chains,
)
from bayesmix.engines.convergence import largest_rhat
from bayesmix.engines.feed import Feed
from bayesmix.engines.laplace import MAX_DENSE, Modes, weigh_modes
from bayesmix.engines.nuts import warmup
from bayesmix.engines.nuts.chain import Chain, compile_chain
from bayesmix.engines.starts import Settings, require_starts, search
from bayesmix.errors import require_between, require_count, warn
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import on_accelerator
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.runtime.tasks import in_background

_MAX_PRACTICAL_SIZE = 2000
_MAX_PRACTICAL_WORK = 5e7  # rows x parameters: about ten minutes on two cores
# The largest of dozens of R-hats can pass 1.01 by chance. Within this range, twice the iterations settle it.
_BORDERLINE = 1.008, 1.05
_HIGH_ACCEPT = 0.98


@dataclass(frozen=True)
class NUTS(Engine):
    """The No-U-Turn sampler, started at the posterior's modes and whitened by the curvature there.

    It takes any model with a fixed number of components.

    Parameters
    ----------
    draws : int
        Draws kept from each chain.
    chains : int
        The number of chains.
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

    def remedies(self, fault: Literal["divergences", "depth"]) -> list[str]:
        if fault == "divergences":
            return [f"NUTS(target_accept={_HIGH_ACCEPT})"] if (self.target_accept or 0) < _HIGH_ACCEPT else []
        deeper = min(self.max_tree_depth + 2, MAX_DEPTH)
        return [f"NUTS(max_tree_depth={deeper})"] if deeper > self.max_tree_depth else []

    def run(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Draws:
        return self.sample(self.find_modes(target, feed, seed, progress), seed, progress)

    def find_modes(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Modes:
        require_smooth(target, "NUTS")
        if target.size > _MAX_PRACTICAL_SIZE or target.size * feed.n_rows > _MAX_PRACTICAL_WORK:
            gibbs = ' engine="gibbs" gives the same posterior, and copes with many parameters.'
            warn(
                f"With {target.size:,} parameters and {feed.n_rows:,} distinct rows, NUTS may take a very long time. "
                'Interrupt it and use engine="svi" for an approximate posterior, or engine="em" for a point estimate.'
                + (gibbs if target.conjugate else "")
            )
        require_room_for_draws(target, self.chains * self.draws)
        density, dense = feed.density(target), target.size <= MAX_DENSE
        ahead = backends.current().compiles and not (feed.placement.mesh is not None or on_accelerator())
        with in_background(lambda: compile_chain(density, dense) if ahead else None):
            found = search(feed, density, seed, progress, Settings(starts=self.starts))
            return Modes(found, *weigh_modes(found, dense, seed, progress))

    def sample(self, modes: Modes, seed: int, progress: Progress) -> Draws:
        def run(chain: Chain) -> _Run:
            return self._after_short_warmup(chain) or self._after_full_warmup(chain)

        return self._collect(modes, self._each_chain(run, modes, seed, progress), progress)

    def sample_if_easy(self, modes: Modes, seed: int, progress: Progress) -> Draws | None:
        """The same draws, or None as soon as it is plain that a chain needs the fuller warm-up."""
        runs = self._each_chain(self._after_short_warmup, modes, seed, progress)
        return None if None in runs else self._collect(modes, runs, progress)

    def _each_chain(self, run: Callable[[Chain], "_Run | None"], modes: Modes, seed: int, progress: Progress) -> list:
        chain_modes = share_chains(modes.optima, self.chains)

        def start(number: int) -> _Run | None:
            rng = generator(seed, Purpose.NUTS, number)
            return run(Chain(modes.found.density, modes.preconditioners[chain_modes[number]], rng, progress))

        progress.stage("Sampling", self.chains * ((self.warmup or warmup.SHORT) + self.draws))
        return backends.current().map_chains(start, range(self.chains))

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
        run = _Run(chain, depth, chain.run(self.draws, depth), depth_suffices=enough and depth < self.max_tree_depth)
        if not self._further_warmup or warmup.mixed_well(run.trace):
            return run
        chain.progress.extend(self.draws)  # the short warm-up was not enough after all, so these join it
        return None

    def _after_full_warmup(self, chain: Chain) -> "_Run":
        chain.progress.extend(0 if self.warmup else warmup.FULL)
        warmup.warm_up_fully(chain, self._further_warmup, self.max_tree_depth, self.target_accept or 0.9)
        return _Run(chain, self.max_tree_depth, chain.run(self.draws, self.max_tree_depth))

    def _collect(self, modes: Modes, runs: list["_Run"], progress: Progress) -> Draws:
        if _BORDERLINE[0] < largest_rhat(np.array([run.positions for run in runs])) < _BORDERLINE[1]:
            progress.extend(self.chains * self.draws)
            runs = backends.current().map_chains(_Run.doubled, runs)
        found, chain_modes = modes.found, share_chains(modes.optima, self.chains)
        params, log_prior = constrain_draws(found.target, np.array([run.positions for run in runs]))
        stats = {name: np.array([run.stats[name] for run in runs]) for name in runs[0].stats}
        stats["total_log_likelihood"] = stats["lp"] - log_prior
        return Draws(found.target, params, stats, tuple(modes.optima), found.relabelling_rows, chain_modes)


class _Run(NamedTuple):
    chain: Chain
    depth: int
    trace: Trace
    depth_suffices: bool = False  # it was lowered to what a normal posterior needs, so reaching it is no fault

    @property
    def positions(self) -> Array:
        return self.chain.preconditioner.position(self.trace.x)

    @property
    def stats(self) -> Stats:
        trace = self.trace
        return {
            "lp": trace.lp,
            "energy": trace.energy,
            "n_steps": trace.n_steps,
            "acceptance_rate": trace.acceptance_rate,
            "diverging": trace.diverging,
            "reached_max_treedepth": (trace.n_steps >= 2**self.depth - 1) & (not self.depth_suffices),
            "step_size": np.full(len(trace.x), self.chain.step_size),
        }

    def doubled(self) -> "_Run":
        """As many draws from twice the iterations. A divergence in either of a pair stays on record."""
        both = Trace(*map(np.concatenate, zip(self.trace, self.chain.run(len(self.trace.x), self.depth), strict=True)))
        kept = Trace(*(column[1::2] for column in both))
        return self._replace(trace=kept._replace(diverging=both.diverging.reshape(-1, 2).any(1)))
