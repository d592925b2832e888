"""The Gibbs engine: where its chains start, and how long they run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import cast

import jax
import numpy as np

from bayesmix import backends
from bayesmix.data.rows import Rows
from bayesmix.density.base import Resizable, Target
from bayesmix.engines.base import MAX_DRAWS, Draws, Engine, Stats, constrain_draws, require_room_for_draws, share_chains
from bayesmix.engines.feed import Feed
from bayesmix.engines.gibbs import thinning
from bayesmix.engines.gibbs.chains import Sweeper, joined, last_params, one_by_one
from bayesmix.engines.gibbs.sweeps import Record
from bayesmix.engines.laplace import MAX_DENSE, Modes, weigh_modes
from bayesmix.engines.starts import Seeder, Settings, require_starts, search
from bayesmix.errors import ModelError, require_count
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array, Params
from bayesmix.runtime.random import Purpose, generator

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
        The number of chains.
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

    def rehearse(self, target: Target, rows: Rows) -> None:
        if not target.unknown_k:
            super().rehearse(target, rows)
        if target.conjugate and (target.smooth or not target.unknown_k):
            feed = one_by_one(Feed(replace(rows, weight=np.ones(len(rows)))))
            start = _params_at(target, np.zeros(target.size))
            Sweeper(_sampled_form(target), feed, Progress(False)).run(start, 1, 1, np.random.default_rng(0))

    def run(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Draws:
        if not target.conjugate:
            raise ModelError(
                "Gibbs needs conditionally conjugate families and priors, and this model has others. Use "
                'engine="nuts", or engine="svi" if it is large; both need a fixed number of components.'
            )
        if target.unknown_k and not target.smooth:
            raise ModelError("shrink=True needs a fixed number of components. Compare several with bm.select.")
        require_room_for_draws(target, self.chains * self.draws)
        copies = one_by_one(feed)  # before the search, so that weights that it can't take are refused at once
        if target.unknown_k:
            return self._run_unknown_k(_sampled_form(target), copies, feed.sample, seed, progress)
        found = search(feed, feed.density(target), seed, progress, Settings(starts=self.starts))
        modes = Modes(found, *weigh_modes(found, target.size <= MAX_DENSE, seed, progress))
        return self.sample(modes, copies, seed, progress)

    def sample(self, modes: Modes, feed: Feed, seed: int, progress: Progress) -> Draws:
        target, chain_modes = modes.found.target, share_chains(modes.optima, self.chains)
        starts = [_params_at(target, modes.optima[mode].u) for mode in chain_modes]
        record = self._run_chains(Sweeper(target, one_by_one(feed), progress), lambda number, _: starts[number], seed)
        return Draws(
            target, record.params, _stats(record), tuple(modes.optima), modes.found.relabelling_rows, chain_modes
        )

    def _run_unknown_k(self, target: Target, copies: Feed, rows: Rows, seed: int, progress: Progress) -> Draws:
        """Chains start with different numbers of clusters, so that a failure to mix between them shows."""
        neutral = _params_at(target, np.zeros(target.size))
        seeds = replace(copies.sample, weight=np.ones(len(copies.sample)))
        points = target.embed(seeds.fields)
        many = min(max(2, 3 * target.n_components // 4), target.n_components, len(rows))
        sizes = (1, many, min(3, many), (many + 1) // 2) if self.start_clusters is None else (self.start_clusters,)
        require_count("start_clusters", max(sizes), most=min(target.n_components, len(rows)))

        def start(number: int, rng: np.random.Generator) -> Params:
            labels = Seeder(points, seeds.weight, seeds.label, sizes[number % len(sizes)])(0, rng)
            pinned = Feed(replace(seeds, label=labels, weight=(labels >= 0) * 1.0))
            return last_params(Sweeper(target, pinned, Progress(False)).run(neutral, 1, _PINNED_SWEEPS, rng))

        record = self._run_chains(Sweeper(target, copies, progress), start, seed)
        relabelling_rows = rows.subsample(_N_RELABELLING_ROWS, np.random.default_rng(seed))
        stats: Stats = {**_stats(record), "n_components": cast(Resizable, target).n_active(record.params)}
        return Draws(target, record.params | {"counts": record.counts}, stats, (), relabelling_rows, (0,) * self.chains)

    def _run_chains(self, sweeper: Sweeper, start: Callable[[int, np.random.Generator], Params], seed: int) -> Record:
        """[chain, draw, ...]."""
        rngs = [generator(seed, Purpose.GIBBS, number) for number in range(self.chains)]
        thin, chains = self.thin or thinning.first_thin(sweeper.seconds), range(self.chains)

        def begin(number: int) -> Record:
            params = start(number, rngs[number])
            if self.warmup:
                params = last_params(sweeper.run(params, self.warmup, thin, rngs[number]))
            return sweeper.run(params, self.draws, thin, rngs[number])

        def lengthen(before: Record, factor: int, number: int) -> Record:
            """The draws so far are thinned to the new spacing, and the rest are new."""
            kept = jax.tree.map(lambda values: values[number, (self.draws - 1) % factor :: factor], before)
            return joined([kept, sweeper.run(last_params(kept), self.draws - len(kept.counts), thin, rngs[number])])

        def stacked(work: Callable[[int], Record]) -> Record:
            return jax.tree.map(lambda *own: np.array(own), *backends.current().map_chains(work, chains))

        sweeper.progress.stage("Sampling", self.chains * (self.warmup + self.draws) * thin)
        record, n_draws = stacked(begin), self.chains * self.draws
        while not self.thin and (factor := thinning.lengthening(record, n_draws * thin * sweeper.seconds)) > 1:
            sweeper.progress.stage("Sampling further, for the chains to agree", n_draws * thin * (factor - 1))
            thin *= factor
            record = stacked(partial(lengthen, record, factor))
        return record


def _stats(record: Record) -> Stats:
    return {"total_log_likelihood": record.log_likelihood, "n_occupied": (record.counts > 0).sum(-1)}


@lru_cache(1)  # so that the run finds the tapes of its rehearsal
def _sampled_form(target: Target) -> Target:
    """With K unknown, no start search shows whether the fast form is precise enough."""
    return target.exact() if target.unknown_k else target


def _params_at(target: Target, u: Array) -> Params:
    return {name: values[0, 0] for name, values in constrain_draws(target, u[None, None])[0].items()}
