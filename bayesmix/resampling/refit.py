"""Fitting again: other rows, another model or another engine, on the fit's own back end, devices and precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from bayesmix import backends
from bayesmix.backends.base import Density
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.engines.base import SCORING_BUDGET, Draws, Engine, Optimum
from bayesmix.engines.em import EM
from bayesmix.engines.feed import Feed, Guess
from bayesmix.engines.run import run_engine
from bayesmix.engines.scoring import as_sampled
from bayesmix.engines.starts.optimiser import Optimiser
from bayesmix.record.record import Record, cached
from bayesmix.runtime import Progress
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.tasks import limit_threads


@dataclass(frozen=True)
class Refit:
    """Another fit like the record's, to `rows`. A `guess` competes with the search's own starts."""

    record: Record
    rows: Rows
    guess: Guess | None = None

    @property
    def feed(self) -> Feed:
        # A sample of the rows is the same in every process, so a mesh would count it once for each.
        placement = self.record.placement.replace(mesh=None) if self.record.full_data else self.record.placement
        return Feed(self.rows.distinct, placement, guess=self.guess)

    def run(self, engine: Engine, progress: Progress, target: Target | None = None) -> Draws:
        """From fresh starts. It is for scores, so chains don't wait for spare components to settle."""
        record, backend = self.record, backends.preferred(self.record.backend)
        return run_engine(
            engine, target or record.binding.target, self.feed, record.seed, backend, progress, budget=SCORING_BUDGET
        ).draws

    def climb(self, u: Array, prior_weight: float, max_iter: int, tol: float) -> tuple[Density, Optimum]:
        """The rows' density, and its optimum above u [P]. Call it within `refitting`."""
        density = self.feed.density(self.record.draws.target)
        return density, Optimiser(density, self.rows.weight.sum(), prior_weight, Progress(False)).climb(
            u, max_iter, tol
        )


@contextmanager
def refitting(record: Record) -> Iterator[None]:
    """Work on the back end that made the fit. Calls that span devices must all be made in one order."""
    with (
        backends.using(backends.preferred(record.backend)),
        limit_threads(None if record.placement.mesh is None else 1),
    ):
        yield


def maximised(record: Record) -> Record:
    """The record of the same model at its maximum likelihood, which is what AIC and BIC are defined at."""
    return _by_em(record) if record.engine.uses_prior else record


@cached
def _by_em(record: Record) -> Record:
    with Progress(record.show_progress) as progress:
        draws = Refit(record, record.rows).run(EM(), progress)
    return replace(record, engine=EM(), draws=draws, permutation=as_sampled(draws).permutation, all_draws=None)
