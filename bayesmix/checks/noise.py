"""A finding that the classes are no clearer than those that the same model finds in pure noise."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from bayesmix.data.rows import UNLABELLED, Rows
from bayesmix.engines.base import Optimum, params_at
from bayesmix.engines.feed import Feed
from bayesmix.engines.starts import SAMPLE_ROWS, Settings, search
from bayesmix.engines.starts.optimiser import Optimiser
from bayesmix.errors import BayesmixError
from bayesmix.findings import Finding, Kind, SetOption, thresholds
from bayesmix.record.record import Record
from bayesmix.resampling.refit import refitting
from bayesmix.resampling.simulate import replicate
from bayesmix.runtime import Progress
from bayesmix.runtime.random import Purpose, generator

_N_SIMULATIONS, _N_STARTS = 2, 8
_MAX_ITERATIONS, _TOLERANCE = 200, 1e-5
_OF_NOISE = Kind.RIVALS, Kind.SEARCH  # the faults that noise would explain


def findings(record: Record) -> Iterator[Finding]:
    """Tables of noise are simulated only where BIC would not prefer the classes to one."""
    target, diagnostics = record.draws.target, record.diagnostics
    free = len(target.exchangeable) == 1 < target.n_components and (record.rows.label == UNLABELLED).all()
    if not free or target.sparse or record.unknown_k or record.full_data or diagnostics.has(Kind.CONDITIONAL):
        return
    if sparse.issparse(record.binding.table) or target.holds_rows:  # simulated rows would be dense, or unread
        return
    explicable = _OF_NOISE if record.engine.has_posterior else (*_OF_NOISE, Kind.EMPTY, Kind.TWINS)
    if any(problem.kind not in explicable for problem in diagnostics.problems):
        return
    rng, rows = generator(record.seed, Purpose.NOISE), record.effective(record.rows.positive)
    n_rows, best = rows.weight.sum(), record.draws.optima[0]
    penalty = target.n_free * (1 - 1 / target.n_components) * np.log(max(rows.sampled.weight.sum(), 1)) / 2
    with refitting(record):
        sample = rows.distinct.subsample(SAMPLE_ROWS, rng)
        one = _one_class(record, sample)
        density = Feed(sample).density(target).pinned(sample.label, sample.weight)  # as the search compiled it
        gain = float(density.value_and_gradient(best.u, 0.0)[1]) - one.log_likelihood
        if not gain < penalty * len(rows.distinct) / len(sample):
            return
        if len(sample) < len(rows.distinct):
            gain = best.log_likelihood * n_rows / record.rows.weight.sum() - _one_class(record, rows).log_likelihood
        try:
            by_chance = [_gain_in_noise(record, rows, one, rng) for _ in range(_N_SIMULATIONS * (gain < penalty))]
        except BayesmixError:  # a program that can't draw rows
            return
    usual = max(float(np.mean(by_chance)), 1.0) if by_chance else np.nan  # its variance is about as large
    if gain < thresholds.NOISE_MULTIPLE * usual + thresholds.NOISE_ERRORS * np.sqrt(usual):
        remedy = SetOption("n_components", 1) if record.parts else None
        yield Finding(
            Kind.NOISE,
            f"The data shows no sign of {target.n_components} classes. They raise the log-likelihood by {gain:z.1f} "
            f"over one class, and by about {usual:.1f} in tables that are simulated from one class. Don't read them "
            f"as groups. Use {remedy.text if remedy else 'one component'}, or more {record.noun}s or columns.",
            remedy,
            figures={"gain": gain, "gain_in_noise": usual},
        )


def _one_class(record: Record, rows: Rows) -> Optimum:
    """The maximum of the likelihood with every row in the first component."""
    target, first = record.draws.target, np.zeros(len(rows), np.int32)
    optimiser = Optimiser(
        Feed(rows).density(target).pinned(first, rows.weight), rows.weight.sum(), 0.0, Progress(False)
    )
    return optimiser.climb(
        optimiser.from_labels(np.zeros(target.size), first, rows.weight), _MAX_ITERATIONS, _TOLERANCE
    )


def _gain_in_noise(record: Record, rows: Rows, one: Optimum, rng: np.random.Generator) -> float:
    target, n_rows = record.draws.target, int(np.clip(rows.weight.sum(), record.n_components, SAMPLE_ROWS))
    like = rows if len(rows) == n_rows and rows.units is rows else rows.resampled(n_rows, rng)
    feed = Feed(replicate(target, params_at(target, one.u[None]), replace(like, weight=np.ones(n_rows)), rng).distinct)
    settings = Settings(float(record.engine.uses_prior), _N_STARTS, _MAX_ITERATIONS, _TOLERANCE)
    found = search(feed, feed.density(target), int(rng.integers(2**31)), Progress(False), settings)
    return found.optima[0].log_likelihood - _one_class(record, feed.rows).log_likelihood
