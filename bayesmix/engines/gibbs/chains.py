"""Chains of Gibbs sweeps, advanced in short runs so that they can report progress and be stopped."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import jax
import numpy as np

from bayesmix.backends.base import run_length
from bayesmix.data.rows import Rows
from bayesmix.density.base import Resizable, Target
from bayesmix.density.blocks import has_gaps
from bayesmix.engines.base import Stats, pass_seconds, random_key
from bayesmix.engines.feed import Feed
from bayesmix.engines.gibbs import split_merge, sweeps
from bayesmix.engines.gibbs.gaps import Filler
from bayesmix.engines.gibbs.sweeps import State, Sweeps
from bayesmix.engines.modes.pooling import thinned
from bayesmix.errors import DataError
from bayesmix.findings.remedies import BY_NUTS
from bayesmix.runtime import Progress, checkpoint, require_memory
from bayesmix.runtime.numerics import Array, Params
from bayesmix.text import row_listing

_SECONDS_BETWEEN_CHECKS = 0.3
_SWEEPS_IN_MOVE = 4  # about what a round with a split-merge move costs


def one_by_one(feed: Feed) -> Feed:
    """The rows as a sweep takes them.

    A blank, unlabelled row leaves the posterior as it is, and would need its gaps drawn in every round.
    """
    rows = feed.placement.agree(lambda: _written_out(feed.rows))
    if feed.plain and rows.fields.keys() == {"y"} and has_gaps(rows):
        rows = rows.take(np.flatnonzero(~np.isnan(rows.fields["y"]).all(1) | (rows.label >= 0)))
    return replace(feed, rows=rows)


def _written_out(rows: Rows) -> Rows:
    """Each copy of a repeated row has a z of its own."""
    if (rows.weight % 1).any():
        raise DataError(
            f"Gibbs needs whole-number weights, and row {row_listing(rows.index[rows.weight % 1 > 0])} has another. "
            f"Use {BY_NUTS.text}."
        )
    if (rows.weight == 1).all():
        return rows
    width = sum(field.size / len(rows) for field in rows.fields.values())
    require_memory(4 * width * rows.weight.sum(), "Giving each weighted row its own z", f"Use {BY_NUTS.text}.")
    copies = rows.take(np.repeat(np.arange(len(rows)), rows.weight.astype(int)))
    return replace(copies, weight=np.ones(len(copies)))


def joined(pieces: list[Sweeps]) -> Sweeps:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)


def last_params(record: Sweeps) -> Params:
    return {name: values[-1] for name, values in record.params.items()}


class Sweeper:
    """What all chains share. `seconds` is the rough cost of one round."""

    def __init__(self, target: Target, feed: Feed, progress: Progress) -> None:
        self.target, self.progress = target, progress
        self.n_rows = np.float64(feed.placement.gather(len(feed.rows)).sum())
        self.moves = target.unknown_k and feed.sample.label.max() < 0  # rows pinned to a component stay put
        self.seconds = pass_seconds(self.n_rows, target.size) * (_SWEEPS_IN_MOVE if self.moves else 1)
        self.outlying = split_merge.most_outlying(target.embed(feed.sample.fields)) if self.moves else None
        self.density = feed.density(target)
        self.fill = None if target.patterns(feed.sample.fields) is None else Filler(target, feed)

    def run(self, params: Params, n_draws: int, thin: int, rng: np.random.Generator) -> Sweeps:
        scratch = (
            split_merge.idle(cast(Resizable, self.target), params, self.n_rows, self.outlying) if self.moves else ()
        )
        stride = int(np.clip(_SECONDS_BETWEEN_CHECKS / (self.seconds * thin), 1, run_length(self.target)))
        pieces = []
        for done in range(0, n_draws, stride):
            key, record = random_key(rng), Sweeps(params, np.zeros(self.target.n_components), np.zeros(()))
            advance = partial(self._advance, (record, scratch), min(stride, n_draws - done), thin, key)
            pieces.append(checkpoint.step(key, advance, record))
            params = last_params(pieces[-1])
            self.progress.advance(len(pieces[-1].counts) * thin)
        return joined(pieces)

    def _advance(self, state: State, n_kept: int, thin: int, key: Array) -> Sweeps:
        round = split_merge.WITH_MOVE if self.moves else sweeps.PLAIN
        if self.fill is None:
            return self.density.gibbs(round, state, key, n_kept, thin)[0]
        pieces = []
        for fill_key, round_key in random_key(np.random.default_rng(key), n_kept, 2):
            record, state = self.fill(state[0].params, fill_key).gibbs(round, state, round_key, 1, thin)
            pieces.append(record)
        record = joined(pieces)
        return record._replace(log_likelihood=self.density.log_likelihoods(record.params))


class Chain(NamedTuple):
    """The draws of one chain, with `thin` rounds between them."""

    sweeper: Sweeper
    rng: np.random.Generator
    record: Sweeps
    thin: int

    @property
    def params(self) -> Params:
        return self.record.params

    @property
    def stats(self) -> Stats:
        return {"total_log_likelihood": self.record.log_likelihood, "n_occupied": (self.record.counts > 0).sum(-1)}

    @property
    def seconds(self) -> float:
        return len(self.record.counts) * self.thin * self.sweeper.seconds

    def lengthened(self, factor: float) -> "Chain":
        """The draws so far are thinned to the new spacing, and the rest are new."""
        n_draws, thin = len(self.record.counts), max(round(self.thin * factor), self.thin + 1)
        places = thinned(n_draws, thin / self.thin)
        kept, n_new = jax.tree.map(lambda values: values[places], self.record), max(n_draws - len(places), 1)
        self.sweeper.progress.extend(n_new * thin)
        record = joined([kept, self.sweeper.run(last_params(kept), n_new, thin, self.rng)])
        return self._replace(record=jax.tree.map(lambda values: values[-n_draws:], record), thin=thin)
