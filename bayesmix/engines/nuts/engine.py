"""NUTS on the posterior with z summed out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesmix import backends
from bayesmix.backends.base import MAX_DEPTH, Trace
from bayesmix.density.base import Target
from bayesmix.engines.base import MAX_DRAWS, Draws, Engine, Stats, constrain_draws, require_room_for_draws, share_chains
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
from bayesmix.runtime.tasks import in_background

_MAX_PRACTICAL_SIZE = 2000
_MAX_PRACTICAL_WORK = 5e7  # rows x parameters: about ten minutes on two cores
# The largest of dozens of R-hats can pass 1.01 by chance. Within this range, twice the iterations settle it.
_BORDERLINE = 1.008, 1.05


@dataclass(frozen=True)
class NUTS(Engine):
    """The No-U-Turn sampler, started at the posterior's modes and whitened by the curvature there.

    draws: kept from each chain.
    warmup: iterations for each chain. By default 150, and 650 more for a chain that shows the need.
    target_accept: by default 0.8, and 0.9 after the fuller warm-up. Higher means smaller steps.
    max_tree_depth: a draw takes at most 2 ** max_tree_depth steps.
    starts: how many starts the search for modes makes. By default it goes on until it has settled.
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

    def run(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Draws:
        return self.sample(self.find_modes(target, feed, seed, progress), seed, progress)

    def find_modes(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Modes:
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

    def sample(self, modes: Modes, seed: int, progress: Progress, insist: bool = True) -> Any:
        """The draws. Unless told to `insist`, it returns None in place of a fuller warm-up."""
        (found, optima, preconditioners), chain_modes = modes, share_chains(modes.optima, self.chains)

        def sample(number: int) -> _Run | None:
            rng = np.random.default_rng([seed, 3, number])
            return self._sample(Chain(found.density, preconditioners[chain_modes[number]], rng, progress), insist)

        progress.stage("Sampling", self.chains * ((self.warmup or warmup.SHORT) + self.draws))
        runs = backends.current().map_chains(sample, range(self.chains))
        if None in runs:
            return None
        if _BORDERLINE[0] < largest_rhat(np.array([run.positions for run in runs])) < _BORDERLINE[1]:
            progress.extend(self.chains * self.draws)
            runs = backends.current().map_chains(_Run.doubled, runs)
        params, log_prior = constrain_draws(found.target, np.array([run.positions for run in runs]))
        stats = {name: np.array([run.stats[name] for run in runs]) for name in runs[0].stats}
        stats["total_log_likelihood"] = stats["lp"] - log_prior
        return Draws(found.target, params, stats, tuple(optima), found.relabelling_rows, chain_modes)

    def _sample(self, chain: Chain, insist: bool) -> "_Run | None":
        depth, chosen = self.max_tree_depth, self.warmup is not None
        short = min(warmup.SHORT, self.warmup or warmup.SHORT)
        further = self.warmup - short if self.warmup else warmup.FULL
        enough = warmup.warm_up_briefly(chain, short, depth, self.target_accept or 0.8)
        if not further or (enough and not chosen):
            needed = min(depth, warmup.depth_for_normal(chain.step_size)) if enough else depth
            run = _Run(chain, needed, chain.run(self.draws, needed))
            if not further or warmup.mixed_well(run.trace):
                return run
            chain.progress.extend(self.draws)  # the short warm-up was not enough after all, so these join it
        if not insist:
            return None
        chain.progress.extend(0 if chosen else further)
        warmup.warm_up_fully(chain, further, depth, self.target_accept or 0.9)
        return _Run(chain, depth, chain.run(self.draws, depth))


class _Run(NamedTuple):
    chain: Chain
    depth: int
    trace: Trace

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
            "step_size": np.full(len(trace.x), self.chain.step_size),
        }

    def doubled(self) -> "_Run":
        """As many draws from twice the iterations. A divergence in either of a pair stays on record."""
        both = Trace(*map(np.concatenate, zip(self.trace, self.chain.run(len(self.trace.x), self.depth), strict=True)))
        kept = Trace(*(column[1::2] for column in both))
        return self._replace(trace=kept._replace(diverging=both.diverging.reshape(-1, 2).any(1)))
