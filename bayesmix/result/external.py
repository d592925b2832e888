"""Variables from outside a fit, matched to its training rows, and the rows' responsibilities beside them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.analysis.scoring import Scorer
from bayesmix.data.rows import Rows
from bayesmix.errors import DataError, ModelError, listing
from bayesmix.result.record import Record
from bayesmix.runtime.numerics import Array

MAX_DRAWS = 400  # of the classes' parameters; each is a fit of its own
_NUMBERS_AT_ONCE = 8_000_000


def require_classes(record: Record, what: str) -> None:
    if record.n_components < 2:
        raise ModelError(f"{what} compares classes, and this fit has one. Fit two or more components.")
    if record.full_data:
        raise ModelError(f"{what} needs all rows in memory, and this fit holds a sample. Fit a DataFrame.")


def matched(record: Record, table: pd.DataFrame, what: str) -> pd.DataFrame:
    """One line for each training row or subject, with gaps for those that the table lacks."""
    index, subjects = record.rows.index, None
    if (binding := record.mixture) is not None and binding.groups is not None:
        if binding.groups in table:
            subjects = table.pop(binding.groups).to_numpy()
        elif len(table) == len(binding.table) > len(index):
            subjects = _aligned(table, binding.table.index, what).assign(_=binding.table[binding.groups].to_numpy())
            table, subjects = subjects, subjects.pop("_").to_numpy()
    if subjects is None:
        return _aligned(table, index, what)
    by_subject = table.groupby(subjects, sort=False, observed=True)
    if (varies := by_subject.nunique() > 1).any(axis=None):
        raise DataError(
            f"Column {listing(table.columns[varies.any()])} varies within subject "
            f"{listing(varies.index[varies.any(axis=1)])}. A subject has one class, so give it one value."
        )
    return by_subject.first().reindex(index)


def _aligned(table: pd.DataFrame, index: pd.Index, what: str) -> pd.DataFrame:
    """By the rows' labels where those can be trusted, and otherwise by position."""
    labelled = index.is_unique and table.index.is_unique
    if len(table) == len(index):
        return table.loc[index] if labelled and index.isin(table.index).all() else table.set_axis(index)
    # Two tables that are both numbered from 0 may each have been numbered afresh.
    renumbered = all(own.equals(pd.RangeIndex(len(own))) for own in (index, table.index))
    if labelled and not renumbered and (index.isin(table.index).all() or table.index.isin(index).all()):
        return table.reindex(index)
    raise DataError(
        f"{what} has {len(table):,} rows, and the fit has {len(index):,}. Give one for each, with NaN for a gap."
    )


def as_column(record: Record, outcome: Any) -> pd.Series:
    """Values for the training rows, or the name of a column that the fit's table had."""
    if isinstance(outcome, str):
        if record.mixture is None or outcome not in getattr(record.mixture.table, "columns", ()):
            raise DataError(f"The fit holds no column {outcome!r}. Pass its values, as in table[{outcome!r}].")
        outcome = record.mixture.table[outcome]
    if np.ndim(outcome) != 1:
        raise DataError(f"The outcome must be one column, not of shape {np.shape(outcome)}. Pass one at a time.")
    cells = outcome if isinstance(outcome, pd.Series | pd.Categorical | list) else np.asarray(outcome)
    name = getattr(outcome, "name", None)
    table = pd.Series(cells).to_frame("outcome" if name is None else str(name))
    if not isinstance(outcome, pd.Series) and len(table) == len(record.rows):
        table = table.set_axis(record.rows.index)
    return matched(record, table, "The outcome").iloc[:, 0]


def each_draw(scorer: Scorer, rows: Rows) -> Iterator[Array]:
    """The responsibilities [N, K] under each draw in turn."""
    n_batches = 1 + len(rows) * scorer.permutation.size // _NUMBERS_AT_ONCE
    for draws in np.array_split(np.arange(len(scorer.permutation)), min(n_batches, len(scorer.permutation))):
        yield from np.ascontiguousarray(scorer.take(draws).responsibilities(rows).swapaxes(0, 1))
