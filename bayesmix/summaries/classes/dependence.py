"""Whether the columns that a model holds independent within a class are so in the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesmix.analysis import dependence
from bayesmix.backends import traced
from bayesmix.data.domains import LEVEL
from bayesmix.data.groups import owners
from bayesmix.data.links import WAVE
from bayesmix.data.rows import Rows, group_codes
from bayesmix.data.schema import COVARIATES
from bayesmix.engines.scoring import Scorer, as_sampled
from bayesmix.models.mixture.part import Part
from bayesmix.record.record import Record
from bayesmix.resampling.bootstrap import Bootstrap
from bayesmix.resampling.refit import refitting
from bayesmix.runtime import Progress, require_memory
from bayesmix.runtime.numerics import Array, Params
from bayesmix.runtime.random import Purpose, generator
from bayesmix.runtime.tasks import map_tasks
from bayesmix.summaries.regression.responses import Curve

_MAX_LEVELS = 20  # in a two-way table; rarer ones are merged
_FEW_VALUES = 10  # of a numeric covariate, which are then not cut at quartiles


@dataclass(frozen=True)
class Pairs:
    """The pairs of some columns that are independent given the class and any trait, and how they are cut into bins."""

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
        for inside in (np.isin(columns, part.columns) for part in parts if part.family.joint and not part.has_trait):
            free &= ~np.outer(inside, inside)
        return cls(record, columns, n_bins[columns], has_levels[columns], *np.nonzero(free))

    def names(self, places: Array) -> list[str]:
        names = self.record.binding.schema.names
        return [names[column] for column in self.columns[places]]

    def residuals(self, rows: Rows, scorer: Scorer, members: Array, rng: np.random.Generator) -> dependence.Residuals:
        """For each pair. `members` [K, N] are the rows' responsibilities, under the first draw of `scorer`."""
        codes, weights = self._binned(rows, scorer, members, rng)
        found = np.array(dependence.residuals(codes, weights, self.n_bins, self.has_levels))
        for block in dict.fromkeys(part.columns for part in self.record.parts if part.has_trait):
            if len(own := np.flatnonzero(np.isin(self.columns, block))) > 1:
                split = list(self._by_trait(block, weights, rows.fields["y"], scorer))
                cut = [bins for whole, nodes in zip(codes, split, strict=True) for bins in [whole[:, own]] * len(nodes)]
                within = dependence.residuals(cut, np.vstack(split), self.n_bins[own], self.has_levels[own])
                found[:, own[:, None], own] = within
        return dependence.Residuals(*found[:, self.first, self.second])

    def _by_trait(self, block: Sequence[int], weights: Array, y: Array, scorer: Scorer) -> Iterator[Array]:
        """Each class's weights, shared out [nodes, N] among the values of its trait for this block, if it has one."""
        params, size = {name: values[0] for name, values in scorer.params.items()}, self.record.n_components
        parts = [part for part in self.record.parts if part.has_trait and set(part.columns) & set(block)]
        shares = [_trait_weights(part, params, part.cells(y)) for part in parts]
        for place, weight in enumerate(weights):
            group, k = place // size, scorer.permutation[0, place % size]
            own = (
                nodes[part.components.index(k)]
                for part, nodes in zip(parts, shares, strict=True)
                if k in part.components and part.group in (None, group)
            )
            yield next(own, np.ones((1, 1))) * weight

    def _binned(
        self, rows: Rows, scorer: Scorer, members: Array, rng: np.random.Generator
    ) -> tuple[list[Array], Array]:
        """Each class's bins [N, columns], and the rows' weights in it. Where items vary, so does each known group's."""
        fields, members = rows.fields, (members * rows.weight)[:, owners(rows.fields)]
        y = fields["y"][:, self.columns]
        y = y.toarray() if sparse.issparse(y) else y.copy()
        for place in np.flatnonzero(self.n_bins == _MAX_LEVELS):
            y[:, place] = _commonest_first(y[:, place])
        codes, weights, varies = [], [], self.record.binding.varies
        for group in range(len(self.record.binding.schema.known_groups)) if varies else [None]:
            for k, weight in enumerate(
                members if group is None else members * (group_codes(fields) == group)[owners(fields)]
            ):
                bins = y.copy() if not self.has_levels.all() else y
                for place in np.flatnonzero(~self.has_levels):
                    values = self._given_covariates(y[:, place], self.columns[place], k, group, fields, scorer, rng)
                    bins[:, place] = dependence.quantile_bins(values, weight)
                codes.append(bins)
                weights.append(weight)
        return codes, np.array(weights)

    @cached_property
    def with_covariates(self) -> list[tuple[int, str]]:
        """Each column's place, beside each group, class predictor or wave that may bear on it only by its class."""
        binding, found = self.record.binding, []
        schema, links = binding.schema, binding.schema.links
        outside = [
            name for name in (binding.weights.columns if binding.weights else ()) if not (links and name == links.unit)
        ]
        for place, column in enumerate(self.columns):
            parts = [part for part in binding.parts if column in part.columns]
            read = {one.name for part in parts if part.is_regression for one in schema.covariates_of(part.field)}
            read |= {schema.by.name for part in parts if schema.by and part.group is not None}
            found += [(place, name) for name in dict.fromkeys(outside) if name not in read]
        return found

    def covariate_residuals(self, rows: Rows, scorer: Scorer, members: Array, rng: np.random.Generator) -> Array:
        """For each of `with_covariates`: differential item functioning."""
        schema, fields = self.record.binding.schema, rows.fields
        if not (names := list(dict.fromkeys(name for _, name in self.with_covariates))):
            return np.zeros(0)
        known = {column.name: fields[COVARIATES][:, place] for place, column in enumerate(schema.covariates)}
        levels = {column.name for column in schema.covariates if column.levels}
        codes, weights = self._binned(rows, scorer, members, rng)
        bins = []
        for name, values in ((name, known[name] if name in known else fields[WAVE].astype(float)) for name in names):
            few = name in levels or len(np.unique(values)) <= _FEW_VALUES
            bins.append(_commonest_first(values) if few else dependence.quantile_bins(values, weights.sum(0)))
        n_bins = np.r_[self.n_bins, [int(own.max()) + 1 for own in bins]]
        pooled, place = (
            np.r_[self.has_levels, np.ones(len(names), bool)],
            {name: len(self.columns) + n for n, name in enumerate(names)},
        )
        found = dependence.residuals([np.column_stack([own, *bins]) for own in codes], weights, n_bins, pooled).residual
        if self.record.binding.varies and schema.by and schema.by.name in place:  # which its own groups would hide
            plain = replace(self, record=self.record.in_group(0))._binned(rows, scorer, members, rng)
            whole = dependence.residuals([np.column_stack([own, *bins]) for own in plain[0]], plain[1], n_bins, pooled)
            found[:, place[schema.by.name]] = whole.residual[:, place[schema.by.name]]
        return np.array([found[column, place[name]] for column, name in self.with_covariates])

    def _given_covariates(
        self, y: Array, column: int, k: int, group: int | None, fields: Params, scorer: Scorer, rng: np.random.Generator
    ) -> Array:
        """A regression's response as a randomised quantile residual (Dunn and Smyth 1996), and any other as it is."""
        parts = self.record.parts if group is None else self.record.binding.in_group(group).parts
        part = next(part for part in parts if k in part.components and column in part.columns)
        if not part.is_regression:
            return y
        values = part.of_component(self.record.reported(scorer.take(np.arange(1))), k)
        distribution, seen = Curve.at(part, fields, values).distribution(), np.nan_to_num(y)
        if part.family.domain is LEVEL:
            seen = np.array(self.record.binding.schema.columns[column].scores)[seen.astype(int)]
        above, below = distribution.cdf(seen)[0], distribution.cdf(np.nextafter(seen, -np.inf))[0]
        return np.where(np.isnan(y), np.nan, below + rng.random(len(y)) * (above - below))


@traced
def _trait_weights(part: Part, params: Params, y: Array) -> Array:
    return part.each(lambda own: part.family.trait_weights(own, y), params)


def _commonest_first(codes: Array) -> Array:
    """Codes by falling frequency, with the rarest merged into one."""
    ranks = pd.Series(codes).value_counts().rank(method="first", ascending=False).clip(upper=_MAX_LEVELS) - 1
    return pd.Series(codes).map(ranks).to_numpy(float)


def table(record: Record, bootstrap: int) -> pd.DataFrame:
    """The result of `Fit.local_dependence`."""
    record.binding.require_families("Local dependence", "plot.ppc")
    pairs = Pairs.of(record)
    items, covariates = (
        np.array([place for place, _ in pairs.with_covariates], int),
        [name for _, name in pairs.with_covariates],
    )
    found = pd.DataFrame(
        {"first": pairs.names(np.r_[pairs.first, items]), "second": pairs.names(pairs.second) + covariates}
    )
    if found.empty:
        return found.assign(residual=np.nan, p=np.nan, p_adjusted=np.nan)

    def residuals(number: int) -> Array:
        rng = generator(record.seed, Purpose.DEPENDENCE, number)
        rows = (resampler.draw(rng) if number else resampler.rows).distinct
        density, optimum = resampler.refit(rows)
        scorer = as_sampled(record.draws).at(optimum.u[None])
        progress.advance()
        given = rows, scorer, density.responsibilities(optimum.u)[0], rng
        return np.r_[pairs.residuals(*given).residual, pairs.covariate_residuals(*given)]

    with refitting(record), Progress(record.show_progress) as progress:
        progress.stage("Simulating tables", 1 + bootstrap)
        resampler = Bootstrap.of(record)
        observed, simulated = residuals(0), map_tasks(residuals, range(1, 1 + bootstrap))
    alone, adjusted = dependence.p_values(observed, np.array(simulated)) if bootstrap else (np.nan, np.nan)
    found = found.assign(residual=observed, p=alone, p_adjusted=adjusted)
    found.attrs["columns"] = pairs.names(np.arange(len(pairs.columns))) + list(dict.fromkeys(covariates))
    return found.sort_values("residual", ascending=False, kind="stable", ignore_index=True)
