"""Whether the columns that a model holds independent within a class are so in the data."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.analysis import dependence
from bayesmix.data.domains import LEVEL
from bayesmix.data.groups import owners
from bayesmix.data.rows import Rows
from bayesmix.engines.scoring import Scorer, as_sampled
from bayesmix.record.record import Record
from bayesmix.resampling.bootstrap import Bootstrap
from bayesmix.resampling.refit import refitting
from bayesmix.runtime import Progress, require_memory
from bayesmix.runtime.numerics import Array, Params
from bayesmix.runtime.random import Purpose, generator
from bayesmix.runtime.tasks import map_tasks
from bayesmix.summaries.regression.responses import Curve

_MAX_LEVELS = 20  # in a two-way table; rarer ones are merged


@dataclass(frozen=True)
class Pairs:
    """The pairs of some columns that are independent in every class, and how those columns are cut into bins."""

    record: Record
    columns: Array  # positions in the schema
    n_bins: Array
    has_levels: Array
    first: Array  # of each pair, as a place in `columns`
    second: Array

    @classmethod
    def of(cls, record: Record, max_bins: float = np.inf) -> Self:
        """With `max_bins`, of evenly spaced columns that have about so many bins in all."""
        schema, parts = record.binding.schema, record.parts
        modelled = np.ones(len(schema.columns), bool)
        has_levels = modelled.copy()
        for part in parts:
            modelled[list(part.columns)] &= not part.family.given_total
            has_levels[list(part.columns)] &= not part.family.domain.measures and not part.is_regression
        n_levels = np.minimum([len(column.scores) for column in schema.columns], _MAX_LEVELS).astype(int)
        n_bins = np.where(has_levels, n_levels, dependence.N_QUANTILE_BINS)
        columns = np.flatnonzero(modelled)[:: 1 + int(n_bins[modelled].sum() / max_bins)]
        require_memory(8.0 * n_bins[columns].sum() ** 2, "The table of every pair of columns", "Fit fewer columns.")
        free = ~np.tri(len(columns), dtype=bool)
        for inside in (np.isin(columns, part.columns) for part in parts if part.family.joint):
            free &= ~np.outer(inside, inside)
        return cls(record, columns, n_bins[columns], has_levels[columns], *np.nonzero(free))

    def names(self, places: Array) -> list[str]:
        names = self.record.binding.schema.names
        return [names[column] for column in self.columns[places]]

    def residuals(self, rows: Rows, scorer: Scorer, members: Array, rng: np.random.Generator) -> dependence.Residuals:
        """For each pair. `members` [K, N] are the rows' responsibilities, under the first draw of `scorer`."""
        fields, members = rows.fields, (members * rows.weight)[:, owners(rows.fields)]
        y = fields["y"][:, self.columns]
        y = y.toarray() if sparse.issparse(y) else y.copy()
        for place in np.flatnonzero(self.n_bins == _MAX_LEVELS):
            y[:, place] = _commonest_first(y[:, place])
        codes = []
        for k, weight in enumerate(members):
            bins = y.copy() if not self.has_levels.all() else y
            for place in np.flatnonzero(~self.has_levels):
                values = self._given_covariates(y[:, place], self.columns[place], k, fields, scorer, rng)
                bins[:, place] = dependence.quantile_bins(values, weight)
            codes.append(bins)
        found = dependence.residuals(codes, members, self.n_bins, self.has_levels)
        return dependence.Residuals(*(values[self.first, self.second] for values in found))

    def _given_covariates(
        self, y: Array, column: int, k: int, fields: Params, scorer: Scorer, rng: np.random.Generator
    ) -> Array:
        """A regression's response as a randomised quantile residual (Dunn and Smyth 1996), and any other as it is."""
        part = next(part for part in self.record.parts if k in part.components and column in part.columns)
        if not part.is_regression:
            return y
        values = part.of_component(self.record.reported(scorer.take(np.arange(1))), k)
        distribution, seen = Curve.at(fields[part.field], part.linear, values).distribution(), np.nan_to_num(y)
        if part.family.domain is LEVEL:
            seen = np.array(self.record.binding.schema.columns[column].scores)[seen.astype(int)]
        above, below = distribution.cdf(seen)[0], distribution.cdf(np.nextafter(seen, -np.inf))[0]
        return np.where(np.isnan(y), np.nan, below + rng.random(len(y)) * (above - below))


def _commonest_first(codes: Array) -> Array:
    """Codes by falling frequency, with the rarest merged into one."""
    ranks = pd.Series(codes).value_counts().rank(method="first", ascending=False).clip(upper=_MAX_LEVELS) - 1
    return pd.Series(codes).map(ranks).to_numpy(float)


def table(record: Record, bootstrap: int) -> pd.DataFrame:
    """The result of `Fit.local_dependence`."""
    record.binding.require_families("Local dependence", "plot.ppc")
    pairs = Pairs.of(record)
    found = pd.DataFrame({"first": pairs.names(pairs.first), "second": pairs.names(pairs.second)})
    if found.empty:
        return found.assign(residual=np.nan, p=np.nan, p_adjusted=np.nan)

    def residuals(number: int) -> Array:
        rng = generator(record.seed, Purpose.DEPENDENCE, number)
        rows = (resampler.draw(rng) if number else resampler.rows).distinct
        density, optimum = resampler.refit(rows)
        scorer = as_sampled(record.draws).at(optimum.u[None])
        progress.advance()
        return pairs.residuals(rows, scorer, density.responsibilities(optimum.u)[0], rng).residual

    with refitting(record), Progress(record.show_progress) as progress:
        progress.stage("Simulating tables", 1 + bootstrap)
        resampler = Bootstrap.of(record)
        observed, simulated = residuals(0), map_tasks(residuals, range(1, 1 + bootstrap))
    alone, adjusted = dependence.p_values(observed, np.array(simulated)) if bootstrap else (np.nan, np.nan)
    found = found.assign(residual=observed, p=alone, p_adjusted=adjusted)
    found.attrs["columns"] = pairs.names(np.arange(len(pairs.columns)))
    return found.sort_values("residual", ascending=False, kind="stable", ignore_index=True)
