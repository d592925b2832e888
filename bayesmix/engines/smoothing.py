"""Scoring linked rows under every draw. A row's responsibilities depend on all the rows of its unit.

A unit that is too long for one block is swept forward once, for what its earlier rows say to each block, and then back.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesmix import backends
from bayesmix.data.links import UNIT, LinkedRows, Steps, Units
from bayesmix.data.rows import Rows
from bayesmix.density.base import Target
from bayesmix.runtime import Progress
from bayesmix.runtime.devices import Placement
from bayesmix.runtime.numerics import Array, Params
from bayesmix.runtime.tasks import map_tasks

_MAX_NUMBERS_IN_BLOCK = 4_000_000
_FEWEST_STEPS = 64


@dataclass(frozen=True)
class Smoother:
    """`params` and `permutation` are a `Scorer`'s, and `reduce` is as in its `map`."""

    target: Target
    params: Params
    permutation: Array

    def of_rows(
        self, rows: LinkedRows, reduce: Callable[..., tuple[Array, ...]], progress: Progress, stage: str
    ) -> tuple[Array, ...]:
        """A row's log-likelihood is given those before it. Units that repeat are scored once."""
        whole, positions = rows.context
        steps, first_step, unit = _distinct(whole, whole.fields[UNIT][positions])
        wanted, codes = np.unique(steps.places[first_step[unit] + whole.rank[positions]], return_inverse=True)
        size, draws = self.target.n_components, np.arange(len(self.permutation))[:, None]

        def of_run(run: list[range]) -> list[tuple[Array, ...]]:
            found = []
            for block, table in self._swept(steps, run, size, progress):
                if len(own := wanted[slice(*np.searchsorted(wanted, [block.start, block.stop]))]):
                    table = table[..., own - block.start] if len(own) < len(block) else table
                    copies = steps.copies[own]
                    found.append(reduce(table[draws, self.permutation], table[:, -1] / np.where(copies > 0, copies, 1)))
            return found[::-1]

        parts = [part for run in self._over_runs(of_run, steps, size, progress, stage) for part in run]
        return tuple(np.concatenate(own)[codes] for own in zip(*parts, strict=True))

    def of_units(
        self, units: Units, reduce: Callable[..., tuple[Array, ...]], progress: Progress, stage: str
    ) -> tuple[Array, ...]:
        """In place of responsibilities, a unit has the probabilities of its first state [S, M, B]."""
        steps, _, codes = _distinct(units.rows, units.fields[UNIT])
        _, size, n_states = self.target.coupling

        def of_run(run: list[range]) -> tuple[Array, ...]:
            total: Any = 0.0
            for block, table in self._swept(steps, run, size + n_states, progress):
                starts = np.flatnonzero(steps.first[block.start : block.stop])
                total = total + np.add.reduceat(table[:, size:], starts if len(starts) else [0], -1)
            return reduce(total[:, :-1], total[:, -1])

        parts = self._over_runs(of_run, steps, size + n_states, progress, stage)
        return tuple(np.concatenate(own)[codes] for own in zip(*parts, strict=True))

    def whole(self, steps: Steps) -> Iterator[tuple[slice, Array]]:
        """A few draws at a time, the posterior probability of every entry [S, entries, steps], by the raw labels."""
        coupling, density = self.target.coupling, self._density(steps)
        size = max(1, _MAX_NUMBERS_IN_BLOCK // (coupling.n_entries * len(steps)))
        for draws in (slice(first, first + size) for first in range(0, len(self.permutation), size)):
            params, messages = {name: own[draws] for name, own in self.params.items()}, self._no_messages[draws]
            yield draws, density.smoothed(params, messages, coupling.n_entries)[0][:, :-1]

    @property
    def _no_messages(self) -> Array:
        return np.zeros((len(self.permutation), 2, self.target.coupling.n_states))

    def _density(self, steps: Steps) -> Any:
        return backends.current().density(self.target, steps, None, Placement(), None)

    def _over_runs(
        self, work: Callable[[list[range]], Any], steps: Steps, n_kept: int, progress: Progress, stage: str
    ) -> list[Any]:
        """A run is one block of whole units, or the blocks of one long unit. A power of two is never padded."""
        size = 2 ** int(np.log2(max(_FEWEST_STEPS, _MAX_NUMBERS_IN_BLOCK / (len(self.permutation) * (n_kept + 1)))))
        bounds, runs, place = np.r_[np.flatnonzero(steps.first), len(steps)], [], 0
        while place < len(bounds) - 1:
            begin, place = (
                bounds[place],
                max(int(np.searchsorted(bounds, bounds[place] + size, "right")) - 1, place + 1),
            )
            runs.append([range(first, min(first + size, bounds[place])) for first in range(begin, bounds[place], size)])
        progress.stage(stage, sum(map(len, runs)))
        return [work(runs[0]), *map_tasks(work, runs[1:])]

    def _swept(self, steps: Steps, run: list[range], n_kept: int, progress: Progress) -> Iterator[tuple[range, Array]]:
        """From the last block to the first, each with its table [S, n_kept + 1, B]."""
        densities = [self._density(steps.take(np.arange(block.start, block.stop))) for block in run]
        messages, after = [self._no_messages], self._no_messages[:, 1]
        for density in densities[:-1]:
            messages.append(density.smoothed(self.params, messages[-1], 0)[1] * 1.0)
            messages[-1][:, 1] = 0
        for block, density, given in zip(run[::-1], densities[::-1], messages[::-1], strict=True):
            table, passed = density.smoothed(self.params, np.stack([given[:, 0], after], 1), n_kept)
            after = passed[:, 1]
            progress.advance()
            yield block, table


def _distinct(rows: LinkedRows, codes: Array) -> tuple[Steps, Array, Array]:
    """The steps of each distinct one of these units, where each one's rows begin, and which each code is."""
    kind = pd.factorize(rows.unit_hashes[codes])[0]
    chosen = codes[np.unique(kind, return_index=True)[1]]
    own = rows.of_units(Rows.of({UNIT: chosen}, rows.names[chosen]))
    return own.steps(), np.searchsorted(own.fields[UNIT], np.arange(len(chosen))), kind
