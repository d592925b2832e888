"""Variables from outside a fit, matched to its training rows, and the rows' responsibilities beside them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesmix.data import screen
from bayesmix.data.align import align
from bayesmix.data.annotations import per_row
from bayesmix.data.column import Column, distinct
from bayesmix.data.formulas.design import Design, as_frame, learn_covariate
from bayesmix.data.formulas.formula import parse
from bayesmix.data.loading import loaded
from bayesmix.data.rows import UNLABELLED, Rows
from bayesmix.data.schema import require_columns
from bayesmix.data.screen import Input
from bayesmix.data.table import VALUE_LABELS, as_table, has_index, has_names
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import DataError, ModelError
from bayesmix.findings import warn_of
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array
from bayesmix.text import listing

MAX_DRAWS = 400  # of the classes' parameters; each is a fit of its own
_NUMBERS_AT_ONCE = 8_000_000


def require_classes(record: Record, what: str) -> None:
    if record.n_components < 2:
        raise ModelError(f"{what} compares classes, and this fit has one. Fit two or more components.")
    if links := record.binding.schema.links:
        remedy = "the formula of Nested" if links.waves is None else "Markov's initial or transitions"
        raise ModelError(
            f"{what} takes rows as independent, and these are linked. Put predictors in {remedy}. For outcomes, use "
            "draw_assignments() as multiple imputations."
        )
    if record.draws.target.coupled:
        record.binding.require_scores(what)
    if record.full_data:
        raise ModelError(f"{what} needs all rows in memory, and this fit holds a sample. Fit a DataFrame.")


def matched(record: Record, data: Any, what: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """A table's columns with a line for each training row or subject, and gaps for those that it lacks."""
    data = loaded(data, "Pass only the columns that are needed.")
    table = as_table(data)
    require_columns(table, list(columns or ()))
    return align(table, record.binding.roster(record.rows), what, labelled=has_index(data), columns=columns)


def outcome_cells(record: Record, outcome: Any, data: Any) -> pd.Series:
    """From values, or from the name of a column of `data` or else of the fit's own table."""
    if data is not None and not isinstance(outcome, str):
        raise ModelError('With a table, the outcome is the name of one of its columns, as in distal("y", data).')
    if not isinstance(outcome, str):
        cells = per_row("The outcome", outcome, record.binding.roster(record.rows), complete=False)
        return cells if has_names(outcome) else cells.rename("outcome")
    return _named(record, [outcome], data, "The outcome's table")[outcome]


def _named(record: Record, names: list[str], data: Any, what: str) -> pd.DataFrame:
    if data is not None:
        return matched(record, data, what, names)
    rows = record.binding.roster(record.rows)
    if absent := [name for name in names if rows.table is None or name not in rows.table]:
        raise DataError(
            f"The fit holds no column {listing(absent)}. Pass its table, as in distal({absent[0]!r}, data)."
        )
    cells = {name: per_row(f"Column {name!r}", cast(Any, rows.table)[name], rows, complete=False) for name in names}
    return pd.DataFrame(cells, rows.index)


def design(record: Record, formula: str, data: Any, what: str, among: Array) -> tuple[Design, Array, Array]:
    """A formula's encoding, the matrix of the rows `among` [N] that have every covariate, and which those are."""
    parsed = parse(formula)
    names = list(parsed.columns)
    if used := [name for name in names if name in record.binding.schema.names]:
        raise ModelError(f"Column {listing(used)} was clustered on, so it can't be a covariate too. Leave it out.")
    if parsed.random:
        raise ModelError(f"{formula!r} has a random term, which only a Regression in the model takes. Leave it out.")
    table = _named(record, names, data, what)
    complete = np.all([among, *(table[name].isin(distinct(table[name])) for name in names)], axis=0)
    if not complete.any():
        raise DataError(f"No {record.noun} has all of {listing(names)}. Use fewer covariates, or check the index.")
    table = table[complete]
    columns = [learn_covariate(table[name], name in parsed.categorical) for name in names]
    screened(table, columns)
    codes = np.array([column.encode(table[column.name]) for column in columns]).reshape(len(names), len(table))
    frame = as_frame(columns, codes.T, table.index)
    learnt = Design.learn(formula, frame)
    return learnt, learnt.matrix(frame), complete


def class_place(record: Record, argument: str, name: Any) -> int:
    """The position of the class that an argument names, by default the first."""
    if name is not None and name not in record.classes:
        raise ModelError(f"{argument} must be one of the components, {listing(record.classes, 20)}, not {name!r}.")
    return 0 if name is None else record.classes.index(name)


def screened(table: pd.DataFrame, codings: Sequence[Column] | None = None) -> bool:
    """Warn of the signs in some variables of the training rows, by default its numbers. Returns if there was any."""
    labels = table.attrs.get(VALUE_LABELS, {})
    codings = list(map(Column, table.select_dtypes("number"))) if codings is None else codings
    inputs = [Input.beside(table[column.name], column, labels.get(column.name, {})) for column in codings]
    return warn_of(screen.signs(inputs))


def each_draw(scorer: Scorer, rows: Rows) -> Iterator[Array]:
    """The responsibilities [N, K] under each draw in turn."""
    n_batches = 1 + len(rows) * scorer.permutation.size // _NUMBERS_AT_ONCE
    for draws in np.array_split(np.arange(len(scorer.permutation)), min(n_batches, len(scorer.permutation))):
        yield from np.ascontiguousarray(scorer.take(draws).responsibilities(rows).swapaxes(0, 1))


def log_likelihoods(record: Record, scorer: Scorer, rows: Rows) -> Iterator[Array]:
    """log p(y_n | z_n = k) [N, K] under each draw, up to a constant: the responsibilities less the class's prior."""
    if record.binding.weights and record.binding.weights.formulas:
        blank = rows.fields | {"y": np.full_like(rows.fields["y"], np.nan)}
        priors: Iterable[Array] = each_draw(scorer, replace(rows, fields=blank, label=np.full(len(rows), UNLABELLED)))
    elif record.binding.weights:
        priors = record.reported(scorer)["pi"]
    else:
        priors = (np.average(table, 0, record.rows.weight) for table in each_draw(scorer, record.rows))
    for responsibilities, prior in zip(each_draw(scorer, rows), priors, strict=True):
        yield np.log(responsibilities + 1e-300) - np.log(prior + 1e-300)
