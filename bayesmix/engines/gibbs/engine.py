"""The Gibbs engine: where its chains start, and how long they run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, cast

import jax
import numpy as np

from bayesmix import backends
from bayesmix.data.rows import Rows
from bayesmix.density.base import Resizable, Target
from bayesmix.engines.base import (
    BUDGET,
    MAX_DRAWS,
    Draws,
    Engine,
    Run,
    Stats,
    params_at,
    require_room_for_draws,
)
from bayesmix.engines.feed import Feed
from bayesmix.engines.gibbs import thinning
from bayesmix.engines.gibbs.chains import Chain, Sweeper, last_params, one_by_one
from bayesmix.engines.gibbs.sweeps import Sweeps
from bayesmix.engines.modes.laplace import MAX_DENSE, Modes, weigh_modes
from bayesmix.engines.modes.pooling import Pool, lengthened, lengthening
from bayesmix.engines.starts import Seeder, Settings, require_starts, search
from bayesmix.errors import ModelError, require_count
from bayesmix.findings import Finding, Kind
from bayesmix.findings.remedies import BY_NUTS, BY_SVI
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Params
from bayesmix.runtime.random import Purpose, generator
from bayesmix.text import AUTO, SELECT

_N_RELABELLING_ROWS = 1536
_PINNED_SWEEPS = 10


@dataclass(frozen=True)
class Gibbs(Engine):
    """Draws z, then every parameter from its conditional. It targets the same posterior as NUTS.

    It needs conjugate families and priors. It copes with many parameters, spare components and an unknown K.

    Parameters
    ----------
    draws : int
        Draws kept from each chain.
    chains : int
        The number of chains. Where there are several modes, more are run, and their draws are pooled into this many.
    warmup : int
        Draws thrown away first.
    thin : int, optional
        Sweeps for each draw. By default 1 to 10 at first, and then more until the chains agree, if about 100
        seconds of one core promise to get there. Under `Mixture("auto")` it counts rounds of two sweeps and a
        split-merge proposal.
    start_clusters : int, optional
        For `Mixture("auto")`, how many clusters every chain starts with. By default they differ.
    starts : int, optional
        How many starts the search for modes makes. By default it goes on until it has settled.

    Examples
    --------
    >>> bm.fit(bm.Mixture(2), bm.datasets.faithful(), bm.Gibbs(thin=2), progress=False).diagnostics.ok
    True
    """

    draws: int = 1000
    chains: int = 4
    warmup: int = 100
    thin: int | None = None
    start_clusters: int | None = None
    starts: int | None = None

    kind = "chains"
    has_chains = True

    def __post_init__(self) -> None:
        require_starts(self.starts)
        require_count("draws", self.draws, 4, MAX_DRAWS)
        require_count("chains", self.chains, most=1000)
        require_count("warmup", self.warmup, 0, MAX_DRAWS)
        for name in ("thin", "start_clusters"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))

    def dry_run(self, target: Target, rows: Rows) -> None:
        if not target.unknown_k:
            super().dry_run(target, rows)
        if target.conjugate and (target.smooth or not target.unknown_k):
            feed = one_by_one(Feed(replace(rows, weight=np.ones(len(rows)))))
            start = params_at(target, np.zeros(target.size))
            Sweeper(_sampled_form(target), feed, Progress(False)).run(start, 1, 1, np.random.default_rng(0))

    def ignored(self, target: Target) -> Iterator[Finding]:
        if self.start_clusters is not None and not target.unknown_k:
            yield Finding(Kind.IGNORED, f"Gibbs ignores start_clusters when K is fixed. Leave it out, or use {AUTO}.")

    def choose(self, target: Target, feed: Feed, seed: int, progress: Progress, budget: float = BUDGET) -> Run:
        return Run(self, self.run(target, feed, seed, progress, budget))

    def run(self, target: Target, feed: Feed, seed: int, progress: Progress, budget: float = BUDGET) -> Draws:
        if not target.conjugate:
            raise ModelError(
                "Gibbs needs conditionally conjugate families and priors, and this model has others. Use "
                f"{BY_NUTS.text}, or {BY_SVI.text} if it is large; both need a fixed number of components."
            )
        if target.unknown_k and not target.smooth:
            raise ModelError(f"shrink=True needs a fixed number of components. Compare several with {SELECT}.")
        require_room_for_draws(target, self.chains * self.draws)
        copies = one_by_one(feed)  # before the search, so that weights that it can't take are refused at once
        if target.unknown_k:
            return self._run_unknown_k(_sampled_form(target), copies, feed.sample, seed, progress, budget)
        found = search(feed, feed.density(target), seed, progress, Settings(starts=self.starts))
        modes = weigh_modes(found, target.size <= MAX_DENSE, seed, progress)
        return self.sample(modes, copies, seed, progress, budget)

    def sample(self, modes: Modes, feed: Feed, seed: int, progress: Progress, budget: float) -> Draws:
        sweeper = Sweeper(modes.found.target, one_by_one(feed), progress)

        def start(number: int, mode: int) -> Chain:
            params = params_at(sweeper.target, modes.optima[mode].u)
            return self._begin(sweeper, params, generator(seed, Purpose.GIBBS, number))

        progress.stage("Sampling")
        pool = Pool(modes, start, (self.chains, self.draws), seed, progress)
        chains = pool.begun()
        limit = 0.0 if self.thin else BUDGET
        alone = modes.n_visible == 1 and not modes.confined
        if alone and (not limit or thinning.shortfall(_stacked(chains)) <= 1):
            return pool.unpooled(chains)
        return pool.settled(chains, limit, budget)

    def _begin(self, sweeper: Sweeper, params: Params, rng: np.random.Generator) -> Chain:
        thin = self.thin or thinning.first_thin(sweeper.seconds)
        sweeper.progress.extend((self.warmup + self.draws) * thin)
        if self.warmup:
            params = last_params(sweeper.run(params, self.warmup, thin, rng))
        return Chain(sweeper, rng, sweeper.run(params, self.draws, thin, rng), thin)

    def _run_unknown_k(
        self, target: Target, copies: Feed, rows: Rows, seed: int, progress: Progress, budget: float
    ) -> Draws:
        """Chains start with different numbers of clusters, so that a failure to mix between them shows."""
        neutral = params_at(target, np.zeros(target.size))
        seeds = replace(copies.sample, weight=np.ones(len(copies.sample)))
        points = target.embed(seeds.fields)
        many = min(max(2, 3 * target.n_components // 4), target.n_components, len(rows))
        sizes = (1, many, min(3, many), (many + 1) // 2) if self.start_clusters is None else (self.start_clusters,)
        require_count("start_clusters", max(sizes), most=min(target.n_components, len(rows)))

        sweeper = Sweeper(target, copies, progress)

        def start(number: int) -> Chain:
            rng = generator(seed, Purpose.GIBBS, number)
            if number == 0 and copies.guess and copies.guess.rows:
                guessed = one_by_one(Feed(replace(copies.guess.rows, weight=np.ones(len(copies.guess.rows))))).rows
            else:
                guessed = replace(
                    seeds, label=Seeder(points, seeds.weight, seeds.label, sizes[number % len(sizes)])(0, rng)
                )
            pinned = Sweeper(target, Feed(replace(guessed, weight=(guessed.label >= 0) * 1.0)), Progress(False))
            return self._begin(sweeper, last_params(pinned.run(neutral, 1, _PINNED_SWEEPS, rng)), rng)

        progress.stage("Sampling")
        chains, cut_short = backends.current().map_chains(start, range(self.chains)), False
        while not self.thin:
            spent = sum(chain.seconds for chain in chains)
            if not (factor := lengthening(thinning.shortfall_of_k(_stacked(chains)), spent, BUDGET)):
                break
            if cut_short := factor * spent > budget:
                break
            progress.stage("Sampling further, for the chains to agree")
            chains = lengthened(chains, factor)

        record = _stacked(chains)
        stats: Stats = jax.tree.map(lambda *own: np.array(own), *(chain.stats for chain in chains))
        stats["n_components"] = cast(Resizable, target).n_active(record.params)
        relabelling_rows = rows.subsample(_N_RELABELLING_ROWS, np.random.default_rng(seed))
        params = record.params | {"counts": record.counts}
        return Draws(target, params, stats, (), relabelling_rows, (0,) * self.chains, cut_short=cut_short)


def _stacked(chains: list[Any]) -> Sweeps:
    """[chain, draw, ...]."""
    return jax.tree.map(lambda *own: np.array(own), *(chain.record for chain in chains))


@lru_cache(1)  # so that the run finds the tapes of its dry run
def _sampled_form(target: Target) -> Target:
    """With K unknown, no start search shows whether the fast form is precise enough."""
    return target.exact() if target.unknown_k else target
