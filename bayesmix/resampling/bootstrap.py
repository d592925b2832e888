"""The parametric bootstrap: tables drawn from a fit's optimum, with the covariates and gaps of its own rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesmix.backends.base import Density
from bayesmix.data.rows import Rows, numbers_in_row
from bayesmix.engines.base import Optimum, params_at
from bayesmix.record.record import Record
from bayesmix.record.uncertainty import unconstrained
from bayesmix.resampling import simulate
from bayesmix.resampling.refit import Refit
from bayesmix.runtime import require_memory
from bayesmix.runtime.numerics import Array, Params

MAX_ITERATIONS, TOLERANCE = 300, 1e-6  # of a climb whose result is a test statistic


@dataclass(frozen=True)
class Bootstrap:
    """`u` is the maximum likelihood estimate, or after an engine that uses the prior, the posterior mode.

    Use it within `refitting(record)`.
    """

    record: Record
    u: Array
    rows: Rows  # one for each that was sampled

    @classmethod
    def of(cls, record: Record) -> Self:
        rows = record.counted.positive
        n_cells = (rows.weight.sum() if record.has_counts else len(rows)) * numbers_in_row(rows.fields)
        require_memory(n_cells * (record.n_components + 3), "A simulated table", "Fit a sample of the rows.")
        rows = rows.written_out() if record.has_counts else rows
        (u,) = unconstrained(record.draws.target, record.best.params)
        start = cls(record, u, replace(rows, fields=rows.dense_fields))
        return replace(start, u=start.refit(start.rows)[1].u)

    @cached_property
    def _params(self) -> Params:
        return params_at(self.record.draws.target, self.u[None])

    def draw(self, rng: np.random.Generator) -> Rows:
        return simulate.replicate(self.record.draws.target, self._params, self.rows, rng)

    def refit(self, rows: Rows) -> tuple[Density, Optimum]:
        """The density of a table's distinct rows, and its optimum above the one that it was drawn from."""
        return Refit(self.record, rows).climb(self.u, float(self.record.engine.uses_prior), MAX_ITERATIONS, TOLERANCE)
