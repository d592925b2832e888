"""The parametric bootstrap: tables drawn from a fit's optimum, with the covariates and gaps of its own rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from bayesmix.backends import traced
from bayesmix.backends.base import Density
from bayesmix.data.rows import UNLABELLED, Rows
from bayesmix.density.base import Target
from bayesmix.engines.base import Optimum, as_key, random_key
from bayesmix.engines.feed import Feed
from bayesmix.engines.starts.optimiser import Optimiser
from bayesmix.result.record import Record
from bayesmix.result.uncertainty import unconstrained
from bayesmix.runtime import Progress, require_memory
from bayesmix.runtime.numerics import Array, Params

MAX_ITERATIONS, TOLERANCE = 300, 1e-6  # of a climb whose result is a test statistic


@traced
def _draw(target: Target, key: Array, u: Array, fields: Params) -> tuple[Array, Params]:
    return target.draw_rows(as_key(key), target.constrain(u)[0], fields)


def counts_rows(record: Record) -> bool:
    """Whether the weights say how often each row was seen, and not how many others it stands for."""
    return record.sampling is None and record.full_data is None and not (record.rows.weight % 1).any()


@dataclass(frozen=True)
class Replicator:
    """`u` is the maximum likelihood estimate, or with a `prior_weight` of 1 the posterior mode."""

    target: Target
    u: Array
    prior_weight: float
    rows: Rows  # one for each that was sampled

    @classmethod
    def of(cls, record: Record) -> Self:
        rows, target = record.counted.take(np.flatnonzero(record.counted.weight)), record.draws.target
        width = sum(int(np.prod(field.shape[1:])) for field in rows.fields.values())
        n_rows = rows.weight.sum() if counts_rows(record) else len(rows)
        require_memory(n_rows * width * (target.n_components + 3), "A simulated table", "Fit a sample of the rows.")
        if counts_rows(record):
            rows = rows.take(np.repeat(np.arange(len(rows)), rows.weight.astype(int)))
            rows = replace(rows, weight=np.ones(len(rows)))
        fields = {name: own.toarray() if sparse.issparse(own) else own for name, own in rows.fields.items()}
        best = np.nanargmax(record.draws.stats["total_log_likelihood"].ravel(), keepdims=True)
        (u,) = unconstrained(target, record.scorer.take(best).params)
        has_prior = record.engine.has_posterior or getattr(record.engine, "map", False)
        start = cls(target, u, float(has_prior), replace(rows, fields=fields))
        return replace(start, u=start.refit(start.rows.distinct)[1].u)

    def draw(self, rng: np.random.Generator) -> Rows:
        """A new table. A row keeps its gaps, and has a known class if it had one."""
        z, drawn = _draw(self.target, random_key(rng), self.u, self.rows.fields)
        fields = {
            name: np.where(np.isnan(own), np.nan, drawn[name]) if np.isnan(own).any() else drawn[name]
            for name, own in self.rows.fields.items()
        }
        return replace(self.rows, fields=fields, label=np.where(self.rows.label == UNLABELLED, UNLABELLED, z))

    def refit(self, rows: Rows) -> tuple[Density, Optimum]:
        """The density of a table, and its optimum above the one that it was drawn from."""
        density = Feed(rows).density(self.target)
        optimiser = Optimiser(density, rows.weight.sum(), self.prior_weight, Progress(False))
        return density, optimiser.climb(self.u, MAX_ITERATIONS, TOLERANCE)
