"""What is known of the subject behind each row of a table: its measurements, its class, and its own effects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesmix.analysis.scoring import spaced
from bayesmix.data.groups import PRESENT
from bayesmix.data.rows import Rows
from bayesmix.models.mixture.binding import MixtureBinding
from bayesmix.models.mixture.random_effects import InterceptPart, RandomEffectsPart
from bayesmix.result import responses, subject_effects
from bayesmix.result.reading import read_rows
from bayesmix.result.record import Record
from bayesmix.runtime.numerics import Array, interval_ends

COLUMNS = ("mean", "sd", "lower", "upper")
_MAX_GRIDDED_DRAWS = 100  # each costs a grid for every subject, whose own effect varies far more than the draws do


def thinned(record: Record, random: Sequence[RandomEffectsPart]) -> Record:
    """The record with evenly spaced draws, few enough to work out every subject's effects in each."""
    gridded = any(isinstance(part, InterceptPart) for part in random)
    kept = spaced(record.n_draws, _MAX_GRIDDED_DRAWS if gridded else responses.MAX_DRAWS)
    params = {name: values[None, kept] for name, values in record.draws.flat.items()}
    return replace(record, draws=replace(record.draws, params=params), permutation=record.permutation[kept])


def work(record: Record, random: Sequence[RandomEffectsPart]) -> int:
    """About how many numbers a prediction for one row takes."""
    costs = [subject_effects.cost(part, record.rows.fields[PRESENT].shape[1], record.n_draws) for part in random]
    return record.permutation.size * max(costs, default=1)


def without_history(record: Record) -> Rows:
    """One subject of whom nothing is known."""
    first = record.rows.take(np.arange(1))
    return replace(first, fields=first.fields | {"y": np.full(first.fields["y"].shape, np.nan)})


def behind(record: Record, table: pd.DataFrame, response: str, recall: bool) -> tuple[Rows, Array]:
    """The table's subjects, and the position among them of each row's. Without groups, each row is its own.

    With `recall`, a training subject of whom the table holds no measurement brings its own.
    """
    binding, n_rows = record.mixture, len(table)
    assert binding is not None
    training = table is binding.table
    if binding.groups not in table:
        binding = replace(binding, schema=replace(binding.schema, groups=None))
        table = table.drop(columns=response, errors="ignore")
    table = table.assign(**{name: np.nan for name in binding.schema.names if name not in table})
    if recall and binding.groups is not None and not training:
        table = _with_training_rows(binding, table)
    rows, subjects = binding.read(table), binding.schema.subjects(table)
    if training:
        rows = replace(rows, label=read_rows(record).label)
    return rows, np.arange(n_rows) if subjects is None else subjects.codes[:n_rows]


def _with_training_rows(binding: MixtureBinding, table: pd.DataFrame) -> pd.DataFrame:
    names = table[binding.groups]
    measured = names[~np.isnan(binding.schema.encode(table)).all(1)]
    own = binding.table[binding.table[binding.groups].isin(names[~names.isin(measured)])]
    if own.empty:
        return table
    binding.read(table)  # refuses a table that lacks a covariate, which would otherwise show as a gap
    blank = [name for name in table if table[name].isna().all()]  # pandas would take their dtype into account
    return pd.concat([table.drop(columns=blank), own[binding.schema.used]])


def responsibilities(record: Record, rows: Rows) -> Array:
    """[K, S, B]."""
    return record.reduce(rows, lambda shares, _: (shares.transpose(2, 1, 0),))[0].transpose(1, 2, 0)


def summarise_effects(
    record: Record, random: Sequence[RandomEffectsPart], rows: Rows, terms: list[str], prob: float
) -> Array:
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
        shares = every[list(found)] + 1e-300
        shares /= shares.sum(0).mean(0)
        means, sds = np.array([effects.moments(w) for effects, w in found.values()]).swapaxes(0, 1)
        mean = (shares * means).sum(0).mean(0)
        sd = np.sqrt((shares * (sds**2 + (means - mean) ** 2)).sum(0).mean(0))
        parts = [effects.distribution(w) for effects, w in found.values()]
        columns += [mean, sd, *(responses.quantile(parts, shares, level) for level in interval_ends(prob))]
    return np.column_stack(columns)
