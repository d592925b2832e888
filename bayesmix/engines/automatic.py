"""The default engine: NUTS, or Gibbs where that reaches the same posterior and NUTS would struggle."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesmix import backends
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.engines.base import BUDGET, Draws, Engine, Run, Stats, pass_seconds
from bayesmix.engines.feed import Feed
from bayesmix.engines.gibbs import Gibbs
from bayesmix.engines.gibbs.thinning import affordable
from bayesmix.engines.modes.laplace import MAX_DENSE
from bayesmix.engines.nuts import NUTS
from bayesmix.findings import thresholds
from bayesmix.findings.remedies import BY_NUTS
from bayesmix.runtime import Progress

_MIN_SWEEPS = 100_000  # with fewer to spend on a hard posterior, NUTS's fuller warm-up is the better bet
_MAX_COPIES = 20  # for each distinct row; NUTS reads it once, and Gibbs reads every copy


@dataclass(frozen=True)
class Automatic(Engine):
    """A fit records the engine that this chose, and never this."""

    draws: int = 1000

    kind = "chains"
    has_chains = True

    def __post_init__(self) -> None:
        NUTS(self.draws)

    def dry_run(self, target: Target, rows: Rows) -> None:
        by_gibbs = not target.smooth or (_is_large(target) and _suits_gibbs(target, Feed(rows)))
        (Gibbs() if by_gibbs else NUTS()).dry_run(target, rows)

    def run(self, target: Target, feed: Feed, seed: int, progress: Progress) -> Draws:
        return self.choose(target, feed, seed, progress).draws

    def choose(self, target: Target, feed: Feed, seed: int, progress: Progress, budget: float = BUDGET) -> Run:
        nuts, gibbs = NUTS(self.draws), Gibbs(self.draws)
        if not target.smooth and target.conjugate:
            return Run(gibbs, _without_divergences(gibbs.run(target, feed, seed, progress, budget)))
        suits = _suits_gibbs(target, feed)
        if suits and _is_large(target):
            reason = f"with {target.size:,} parameters NUTS would take minutes"
            return _by_gibbs(gibbs, gibbs.run(target, feed, seed, progress, budget), reason)
        if not suits or affordable(pass_seconds(feed.sample.weight.sum(), target.size)) < _MIN_SWEEPS:
            return nuts.choose(target, feed, seed, progress, budget)

        modes = nuts.find_modes(target, feed, seed, progress)
        rivals = any(optimum.moved > thresholds.DISTINCT for optimum in modes.optima[: modes.n_visible])
        if not rivals and (draws := nuts.sample_if_easy(modes, seed, progress, budget)):
            return Run(nuts, draws)
        if backends.current().obstacle(feed.sample, partial(gibbs.dry_run, modes.found.target))[0]:
            return Run(nuts, nuts.sample(modes, seed, progress, budget))
        shape = "has several modes" if rivals else "is far from normal"
        reason = f"this posterior {shape}, as it is with spare or overlapping components, and NUTS would mix slowly"
        return _by_gibbs(gibbs, gibbs.sample(modes, feed, seed, progress, budget), reason)


def _is_large(target: Target) -> bool:
    return target.size > MAX_DENSE


def _suits_gibbs(target: Target, feed: Feed) -> bool:
    weight = feed.rows.weight
    return (
        target.conjugate
        and feed.plain
        and not (weight % 1).any()
        and weight.sum() <= max(_MAX_COPIES * len(weight), 2000)
    )


def _without_divergences(draws: Draws) -> Draws:
    """Programs that use the default engine may count its divergences. Gibbs has none."""
    stats: Stats = {**draws.stats, "diverging": np.zeros(draws.shape, bool)}
    return replace(draws, stats=stats)


def _by_gibbs(gibbs: Gibbs, draws: Draws, reason: str) -> Run:
    note = f"Sampled by Gibbs, which is exact too, because {reason}. Pass {BY_NUTS.text} to insist on NUTS."
    return Run(gibbs, _without_divergences(draws), note)
