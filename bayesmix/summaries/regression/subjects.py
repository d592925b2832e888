"""What is known of the subject behind each row of a table: its measurements, its class, and its own effects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesmix.data.align import positions
from bayesmix.data.groups import Subjects, lengths
from bayesmix.data.rows import WIDTH, Rows
from bayesmix.engines.scoring import spaced
from bayesmix.models.binding import Binding
from bayesmix.models.mixture.part import Part
from bayesmix.record.reading import read_rows
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array, interval_ends
from bayesmix.summaries.regression import responses, subject_effects

COLUMNS = ("mean", "sd", "lower", "upper")
_MAX_GRIDDED_DRAWS = 100  # each costs a grid for every subject, whose own effect varies far more than the draws do


def thinned(record: Record, random: Sequence[Part]) -> Record:
    """The record with evenly spaced draws, few enough to work out every subject's effects in each."""
    gridded = any(part.by_quadrature for part in random)
    return record.take(spaced(record.n_draws, _MAX_GRIDDED_DRAWS if gridded else responses.MAX_DRAWS))


def work(record: Record, random: Sequence[Part]) -> int:
    """About how many numbers a prediction for one row takes."""
    costs = [subject_effects.cost(part, int(record.rows.fields[WIDTH].mean()), record.n_draws) for part in random]
    return record.permutation.size * max(costs, default=1)


def without_history(record: Record) -> Rows:
    """One subject of whom nothing is known."""
    first = record.rows.take(np.array([lengths(record.rows.fields).argmin()]))
    return replace(first, fields=first.fields | {"y": np.full(first.fields["y"].shape, np.nan)})


def behind(record: Record, table: pd.DataFrame, response: str, recall: bool) -> tuple[Rows, Array]:
    """The table's subjects, and the position among them of each row's. Without groups, each row is its own.

    With `recall`, a training subject of whom the table holds no measurement brings its own.
    """
    binding, n_rows = record.binding, len(table)
    training = table is binding.table
    links = binding.schema.links
    if not set(links.columns if links else [binding.groups]) <= set(table):
        binding = replace(binding, schema=replace(binding.schema, groups=None, links=None))
        bins = binding.schema.bins.get(response)
        table = table.drop(columns=[response, *(bins.sources if bins else ())], errors="ignore")
    table = table.assign(**{name: np.nan for name in binding.schema.names if name not in table})
    if recall and binding.groups is not None and not training:
        table = _with_training_rows(binding, table)
    rows, subjects = binding.read(table), binding.schema.subjects(table)
    if training:
        rows = replace(rows, label=read_rows(record).label)
    return rows, np.arange(n_rows) if subjects is None else subjects.codes[:n_rows]


def _with_training_rows(binding: Binding, table: pd.DataFrame) -> pd.DataFrame:
    names, training = table[binding.groups], Subjects.of(binding.table[binding.groups])
    measured = names[~np.isnan(binding.schema.encode(table)).all(1)]
    wanted = pd.Index(names[~names.isin(measured)].dropna().unique().tolist())
    # The training rows take the new table's spelling of each id.
    asked = dict(zip(positions(wanted, training.index), wanted, strict=True))
    recalled = binding.table.assign(
        **{str(binding.groups): pd.Series(asked, dtype=object).reindex(training.codes).array}
    )
    recalled = recalled[np.isin(training.codes, list(asked))]
    if recalled.empty:
        return table
    binding.read(table)  # refuses a table that lacks a covariate, which would otherwise show as a gap
    blank = [name for name in table if table[name].isna().all()]  # pandas would take their dtype into account
    return pd.concat([table.drop(columns=blank), recalled[binding.schema.used]])


def responsibilities(record: Record, rows: Rows) -> Array:
    """[K, S, B]. A response is predicted before any cut, so it must not be taken to have been seen."""
    record = replace(record, draws=replace(record.draws, target=record.draws.target.uncut()))
    return record.reduce(rows, lambda table, _: (table.transpose(2, 1, 0),))[0].transpose(1, 2, 0)


def summarise_effects(record: Record, random: Sequence[Part], rows: Rows, terms: list[str], prob: float) -> Array:
    """[B, terms x COLUMNS], over the draws and over the components that have each term."""
    with record.computing():
        posteriors = [(part, subject_effects.posterior(part, record.scorer, rows)) for part in random]
    every, columns = responsibilities(record, rows), []
    for term in terms:
        # A row of the basis takes the whitened effects to one term's.
        found = {
            k: (effects, part.random.basis[None, part.random.terms.index(term)])
            for part, by_component in posteriors
            for k, effects in by_component.items()
            if term in part.random.terms
        }
        weight = every[list(found)] + 1e-300
        weight /= weight.sum(0).mean(0)
        means, sds = np.array([effects.moments(w) for effects, w in found.values()]).swapaxes(0, 1)
        mean = (weight * means).sum(0).mean(0)
        sd = np.sqrt((weight * (sds**2 + (means - mean) ** 2)).sum(0).mean(0))
        parts = [effects.distribution(w) for effects, w in found.values()]
        columns += [mean, sd, *(responses.quantile(parts, weight, level) for level in interval_ends(prob))]
    return np.column_stack(columns)
