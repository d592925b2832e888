"""The blocked Gibbs sampler, for models whose families are conditionally conjugate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from bayesmix import backends
from bayesmix.backends.base import run_length
from bayesmix.data.rows import Rows
from bayesmix.engines import split_merge, sweeps
from bayesmix.engines.base import (
    MOST_DRAWS,
    Draws,
    Engine,
    constrain_draws,
    random_key,
    require_room_for_draws,
    share_chains,
)
from bayesmix.engines.feed import Feed
from bayesmix.engines.gaps import Filler
from bayesmix.engines.laplace import MOST_DENSE, weigh_modes
from bayesmix.engines.starts import Seeder, Settings, require_starts, search
from bayesmix.engines.sweeps import Record, State
from bayesmix.errors import DataError, ModelError, listing, require_count
from bayesmix.numerics import Array, Params
from bayesmix.runtime import Progress, checkpoint, require_memory
from bayesmix.target.base import Target
from bayesmix.target.blocks import has_gaps

_WORK_FOR_A_DRAW = 2e6  # rows x parameters x sweeps: cheap models take several sweeps for each kept draw
_WORK_BETWEEN_CHECKS = 2e9
_SWEEPS_IN_MOVE = 3  # about what a round with a split-merge move costs
_N_LANDMARKS = 1536


@dataclass(frozen=True)
class Gibbs(Engine):
    """Draws z, then every parameter from its conditional. It targets the same posterior as NUTS.

    draws: kept from each chain.
    warmup: draws thrown away first.
    thin: sweeps for each draw. By default 1 to 10, more where sweeps are cheap. Under `Mixture("auto")` it
        counts rounds of three sweeps and a split-merge proposal.
    start_clusters: for `Mixture("auto")`, how many clusters every chain starts with. By default they differ.
    starts: how many starts the search for modes makes. By default it goes on until it has settled.
    """

    draws: int = 1000
    chains: int = 4
    warmup: int = 100
    thin: int | None = None
    start_clusters: int | None = None
    starts: int | None = None

    kind = "chains"

    def __post_init__(self) -> None:
        require_starts(self.starts)
        require_count("draws", self.draws, 4, MOST_DRAWS)
        require_count("chains", self.chains, most=1000)
        require_count("warmup", self.warmup, 0, MOST_DRAWS)
        for name in ("thin", "start_clusters"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))

    def rehearse(self, target: Target, rows: Rows) -> None:
        if not target.open_ended:
            super().rehearse(target, rows)
        if target.conjugate:
            feed = _informative(Feed(replace(rows, weight=np.ones(len(rows)))))
            start = _params_at(target, np.zeros(target.size))
            _Sampler(_sampled_form(target), feed, 1, Progress(False)).run(start, 0, 1, np.random.default_rng(0))

    def run(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Draws:
        if not target.conjugate:
            raise ModelError(
                "Gibbs needs conditionally conjugate families and priors, and this model has others. Use "
                'engine="nuts", or engine="svi" if it is large; both need a fixed number of components.'
            )
        require_room_for_draws(target, self.chains * self.draws)
        copies = _informative(replace(feed, rows=feed.placement.agree(lambda: _written_out(feed.rows))))
        if target.open_ended:
            return self._run_open(_sampled_form(target), copies, feed.sample, seed, progress)
        found = search(feed, feed.density(target), seed, progress, Settings(starts=self.starts))
        optima, _ = weigh_modes(found, target.size <= MOST_DENSE, seed, progress)
        target, homes = found.target, share_chains(optima, self.chains)
        sampler = _Sampler(target, copies, self.thin, progress)
        starts = [_params_at(target, optima[home].u) for home in homes]
        params, stats, _ = self._sample(sampler, lambda number, _: starts[number], seed)
        return Draws(target, params, stats, tuple(optima), found.landmarks, homes)

    def _run_open(self, target: Any, copies: Feed, rows: Rows, seed: int, progress: Progress) -> Draws:
        """Chains start with different numbers of clusters, so that a failure to mix between them shows."""
        sampler, neutral = _Sampler(target, copies, self.thin, progress), _params_at(target, np.zeros(target.size))
        seeds = replace(copies.sample, weight=np.ones(len(copies.sample)))
        points = target.embed(seeds.fields)
        many = min(max(2, 3 * target.n_components // 4), target.n_components, len(rows))
        sizes = (1, many, min(3, many), (many + 1) // 2) if self.start_clusters is None else (self.start_clusters,)
        require_count("start_clusters", max(sizes), most=min(target.n_components, len(rows)))

        def start(number: int, rng: np.random.Generator) -> Params:
            labels = Seeder(points, seeds.weight, seeds.label, sizes[number % len(sizes)])(0, rng)
            pinned = Feed(replace(seeds, label=labels, weight=(labels >= 0) * 1.0))
            record = _Sampler(target, pinned, 10, Progress(False)).run(neutral, 0, 1, rng)
            return {name: values[0] for name, values in record.params.items()}

        params, stats, counts = self._sample(sampler, start, seed)
        landmarks = rows.subsample(_N_LANDMARKS, np.random.default_rng(seed))
        stats["n_components"] = target.n_active(params)
        return Draws(target, params | {"counts": counts}, stats, (), landmarks, (0,) * self.chains)

    def _sample(
        self, sampler: "_Sampler", start: Callable[[int, np.random.Generator], Params], seed: int
    ) -> tuple[Params, dict[str, Array], Array]:
        def chain(number: int) -> Record:
            rng = np.random.default_rng([seed, 5, number])
            return sampler.run(start(number, rng), self.warmup, self.draws, rng)

        sampler.progress.stage("Sampling", self.chains * (self.warmup + self.draws))
        record = jax.tree.map(
            lambda *chains: np.array(chains), *backends.current().map_chains(chain, range(self.chains))
        )
        stats = {"total_log_likelihood": record.log_likelihood, "n_occupied": (record.counts > 0).sum(-1)}
        return record.params, stats, record.counts


@lru_cache(1)  # so that the run finds the tapes of its rehearsal
def _sampled_form(target: Target) -> Target:
    """With K unknown, no start search shows whether the fast form is precise enough."""
    return target.exact() if target.open_ended else target


def _params_at(target: Target, u: Array) -> Params:
    return {name: values[0, 0] for name, values in constrain_draws(target, u[None, None])[0].items()}


def _written_out(rows: Rows) -> Rows:
    """Each copy of a repeated row has a z of its own."""
    if (rows.weight % 1).any():
        raise DataError(
            f"Gibbs needs whole-number weights, and row {listing(rows.index[rows.weight % 1 > 0])} has another. "
            'Round them, or use engine="nuts" with a fixed number of components.'
        )
    if (rows.weight == 1).all():
        return rows
    width = sum(field.size / len(rows) for field in rows.fields.values())
    remedy = 'Use engine="nuts", with a fixed number of components.'
    require_memory(4 * width * rows.weight.sum(), "Giving each weighted row its own z", remedy)
    copies = rows.take(np.repeat(np.arange(len(rows)), rows.weight.astype(int)))
    return replace(copies, weight=np.ones(len(copies)))


def _informative(feed: Feed) -> Feed:
    """A blank, unlabelled row leaves the posterior as it is, and would need its gaps drawn in every round."""
    rows = feed.rows
    if not feed.plain or rows.fields.keys() != {"y"} or not has_gaps(rows):
        return feed
    return Feed(rows.take(np.flatnonzero(~np.isnan(rows.fields["y"]).all(1) | (rows.label >= 0))))


class _Sampler:
    def __init__(self, target: Target, feed: Feed, thin: int | None, progress: Progress) -> None:
        self.target, self.feed, self.progress = target, feed, progress
        self.n_rows = np.float64(feed.placement.gather(len(feed.rows)).sum())
        self.moves = target.open_ended and feed.sample.label.max() < 0  # rows pinned to a component stay put
        work = self.n_rows * target.size * (_SWEEPS_IN_MOVE if self.moves else 1)
        self.thin = thin or int(np.clip(_WORK_FOR_A_DRAW / work, 1, 10))
        self.stride = int(np.clip(_WORK_BETWEEN_CHECKS / (work * self.thin), 1, run_length(target)))
        self.density = feed.density(target)
        self.fill = None if target.patterns(feed.sample.fields) is None else Filler(target, feed)

    def run(self, params: Params, n_warmup: int, n_draws: int, rng: np.random.Generator) -> Record:
        scratch = split_merge.idle(self.target, params, self.n_rows) if self.moves else ()
        pieces, done = [], 0
        while done < n_warmup + n_draws:
            left = n_warmup - done if done < n_warmup else n_warmup + n_draws - done
            key, record = random_key(rng), Record(params, np.zeros(self.target.n_components), np.zeros(()))
            advance = partial(self._advance, (record, scratch), min(left, self.stride), key)
            record = checkpoint.step(key, advance, record)
            params = {name: values[-1] for name, values in record.params.items()}
            pieces += [record] if done >= n_warmup else []
            done += len(record.counts)
            self.progress.advance(len(record.counts))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)

    def _advance(self, state: State, n_kept: int, key: Array) -> Record:
        round = split_merge.WITH_MOVE if self.moves else sweeps.PLAIN
        if self.fill is None:
            return self.density.gibbs(round, state, key, n_kept, self.thin)[0]
        pieces = []
        for fill_key, round_key in random_key(np.random.default_rng(key), n_kept, 2):
            record, state = self.fill(state[0].params, fill_key).gibbs(round, state, round_key, 1, self.thin)
            pieces.append(record._replace(log_likelihood=self.density.log_likelihoods(record.params)))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)
