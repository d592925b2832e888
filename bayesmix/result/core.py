"""What a fit holds, and the plumbing that its methods share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesmix.analysis.diagnostics import Diagnostics
from bayesmix.analysis.scoring import Reducer, Scorer
from bayesmix.data.rows import Rows
from bayesmix.engines.base import Draws, Engine
from bayesmix.errors import DataError, ModelError
from bayesmix.numerics import Array
from bayesmix.runtime import Progress, computing
from bayesmix.target.base import Binding

_QUIET_WORK = 1e8  # draws x rows x components that finish before a bar could be read


@dataclass(frozen=True, repr=False, eq=False)
class FitCore:
    model: Any
    engine: Engine
    seed: int
    diagnostics: Diagnostics
    _binding: Binding
    _rows: Rows
    _draws: Draws
    _permutation: Array  # [S, K]: component k of draw s is component _permutation[s, k] of the raw draw
    _show_progress: bool = True

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._draws.target, self._draws.flat, self._permutation)

    @property
    def _unconditional(self) -> Any:
        """The fit with all of its draws, where this one keeps those with one number of clusters."""
        return self

    def _read(self, data: Any = None, rows: Any = None) -> Rows:
        """The training rows or new data, or those of them at positions `rows`."""
        found = self._rows if data is None else self._binding.read(data)
        if rows is None:
            return found
        try:
            positions = np.atleast_1d(np.arange(len(found))[list(rows) if isinstance(rows, tuple) else rows])
        except IndexError as error:
            raise DataError(
                f"rows must be positions from 0 to {len(found) - 1}, a slice, or a mask of {len(found)} booleans."
            ) from error
        if not len(positions):
            raise DataError("rows selects nothing. Pass at least one position.")
        return found.take(positions)

    def _reduce(self, rows: Rows, reduce: Reducer, stage: str = "Scoring rows") -> tuple[Array, ...]:
        show = self._show_progress and len(rows) * self._permutation.size > _QUIET_WORK
        with computing(), Progress(show) as progress:
            return self._scorer.map(rows, reduce, progress, stage)

    def _require_draws(self, what: str, instead: str) -> None:
        if self.engine.kind == "point":
            raise ModelError(
                f'{what} needs posterior draws, and EM gives one point. {instead}, or fit with engine="nuts".'
            )
