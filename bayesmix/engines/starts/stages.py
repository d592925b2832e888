"""The start search that every engine begins with.

Many varied starts climb on a sample of the rows, the promising ones go on, and the distinct optima that
could be the best are polished on all rows. Whether a start goes on depends only on the starts before it,
so asking for more starts keeps every solution that fewer would have found.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from bayesmix import backends
from bayesmix.backends.base import Density
from bayesmix.data.rows import Rows
from bayesmix.engines.base import Optimum
from bayesmix.engines.feed import Feed
from bayesmix.engines.starts.climb import Climber, climb_stream
from bayesmix.engines.starts.seeding import Seeder
from bayesmix.engines.starts.solutions import Judge, Solution
from bayesmix.errors import ModelError, require_count
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import on_accelerator
from bayesmix.runtime.tasks import in_background
from bayesmix.target.base import Target

SAMPLE_ROWS = 12_288
_MOST_OPTIMA = 8
_FLOAT32_NOISE = 1e-5  # in one row's log-likelihood


class Settings(NamedTuple):
    prior_weight: float = 1.0
    starts: int | None = None
    max_iter: int = 2000
    tol: float = 1e-8


def require_starts(starts: int | None) -> None:
    """Check an engine's `starts` option."""
    if starts is not None:
        require_count("starts", starts, most=100_000)


class Found(NamedTuple):
    density: Density  # of all rows, or of a stream's digest, tilted at the best optimum
    sample: Density  # of the rows that were searched, weighted up to all
    optima: list[Optimum]  # sound before collapsed, then best first
    landmarks: Rows

    @property
    def target(self) -> Target:
        """In the exact form, if the fast one loses digits on this data."""
        return self.density.target


class _Effort(NamedTuple):
    starts: int
    keep: int  # a start goes on if it is among the best `keep` so far

    @classmethod
    def suited_to(cls, target: Target, n_rows: int) -> "_Effort":
        work = n_rows * target.size * (1 if target.conjugate else 30)
        if not target.unit_free:  # each climb first has to find the data's scale
            return cls(16, 6)
        return cls(64, 64) if work < 1.5e5 else cls(24, 4) if work < 2e7 else cls(16, 3)


def search(
    feed: Feed, density: Density, seed: int, progress: Progress, settings: Settings, block_size: int | None = None
) -> Found:
    """`density` comes from `feed.density`, with this `block_size`."""
    found, precise = _search(feed, density, seed, progress, settings)
    target, exact = density.target, density.target.exact()
    if not precise and str(jax.tree.structure(exact)) != str(jax.tree.structure(target)):
        found = _search(feed, feed.density(exact, block_size), seed, progress, settings)[0] or found
    if found is None:
        raise ModelError(
            "The model's density or its gradient is not finite at any start. Check that every row lies within "
            "the support of some component, and that the priors allow the data's scale."
        )
    return found


def _search(feed: Feed, whole: Density, seed: int, progress: Progress, settings: Settings) -> tuple[Found | None, bool]:
    progress.stage("Searching for starts")
    target, rng = whole.target, np.random.default_rng([seed, 0])
    sample = feed.sample.subsample(max(SAMPLE_ROWS, 200 * target.n_components), rng)
    searching_all = feed.plain and sample is feed.rows
    searched = whole if searching_all else Feed(sample).density(target)
    total = float(feed.sample.weight.sum())
    # Starts pin rows by their labels, so one compiled climb serves pinned and free rows alike.
    labelled = searched.pinned(sample.label, sample.weight)
    climb = Climber(labelled, total, settings.prior_weight, progress)
    judge = Judge(labelled, sample, settings.prior_weight > 0, feed.n_rows / len(sample))
    seeder = Seeder(target.embed(sample.fields), sample.weight, sample.label, target.n_components)
    effort = _Effort.suited_to(target, len(sample))
    n_starts = settings.starts or (effort.starts if target.n_components > 1 else 1)
    rough_tol = max(settings.tol, 1e-6)

    def begin(number: int) -> Solution | None:
        rng = np.random.default_rng([seed, 1, number])
        labels = seeder(number, rng)
        u = np.zeros(target.size) if target.conjugate or not number else rng.normal(size=target.size) / 4
        u = climb.from_labels(u, labels, np.where(labels >= 0, sample.weight / judge.scale, 0))
        n_iter = 400 if effort.keep == effort.starts else 25
        solution = judge.examine(climb(u, min(n_iter, settings.max_iter), rough_tol))
        progress.advance()
        return solution

    def go_on(solution: Solution, climb: Climber, max_iter: int, tol: float) -> Solution | None:
        before = solution.optimum
        spent = before.iterations - 1 if climb.density is labelled else 0  # all rows get a budget of their own
        after = climb(before.u, max(1, min(max_iter, settings.max_iter - spent)), tol)
        progress.advance()
        return judge.examine(replace(after, starts=before.starts, iterations=before.iterations + after.iterations - 1))

    progress.extend(n_starts)
    ahead = backends.current().compiles and target.conjugate and feed.plain and not (searching_all or on_accelerator())
    with in_background(lambda: climb._replace(density=whole)(np.zeros(target.size), 1, 0.0) if ahead else None):
        first = begin(0)  # alone, so that the others find everything compiled, for the sample and for all rows
    solutions = judge.distinct(_finite([first, *backends.current().map_chains(begin, range(1, n_starts))]))
    if not solutions:
        return None, False
    if effort.keep < effort.starts:
        solutions = _leaders(solutions, effort.keep)
        progress.extend(len(solutions))
        solutions = judge.distinct(
            _finite(backends.current().map_chains(lambda s: go_on(s, climb, 300, rough_tol), solutions))
        )

    solutions = _ranked(solutions)
    contenders = _contenders(solutions, judge, 24 if effort.keep == effort.starts else effort.keep)
    shortlist = [
        (s, close) for n, (s, close) in enumerate(zip(solutions, contenders, strict=True)) if close or n < _MOST_OPTIMA
    ]
    if not searching_all:
        progress.stage("Climbing on all rows")
        climb = climb._replace(density=whole, recorded=not feed.stream)
    tol = max(settings.tol, _FLOAT32_NOISE * feed.placement.single / feed.n_rows**0.5)
    if feed.stream:
        polished, whole = _polish_stream(shortlist, climb, feed, judge, settings.max_iter, tol)
    else:
        progress.extend(len(shortlist))
        polished = backends.current().map_chains(
            lambda s: go_on(s[0], climb, settings.max_iter if s[1] else 2, tol), shortlist
        )
    solutions = _ranked(judge.distinct(_finite(polished)))[:_MOST_OPTIMA]
    if not solutions:
        return None, False
    best = solutions[0]
    optima = [replace(s.optimum, moved=judge.moved(best, s), gap_se=judge.gap_se(best, s)) for s in solutions]
    found = Found(whole, searched, optima, judge.landmarks(best, rng))
    return found, not (best.imprecise or best.optimum.collapsed)


def _polish_stream(
    shortlist: list[tuple[Solution, bool]], climb: Climber, feed: Feed, judge: Judge, max_iter: int, tol: float
) -> tuple[list[Solution | None], Density]:
    """Passes are costly, so an optimum that can't be the best only keeps the gap that it had on the sample."""
    contenders = [solution.optimum for solution, close in shortlist if close]
    climbed = [climb_stream(climb, feed, optimum.u, max_iter, tol) for optimum in contenders]
    optima = [replace(after, starts=before.starts) for before, (after, _) in zip(contenders, climbed, strict=True)]
    shift = optima[0].log_likelihood - contenders[0].log_likelihood
    for rest in (solution.optimum for solution, close in shortlist if not close):
        optima.append(replace(rest, objective=rest.objective + shift, log_likelihood=rest.log_likelihood + shift))
    return list(map(judge.examine, optima)), max(climbed, key=lambda pair: pair[0].objective)[1]


def _finite(solutions: list[Solution | None]) -> list[Solution]:
    return [solution for solution in solutions if solution is not None]


def _rank(solution: Solution) -> tuple[bool, float]:
    return solution.optimum.collapsed, -solution.objective


def _ranked(solutions: list[Solution]) -> list[Solution]:
    return sorted(solutions, key=_rank)


def _leaders(solutions: list[Solution], keep: int) -> list[Solution]:
    ranks = [_rank(solution) for solution in solutions]
    return [s for n, s in enumerate(solutions) if sum(earlier < ranks[n] for earlier in ranks[:n]) < keep]


def _contenders(ranked: list[Solution], judge: Judge, most: int) -> list[bool]:
    """Which solutions might yet be the best, given more iterations or the rows left out of the sample."""

    def close(solution: Solution) -> bool:
        slack = 10 + 3 * judge.gap_se(ranked[0], solution) * np.sqrt(judge.scale)
        return _rank(solution) <= (ranked[0].optimum.collapsed, slack - ranked[0].objective)

    return [place < most and close(solution) for place, solution in enumerate(ranked)]
