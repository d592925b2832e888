"""Whether the columns that a model holds independent within a class are so in the data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from bayesmix.analysis import dependence
from bayesmix.analysis.diagnostics import Finding
from bayesmix.analysis.scoring import Scorer
from bayesmix.data.domains import BINARY, COUNT, LEVEL
from bayesmix.data.groups import PRESENT
from bayesmix.data.rows import Rows
from bayesmix.engines.base import constrain_draws
from bayesmix.errors import ModelError, listing
from bayesmix.families.multinomial import Multinomial
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.part import Part
from bayesmix.models.mixture.regression import RegressionPart
from bayesmix.result.record import Record
from bayesmix.result.replicates import Replicator, counts_rows
from bayesmix.result.responses import Curve
from bayesmix.result.uncertainty import reported
from bayesmix.runtime import Progress, require_memory
from bayesmix.runtime.numerics import Array
from bayesmix.runtime.random import Purpose, generator
from bayesmix.runtime.tasks import map_tasks

_CHECKED_ROWS, _CHECKED_BINS, _CHECKED_DRAWS = 4000, 400, 8  # of the check that every fit gets
_FALSE_ALARM, _GROSS_EFFECT = 1e-4, 0.2  # dependence is gross if chance is ruled out, and Cohen's w is this large
_MAX_LEVELS = 20  # in a two-way table; rarer ones are merged


@dataclass(frozen=True)
class Pairs:
    """The pairs of some columns that are independent in every class, and how those columns are cut into bins."""

    record: Record
    binding: MixtureBinding
    columns: Array  # positions in the schema
    n_bins: Array
    has_levels: Array
    first: Array  # of each pair, as a place in `columns`
    second: Array

    @classmethod
    def of(cls, record: Record, binding: MixtureBinding, max_bins: float = np.inf) -> Self:
        """With `max_bins`, of evenly spaced columns that have about so many bins in all."""
        schema, parts = binding.schema, binding.target.parts
        modelled = np.ones(len(schema.columns), bool)
        has_levels = modelled.copy()
        for part in parts:
            own = np.asarray(part.columns)
            modelled[own] &= not isinstance(part.family, Multinomial)  # it takes their total as given
            has_levels[own] &= part.family.domain in (BINARY, LEVEL) and not isinstance(part, RegressionPart)
        n_levels = np.minimum([len(column.scores) for column in schema.columns], _MAX_LEVELS)
        n_bins = np.where(has_levels, n_levels, dependence.N_QUANTILE_BINS)
        columns = np.flatnonzero(modelled)[:: 1 + int(n_bins[modelled].sum() / max_bins)]
        require_memory(8.0 * n_bins[columns].sum() ** 2, "The table of every pair of columns", "Fit fewer columns.")
        free = ~np.tri(len(columns), dtype=bool)
        for inside in (np.isin(columns, part.columns) for part in parts if part.family.joint):
            free &= ~np.outer(inside, inside)
        return cls(record, binding, columns, n_bins[columns], has_levels[columns], *np.nonzero(free))

    def names(self, places: Array) -> list[str]:
        names = self.binding.schema.names
        return [names[column] for column in self.columns[places]]

    def residuals(self, rows: Rows, scorer: Scorer, members: Array, rng: np.random.Generator) -> dependence.Residuals:
        """For each pair. `members` [K, N] are the rows' responsibilities, under the first draw of `scorer`."""
        fields, members = rows.fields, members * rows.weight
        if PRESENT in fields:
            members = members.repeat(fields[PRESENT].sum(1), 1)
            fields = {name: own[fields[PRESENT]] for name, own in fields.items() if own.ndim > 2}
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
        self, y: Array, column: int, k: int, fields: dict[str, Array], scorer: Scorer, rng: np.random.Generator
    ) -> Array:
        """A regression's response as a randomised quantile residual (Dunn and Smyth 1996), and any other as it is."""
        part = next(part for part in self.binding.target.parts if k in part.components and column in part.columns)
        if not isinstance(part, RegressionPart):
            return y
        values = reported(self.record, scorer.take(np.arange(1)))
        names = [name for name in values if name.startswith(part.prefix) and name not in ("pi", "gate")]
        own = {name.removeprefix(part.prefix): values[name][:, part.components.index(k)] for name in names}
        distribution, seen = Curve.at(fields[part.field], part.family, own).distribution(), np.nan_to_num(y)
        if part.family.domain is LEVEL:
            seen = np.array(self.binding.schema.columns[column].scores)[seen.astype(int)]
        above, below = distribution.cdf(seen)[0], distribution.cdf(np.nextafter(seen, -np.inf))[0]
        return np.where(np.isnan(y), np.nan, below + rng.random(len(y)) * (above - below))


def _commonest_first(codes: Array) -> Array:
    """Codes by falling frequency, with the rarest merged into one."""
    ranks = pd.Series(codes).value_counts().rank(method="first", ascending=False).clip(upper=_MAX_LEVELS) - 1
    return pd.Series(codes).map(ranks).to_numpy(float)


def table(record: Record, bootstrap: int) -> pd.DataFrame:
    """The result of `Fit.local_dependence`."""
    if record.mixture is None:
        raise ModelError("Only a bm.Mixture says which columns are independent. For your own program, use plot.ppc.")
    pairs = Pairs.of(record, record.mixture)
    found = pd.DataFrame({"first": pairs.names(pairs.first), "second": pairs.names(pairs.second)})
    if found.empty:
        return found.assign(residual=np.nan, p=np.nan, p_adjusted=np.nan)

    def residuals(number: int) -> Array:
        rng = generator(record.seed, Purpose.DEPENDENCE, number)
        rows = (replicator.draw(rng) if number else replicator.rows).distinct
        density, optimum = replicator.refit(rows)
        params, _ = constrain_draws(replicator.target, optimum.u[None, None])
        scorer = Scorer(replicator.target, {n: own[0] for n, own in params.items()}, np.sort(record.permutation[:1]))
        progress.advance()
        return pairs.residuals(rows, scorer, density.responsibilities(optimum.u)[0], rng).residual

    with record.computing(), Progress(record.show_progress) as progress:
        progress.stage("Simulating tables", 1 + bootstrap)
        replicator = Replicator.of(record)
        observed, simulated = residuals(0), map_tasks(residuals, range(1, 1 + bootstrap))
    alone, adjusted = dependence.p_values(observed, np.array(simulated)) if bootstrap else (np.nan, np.nan)
    found = found.assign(residual=observed, p=alone, p_adjusted=adjusted)
    found.attrs["columns"] = pairs.names(np.arange(len(pairs.columns)))
    return found.sort_values("residual", ascending=False, kind="stable", ignore_index=True)


def findings(record: Record) -> Iterator[Finding]:
    """Gross dependence. It needs no simulation, since a fitted model's residuals lie below chi-squared ones."""
    if record.mixture is None or not len((pairs := Pairs.of(record, record.mixture, _CHECKED_BINS)).first):
        return
    rng, rows = generator(record.seed, Purpose.DEPENDENCE), record.rows.take(np.flatnonzero(record.rows.weight))
    rows = rows.take(np.sort(rng.permutation(len(rows))[:_CHECKED_ROWS]))
    if not counts_rows(record):  # scaled to Kish's effective number of rows
        rows = replace(rows, weight=rows.weight * min(1, rows.weight.sum() / (rows.weight @ rows.weight)))
    scorer = record.scorer.thinned(_CHECKED_DRAWS)
    found = pairs.residuals(rows, scorer, np.nan_to_num(scorer.responsibilities(rows).mean(1).T), rng)
    beyond_chance = special.chdtrc(np.maximum(found.df, 1), found.deviance) < _FALSE_ALARM / len(found.df)
    gross = beyond_chance & (found.deviance - found.df > _GROSS_EFFECT**2 * found.n_rows)
    doubtful = np.isin(pairs.columns, [c for part in record.parts if _follows_covariates(part) for c in part.columns])
    gross &= ~(doubtful[pairs.first] | doubtful[pairs.second])
    if gross.any():
        worst = np.argmax(np.where(gross, found.residual, -1), keepdims=True)
        names = [*pairs.names(pairs.first[worst]), *pairs.names(pairs.second[worst])]
        others = f", the worst of {gross.sum():,} such pairs" if gross.sum() > 1 else ""
        yield Finding(
            "dependence",
            f"Columns {listing(names)} are strongly dependent within the classes{others}, and the model holds them "
            "independent. That makes assignments look too sure, and calls for too many classes. Model the pair "
            f"jointly, with the block {_block(record.mixture, *names)} in Columns, or drop one of the two. "
            "fit.local_dependence() lists every pair.",
        )


def _follows_covariates(part: Part) -> bool:
    """Whether its bins may depend on a row's bounds or covariates, so that only simulation can judge its pairs."""
    if isinstance(part, RegressionPart):
        return part.bounds is not None or part.family.random is not None
    return part.bounds is not None and bool(part.bounds.columns)


def _block(binding: MixtureBinding, *names: str) -> str:
    """An entry of `Columns` that lets the two depend on each other."""
    family: dict[str, Any] = {name: choice.family for choice in binding.choices for name in choice.columns}
    has_levels = {name: family[name].domain in (BINARY, LEVEL) for name in names}
    if all(has_levels.values()):
        return f"{names!r}: Categorical(joint=True)"
    response, covariate = sorted(names, key=has_levels.__getitem__)
    if family[response].domain is not COUNT and family[covariate].domain.continuous:
        return f"{names!r}: Gaussian()"
    response, covariate = (name if name.isidentifier() else f"`{name}`" for name in (response, covariate))
    counts = ", Poisson()" if family[response.strip("`")].domain is COUNT else ""
    return f'{response.strip("`")!r}: Regression("{response} ~ {covariate}"{counts})'
