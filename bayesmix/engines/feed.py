"""The rows of a fit as engines get them: held here, shared with other processes, or read in batches."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax import lax

from bayesmix.backends.xla.compiled import Compiled
from bayesmix.backends.xla.kernel import density_and_gradient, sweep
from bayesmix.data.rows import Rows
from bayesmix.data.stream import Stream
from bayesmix.numerics import Array, Params, Tree
from bayesmix.runtime import Progress, checkpoint
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.tasks import map_tasks, n_cores
from bayesmix.target.base import Target
from bayesmix.target.blocks import Blocks, Layout, Tilt, arrange, plan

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

    def plan(self, target: Target, size: int | None = None, by_pattern: bool = True) -> Layout:
        placement = Placement() if self.stream else self.placement
        return plan(target, self.rows, size, self.sample, placement, by_pattern)

    def arrange(self, target: Target, size: int | None = None) -> Blocks:
        """Blocks of all rows, or of a stream's digest."""
        return arrange(target, self.rows, self.plan(target, size))

    def density(self, target: Target) -> Any:
        return SimpleNamespace(value_and_gradient=lambda u, w: density_and_gradient(target, u, self.arrange(target), w))

    def near(self, target: Target, u: Array, blocks: Blocks, progress: Progress) -> Blocks:
        """Blocks with the log-likelihood and gradient of all rows at u. A stream's digest is tilted to have them."""
        if self.stream is None:
            return blocks
        blocks = blocks._replace(tilt=None)
        coefficients, *own = _statistics(target, u, blocks)
        whole = checkpoint.step(u, lambda: self._add_up(target, lambda b: _statistics(target, u, b)[1:], progress), own)
        return blocks._replace(tilt=Tilt(coefficients, *jax.tree.map(np.subtract, list(whole), own)))

    def log_likelihoods(self, target: Target, params: Params, blocks: Blocks | None, progress: Progress) -> Array:
        """Of all rows, for each of the draws in `params` [S, ...]. `blocks` are those of `arrange`, if at hand."""
        if self.stream is not None:
            name = jax.tree.map(lambda values: values[[0, -1]], params)
            return checkpoint.step(
                name, lambda: self._add_up(target, lambda b: _scores(target, params, b), progress), 0
            )
        blocks = blocks or self.arrange(target)

        def score(draw: int) -> Array:
            progress.advance()
            return _scores(target, {name: values[draw : draw + 1] for name, values in params.items()}, blocks)

        n_draws = len(next(iter(params.values())))
        progress.extend(n_draws)
        return np.concatenate([score(0), *map_tasks(score, range(1, n_draws))])

    def _add_up(self, target: Target, work: Callable[[Blocks], Tree], progress: Progress) -> Tree:
        """One pass over the stream of every process. Batches are added in order, so the sum repeats exactly."""
        stream, own = self.stream, self.placement.local()
        assert stream is not None
        size = plan(target, self.sample).source.shape[1]

        def of_batch(batch: Any) -> Tree:
            rows = stream.encode(batch)
            result = work(arrange(target, rows, plan(target, rows, size, placement=own)))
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


@Compiled
def _statistics(target: Target, u: Array, blocks: Blocks) -> list[Tree]:
    coefficients = target.coefficients(target.constrain(u)[0])
    return [coefficients, *sweep(target, coefficients, blocks)]


@Compiled
def _scores(target: Target, params: Params, blocks: Blocks) -> Array:
    return lax.map(lambda draw: sweep(target, target.coefficients(draw), blocks)[0], params)
