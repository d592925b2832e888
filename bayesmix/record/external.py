"""Variables from outside a fit, matched to its training rows, and the rows' responsibilities beside them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data import screen
from bayesmix.data.align import align
from bayesmix.data.annotations import per_row
from bayesmix.data.column import Column
from bayesmix.data.loading import loaded
from bayesmix.data.rows import Rows
from bayesmix.data.schema import require_columns
from bayesmix.data.screen import Input
from bayesmix.data.table import VALUE_LABELS, as_table, has_index, has_names
from bayesmix.engines.scoring import Scorer
from bayesmix.errors import DataError, ModelError
from bayesmix.findings import warn_of
from bayesmix.record.record import Record
from bayesmix.runtime.numerics import Array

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
    if data is not None:
        return matched(record, data, "The outcome's table", [outcome])[outcome]
    rows = record.binding.roster(record.rows)
    if rows.table is None or outcome not in rows.table:
        raise DataError(f"The fit holds no column {outcome!r}. Pass its table, as in distal({outcome!r}, data).")
    return per_row(f"Column {outcome!r}", rows.table[outcome], rows, complete=False)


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
