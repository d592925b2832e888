"""The rows of a fit as engines get them: held here, shared with other processes, or read in batches."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from bayesmix import backends
from bayesmix.backends.base import Density
from bayesmix.data.rows import Rows
from bayesmix.data.stream import Stream
from bayesmix.numerics import Array, Params, Tree
from bayesmix.runtime import Progress, checkpoint
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.tasks import map_tasks, n_cores
from bayesmix.target.base import Target
from bayesmix.target.blocks import Tilt, plan

_MOST_BATCHES_HELD = 8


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
        """A density with the log-likelihood and gradient of all rows at u. A stream's digest is tilted to have them."""
        if self.stream is None:
            return density
        coefficients, *own = density.tilted(None).statistics(u)
        add_up = partial(self._add_up, density.target, lambda batch: batch.statistics(u)[1:], progress)
        whole = checkpoint.step(u, add_up, own)
        return density.tilted(Tilt(coefficients, *jax.tree.map(np.subtract, list(whole), own)))

    def log_likelihoods(self, target: Target, params: Params, density: Density | None, progress: Progress) -> Array:
        """Of all rows, for each of the draws in `params` [S, ...]. `density` is this feed's, if it is at hand."""
        if self.stream is not None:
            name = jax.tree.map(lambda values: values[[0, -1]], params)
            add_up = partial(self._add_up, target, lambda batch: batch.log_likelihoods(params), progress)
            return checkpoint.step(name, add_up, 0)
        density = density or self.density(target)

        def score(draw: int) -> Array:
            progress.advance()
            return density.log_likelihoods({name: values[draw : draw + 1] for name, values in params.items()})

        n_draws = len(next(iter(params.values())))
        progress.extend(n_draws)
        return np.concatenate([score(0), *map_tasks(score, range(1, n_draws))])

    def _add_up(self, target: Target, work: Callable[[Density], Tree], progress: Progress) -> Tree:
        """One pass over the stream of every process. Batches are added in order, so the sum repeats exactly."""
        stream, own = self.stream, self.placement.local()
        assert stream is not None
        size = plan(target, self.sample).source.shape[1]

        def of_batch(batch: Any) -> Tree:
            result = work(backends.current().density(target, stream.encode(batch), None, own, size))
            progress.advance()
            return result

        def add_own() -> Tree:
            batches = stream.batches()
            totals: list[Tree] = []
            while held := list(itertools.islice(batches, min(n_cores(), _MOST_BATCHES_HELD) if totals else 1)):
                totals = [jax.tree.map(lambda *terms: sum(terms), *totals, *map_tasks(of_batch, held))]
            return totals[0]

        progress.extend(stream.n_batches)
        return jax.tree.map(lambda terms: terms.sum(0), self.placement.gather(self.placement.agree(add_own)))
