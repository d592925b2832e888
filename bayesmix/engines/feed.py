"""The rows of a fit as engines get them: held here, shared with other processes, or read in batches."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesmix import backends
from bayesmix.backends.base import Density
from bayesmix.data.rows import Rows
from bayesmix.data.stream import Stream
from bayesmix.density.base import Target
from bayesmix.density.blocks import FirstOrderCorrection, plan
from bayesmix.runtime import Progress, checkpoint
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.numerics import Array, Params, Tree
from bayesmix.runtime.tasks import map_tasks, n_cores

_MAX_BATCHES_HELD = 8
_WORK_IN_CALL = 2e7  # rows x parameters x draws
_MAX_DRAWS_IN_CALL = 500


class Guess(NamedTuple):
    """Where the search is asked to look: from rows whose labels are a guess at z, and from a point u [P]."""

    rows: Rows | None = None
    u: Array | None = None


@dataclass(frozen=True)
class Feed:
    """`rows` are distinct, and weighted by how often each occurs.

    Where they are only this process's share, `digest` stands for the `count` rows of all processes. Where
    there is a `stream`, `rows` is that digest too.
    """

    rows: Rows
    placement: Placement = field(default_factory=Placement)
    digest: Rows | None = None
    count: int = 0
    stream: Stream | None = None
    guess: Guess | None = None
    optima: tuple[Any, ...] = ()  # those of an earlier search, which replace the search
    confined: int = 0  # how many of the first of them engines keep to

    @property
    def sample(self) -> Rows:
        """Rows weighted to stand for all, and the same in every process."""
        return self.rows if self.digest is None else self.digest

    @property
    def n_rows(self) -> int:
        return self.count or len(self.rows)

    @property
    def plain(self) -> bool:
        """Whether all rows are held in float64 on one device."""
        return self.digest is None and self.placement.mesh is None and not self.placement.single

    def density(self, target: Target, block_size: int | None = None) -> Density:
        """On the current back end, of all rows or of a stream's digest."""
        placement = Placement() if self.stream else self.placement
        return backends.current().density(target, self.rows, self.sample, placement, block_size)

    def near(self, u: Array, density: Density, progress: Progress) -> Density:
        """A density with the log-likelihood and gradient of all rows at u: for a stream, its digest, corrected."""
        return density if self.stream is None else corrected_to(self.statistics(u, density, progress), u, density)

    def statistics(self, u: Array, density: Density, progress: Progress) -> list[Tree]:
        """The log-likelihood of all rows at u, and its gradient with respect to the coefficients."""
        if self.stream is None:
            return density.statistics(u)[1:]
        add_up = partial(self._add_up, density.target, lambda batch, _: batch.statistics(u)[1:], progress)
        return list(checkpoint.step(u, add_up, density.corrected(None).statistics(u)[1:]))

    def gradients(self, u: Array, density: Density, progress: Progress) -> tuple[Array, Array]:
        """The log posterior of all rows [S] and its gradient at each of u [S, P]. A stream is read once for all."""
        if self.stream is None:
            return checkpoint.step(u, partial(gradients_at, density, u, 1.0, progress), (0, 0))

        def of_batch(batch: Density, share: float) -> tuple[Array, Array]:
            return gradients_at(batch, u, share, progress)  # each batch adds its share of the prior

        return checkpoint.step(u, partial(self._add_up, density.target, of_batch, progress), (0, 0))

    def log_likelihoods(self, target: Target, params: Params, density: Density | None, progress: Progress) -> Array:
        """Of all rows, for each of the draws in `params` [S, ...]. `density` is this feed's, if it is at hand."""
        if self.stream is not None:
            name = jax.tree.map(lambda values: values[[0, -1]], params)
            add_up = partial(self._add_up, target, lambda batch, _: batch.log_likelihoods(params), progress)
            return checkpoint.step(name, add_up, 0)
        density, n_draws = density or self.density(target), len(next(iter(params.values())))
        size = int(np.clip(_WORK_IN_CALL / (self.n_rows * max(target.size, 1)), 1, min(n_draws, _MAX_DRAWS_IN_CALL)))
        # The last call is padded, so that all have one shape.
        first, *others = np.minimum(np.arange(n_draws + -n_draws % size), n_draws - 1).reshape(-1, size)

        def score(draws: Array) -> Array:
            progress.advance()
            return density.log_likelihoods({name: values[draws] for name, values in params.items()})

        progress.extend(1 + len(others))
        return np.concatenate([score(first), *map_tasks(score, others)])[:n_draws]

    def _add_up(self, target: Target, work: Callable[[Density, float], Tree], progress: Progress) -> Tree:
        """One pass over the stream of every process. `work` takes a batch and its share of the rows.

        Batches are added in order, so the sum repeats exactly.
        """
        stream, own = self.stream, self.placement.local()
        assert stream is not None
        size = plan(target, self.sample)[0].source.shape[1]

        def of_batch(batch: Any) -> Tree:
            density = backends.current().density(target, stream.encode(batch), None, own, size)
            result = work(density, len(batch) / self.n_rows)
            progress.advance()
            return result

        def add_own() -> Tree:
            batches = stream.batches()
            totals: list[Tree] = []
            while held := list(itertools.islice(batches, min(n_cores(), _MAX_BATCHES_HELD) if totals else 1)):
                totals = [jax.tree.map(lambda *terms: sum(terms), *totals, *map_tasks(of_batch, held))]
            return totals[0]

        progress.extend(stream.n_batches)
        return jax.tree.map(lambda terms: terms.sum(0), self.placement.gather(self.placement.agree(add_own)))


def corrected_to(statistics: list[Tree], u: Array, sample: Density) -> Density:
    """The sample's density, corrected to first order so that at u it has these `Feed.statistics`."""
    coefficients, *own = sample.corrected(None).statistics(u)
    return sample.corrected(FirstOrderCorrection(coefficients, *jax.tree.map(np.subtract, list(statistics), own)))


def gradients_at(density: Density, u: Array, prior_weight: float, progress: Progress) -> tuple[Array, Array]:
    """The objective [S] and its gradient at each of u [S, P], where each costs enough to be a task of its own."""

    def evaluate(point: Array) -> tuple[Array, Array, Array]:
        progress.advance()
        return density.value_and_gradient(point, prior_weight)

    progress.extend(len(u))
    values, _, gradients = map(np.array, zip(evaluate(u[0]), *map_tasks(evaluate, u[1:]), strict=True))
    return values, gradients
